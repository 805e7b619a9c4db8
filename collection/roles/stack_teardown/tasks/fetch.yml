---
- name: Archive on the bastion as {{ _stack_teardown_archive }} # noqa: command-instead-of-shell
  ansible.builtin.shell:
    cmd: "{{ _stack_teardown_shell }} archive {{ _stack_teardown_sources | map('quote') | join(' ') }}"
    stdin: "{{ _stack_teardown_script }}"
  changed_when: true
  register: _stack_teardown_archived

- name: Name the paths that the bastion lacks
  ansible.builtin.debug:
    msg: "Not on the bastion, so not in {{ _stack_teardown_archive }}: {{ _stack_teardown_archived.stdout_lines[1:] | join(', ') }}"
  when: _stack_teardown_archived.stdout_lines | length > 1

- name: Fetch {{ _stack_teardown_archive }}
  ansible.builtin.fetch:
    src: "{{ _stack_teardown_archived.stdout_lines[0] }}"
    dest: "{{ _stack_teardown_evidence.stdout }}/{{ _stack_teardown_archive }}"
    flat: true
