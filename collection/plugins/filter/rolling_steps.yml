---
DOCUMENTATION:
  name: rolling_steps
  short_description: List the calls that take hosts out of their balancers or put them back
  version_added: 1.0.0
  author: The sluice.lb authors (!UNKNOWN)
  description:
    - Reads each host's C(sluice_balancers), and gives the calls of M(sluice.lb.rolling_step) in order.
    - A part of the playbook C(sluice.lb.rolling) and its roles. It may change in any release.
  options:
    _input:
      description: Names of inventory hosts.
      type: list
      required: true

EXAMPLES: |
  calls: "{{ ansible_play_batch | sluice.lb.rolling_steps(hostvars, 'take_out') }}"

RETURN:
  _value:
    description: The calls.
    type: list
