---
# One round of what the conductor cannot do without tasks. The roles put_back and stack_teardown include this too.
- name: Work for the conductor
  tags: always
  block:
    - name: Open the links
      ansible.builtin.import_tasks: links.yml
      vars:
        sluice_links: "{{ sluice_work }}" # noqa: var-naming[no-role-prefix]

    - name: Drive a balancer of the type tasks
      ansible.builtin.include_tasks: ../../take_out/tasks/user_file.yml
      when: sluice_work.file is mapping

    - name: Go on
      sluice.lb.internal_gate:
        step: go_on
      register: sluice_work # noqa: var-naming[no-role-prefix]

    - name: Run the tasks that it needs
      ansible.builtin.include_tasks: ../../take_out/tasks/work.yml
      when: sluice_work.visit is defined
