# Linters, tests and benchmarks.

WORKERS ?= 4
SHELL_SCRIPTS = $(shell grep -rlIE '^\#!.*\b(ba)?sh$$' .ci tests collection playbooks)
INSTALLED := $(BUILD)/collections/ansible_collections/sluice/lb
SOURCE := $(BUILD)/source
PYTHON_VERSION = $(shell $(VENV)/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])')
LINTERS := lint-rust lint-python lint-ansible
UNIT_TESTS := unit-rust unit-python

.PHONY: test test-haproxy-next check lint unit $(LINTERS) $(UNIT_TESTS) sanity integration e2e bench soak fuzz

# $(call together,TARGETS,DONE) makes the targets side by side, since few of them can keep two cores busy alone.
# Each line of output starts with its target's name, and the last tells its cost. Those in DONE are not made again.
define together
	@exec 3>&1; export TIMEFORMAT='took %0R s, and %0U + %0S s of CPU'; \
	failed=$$(printf '%s\n' $(1) | xargs -P0 -I{} bash -o pipefail -c \
	  '{ time $(MAKE) --no-print-directory $(addprefix -o ,$(2)) {} 3>&-; } 2>&1 | sed -u "s/^/{}: /" >&3 || echo {}'); \
	[[ -z $$failed ]] || { echo Failed: $$failed; exit 1; }
endef

# The end-to-end tests run alone, because a compiler beside them would starve the emulated machines. For that reason
# the other architecture is built before them, although only the release test needs it.
test: packages ## Run the linters and every test
	$(call together,setup binaries,packages)
	$(call together,check cross-binaries,binaries)
	$(MAKE) -o binaries install
	$(call together,sanity integration,setup install)
	time $(MAKE) -o setup -o install e2e

# The files of tests/e2e/lvs are slow, and few of them start HAProxy.
HAPROXY_TESTS = $(filter-out tests/e2e/lvs/,$(wildcard tests/e2e/*/ tests/e2e/test_*.py)) \
  $(shell grep -li haproxy tests/e2e/lvs/test_*.py)
test-haproxy-next: $(HAPROXY_NEXT) ## Run every test that involves HAProxy on 3.4
	$(MAKE) --keep-going HAPROXY=$(HAPROXY_NEXT) cross-binaries unit-rust integration TARGET=haproxy e2e ARGS='$(HAPROXY_TESTS)'

check: $(TOOLS) $(THIRD_PARTY) $(HAPROXY_ALL) $(SOURCE) ## Run the linters and the unit tests, on the source
	$(call together,$(LINTERS) $(UNIT_TESTS))

lint: $(LINTERS) ## Run the linters and the type checker
unit: $(UNIT_TESTS) ## Run the unit tests, Rust and Python

# mypy and ansible-lint want the collection at a path that spells its name.
$(SOURCE): $(wildcard collection/*)
	rm -rf $@ && mkdir -p $@/ansible_collections/sluice/lb
	ln -sr collection/* playbooks $@/ansible_collections/sluice/lb

lint-rust: $(CARGO_DENY)
	cargo fmt --check
	$(CARGO_DENY) --locked check licenses bans sources
	cargo clippy --locked --all-targets --all-features -- -D warnings

lint-python: $(TOOLS) $(SOURCE)
	ruff check
	ruff format --check
	cd $(SOURCE) && mypy --config-file $(CURDIR)/tests/pyproject.toml -p ansible_collections.sluice.lb.plugins
	mypy --config-file tests/pyproject.toml modules/sluice/notices.py
	shellcheck $(SHELL_SCRIPTS)

lint-ansible: $(TOOLS) $(THIRD_PARTY) $(SOURCE)
	ANSIBLE_COLLECTIONS_PATH=$(SOURCE):$(BUILD)/third-party \
	  ansible-lint --nocolor --offline -c tests/ansible-lint.yml collection playbooks tests </dev/null 2>&1 | cat

unit-rust: $(HAPROXY_ALL)
	cargo test --locked

unit-python: $(TOOLS) $(THIRD_PARTY)
	cargo build --locked --examples
	pytest -c tests/pyproject.toml tests/unit </dev/null 2>&1 | cat

# ansible-test wants that path too, and a repository of its own. Each of its two targets has its own copy.
ANSIBLE_TEST_HOME = $(BUILD)/ansible-test-$@
ANSIBLE_TEST_ROOT = $(ANSIBLE_TEST_HOME)/ansible_collections/sluice/lb
define ansible_test_tree
	rm -rf $(ANSIBLE_TEST_ROOT) && mkdir -p $(ANSIBLE_TEST_ROOT)/tests/output/junit
	cp -R $(INSTALLED)/. collection/galaxy.yml $(ANSIBLE_TEST_ROOT)
	cp -R tests/integration tests/config.yml $(ANSIBLE_TEST_ROOT)/tests
	cd $(ANSIBLE_TEST_ROOT) && rm MANIFEST.json FILES.json && git init --quiet && echo /tests/output/ >.gitignore
endef

sanity: install ## Run ansible-test sanity
	$(ansible_test_tree)
	install -D tests/env/get_pip.py $(ANSIBLE_TEST_HOME)/.ansible/test/cache/get_pip_24_2.py
	cd $(ANSIBLE_TEST_ROOT) && HOME=$(ANSIBLE_TEST_HOME) \
	  ansible-test sanity --local --python $(PYTHON_VERSION) </dev/null 2>&1 | cat

# ansible-test clears the environment, so a target sources $$JUNIT_OUTPUT_DIR/../../env.sh to find the fixtures.
integration: setup install ## Run ansible-test integration; TARGET=name picks one target
	$(ansible_test_tree)
	declare -p PYTHONPATH HAPROXY_VERSION $(if $(HAPROXY),HAPROXY) >$(ANSIBLE_TEST_ROOT)/tests/env.sh
	ln -sfn $(BUILD)/third-party/ansible_collections/amazon $(ANSIBLE_TEST_HOME)/ansible_collections/amazon
	cd $(ANSIBLE_TEST_ROOT) && HOME=$(ANSIBLE_TEST_HOME) \
	  ansible-test integration --local --python $(PYTHON_VERSION) $(TARGET) </dev/null 2>&1 | cat

e2e: setup install ## Run the end-to-end tests; ARGS goes to pytest, and EVERY_VERSION=1 runs each test on all versions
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
