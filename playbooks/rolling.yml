---
# ansible-playbook sluice.lb.rolling -e rolling_tasks=deploy.yml
# See docs/rolling.md. All here is tagged `always`, so that --tags cannot run the user's tasks on a live server.
- name: Plan the rollout
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tags: always
  tasks:
    - name: Order the hosts, and check their balancers' settings # noqa: run-once[task]
      ansible.builtin.set_fact:
        sluice_rollout:
          tasks: "{{ rolling_tasks | mandatory('name the tasks to run with -e rolling_tasks=FILE') }}"
          pattern: "{{ rolling_hosts | default('all') }}"
          plan: >-
            {{ ansible_play_hosts
               | sluice.lb.rolling_plan(hostvars, rolling_from | default(none), check_balancers=true) }}
      delegate_to: localhost
      delegate_facts: true
      run_once: true

    - name: Show the plan # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ hostvars.localhost.sluice_rollout.plan | sluice.lb.rolling_summary }}"
      run_once: true

- name: Roll a batch
  # The pattern tells this plan from that of an earlier import, when the play above matched no host.
  hosts: &planned_hosts >-
    {{ sluice_plan.hosts
       if hostvars.localhost.sluice_rollout.pattern | default(none) == rolling_hosts | default('all') else '!all' }}
  serial: "{{ sluice_plan.serial | default(1) }}"
  gather_facts: false
  strategy: linear
  any_errors_fatal: false
  vars: &plan
    sluice_plan: "{{ hostvars.localhost.sluice_rollout.plan | default({}) }}"
  tasks:
    # Ansible goes on after a batch whose hosts all ended early, or failed and then became unreachable.
    - name: Go on only if the batch before is back
      ansible.builtin.meta: end_play
      when: >-
        ansible_play_hosts | length < ansible_play_hosts_all | length
        or inventory_hostname != ansible_play_hosts_all[0] and 'put_back_result' not in
        hostvars[ansible_play_hosts_all[ansible_play_hosts_all.index(inventory_hostname) - 1]]
      tags: always

    - name: Roll the batch
      block:
        - name: Take the batch out
          ansible.builtin.import_role:
            name: sluice.lb.take_out
            rolespec_validate: false
          tags: always

        - name: Run the user's tasks
          ansible.builtin.import_tasks: >-
            {{ rolling_tasks | sluice.lb.rolling_file if rolling_tasks is defined else 'tasks/nothing.yml' }}

        - name: Run the handlers while the hosts are out
          ansible.builtin.meta: flush_handlers
          tags: always

        - name: Put the batch back
          ansible.builtin.import_role:
            name: sluice.lb.put_back
            rolespec_validate: false
          tags: always

      always:
        - name: Stop the rollout unless the whole batch is back # noqa: run-once[task]
          ansible.builtin.fail:
            msg: >-
              {{ sluice_plan | sluice.lb.rolling_summary(
                   inventory_hostname, put_back_done | default(ansible_play_batch), take_out_left_out | default(none)) }}
          when: >-
            ansible_play_hosts | length < ansible_play_hosts_all | length
            or take_out_left_out is defined or put_back_done is defined
          run_once: true
          tags: always

  handlers:
    - name: Load the user's handlers
      ansible.builtin.import_tasks: >-
        {{ rolling_handlers | sluice.lb.rolling_file if rolling_handlers is defined else 'tasks/nothing.yml' }}

- name: End the rollout
  hosts: *planned_hosts
  gather_facts: false
  strategy: linear
  tags: always
  vars: *plan
  tasks:
    - name: Fail if a meta task ended a batch before it was put back # noqa: run-once[task]
      ansible.builtin.fail:
        msg: >-
          {{ sluice_plan | sluice.lb.rolling_summary(
               ansible_play_hosts | map('extract', hostvars) | rejectattr('put_back_result', 'defined')
               | map(attribute='inventory_hostname') | first) }}
      when:
        - ansible_play_hosts | length == ansible_play_hosts_all | length
        - "'put_back_result' not in hostvars[ansible_play_hosts[-1]]"
      run_once: true
