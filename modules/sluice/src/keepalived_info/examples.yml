- name: Ask keepalived
  sluice.lb.keepalived_info:
  become: true
  register: keepalived

- name: Show the addresses that this machine has now
  ansible.builtin.debug:
    msg: "{{ keepalived.instances | selectattr('state', 'eq', 'master') | map(attribute='addresses') | flatten }}"
