---
# One pass goes down the list, so a handler that notifies one above it needs another.
- name: Run the handlers
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers
