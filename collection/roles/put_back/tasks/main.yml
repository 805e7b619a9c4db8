---
# A flush runs handlers in the order they are defined, so one that notifies an earlier handler needs another flush.
- name: Run the handlers while the hosts are out
  ansible.builtin.meta: flush_handlers
  tags: always

- name: Run the handlers that other handlers notified
  ansible.builtin.meta: flush_handlers
  tags: always

- name: Run the handlers that other handlers notified
  ansible.builtin.meta: flush_handlers
  tags: always

- name: Run the handlers that other handlers notified
  ansible.builtin.meta: flush_handlers
  when: query('sluice.lb.internal_rollout', 'flush')[0]
  tags: always

- name: Put the hosts back once they are healthy
  sluice.lb.internal_gate:
    step: put_back
  register: sluice_work # noqa: var-naming[no-role-prefix]
  tags: always

- name: Connect to the balancers, or run their tasks
  ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
  when: sluice_work.visit is defined
  tags: always
