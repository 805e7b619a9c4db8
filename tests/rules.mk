# Linters, tests and benchmarks.

WORKERS ?= 4
SHELL_SCRIPTS = $(shell grep -rlIE '^\#!.*\b(ba)?sh$$' .ci tests collection playbooks)
INSTALLED := $(BUILD)/collections/ansible_collections/sluice/lb
ANSIBLE_TEST_ROOT := $(BUILD)/ansible-test/ansible_collections/sluice/lb
ANSIBLE_TEST_HOME := $(BUILD)/ansible-test-home
PYTHON_VERSION = $(shell $(VENV)/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')

.PHONY: test lint unit sanity integration e2e bench soak fuzz ansible-test-tree

# The release test would build the other architecture too, while starving the emulated machines.
test: setup lint unit sanity integration cross-binaries e2e ## Run the linters and every test

lint: $(TOOLS) $(THIRD_PARTY) install ## Run the linters and the type checker
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- -D warnings
	ruff check
	ruff format --check
	cd $(BUILD)/collections && mypy --config-file $(CURDIR)/tests/pyproject.toml -p ansible_collections.sluice.lb.plugins
	shellcheck $(SHELL_SCRIPTS)
	ansible-lint --nocolor --offline -c tests/ansible-lint.yml collection playbooks tests </dev/null 2>&1 | cat

unit: $(HAPROXY_ALL) ## Run the Rust tests
	cargo test --locked

# ansible-test wants the collection at a path that spells its name, and in a repository of its own.
ansible-test-tree: install
	rm -rf $(ANSIBLE_TEST_ROOT) && mkdir -p $(ANSIBLE_TEST_ROOT)/tests/output/junit
	cp -R $(INSTALLED)/. collection/galaxy.yml $(ANSIBLE_TEST_ROOT)
	cp -R tests/integration tests/config.yml $(ANSIBLE_TEST_ROOT)/tests
	cd $(ANSIBLE_TEST_ROOT) && rm MANIFEST.json FILES.json && git init --quiet && echo /tests/output/ >.gitignore

sanity: ansible-test-tree ## Run ansible-test sanity
	install -D tests/env/get_pip.py $(ANSIBLE_TEST_HOME)/.ansible/test/cache/get_pip_24_2.py
	cd $(ANSIBLE_TEST_ROOT) && HOME=$(ANSIBLE_TEST_HOME) \
	  ansible-test sanity --local --python $(PYTHON_VERSION) </dev/null 2>&1 | cat

# ansible-test clears the environment, so a target sources $$JUNIT_OUTPUT_DIR/../../env.sh to find the fixtures.
integration: setup ansible-test-tree ## Run ansible-test integration; TARGET=name picks one target
	declare -p PYTHONPATH HAPROXY_VERSION $(if $(HAPROXY),HAPROXY) >$(ANSIBLE_TEST_ROOT)/tests/env.sh
	ln -sfn $(BUILD)/third-party/ansible_collections/amazon $(BUILD)/ansible-test/ansible_collections/amazon
	cd $(ANSIBLE_TEST_ROOT) && HOME=$(ANSIBLE_TEST_HOME) \
	  ansible-test integration --local --python $(PYTHON_VERSION) $(TARGET) </dev/null 2>&1 | cat

e2e: setup install ## Run the end-to-end tests; ARGS goes to pytest
	pytest -c tests/pyproject.toml -n $(WORKERS) $(or $(ARGS),tests/e2e)

bench: setup install ## Measure against the peers; BENCH=name picks one file of tests/bench
	for name in $(or $(BENCH),$(patsubst tests/bench/bench_%.py,%,$(wildcard tests/bench/bench_*.py))); do \
	  python tests/bench/bench_$$name.py; \
	done

SOAK ?= cycles reloads rollouts handovers
soak: setup install ## Run cycles, reloads, rollouts and handovers under load, with faults; SOAK=name picks one, and with it ARGS=--help lists its options
	for name in $(SOAK); do python tests/soak/$$name.py $(ARGS); done

FUZZ_SECONDS ?= 60
FUZZ ?= arguments replies addresses netlink files
COVERAGE := $(addprefix -Cllvm-args=-sanitizer-coverage-,level=4 inline-8bit-counters pc-table trace-compares)
fuzz: ## Fuzz each group of parsers for FUZZ_SECONDS; FUZZ=name picks one
	tests/env/need c++:g++
	RUSTFLAGS='-Cpasses=sancov-module $(COVERAGE) -Copt-level=2' cargo build --locked -p sluice-fuzz \
	  --features harness,libfuzzer-sys/link_libfuzzer --target $(NATIVE)-unknown-linux-gnu
	for group in $(FUZZ); do mkdir -p $(BUILD)/fuzz/$$group; \
	  PARSERS=$$group target/$(NATIVE)-unknown-linux-gnu/debug/fuzz -verbosity=0 -print_funcs=0 -print_final_stats=1 -timeout=5 \
	    -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$(BUILD)/fuzz/ $(BUILD)/fuzz/$$group; \
	done
