---
# Rolls the play that follows it: import it above that play, or name it before the playbook on the command line.
# See docs/rolling.md.
#
# As Ansible reads the import below, the lookup makes it remove this play and roll the next. Should that not take hold,
# `hosts` stops the playbook here.
- name: Roll the next play
  hosts: "{{ undef(hint='sluice.lb cannot roll the next play on this version of Ansible, so it has not run') }}"
  gather_facts: false
  vars:
    sluice_wraps: play
  tasks:
    - name: Wrap the next play
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'wrap')[0] }}"
