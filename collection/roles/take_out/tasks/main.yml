---
- name: Name the hosts
  sluice.lb.internal_rollout:
    step: arrive
    values:
      hosts: "{{ take_out_hosts }}"

- name: Check the settings # noqa: run-once[task]
  sluice.lb.internal_rollout:
    step: take_out
  run_once: true

- name: Take the hosts out of their balancers # noqa: run-once[task]
  sluice.lb.internal_rollout_visit:
    visit: "{{ take_out_visit }}"
  delegate_to: "{{ take_out_visit.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'take_out', by='role') }}"
  loop_control:
    loop_var: take_out_visit
    label: "{{ take_out_visit.label }}"
  run_once: true

- name: Do the same where tasks drive the balancer
  ansible.builtin.import_tasks: chores.yml
  vars:
    sluice_by: role # noqa: var-naming[no-role-prefix]

- name: Undo a taking out that failed # noqa: run-once[task]
  sluice.lb.internal_rollout_visit:
    visit: "{{ take_out_visit }}"
  delegate_to: "{{ take_out_visit.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'settle', by='role') }}"
  loop_control:
    loop_var: take_out_visit
    label: "{{ take_out_visit.label }}"
  run_once: true

- name: Do the same where tasks drive the balancer
  ansible.builtin.import_tasks: chores.yml
  vars:
    sluice_by: role # noqa: var-naming[no-role-prefix]

- name: Fail if the host is not out
  sluice.lb.internal_rollout:
    step: verdict
    role: take_out
