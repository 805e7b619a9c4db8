---
- name: Run the tasks that the host's balancers have for this stage
  ansible.builtin.import_tasks: ../../roles/take_out/tasks/chores.yml
  vars:
    sluice_by: playbook
  tags: always
