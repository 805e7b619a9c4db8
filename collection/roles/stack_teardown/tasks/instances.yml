---
- name: Start the bastion and the cluster
  delegate_to: localhost
  become: false
  module_defaults:
    amazon.aws.ec2_instance: "{{ _stack_teardown_aws }}"
    amazon.aws.ec2_instance_info: "{{ _stack_teardown_aws }}"
  vars:
    _stack_teardown_found: "{{ _stack_teardown_bastion.instances + _stack_teardown_tagged.instances }}"
    _stack_teardown_stopped: "{{ _stack_teardown_found | selectattr('state.name', 'in', ['stopping', 'stopped']) | list }}"
  block:
    - name: Find the bastion
      amazon.aws.ec2_instance_info:
        filters:
          tag:aws:cloudformation:stack-id: "{{ _stack_teardown_stack.id }}"
          tag:aws:cloudformation:logical-id: "{{ stack_teardown_bastion_resource | string | trim }}"
          instance-state-name: "{{ _stack_teardown_alive }}"
      register: _stack_teardown_bastion

    - name: Stop unless there is one bastion
      ansible.builtin.fail:
        msg: >-
          Stack {{ _stack_teardown_name }} needs one bastion, but has {{ _stack_teardown_bastion.instances | length }}
          instances with the logical ID {{ stack_teardown_bastion_resource }}. Check stack_teardown_bastion_resource.
          If the bastion is gone, destroy the cluster and delete the stack by hand.
      when: _stack_teardown_bastion.instances | length != 1

    - name: Find the cluster's instances
      amazon.aws.ec2_instance_info:
        filters: >-
          {{ {'instance-state-name': _stack_teardown_alive} | combine(
               {'tag:' ~ _stack_teardown_tag[0]: _stack_teardown_tag[1:]} if _stack_teardown_tag[1:]
               else {'tag-key': _stack_teardown_tag}) }}
      register: _stack_teardown_tagged

    # Given no IDs this module would launch an instance, given a pending one it fails, and its own wait only warns.
    - name: Start those that are stopped
      amazon.aws.ec2_instance:
        instance_ids: "{{ _stack_teardown_stopped | map(attribute='instance_id') | unique | list }}"
        state: running
        wait: false
        wait_timeout: "{{ stack_teardown_start_timeout }}"
      when: _stack_teardown_stopped | length > 0

    - name: Wait until they run
      when: _stack_teardown_found | rejectattr('state.name', 'eq', 'running') | list | length > 0
      block:
        - name: Look at the instances
          amazon.aws.ec2_instance_info:
            filters:
              instance-id: "{{ _stack_teardown_found | map(attribute='instance_id') | unique | list }}"
              instance-state-name: "{{ _stack_teardown_alive }}"
          register: _stack_teardown_started
          until: _stack_teardown_started.instances | default([]) | rejectattr('state.name', 'eq', 'running') | list == []
          retries: "{{ (stack_teardown_start_timeout | int / stack_teardown_poll_interval | int) | round(0, 'ceil') | int }}"
          delay: "{{ stack_teardown_poll_interval | int }}"
      rescue:
        - name: Name the instances that do not run
          ansible.builtin.fail:
            msg: >-
              {{ 'These instances did not start within ' ~ stack_teardown_start_timeout ~ ' s: '
                 ~ _stack_teardown_started.instances | rejectattr('state.name', 'eq', 'running')
                   | map(attribute='instance_id') | join(', ')
                 if 'instances' in _stack_teardown_started else _stack_teardown_started.msg }}

- name: Add the bastion, at the address that it has now
  vars:
    _stack_teardown_running: >-
      {{ _stack_teardown_started.instances | default(_stack_teardown_bastion.instances)
         | selectattr('instance_id', 'eq', _stack_teardown_bastion.instances[0].instance_id) | list }}
  block:
    - name: Stop if the bastion went away
      ansible.builtin.fail:
        msg: The bastion {{ _stack_teardown_bastion.instances[0].instance_id }} was terminated while it started.
      when: _stack_teardown_running | length == 0

    # The connection is spelt out, or a local play would destroy and archive on the controller.
    - name: Add the bastion to the inventory
      ansible.builtin.add_host:
        name: "{{ _stack_teardown_running[0].instance_id }}"
      module_defaults:
        ansible.builtin.add_host: "{{ _stack_teardown_connection | combine(stack_teardown_bastion_vars) }}"
      vars:
        _stack_teardown_connection:
          ansible_connection: ssh
          ansible_host: >-
            {{ _stack_teardown_running[0].public_ip_address | default(_stack_teardown_running[0].private_ip_address) }}
      changed_when: false
      no_log: true
