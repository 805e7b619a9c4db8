---
# A destroy command can exit with 0 and leave instances, and only the bastion has what it takes to run it again.
- name: Wait for the cluster's instances to go
  sluice.lb.internal_stack_teardown_instances:
    step: await_end
  module_defaults:
    sluice.lb.internal_stack_teardown_instances: "{{ _stack_teardown_ec2 }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_remains

- name: Stop rather than leave a cluster behind
  sluice.lb.internal_stack_teardown_gate:
    gate: remains
    given:
      instances: "{{ _stack_teardown_remains }}"
