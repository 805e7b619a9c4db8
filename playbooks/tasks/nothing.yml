---
- name: Stand in for a file that the user did not name
  block: []
