---
# Not earlier, since put_back needs the record if the teardown is given up. Not later, since a rerun would not get here.
- name: Drop the retired hosts from their balancers' records
  sluice.lb.internal_rolling_step:
    step: forget
    balancer: "{{ _stack_teardown_call.balancer }}"
    servers: "{{ _stack_teardown_call.servers }}"
    owner: "{{ _stack_teardown_call.owner }}"
  delegate_to: "{{ _stack_teardown_call.machine }}"
  loop: "{{ query('sluice.lb.internal_rollout', 'forget', _stack_teardown_retired) }}"
  loop_control:
    loop_var: _stack_teardown_call
    label: "{{ _stack_teardown_call.machine }}"
  # A balancer may have gone with the cluster.
  ignore_unreachable: true
  ignore_errors: true # noqa: ignore-errors
