---
# This comes after the destroy, because put_back needs the record if the teardown is abandoned. It comes before the
# delete, because a rerun does nothing once the stack is gone.
- name: Drop the retired hosts from their balancers' records
  sluice.lb.internal_gate:
    step: forget
  vars:
    forget_hosts: "{{ _stack_teardown_retired }}" # noqa: var-naming[no-role-prefix]
  register: sluice_work # noqa: var-naming[no-role-prefix]

- name: Run the tasks that update the records
  ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
  when: sluice_work.visit is defined
