---
# Rolls the play that follows it: import it above that play, or name it before the playbook on the command line.
# See docs/rolling.md.
#
# As Ansible parses the import below, the lookup removes this play and marks the next one to be rolled. If that does not
# work, the undefined `hosts` stops the playbook here, before any task runs on a host that serves.
- name: Roll the next play
  hosts: "{{ undef(hint='sluice.lb cannot roll the next play on this version of Ansible, so it has not run') }}"
  gather_facts: false
  vars:
    sluice_wraps: play
  tasks:
    - name: Wrap the next play
      ansible.builtin.import_tasks: "{{ query('sluice.lb.internal_rollout', 'wrap')[0] }}"
