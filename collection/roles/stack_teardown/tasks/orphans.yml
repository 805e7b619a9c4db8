---
# With rollback disabled, a stack whose creation failed keeps its bastion, which may have built a cluster.
- name: Look for a cluster that the delete would leave behind
  sluice.lb.internal_stack_teardown_instances:
    stack_id: "{{ _stack_teardown_stack.id }}"
    cluster_tag: "{{ _stack_teardown_tag }}"
  module_defaults:
    sluice.lb.internal_stack_teardown_instances: "{{ _stack_teardown_probe }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_instances

- name: Stop rather than leave a cluster behind
  ansible.builtin.fail:
    msg: >-
      Stack {{ _stack_teardown_name }} is {{ _stack_teardown_stack.status }} and would only be deleted, but its cluster
      has instances: {{ _stack_teardown_instances.cluster | join(', ') }}. Nothing was changed. Destroy the cluster
      first, or set stack_teardown_leave_cluster=true to delete the stack and leave them.
  when: _stack_teardown_instances.cluster | length > 0
