---
# With rollback disabled, a stack whose creation failed keeps its bastion, which may have built a cluster.
- name: Look for a cluster and a bastion
  sluice.lb.internal_stack_teardown_instances:
    step: look
  module_defaults:
    sluice.lb.internal_stack_teardown_instances: "{{ _stack_teardown_ec2 }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_instances

- name: Stop rather than leave a cluster behind or lose evidence
  sluice.lb.internal_stack_teardown_gate:
    gate: only_delete
    given:
      settings: "{{ _stack_teardown_settings }}"
      stack: "{{ _stack_teardown_stack }}"
      instances: "{{ _stack_teardown_instances }}"
