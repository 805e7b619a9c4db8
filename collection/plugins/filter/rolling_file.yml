---
DOCUMENTATION:
  name: rolling_file
  short_description: Find a file that the user named for a rollout
  version_added: 1.0.0
  author: The sluice.lb authors (!UNKNOWN)
  description:
    - Looks beside the playbooks on the command line, in the current folder, and beside the inventory.
    - A part of the playbook C(sluice.lb.rolling) and its roles. It may change in any release.
  options:
    _input:
      description: A path.
      type: str
      required: true

EXAMPLES: |
  path: "{{ 'deploy.yml' | sluice.lb.rolling_file }}"

RETURN:
  _value:
    description: The absolute path.
    type: str
