---
# Not earlier, since put_back needs the record if the teardown is abandoned. Not later, since a rerun would not get here.
- name: Drop the retired hosts from their balancers' records
  sluice.lb.internal_gate:
    step: forget
  vars:
    forget_hosts: "{{ _stack_teardown_retired }}" # noqa: var-naming[no-role-prefix]
  register: sluice_work # noqa: var-naming[no-role-prefix]

- name: Run the tasks that it needs
  ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
  when: sluice_work.visit is defined
