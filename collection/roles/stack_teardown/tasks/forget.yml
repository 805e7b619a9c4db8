---
# Not earlier, since put_back needs the record if the teardown is given up. Not later, since a rerun would not get here.
- name: Drop the retired hosts from their balancers' records
  sluice.lb.rolling_step:
    step: forget
    balancer: "{{ _stack_teardown_call.options }}"
    servers: "{{ _stack_teardown_call.servers }}"
  delegate_to: "{{ _stack_teardown_call.machine }}"
  loop: >-
    {{ query('ansible.builtin.inventory_hostnames', _stack_teardown_patterns | join(','))
       | sluice.lb.rolling_steps(hostvars, 'forget') if _stack_teardown_patterns | length > 0 else [] }}
  loop_control:
    loop_var: _stack_teardown_call
    label: "{{ _stack_teardown_call.machine }}"
  # A balancer may have gone with the cluster.
  ignore_errors: true # noqa: ignore-errors
