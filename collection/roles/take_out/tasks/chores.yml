---
# For balancers of the type `tasks`. The playbook and the role put_back import this too.
- name: Run the tasks that the host's balancers have for this stage
  ansible.builtin.include_tasks: chore.yml
  loop: "{{ query('sluice.lb.internal_rollout', 'chores', by=sluice_by) }}"
  loop_control:
    loop_var: sluice_chore
    label: "{{ sluice_chore.step }}"

- name: Note the hosts that were lost meanwhile
  ansible.builtin.meta: end_host
  when: not query('sluice.lb.internal_rollout', 'close_chores', by=sluice_by)[0]
