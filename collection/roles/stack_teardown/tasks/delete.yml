---
- name: Delete the stack and check that it is gone
  delegate_to: localhost
  become: false
  module_defaults:
    amazon.aws.cloudformation: "{{ _stack_teardown_aws }}"
    sluice.lb.internal_stack_teardown_probe: "{{ _stack_teardown_probe }}"
  block:
    # This module waits without limit, so it runs with async. It reports a cancelled delete or an API error as success,
    # so the next tasks check. Deleting by ID protects a newer stack of the same name.
    - name: Delete the stack
      amazon.aws.cloudformation:
        stack_name: "{{ _stack_teardown_stack.id }}"
        state: absent
      async: "{{ stack_teardown_timeout | int }}"
      poll: "{{ stack_teardown_poll_interval | int }}"
      vars:
        # Where HOME is not the account's own, as in many containers, Ansible would look for the job in the wrong place.
        ansible_async_dir: "{{ '~/.ansible_async' | expanduser }}"
      register: _stack_teardown_delete
      ignore_errors: true

    - name: Read the stack again
      sluice.lb.internal_stack_teardown_probe:
        name: "{{ _stack_teardown_stack.id }}"
        wait_while: "{{ [] if _stack_teardown_delete is failed else ['DELETE_IN_PROGRESS'] }}"
      register: _stack_teardown_after

    - name: Stop unless the stack is gone
      sluice.lb.internal_stack_teardown_gate:
        gate: deleted
        given:
          settings: "{{ _stack_teardown_settings }}"
          stack: "{{ _stack_teardown_after }}"
          delete: "{{ _stack_teardown_delete }}"
