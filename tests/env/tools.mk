# What the demo, tests and benchmarks run on. All of it lands in .build, except Debian packages.

ANSIBLE := $(VENV)/.ansible
TOOLS := $(VENV)/.tools
THIRD_PARTY := $(BUILD)/third-party/.done

HAPROXY_SUITE_2.2 := bullseye
HAPROXY_SUITE_2.6 := bookworm
HAPROXY_SUITE_3.0 := trixie
HAPROXY_SUITE_3.2 := sid
HAPROXY_SUITE_3.4 := experimental
haproxy_of = $(BUILD)/haproxy/$(1)/usr/sbin/haproxy

# HAPROXY_VERSION picks the version for all that runs on only one. The tests take the current LTS. The demo and
# the benchmarks take Debian 12's, whose download does not change.
export HAPROXY_VERSION ?= $(if $(filter demo bench,$(MAKECMDGOALS)),2.6,3.2)
HAPROXY_NEXT := $(call haproxy_of,3.4)

# HAPROXY=/path/to/haproxy replaces all of Debian's builds.
ifndef HAPROXY
HAPROXY_DEFAULT := $(call haproxy_of,$(HAPROXY_VERSION))
HAPROXY_ALL := $(sort $(HAPROXY_DEFAULT) $(foreach version,2.2 2.6 3.0 3.2,$(call haproxy_of,$(version))))
endif

$(ANSIBLE): tests/env/requirements-ansible.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON")'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || tests/env/need :python3-venv
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r $<
	touch $@

$(TOOLS): tests/env/requirements-tools.txt $(ANSIBLE)
	$(VENV)/bin/pip install --quiet -r $<
	touch $@

$(THIRD_PARTY): tests/env/fetch_collections.py $(ANSIBLE)
	$(VENV)/bin/python $< $(@D)
	touch $@

$(BUILD)/haproxy/%/usr/sbin/haproxy:
	$(if $(HAPROXY_SUITE_$*),,$(error No Debian suite is known to have HAProxy $*. HAPROXY=/path/to/haproxy names a build of your own))
	tests/env/unpack-debian $(HAPROXY_SUITE_$*) $(BUILD)/haproxy/$* usr/sbin/haproxy $*

KEEPALIVED_SUITE_2.2 := bookworm
KEEPALIVED_SUITE_2.3 := trixie
KEEPALIVED_ALL := $(foreach version,2.2 2.3,$(BUILD)/keepalived/$(version)/usr/sbin/keepalived)

$(BUILD)/keepalived/%/usr/sbin/keepalived:
	tests/env/unpack-debian $(KEEPALIVED_SUITE_$*) $(BUILD)/keepalived/$* usr/sbin/keepalived $*

NGINX_SUITE_1.22 := bookworm
NGINX_SUITE_1.26 := trixie
NGINX_ALL := $(foreach version,1.22 1.26,$(BUILD)/nginx/$(version)/usr/sbin/nginx)

$(BUILD)/nginx/%/usr/sbin/nginx:
	tests/env/unpack-debian $(NGINX_SUITE_$*) $(BUILD)/nginx/$* usr/sbin/nginx $*

# The oldest and the newest ansible-core, each on a Python that it supports, and Galaxy's own check.
OTHER_VENVS := $(foreach name,oldest newest importer,$(BUILD)/venv-$(name)/.done)
PYTHONS_oldest := 3.9 3.10 3.11
PYTHONS_newest := 3.13 3.14
PYTHONS_importer := 3.11 3.12 3.13

$(BUILD)/venv-%/.done: tests/env/requirements-%.txt
	python=$$(tests/env/find-python $(BUILD)/python-$* $(PYTHONS_$*)); "$$python" -m venv --clear --without-pip $(@D)
	$(VENV)/bin/pip --python $(@D)/bin/python install --quiet -r $<
	touch $@
$(OTHER_VENVS): | $(ANSIBLE)

# conda-forge's build saves some minutes of compiling.
CARGO_DENY := $(BUILD)/cargo-deny/bin/cargo-deny
CARGO_DENY_VERSION := 0.19.0
$(CARGO_DENY):
	if command -v micromamba >/dev/null; then \
	  micromamba create --quiet --yes --no-deps --prefix $(BUILD)/cargo-deny --override-channels --channel conda-forge \
	    cargo-deny=$(CARGO_DENY_VERSION); \
	else cargo install --locked --root $(BUILD)/cargo-deny cargo-deny@$(CARGO_DENY_VERSION); fi

# Prints where the Rust for the other architecture is, after installing it if need be.
CROSS_RUST := tests/env/find-cross-rust $(BUILD)/cross-rust $(FOREIGN)

.PHONY: packages cross-rust setup
cross-rust:
	@$(CROSS_RUST) >/dev/null

packages:
	@sed 's/#.*//' tests/env/packages.txt | xargs tests/env/need

setup: packages $(TOOLS) $(THIRD_PARTY) $(HAPROXY_ALL) $(KEEPALIVED_ALL) $(NGINX_ALL) $(OTHER_VENVS) $(CARGO_DENY) cross-rust ## Install all that the tests need
