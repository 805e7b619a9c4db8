---
- name: Install the new version
  ansible.builtin.copy:
    content: "{{ version }}"
    dest: "{{ demo_folder }}/version"
    mode: "0644"

- name: Restart the server, which cuts whatever it is serving
  ansible.builtin.shell: kill "$(cat {{ demo_folder | quote }}/pid)"
  changed_when: true
