---
- name: Open a link to each machine
  sluice.lb.internal_link:
    machine: "{{ sluice_machine }}"
    scope: "{{ sluice_links.scope }}"
  delegate_to: "{{ sluice_machine }}"
  loop: "{{ sluice_links.links }}"
  loop_control:
    loop_var: sluice_machine # noqa: loop-var-prefix[wrong]
