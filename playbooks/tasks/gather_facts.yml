---
- name: Gather facts
  ansible.builtin.gather_facts:
