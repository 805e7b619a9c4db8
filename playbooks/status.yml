---
# ansible-playbook sluice.lb.status
# Shows every host on every balancer, and changes nothing. See docs/rolling.md.
- name: Show how the hosts of the play below stand
  ansible.builtin.import_playbook: roll_next_play.yml
  vars:
    sluice_wraps: status

- name: Choose the hosts
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  tasks: []
