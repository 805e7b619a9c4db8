---
# ansible-playbook sluice.lb.status
# Shows every host on every balancer, and changes nothing. See docs/rolling.md.
- name: Choose the hosts
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tags: always
  tasks:
    - name: Enrol the host
      ansible.builtin.import_tasks: tasks/enrol.yml

- name: Show how the hosts stand
  hosts: "{{ query('sluice.lb.internal_rollout', 'enrolled') }}"
  gather_facts: false
  strategy: linear
  tags: always
  tasks:
    - name: Find their balancers # noqa: run-once[task]
      sluice.lb.internal_rollout:
        step: prepare_status
      run_once: true

    - name: Ask the balancers # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'status', by='status') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true

    - name: Make the table # noqa: run-once[task]
      sluice.lb.internal_rollout:
        step: status
      register: sluice_status
      run_once: true

    - name: Show the table # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ sluice_status.table }}"
      run_once: true

    - name: Fail if the table has gaps # noqa: run-once[task]
      ansible.builtin.fail:
        msg: "{{ sluice_status.unknown }}"
      when: sluice_status.unknown | length > 0
      run_once: true
