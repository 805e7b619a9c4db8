---
# A meta task starts no worker, and so costs each host a fifth of any other task.
# This play has no handlers to flush. With `end_host`, Ansible's time would grow with the cube of the hosts.
- name: Enrol the host
  ansible.builtin.meta: flush_handlers
  when: query('sluice.lb.internal_rollout', 'enrol')[0]

- name: Go on only if a host has something to load
  ansible.builtin.meta: end_play
  when: not query('sluice.lb.internal_rollout', 'loads')[0]

- name: Load what the plan may need
  block:
    - name: Gather facts
      ansible.builtin.gather_facts:
      when: query('sluice.lb.internal_rollout', 'gathers_facts')[0]

    - name: Load the user's variables
      ansible.builtin.include_vars:
        file: "{{ sluice_file }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'vars_files') }}"
      loop_control:
        loop_var: sluice_file

    - name: Enrol the host with all that
      ansible.builtin.meta: flush_handlers
      when: query('sluice.lb.internal_rollout', 'loaded')[0]
  rescue:
    - name: Note the failure
      sluice.lb.internal_rollout:
        step: fail_to_load
