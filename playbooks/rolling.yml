---
# ansible-playbook sluice.lb.rolling -e rolling_hosts=web -e rolling_tasks=deploy.yml
# See docs/rolling.md.
- name: Roll the play below
  ansible.builtin.import_playbook: roll_next_play.yml
  vars:
    sluice_wraps: tasks

- name: Roll a batch
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tasks:
    - name: Run the user's roles and tasks
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'tasks')[0] }}"
  handlers:
    - name: Load the user's handlers
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'handlers')[0] }}"
