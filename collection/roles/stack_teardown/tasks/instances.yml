---
- name: Start the bastion and the cluster
  sluice.lb.internal_stack_teardown_instances:
    step: start
  module_defaults:
    sluice.lb.internal_stack_teardown_instances: "{{ _stack_teardown_ec2 }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_instances

# Set the connection explicitly, or a play with `connection: local` would archive and destroy on the controller.
- name: Add the bastion to the inventory, at the address that it has now
  ansible.builtin.add_host:
    name: "{{ _stack_teardown_instances.bastion_id }}"
  module_defaults:
    ansible.builtin.add_host: "{{ _stack_teardown_connection | combine(stack_teardown_bastion_vars) }}"
  vars:
    _stack_teardown_connection:
      ansible_connection: ssh
      ansible_host: "{{ _stack_teardown_instances.bastion_address }}"
  changed_when: false
  no_log: true
