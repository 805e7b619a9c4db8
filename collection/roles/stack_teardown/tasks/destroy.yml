---
- name: Save the evidence and destroy the cluster
  delegate_to: "{{ _stack_teardown_instances.bastion_id }}"
  vars:
    _stack_teardown_outcome: >-
      {{ _stack_teardown_destroy.stdout | default('') or _stack_teardown_destroy.stderr | default('')
         or _stack_teardown_destroy.msg | default('') }}
  block:
    - name: Fetch the configured paths, and the cluster's folder as it is now
      ansible.builtin.include_tasks: fetch.yml
      vars:
        _stack_teardown_archive: bastion.tar.gz
        _stack_teardown_sources: "{{ _stack_teardown_saved }}"

    - name: Stop if a path has gone meanwhile
      sluice.lb.internal_stack_teardown_gate:
        gate: bastion
        given:
          settings: "{{ _stack_teardown_settings }}"
          instances: "{{ _stack_teardown_instances }}"
          missing: "{{ _stack_teardown_archived.stdout_lines[1:] }}"
      register: _stack_teardown_cleared

    # In the background, to outlast a dropped connection. The command and its output may contain credentials.
    - name: Destroy the cluster, if its folder exists # noqa: command-instead-of-shell
      ansible.builtin.shell:
        cmd: >-
          {{ _stack_teardown_shell }} destroy {{ _stack_teardown_dir | quote }} {{ _stack_teardown_command | quote }}
          {{ _stack_teardown_cleared.mode }}
        stdin: "{{ _stack_teardown_script }}"
      async: "{{ stack_teardown_timeout | int * 2 + 60 }}"
      poll: "{{ stack_teardown_poll_interval | int }}"
      register: _stack_teardown_destroy
      changed_when: _stack_teardown_destroy.stdout | default('') not in ['no folder', 'destroyed before']
      ignore_errors: true
      no_log: true

    - name: Fetch the cluster's folder and the command's output
      ansible.builtin.include_tasks: fetch.yml
      vars:
        _stack_teardown_archive: cluster.tar.gz
        _stack_teardown_sources: ["{{ _stack_teardown_dir }}", "{{ _stack_teardown_log }}"]
      when: _stack_teardown_outcome != 'no folder'

    - name: Stop unless the command succeeded
      sluice.lb.internal_stack_teardown_gate:
        gate: destroyed
        given:
          outcome: "{{ _stack_teardown_outcome }}"
          evidence: "{{ _stack_teardown_evidence.stdout }}"
