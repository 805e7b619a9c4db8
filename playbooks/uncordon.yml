---
# ansible-playbook sluice.lb.uncordon -e rolling_hosts=web2
# Puts cordoned hosts back, once they are healthy. See docs/cordon.md.
- name: Uncordon the hosts of the play below
  ansible.builtin.import_playbook: roll_next_play.yml
  vars:
    sluice_wraps: uncordon

- name: Choose the hosts
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  tasks: []
