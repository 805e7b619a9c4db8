---
- name: Check the arguments
  sluice.lb.internal_stack_teardown_gate:
    gate: arguments
    given:
      settings: "{{ _stack_teardown_settings }}"
      play_hosts: "{{ ansible_play_batch }}"
      unmatched: >-
        {% for pattern in _stack_teardown_patterns if not query('ansible.builtin.inventory_hostnames', pattern) -%}
        {{ pattern }} {% endfor %}
      check_mode: "{{ ansible_check_mode }}"
  register: _stack_teardown_checked

- name: Read the stack, and wait while it is busy
  sluice.lb.internal_stack_teardown_probe:
    name: "{{ _stack_teardown_name }}"
    wait_while: "{{ _stack_teardown_checked.busy }}"
  module_defaults:
    sluice.lb.internal_stack_teardown_probe: "{{ _stack_teardown_probe }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_stack

- name: Decide what to do, by the stack's status
  sluice.lb.internal_stack_teardown_gate:
    gate: path
    given:
      settings: "{{ _stack_teardown_settings }}"
      stack: "{{ _stack_teardown_stack }}"
      check_mode: "{{ ansible_check_mode }}"
  register: _stack_teardown_chosen

- name: Set stack_teardown_path
  ansible.builtin.set_fact:
    stack_teardown_path: "{{ _stack_teardown_chosen.path }}"

- name: Check that only deleting is safe
  ansible.builtin.include_tasks: orphans.yml
  when: _stack_teardown_chosen.looks

- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ _stack_teardown_chosen.plan }}"
  changed_when: ansible_check_mode and stack_teardown_path != 'none'

# Included, not imported: without amazon.aws these files do not parse, which would hide the probe's clearer error.
- name: Retire the stack
  ansible.builtin.include_tasks: "{{ _stack_teardown_step }}.yml"
  loop: "{{ _stack_teardown_chosen.steps }}"
  loop_control:
    loop_var: _stack_teardown_step
