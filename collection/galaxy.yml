---
namespace: sluice
name: lb
version: 2.0.0
readme: README.md
authors:
  - The sluice.lb authors
description: Drain, deploy and restore servers behind HAProxy and IPVS without losing a request
license:
  - GPL-3.0-or-later
tags: [networking, linux, haproxy, ipvs, lvs, loadbalancer]
repository: https://example.org/sluice.lb
# An install from git starts at the repository's root, where `make links` mirrors this folder.
build_ignore: [.build, .ci, .github, dist, target, tests]
