---
# ansible-playbook sluice.lb.rolling -e rolling_tasks=deploy.yml
# See docs/rolling.md. This only runs what the rollout's state asks for: the decisions are in plugin_utils/rollout.
# All of ours is tagged `always`, so that --tags cannot run the user's tasks on a live server.
- name: Choose the hosts
  hosts: "{{ rolling_hosts | default('all') }}"
  gather_facts: false
  strategy: linear
  tags: always
  vars:
    sluice_begins: true
  tasks:
    - name: Enrol the host
      ansible.builtin.import_tasks: tasks/enrol.yml

- name: Plan the rollout
  hosts: "{{ query('sluice.lb.internal_rollout', 'enrolled') }}"
  gather_facts: false
  strategy: linear
  tags: always
  tasks:
    - name: Check the settings, and order the hosts # noqa: run-once[task]
      sluice.lb.internal_rollout:
        step: prepare
        values:
          rolling_tasks: "{{ rolling_tasks | default(none) }}"
          rolling_from: "{{ rolling_from | default(none) }}"
      run_once: true

    - name: Ask the balancers who is out # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'survey') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true

    - name: Put first the hosts that were left out # noqa: run-once[task]
      sluice.lb.internal_rollout:
        step: order
      register: sluice_rollout
      run_once: true

    - name: Show the plan # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ sluice_rollout.plan }}"
      run_once: true

    - name: Go on only if there is something to prepare
      ansible.builtin.meta: end_play
      when: not query('sluice.lb.internal_rollout', 'prepares')[0]

    - name: Go on only if the host is in the plan
      ansible.builtin.meta: end_host
      when: not query('sluice.lb.internal_rollout', 'is_unprepared')[0]

    - name: Prepare the hosts while they serve
      block:
        - name: Run the user's preparation
          ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_prepare')[0] }}"

        - name: Run the handlers of its roles
          ansible.builtin.import_tasks: tasks/handlers.yml

        - name: Note that the host is prepared
          ansible.builtin.meta: end_host
          when: query('sluice.lb.internal_rollout', 'prepared')[0]
      rescue:
        - name: Note the failure
          sluice.lb.internal_rollout:
            step: fail

        - name: Run no handler on a host that has failed
          ansible.builtin.meta: end_host

- name: Roll a batch
  hosts: "{{ query('sluice.lb.internal_rollout', 'hosts') }}"
  serial: "{{ query('sluice.lb.internal_rollout', 'serial') }}"
  gather_facts: false
  strategy: linear
  any_errors_fatal: false
  tasks:
    - name: Go on only if the batch before is back
      ansible.builtin.meta: end_play
      when: query('sluice.lb.internal_rollout', 'stopped')[0]
      tags: always

    - name: Take the batch out # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'take_out') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Go on only if the host is out
      ansible.builtin.meta: end_host
      when: not query('sluice.lb.internal_rollout', 'is_out')[0]
      tags: always

    # The host fails in the last play. If all of a batch failed here, Ansible would run nothing more.
    - name: Work on the hosts
      block:
        - name: Run the user's roles
          ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_roles')[0] }}"
          ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'passes_over_unreachable')[0] }}"

        - name: Run the user's tasks
          ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_tasks')[0] }}"
          ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'passes_over_unreachable')[0] }}"

        - name: Run the handlers while the hosts are out
          ansible.builtin.import_tasks: tasks/handlers.yml
          tags: always

        - name: Verify the hosts, if the user asks for it
          ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'verification')[0] }}"
          tags: always

        - name: Note that the host has come to the end of its tasks
          ansible.builtin.meta: end_host
          when: not query('sluice.lb.internal_rollout', 'finished')[0]
          tags: always

      rescue:
        - name: Note the failure
          sluice.lb.internal_rollout:
            step: fail
          tags: always

        - name: Honour --force-handlers
          when: query('sluice.lb.internal_rollout', 'forces_handlers')[0]
          tags: always
          block:
            - name: Run the failed host's handlers
              ansible.builtin.meta: flush_handlers
          rescue:
            - name: Pass over a second failure
              ansible.builtin.meta: noop

        # Ansible counts some failures, such as a missing role, in spite of the rescue.
        - name: Let the closing plays run
          ansible.builtin.meta: clear_host_errors
          when: query('sluice.lb.internal_rollout', 'all_failed')[0]
          tags: always

        - name: Leave the host out
          ansible.builtin.meta: end_host
          when: not query('sluice.lb.internal_rollout', 'keeps_failed_hosts')[0]
          tags: always

    - name: Put the batch back # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      vars:
        sluice_follows_handlers: true
      loop: "{{ query('sluice.lb.internal_rollout', 'put_back') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    # Skipping the include below would cost each host a worker.
    - name: Go on only if the batch has more to do
      ansible.builtin.meta: end_batch
      when: query('sluice.lb.internal_rollout', 'is_over_without_chores')[0]
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Go on only to watch, or to see to a failed host
      ansible.builtin.meta: end_batch
      when: query('sluice.lb.internal_rollout', 'is_over')[0]
      tags: always

    - name: Watch the batch # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'watch') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Go on only to see to a failed host
      ansible.builtin.meta: end_batch
      when: query('sluice.lb.internal_rollout', 'is_over')[0]
      tags: always

    - name: Drain the failed hosts for their rollback # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'withdraw') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Keep the other failed hosts out # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'give_up') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Go on only if the host is to be rolled back
      ansible.builtin.meta: end_host
      when: not query('sluice.lb.internal_rollout', 'rolls_back')[0]
      tags: always

    - name: Roll the hosts back
      tags: always
      block:
        - name: Guard against unreachable hosts
          ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'passes_over_unreachable')[0] }}"
          block:
            # Imported, its roles would give their variables and handlers to the deploy too.
            - name: Run the user's rollback
              ansible.builtin.include_tasks: "{{ query('sluice.lb.internal_rollout', 'included', 'rolling_rollback')[0] }}"

        - name: Run the handlers while the hosts are out
          ansible.builtin.import_tasks: tasks/handlers.yml

        - name: Note that the host has come to the end of its rollback
          ansible.builtin.meta: end_host
          when: not query('sluice.lb.internal_rollout', 'finished')[0]
      rescue:
        - name: Note the failure
          sluice.lb.internal_rollout:
            step: fail

    - name: Put back the hosts that were rolled back # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      vars:
        sluice_follows_handlers: true
      loop: "{{ query('sluice.lb.internal_rollout', 'put_back') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Keep out those that are still not healthy # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'give_up') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true
      tags: always

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Run no handler on a host that is back
      ansible.builtin.meta: end_batch
      tags: always

  handlers:
    - name: Load the user's handlers
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_handlers')[0] }}"
      ignore_unreachable: "{{ query('sluice.lb.internal_rollout', 'passes_over_unreachable')[0] }}"

- name: Settle the last batch
  hosts: "{{ query('sluice.lb.internal_rollout', 'closing_hosts') }}"
  gather_facts: false
  strategy: linear
  tags: always
  tasks:
    - name: Undo a taking out that failed, or keep the failed hosts out # noqa: run-once[task]
      sluice.lb.internal_rollout_visit:
        visit: "{{ sluice_visit }}"
      delegate_to: "{{ sluice_visit.machine }}"
      loop: "{{ query('sluice.lb.internal_rollout', 'settle') }}"
      loop_control:
        loop_var: sluice_visit
        label: "{{ sluice_visit.label }}"
      run_once: true

    - name: Do the same where tasks drive the balancer
      ansible.builtin.import_tasks: tasks/chores.yml

    - name: Let a failed host take the blame in the next play
      ansible.builtin.meta: clear_host_errors

    - name: Run no more
      ansible.builtin.meta: end_play

    # Never run. Ansible reads imports before the plan, so a mistake in these files takes nobody out.
    # A `when` on the playbook's import can skip the task above, hence their own.
    - name: Check the user's verification
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_verify')[0] }}"
      when: false

    - name: Check the user's rollback
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_rollback')[0] }}"
      when: false

  handlers:
    - name: Load the user's handlers, for the tasks of balancers
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'file', 'rolling_handlers')[0] }}"

- name: End the rollout
  hosts: "{{ query('sluice.lb.internal_rollout', 'closing_hosts') }}"
  gather_facts: false
  strategy: linear
  # One failure ends the whole playbook, and not only that host's part in it.
  max_fail_percentage: 0
  tags: always
  vars:
    sluice_ends: true
  tasks:
    # Ansible keeps a host that was unreachable out of every later play, until this is done within it.
    - name: Let an unreachable host take the blame
      ansible.builtin.meta: clear_host_errors

    - name: Make the report # noqa: run-once[task]
      sluice.lb.internal_rollout:
        step: report
      register: sluice_rollout
      run_once: true

    - name: Show how each host fared # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ sluice_rollout.table }}"
      run_once: true

    - name: Fail if a host has failed, or the rollout has stopped
      sluice.lb.internal_rollout:
        step: end
