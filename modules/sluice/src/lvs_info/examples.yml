- name: Find every service that a machine serves in
  sluice.lb.lvs_info:
    server_address: 198.51.100.11
  register: found

- name: Read the whole table
  sluice.lb.lvs_info:
  register: ipvs

- name: Save it for the next boot
  ansible.builtin.copy:
    content: "{{ ipvs.rules | join('\n') }}\n"
    dest: /etc/ipvsadm.rules
    mode: "0644"
