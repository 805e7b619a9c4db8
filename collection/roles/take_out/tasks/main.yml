---
- name: Name the hosts
  sluice.lb.rollout:
    step: arrive
    role: take_out
    values:
      hosts: "{{ take_out_hosts }}"

- name: Check the settings # noqa: run-once[task]
  sluice.lb.rollout:
    step: take_out
    values:
      rolling_allow_exposure: "{{ rolling_allow_exposure | default(none) }}"
      rolling_take_over: "{{ rolling_take_over | default(none) }}"
      rolling_reason: "{{ rolling_reason | default(none) }}"
      take_out_timeout: "{{ take_out_timeout | default(none) }}"
      take_out_shutdown_sessions: "{{ take_out_shutdown_sessions | default(none) }}"
      take_out_min_available: "{{ take_out_min_available | default(none) }}"
      put_back_timeout: "{{ put_back_timeout | default(none) }}"
  run_once: true

- name: Take the hosts out of their balancers # noqa: run-once[task]
  sluice.lb.rollout_visit:
    visit: "{{ take_out_visit }}"
    values: "{{ take_out_settings }}"
  delegate_to: "{{ take_out_visit.machine }}"
  loop: "{{ query('sluice.lb.rollout', 'take_out', by='role') }}"
  loop_control:
    loop_var: take_out_visit
    label: "{{ take_out_visit.label }}"
  run_once: true

- name: Undo a taking out that failed # noqa: run-once[task]
  sluice.lb.rollout_visit:
    visit: "{{ take_out_visit }}"
    values: "{{ take_out_settings }}"
  delegate_to: "{{ take_out_visit.machine }}"
  loop: "{{ query('sluice.lb.rollout', 'settle', by='role') }}"
  loop_control:
    loop_var: take_out_visit
    label: "{{ take_out_visit.label }}"
  run_once: true

- name: Fail if the host is not out
  sluice.lb.rollout:
    step: verdict
    role: take_out
