---
- name: Install the last good version
  ansible.builtin.copy:
    content: v2
    dest: "{{ demo_folder }}/version"
    mode: "0644"

- name: Restart the server
  ansible.builtin.shell: kill "$(cat {{ demo_folder | quote }}/pid)"
  changed_when: true
