---
- name: Check the arguments
  ansible.builtin.fail:
    msg: "{{ _stack_teardown_faults | select | join(' ') }}"
  when: _stack_teardown_faults | select | list | length > 0
  vars:
    _stack_teardown_faults:
      - >-
        {{ 'Run stack_teardown on one host, such as localhost.' if ansible_play_batch | length > 1 else '' }}
      - >-
        {{ '' if _stack_teardown_name is match('([A-Za-z][-A-Za-z0-9]*|arn:[-:/A-Za-z0-9]+)$')
           else 'stack_teardown_name is not a stack name or ID: use letters, digits and hyphens, a letter first.' }}
      - >-
        {{ 'stack_teardown_cluster_tag must be KEY or KEY=VALUE, not empty and without the wildcards * ? or a backslash.'
           if stack_teardown_cluster_tag is defined and _stack_teardown_tag | reject('match', '[^*?\x5c]+$') | list
           else '' }}
      - >-
        {{ '' if stack_teardown_bastion_resource | string | trim is match('[A-Za-z0-9]+$')
           else 'stack_teardown_bastion_resource is not a logical ID: use letters and digits.' }}
      - >-
        {{ 'The timeouts and stack_teardown_poll_interval must be at least 1.'
           if [stack_teardown_timeout, stack_teardown_start_timeout, stack_teardown_poll_interval] | map('int') | min < 1
           else '' }}
      - >-
        {% for pattern in _stack_teardown_patterns if not query('ansible.builtin.inventory_hostnames', pattern) -%}
        stack_teardown_hosts has {{ pattern }}, which matches no host of the inventory. {% endfor %}

- name: Read the stack, and wait while it is busy
  sluice.lb.internal_stack_teardown_probe:
    name: "{{ _stack_teardown_name }}"
    wait_while: "{{ [] if ansible_check_mode else _stack_teardown_busy }}"
  module_defaults:
    sluice.lb.internal_stack_teardown_probe: "{{ _stack_teardown_probe }}"
  delegate_to: localhost
  become: false
  register: _stack_teardown_stack

- name: Choose the path
  ansible.builtin.set_fact:
    stack_teardown_path: "{{ _stack_teardown_statuses[_stack_teardown_stack.status] | default('unknown') }}"

- name: Stop if the stack cannot be retired
  ansible.builtin.fail:
    msg: "Stack {{ _stack_teardown_name }} {{ _stack_teardown_obstacles | select | first }}. Nothing was changed."
  when: _stack_teardown_obstacles | select | list | length > 0
  vars:
    _stack_teardown_unset: >-
      {{ ['stack_teardown_cluster_tag' if stack_teardown_cluster_tag is undefined else '',
          '' if stack_teardown_cluster_dir | default('', true) | string | trim else 'stack_teardown_cluster_dir',
          '' if _stack_teardown_command | trim else 'stack_teardown_destroy_command'] | select | join(', ') }}
    _stack_teardown_obstacles:
      - >-
        {{ 'is nested in the stack ' ~ _stack_teardown_stack.root_id ~ ': retire that one'
           if stack_teardown_path != 'none' and _stack_teardown_stack.root_id else '' }}
      - >-
        {{ 'has the unknown status ' ~ _stack_teardown_stack.status if stack_teardown_path == 'unknown' else '' }}
      - >-
        {{ 'is still ' ~ _stack_teardown_stack.status ~ ' after ' ~ stack_teardown_timeout ~ ' s: run again later'
           if stack_teardown_path == 'wait' and not ansible_check_mode else '' }}
      - >-
        {{ 'has termination protection: turn that off first'
           if stack_teardown_path != 'none' and _stack_teardown_stack.protected else '' }}
      - >-
        {{ 'was built, so its cluster must go first: set ' ~ _stack_teardown_unset
           if stack_teardown_path == 'full' and _stack_teardown_unset else '' }}

- name: Check that only deleting is safe
  ansible.builtin.include_tasks: orphans.yml
  when:
    - stack_teardown_path == 'delete'
    - stack_teardown_cluster_tag is defined
    - not stack_teardown_leave_cluster | bool

- name: Say which path it takes
  ansible.builtin.debug:
    msg: >-
      Stack {{ _stack_teardown_name }} in {{ _stack_teardown_stack.region }} is
      {{ 'absent' if stack_teardown_path == 'none' else _stack_teardown_stack.status }}:
      {{ _stack_teardown_plans[stack_teardown_path] }}.
  changed_when: ansible_check_mode and stack_teardown_path != 'none'

# Included, not imported: without amazon.aws these files do not parse, and the probe must get to say why.
- name: Retire the stack
  ansible.builtin.include_tasks: "{{ _stack_teardown_step }}.yml"
  loop: "{{ _stack_teardown_steps[stack_teardown_path] | default([]) }}"
  loop_control:
    loop_var: _stack_teardown_step
  when: not ansible_check_mode
  vars:
    _stack_teardown_steps:
      delete: [delete]
      full: [evidence, instances, balancers, bastion, forget, delete]
