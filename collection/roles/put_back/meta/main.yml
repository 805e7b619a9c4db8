---
galaxy_info:
  author: The sluice.lb authors
  description: Wait until hosts are healthy, and put them back into their balancers
  license: GPL-3.0-or-later
  min_ansible_version: "2.14"
allow_duplicates: true
