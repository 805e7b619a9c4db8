---
galaxy_info:
  author: The sluice.lb authors
  description: Retire a CloudFormation stack, and the cluster that was built from its bastion
  license: GPL-3.0-or-later
  min_ansible_version: "2.14"
dependencies: []
