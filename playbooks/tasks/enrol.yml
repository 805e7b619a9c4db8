---
# A meta task starts no worker, and so costs each host a fifth of any other task.
- name: Enrol the host, and leave it at that if it has nothing to load
  ansible.builtin.meta: end_host
  when: query('sluice.lb.rollout', 'enrol')[0]

- name: Load what the plan may need
  block:
    - name: Gather facts
      ansible.builtin.gather_facts:
      when: query('sluice.lb.rollout', 'gathers_facts')[0]

    - name: Load the user's variables
      ansible.builtin.include_vars:
        file: "{{ sluice_file }}"
      loop: "{{ query('sluice.lb.rollout', 'vars_files') }}"
      loop_control:
        loop_var: sluice_file

    - name: Enrol the host with all that
      ansible.builtin.meta: end_host
      when: query('sluice.lb.rollout', 'loaded')[0]
  rescue:
    - name: Note the failure
      sluice.lb.rollout:
        step: fail_to_load
