---
galaxy_info:
  author: The sluice.lb authors
  description: Take hosts out of their balancers, and wait for their connections to end
  license: GPL-3.0-or-later
  min_ansible_version: "2.14"
allow_duplicates: true
