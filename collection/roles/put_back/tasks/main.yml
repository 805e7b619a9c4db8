---
# One pass goes down the list, so a handler that notifies one above it needs another.
- name: Run the handlers while the hosts are out
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers

- name: Run the handlers that those notified
  ansible.builtin.meta: flush_handlers
  when: query('sluice.lb.internal_rollout', 'flush')[0]

- name: Name the hosts
  sluice.lb.internal_rollout:
    step: arrive
    values:
      hosts: "{{ put_back_hosts }}"

- name: Check the settings # noqa: run-once[task]
  sluice.lb.internal_rollout:
    step: put_back
  run_once: true

- name: Put the hosts back once they are healthy # noqa: run-once[task]
  sluice.lb.internal_rollout_visit:
    visit: "{{ put_back_visit }}"
  delegate_to: "{{ put_back_visit.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'put_back', by='role') }}"
  loop_control:
    loop_var: put_back_visit
    label: "{{ put_back_visit.label }}"
  run_once: true

- name: Do the same where tasks drive the balancer
  ansible.builtin.import_tasks: ../../take_out/tasks/chores.yml
  vars:
    sluice_by: role # noqa: var-naming[no-role-prefix]

- name: Watch the hosts # noqa: run-once[task]
  sluice.lb.internal_rollout_visit:
    visit: "{{ put_back_visit }}"
  delegate_to: "{{ put_back_visit.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'watch', by='role') }}"
  loop_control:
    loop_var: put_back_visit
    label: "{{ put_back_visit.label }}"
  run_once: true

- name: Keep the unhealthy hosts out of every balancer # noqa: run-once[task]
  sluice.lb.internal_rollout_visit:
    visit: "{{ put_back_visit }}"
  delegate_to: "{{ put_back_visit.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'settle', by='role') }}"
  loop_control:
    loop_var: put_back_visit
    label: "{{ put_back_visit.label }}"
  run_once: true

- name: Do the same where tasks drive the balancer
  ansible.builtin.import_tasks: ../../take_out/tasks/chores.yml
  vars:
    sluice_by: role # noqa: var-naming[no-role-prefix]

- name: Fail if the host is not back
  sluice.lb.internal_rollout:
    step: verdict
    role: put_back
