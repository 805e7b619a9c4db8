---
- name: Run a balancer's tasks
  tags: always
  block:
    - name: Run the user's file
      ansible.builtin.include_tasks: "{{ sluice_work.file.path }}"
      vars:
        sluice_entry: "{{ sluice_work.file.entry }}" # noqa: var-naming[no-role-prefix]

    - name: Run the handlers that the user's file notified
      ansible.builtin.meta: flush_handlers
      when: sluice_work.file.may_run_handlers

    - name: Note that the user's file has passed
      sluice.lb.internal_gate:
        step: file_ended
  rescue:
    - name: Note that the user's file has failed
      sluice.lb.internal_gate:
        step: file_failed
