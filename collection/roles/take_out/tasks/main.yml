---
# Every task costs time in every batch, so all goes well in one.
- name: Take the hosts out, or leave all as it was # noqa: run-once[task]
  run_once: true
  block:
    - name: Take the hosts out of their balancers
      sluice.lb.rolling_step:
        step: "{{ take_out_call.step }}"
        balancer: "{{ take_out_call.options }}"
        servers: "{{ take_out_call.servers }}"
        run: "{{ take_out_call.run }}"
        timeout: "{{ take_out_timeout }}"
        shutdown_sessions: "{{ take_out_shutdown_sessions }}"
        min_available: "{{ take_out_min_available }}"
      delegate_to: "{{ take_out_call.machine }}"
      loop: >-
        {{ take_out_hosts
           | sluice.lb.rolling_steps(hostvars, 'take_out', sluice_balancers is defined and inventory_hostname) }}
      loop_control:
        loop_var: take_out_call
        index_var: take_out_index
        label: "{{ take_out_call.step }} on {{ take_out_call.machine }}"
      # Inside a loop, the registered variable holds the result of the item before.
      register: take_out_result
      when: take_out_index == 0 or not (take_out_result is failed or take_out_result is skipped)

  rescue:
    - name: Undo the taking out
      sluice.lb.rolling_step:
        step: undo
        balancer: "{{ take_out_tried.take_out_call.options }}"
        servers: "{{ take_out_tried.take_out_call.servers }}"
        run: "{{ take_out_tried.take_out_call.run }}"
      delegate_to: "{{ take_out_tried.take_out_call.machine }}"
      loop: >-
        {{ take_out_result.results | default([]) | reject('skipped')
           | rejectattr('take_out_call.step', '==', 'check') | list }}
      loop_control:
        loop_var: take_out_tried
        label: undo on {{ take_out_tried.take_out_call.machine }}
      when: take_out_tried is changed or take_out_tried.connection_lost | default(false)
      register: take_out_undo
      ignore_errors: true

    - name: Note the hosts that the undoing left out
      ansible.builtin.set_fact:
        take_out_left_out: >-
          {{ take_out_undo.results | default([]) | select('failed') | map(attribute='take_out_tried')
             | select('changed') | map(attribute='take_out_call.servers') | flatten
             | map(attribute='host') | unique | list }}

    - name: Fail for the cause of the undoing
      ansible.builtin.fail:
        msg: >-
          {% for call in take_out_result.results | default([]) if call is failed %}Cannot take the hosts out on
          {{ call.take_out_call.machine }}: {{ call.msg }}.{% if 'min_available' in call.msg %} In a rollout,
          see patching_batch_size and take_out_min_available.{% endif %}{% else %}{{ take_out_result.msg }}{% endfor %}{%
          for call in take_out_undo.results | default([]) if call is failed %} They may still be out on
          {{ call.take_out_tried.take_out_call.machine }}, until they are rolled again.{% endfor %}
