---
- name: Run the tasks of the host's balancer
  ansible.builtin.include_tasks: "{{ sluice_files[inventory_hostname].path }}"
  vars:
    sluice_entry: "{{ sluice_files[inventory_hostname].entry }}"
