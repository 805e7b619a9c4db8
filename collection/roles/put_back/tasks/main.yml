---
# Every task costs time in every batch, so all goes well in one.
- name: Put the healthy hosts back, and keep the others out # noqa: run-once[task]
  run_once: true
  block:
    - name: Put the hosts back once they are healthy
      sluice.lb.rolling_step:
        step: "{{ put_back_call.step }}"
        balancer: "{{ put_back_call.options }}"
        servers: "{{ put_back_call.servers }}"
        timeout: "{{ put_back_timeout }}"
        # Inside a loop, the registered variable holds the result of the item before.
        unhealthy: "{{ put_back_result.unhealthy | default([]) if put_back_index else [] }}"
      delegate_to: "{{ put_back_call.machine }}"
      loop: >-
        {{ put_back_hosts
           | sluice.lb.rolling_steps(hostvars, 'put_back', sluice_balancers is defined and inventory_hostname) }}
      loop_control:
        loop_var: put_back_call
        index_var: put_back_index
        label: "{{ put_back_call.step }} on {{ put_back_call.machine }}"
      register: put_back_result

  rescue:
    - name: Keep the unhealthy hosts out of every balancer
      sluice.lb.rolling_step:
        step: hold
        balancer: "{{ put_back_call.options }}"
        servers: "{{ put_back_held }}"
      delegate_to: "{{ put_back_call.machine }}"
      loop: >-
        {{ put_back_result.results | default([]) | map(attribute='put_back_call')
           | selectattr('step', '==', 'restore') | list }}
      loop_control:
        loop_var: put_back_call
        label: hold on {{ put_back_call.machine }}
      vars:
        put_back_held: >-
          {{ put_back_call.servers
             | selectattr('host', 'in', put_back_result.results[-1].unhealthy | default([])) | list }}
      when: put_back_held | length > 0
      register: put_back_hold
      ignore_errors: true

    - name: Note the hosts that are back on all their balancers
      ansible.builtin.set_fact:
        put_back_done: >-
          {{ put_back_result.results[0].put_back_call.hosts | default([])
             | difference(put_back_failures | map(attribute='unhealthy', default=[]) | flatten)
             | difference(put_back_failures | rejectattr('others_are_back', 'defined')
                          | selectattr('put_back_call.step', '==', 'restore')
                          | map(attribute='put_back_call.servers') | flatten | map(attribute='host') | list) }}
      vars:
        put_back_failures: "{{ put_back_result.results | default([]) | select('failed') | list }}"

    - name: Fail for the hosts that are not back
      ansible.builtin.fail:
        msg: >-
          {% for call in put_back_result.results | default([]) if call is failed %}Cannot put the hosts back on
          {{ call.put_back_call.machine }}: {{ call.msg }}. {% else %}{{ put_back_result.msg }}{% endfor %}
