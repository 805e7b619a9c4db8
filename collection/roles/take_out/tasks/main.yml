---
- name: Take the hosts out of their balancers
  sluice.lb.internal_gate:
    step: take_out
  register: sluice_work # noqa: var-naming[no-role-prefix]
  tags: always

- name: Connect to the balancers, or run their tasks
  ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
  when: sluice_work.visit is defined
  tags: always
