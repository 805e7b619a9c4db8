---
- name: Save the evidence and destroy the cluster
  delegate_to: "{{ _stack_teardown_instances.bastion_id }}"
  vars:
    _stack_teardown_dir: "{{ stack_teardown_cluster_dir | string | trim }}"
    _stack_teardown_paths: >-
      {{ (stack_teardown_archive_paths.split(',') if stack_teardown_archive_paths is string
          else [stack_teardown_archive_paths] | flatten) | map('string') | map('trim') | select | list }}
    _stack_teardown_outcome: >-
      {{ _stack_teardown_destroy.stdout | default('') or _stack_teardown_destroy.stderr | default('')
         or _stack_teardown_destroy.msg | default('') }}
  block:
    - name: Wait for the bastion to answer
      ansible.builtin.wait_for_connection:
        timeout: "{{ stack_teardown_start_timeout | int }}"

    - name: Fetch the configured paths
      ansible.builtin.include_tasks: fetch.yml
      vars:
        _stack_teardown_archive: bastion.tar.gz
        _stack_teardown_sources: "{{ _stack_teardown_paths }}"
      when: _stack_teardown_paths | length > 0

    # In the background, to outlast a dropped connection. The command and its output may hold credentials.
    - name: Destroy the cluster, if its folder exists # noqa: command-instead-of-shell
      ansible.builtin.shell:
        cmd: "{{ _stack_teardown_shell }} destroy {{ _stack_teardown_dir | quote }} {{ _stack_teardown_command | quote }}"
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

    - name: Stop unless the cluster was destroyed
      ansible.builtin.fail:
        msg: >-
          The destroy command did not succeed ({{ _stack_teardown_outcome }}), so the stack was kept. Its output is
          destroy.log in {{ _stack_teardown_evidence.stdout }}/cluster.tar.gz. Mend the cause and run again.
      when: _stack_teardown_outcome not in ['destroyed', 'destroyed before', 'no folder']

    - name: Stop rather than orphan a cluster
      ansible.builtin.fail:
        msg: >-
          The bastion has no folder {{ _stack_teardown_dir }}, but the cluster has instances, so the stack was kept:
          {{ _stack_teardown_instances.cluster | join(', ') }}. Correct stack_teardown_cluster_dir, or remove the cluster
          by hand.
      when: _stack_teardown_outcome == 'no folder' and _stack_teardown_instances.cluster | length > 0
