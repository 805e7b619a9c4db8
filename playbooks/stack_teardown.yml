---
# ansible-playbook sluice.lb.stack_teardown -e @environment.yml
- name: Retire a stack, and the cluster that was built from it
  hosts: localhost
  gather_facts: false
  roles:
    - sluice.lb.stack_teardown
