---
- name: Stand in for a file that the user did not name
  ansible.builtin.meta: noop
