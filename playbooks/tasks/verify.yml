---
- name: Verify the hosts
  when: query('sluice.lb.internal_rollout', 'verifies')[0]
  block:
    - name: Guard against unreachable hosts
      ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'passes_over_unreachable')[0] }}"
      block:
        - name: Run the user's verification
          ansible.builtin.include_tasks: "{{ query('sluice.lb.internal_rollout', 'included', 'rolling_verify')[0] }}"

    - name: Run the handlers that it notified
      ansible.builtin.meta: flush_handlers
