---
- name: Run the tasks that the host's balancers have for this stage
  ansible.builtin.import_tasks: ../../roles/take_out/tasks/chores.yml
  vars:
    sluice_by: playbook
  tags: always

# A failed `run_once` task fails the other hosts in spite of the rescue, and the next play would not have them.
- name: Let the hosts that were dropped meanwhile undo their tasks
  ansible.builtin.meta: clear_host_errors
  when: query('sluice.lb.internal_rollout', 'chores_have_failed')[0]
  tags: always
