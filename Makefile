SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.NOTPARALLEL:
.DEFAULT_GOAL := help

BUILD := $(CURDIR)/.build
VENV := $(BUILD)/venv
PYTHON ?= python3
VERSION := $(shell sed -n 's/^version: //p' collection/galaxy.yml)
TARBALL := dist/sluice-lb-$(VERSION).tar.gz
MODULES := $(basename $(notdir $(wildcard modules/*/src/bin/*.rs)))
NATIVE := $(shell uname -m)

export PATH := $(VENV)/bin:$(PATH):/usr/sbin:/sbin
export PYTHONPATH := $(CURDIR)/tests
export ANSIBLE_COLLECTIONS_PATH := $(BUILD)/collections:$(BUILD)/third-party
export ANSIBLE_HOME := $(BUILD)/ansible-home

include tests/env/tools.mk
include tests/rules.mk

.PHONY: help binaries collection install docs demo clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | sort | expand -t 14

# Naming the target keeps the static flag away from build scripts and macros.
binaries: ## Build the static module binaries for this machine
	@tests/env/need cc:gcc
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --release --locked --target $(NATIVE)-unknown-linux-gnu

# $(call pack,ARCHITECTURES) writes the tarball with those architectures' binaries.
define pack
	rm -rf $(BUILD)/stage && mkdir -p $(BUILD)/stage
	cp -R collection/. playbooks docs README.md LICENSE $(BUILD)/stage
	for arch in $(1); do for module in $(MODULES); do \
	  install -D target/$$arch-unknown-linux-gnu/release/$$module $(BUILD)/stage/plugins/bin/$$arch/sluice_lb_$$module; \
	done; done
	ansible-galaxy collection build --force --output-path dist $(BUILD)/stage </dev/null 2>&1 | cat
endef

collection: binaries $(ANSIBLE) ## Write dist/sluice-lb-VERSION.tar.gz for this machine's architecture
	$(call pack,$(NATIVE))

install: collection
	ansible-galaxy collection install --force -p $(BUILD)/collections $(TARBALL) </dev/null 2>&1 | cat

docs: ## Regenerate the ansible-doc pages from the modules' specs
	UPDATE_DOCS=1 cargo test --locked --bins docs

demo: install $(HAPROXY_DEFAULT) ## Roll three servers behind HAProxy under load, and count failed requests
	python tests/demo/demo.py $(ARGS)

clean: ## Remove all that was built or downloaded
	rm -rf .build dist target
