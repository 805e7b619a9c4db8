---
- name: Run a balancer's tasks
  tags: always
  vars:
    sluice_entry: "{{ query('sluice.lb.internal_rollout', 'entry', by=sluice_by)[0] }}" # noqa: var-naming[no-role-prefix]
  block:
    - name: Guard against unreachable machines
      ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'chore_passes_over_unreachable', by=sluice_by)[0] }}"
      block:
        - name: Run the user's file
          ansible.builtin.include_tasks: "{{ sluice_chore.file }}"
          when: query('sluice.lb.internal_rollout', 'begin_chore', by=sluice_by)[0]

    - name: Run the handlers that it notified
      ansible.builtin.meta: flush_handlers
      when: sluice_chore.flushes

    - name: Note that it is done
      ansible.builtin.meta: end_host
      when: not query('sluice.lb.internal_rollout', 'end_chore', by=sluice_by)[0]
  rescue:
    - name: Note the failure
      sluice.lb.internal_rollout:
        step: fail_chore
        by: "{{ sluice_by }}"
