SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.NOTPARALLEL:
.DEFAULT_GOAL := help

BUILD := $(CURDIR)/.build
VENV := $(BUILD)/venv
PYTHON ?= python3
VERSION := $(shell sed -n 's/^version: //p' collection/galaxy.yml)
DIST ?= dist
TARBALL := $(DIST)/sluice-lb-$(VERSION).tar.gz
NATIVE := $(shell uname -m)
FOREIGN := $(if $(filter aarch64,$(NATIVE)),x86_64,aarch64)

export PATH := $(VENV)/bin:$(PATH):/usr/sbin:/sbin
export PYTHONPATH := $(CURDIR)/tests
export ANSIBLE_COLLECTIONS_PATH := $(BUILD)/collections:$(BUILD)/third-party
export ANSIBLE_HOME := $(BUILD)/ansible-home

include tests/env/tools.mk
include tests/rules.mk

.PHONY: help binaries cross-binaries collection release install docs changelog links demo clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 19

# $(call compile,ARCHITECTURE). Naming the target keeps the static flags away from build scripts and macros.
# An install from git has the same flags in delivery/sources.py.
STATIC := -Ctarget-feature=+crt-static -Clink-arg=-specs=modules/sluice/static-pie.specs
compile = RUSTFLAGS='$(STATIC)' cargo build --release --locked --target $(1)-unknown-linux-gnu

# $(call output,ARCHITECTURE) is cargo's folder.
output = target/$(1)-unknown-linux-gnu/release

binaries: ## Build the static binary for this machine
	@tests/env/need cc:gcc
	$(call compile,$(NATIVE))

cross-binaries: binaries
	rust=$$($(CROSS_RUST)); PATH=$$rust:$$PATH $(call compile,$(FOREIGN)) \
	  --config 'target.$(FOREIGN)-unknown-linux-gnu.linker="$(FOREIGN)-linux-gnu-gcc"'

# $(call pack,ARCHITECTURES) writes the tarball with those architectures' binaries. Each has a link for every
# module, and a compressed copy for uploads.
define pack
	rm -rf $(BUILD)/stage && mkdir -p $(BUILD)/stage
	cp -R collection/. playbooks docs README.md CONTRIBUTING.md SECURITY.md LICENSE $(BUILD)/stage
	python modules/sluice/notices.py $(addsuffix -unknown-linux-gnu,$(1)) >$(BUILD)/stage/THIRD-PARTY-NOTICES.txt
	modules=$$($(call output,$(NATIVE))/sluice --list); for arch in $(1); do \
	  install -D $(call output,$$arch)/sluice $(BUILD)/stage/plugins/bin/$$arch/sluice; \
	  gzip -n <$(call output,$$arch)/sluice >$(BUILD)/stage/plugins/bin/$$arch/$$(sha256sum <$(call output,$$arch)/sluice | cut -c-64).gz; \
	  for name in $$modules; do ln -s sluice $(BUILD)/stage/plugins/bin/$$arch/sluice_lb_$$name; done; \
	done
	ansible-galaxy collection build --force --output-path $(DIST) $(BUILD)/stage </dev/null 2>&1 | cat
endef

collection: binaries $(ANSIBLE) ## Write dist/sluice-lb-VERSION.tar.gz for this machine's architecture
	$(call pack,$(NATIVE))

release: binaries cross-binaries $(ANSIBLE) ## Write that tarball with binaries for both x86-64 and aarch64
	$(call pack,$(NATIVE) $(FOREIGN))

install: collection
	ansible-galaxy collection install --force -p $(BUILD)/collections $(TARBALL) </dev/null 2>&1 | cat

docs: ## Regenerate the ansible-doc pages and modules.json from the modules' options
	UPDATE_DOCS=1 cargo test --locked -p sluice --test docs

changelog: $(TOOLS) ## Write CHANGELOG.rst from the fragments in collection/changelogs
	cd collection && antsibull-changelog generate --refresh-fragments

# An install from git starts at the root. ansible-core 2.14 would turn a link to a folder into an empty folder.
links: ## Link each file of collection/ at the root, for installs from git
	for part in $$(ls collection); do [[ ! -e $$part ]] || find $$part \( -type l -o -type d -empty \) -delete; done
	git -C collection ls-files --cached --others --exclude-standard | while read -r file; do \
	  if [[ -e collection/$$file ]]; then mkdir -p "$$(dirname "$$file")" && ln -sr "collection/$$file" "$$file"; fi; \
	done

demo: install $(HAPROXY_DEFAULT) ## Roll a good build and a bad one behind HAProxy under load, and count failed requests
	python tests/demo/demo.py $(ARGS)

clean: ## Remove all that was built or downloaded
	rm -rf .build dist target
