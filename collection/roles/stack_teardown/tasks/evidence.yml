---
- name: Start saving this run's evidence
  delegate_to: localhost
  become: false
  module_defaults:
    sluice.lb.internal_stack_teardown_probe: "{{ _stack_teardown_probe }}"
  block:
    # Each run has a folder of its own, so none can overwrite what another saved.
    - name: Make a new folder for the evidence
      ansible.builtin.shell:
        cmd: mkdir -p -- {{ _stack_teardown_parent | quote }} && mktemp -d -- {{ _stack_teardown_template | quote }}
      vars:
        _stack_teardown_parent: "{{ stack_teardown_evidence_dir | string | trim | expanduser | realpath }}"
        _stack_teardown_template: >-
          {{ _stack_teardown_parent }}/{{ _stack_teardown_stack.id.split('/')[1] }}-{{ now(true, '%Y%m%dT%H%M%SZ') }}-XXXXXX
      changed_when: true
      register: _stack_teardown_evidence

    - name: Save the CloudTrail events of the stack's user
      sluice.lb.internal_stack_teardown_probe:
        name: "{{ _stack_teardown_stack.id }}"
        user_output: "{{ stack_teardown_user_output | string | trim }}"
        events_dest: "{{ _stack_teardown_evidence.stdout }}/cloudtrail.jsonl"
        allow_missing_evidence: "{{ stack_teardown_allow_missing_evidence }}"
      when: stack_teardown_owner | default('', true) | string | trim | length > 0
