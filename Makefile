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

.PHONY: help binaries cross-binaries collection release install docs links demo clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 14

# $(call compile,ARCHITECTURE). Naming the target keeps the static flag away from build scripts and macros.
compile = RUSTFLAGS='-C target-feature=+crt-static -C relocation-model=static -C force-unwind-tables=no' cargo build --release --locked --target $(1)-unknown-linux-gnu

# $(call output,ARCHITECTURE) is cargo's folder.
output = target/$(1)-unknown-linux-gnu/release

# $(call link_modules,PATH) makes PATH + NAME a link to the `sluice` beside it, in place of any file, for each module.
link_modules = modules=$$($(call output,$(NATIVE))/sluice --list); for name in $$modules; do ln -sfn sluice $(1)$$name; done

binaries: ## Build the static binary for this machine, and a link to it for each module
	@tests/env/need cc:gcc
	$(call compile,$(NATIVE))
	$(call link_modules,$(call output,$(NATIVE))/)

cross-binaries: binaries
	rust=$$($(CROSS_RUST)); PATH=$$rust:$$PATH $(call compile,$(FOREIGN)) \
	  --config 'target.$(FOREIGN)-unknown-linux-gnu.linker="$(FOREIGN)-linux-gnu-gcc"'
	$(call link_modules,$(call output,$(FOREIGN))/)

# $(call pack,ARCHITECTURES) writes the tarball with those architectures' binaries.
define pack
	rm -rf $(BUILD)/stage && mkdir -p $(BUILD)/stage
	cp -R collection/. playbooks docs README.md LICENSE $(BUILD)/stage
	for arch in $(1); do \
	  install -D $(call output,$$arch)/sluice $(BUILD)/stage/plugins/bin/$$arch/sluice; \
	  $(call link_modules,$(BUILD)/stage/plugins/bin/$$arch/sluice_lb_); \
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
