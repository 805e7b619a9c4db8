---
# One round of the work for which the conductor, the rollout's helper process, needs Ansible tasks. The roles put_back
# and stack_teardown include this too.
- name: Run one round of tasks for the rollout
  tags: always
  block:
    - name: Open the links
      ansible.builtin.import_tasks: links.yml
      vars:
        sluice_links: "{{ sluice_work }}" # noqa: var-naming[no-role-prefix]

    - name: Drive a balancer of the type tasks
      ansible.builtin.include_tasks: ../../take_out/tasks/user_file.yml
      when: sluice_work.file is mapping

    - name: Continue on the balancers
      sluice.lb.internal_gate:
        step: go_on
      register: sluice_work # noqa: var-naming[no-role-prefix]

    - name: Connect to the balancers, or run their tasks
      ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
      when: sluice_work.visit is defined
