---
# ansible-playbook sluice.lb.cordon -e rolling_hosts=web2 -e '{"rolling_reason": "a failing disk"}'
# Drains the hosts, and keeps them out of service and out of rollouts. See docs/cordon.md.
- name: Cordon the hosts of the play below
  ansible.builtin.import_playbook: roll_next_play.yml
  vars:
    sluice_wraps: cordon

- name: Choose the hosts
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  tasks: []
