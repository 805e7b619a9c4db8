---
- name: Roll the play below
  ansible.builtin.import_playbook: sluice.lb.roll_next_play

- name: Deploy
  hosts: web
  gather_facts: false
  tasks:
    - name: Deploy
      ansible.builtin.import_tasks: deploy.yml
