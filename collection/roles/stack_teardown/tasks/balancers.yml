---
- name: Take the hosts out of their balancers
  ansible.builtin.include_role:
    name: sluice.lb.take_out
  vars:
    take_out_hosts: "{{ _stack_teardown_retired }}"
    take_out_min_available: 0 # The whole pool may be retiring.
  when: _stack_teardown_patterns | length > 0
