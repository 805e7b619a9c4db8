---
# Before any host is taken out, so that a wrong path costs no traffic.
- name: Check the bastion's paths
  delegate_to: "{{ _stack_teardown_instances.bastion_id }}"
  block:
    - name: Wait for the bastion to answer
      ansible.builtin.wait_for_connection:
        timeout: "{{ stack_teardown_start_timeout | int }}"

    - name: Look for the paths on the bastion # noqa: command-instead-of-shell
      ansible.builtin.shell:
        cmd: "{{ _stack_teardown_shell }} missing {{ _stack_teardown_saved | map('quote') | join(' ') }}"
        stdin: "{{ _stack_teardown_script }}"
      changed_when: false
      register: _stack_teardown_missing

    - name: Stop rather than lose evidence or leave a cluster behind
      sluice.lb.internal_stack_teardown_gate:
        gate: bastion
        given:
          settings: "{{ _stack_teardown_settings }}"
          instances: "{{ _stack_teardown_instances }}"
          missing: "{{ _stack_teardown_missing.stdout_lines }}"
