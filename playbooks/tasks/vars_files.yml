---
- name: Load the user's variables
  ansible.builtin.include_vars:
    file: "{{ sluice_file }}"
  loop: "{{ sluice_files[inventory_hostname] }}"
  loop_control:
    loop_var: sluice_file
