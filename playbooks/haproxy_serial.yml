---
# A play written for community.general.haproxy, moved over by the `collections` keyword alone.
# It takes each host of the group `web` out of two backends on the host `lb`, and puts it back.
# A new play needs only the first task and the last; see docs/haproxy.md.
- name: Take each server out of HAProxy and put it back # noqa: fqcn[keyword]
  hosts: web
  become: true
  serial: 1
  gather_facts: false
  collections:
    - sluice.lb
  tasks:
    - name: Stop new traffic
      haproxy: # noqa: fqcn[action]
        state: disabled
        host: "{{ inventory_hostname }}"
        backend: "{{ item }}"
        socket: "{{ haproxy_socket | default(omit) }}"
        wait: yes # noqa: yaml[truthy]
        wait_retries: "{{ haproxy_wait_retries | default(omit) }}"
        wait_interval: "{{ haproxy_wait_interval | default(omit) }}"
      with_items: [b, b-ssl]
      delegate_to: lb

    - name: Let the sessions finish, and cut what is left at the deadline
      haproxy: # noqa: fqcn[action]
        state: disabled
        host: "{{ inventory_hostname }}"
        backend: "{{ item }}"
        socket: "{{ haproxy_socket | default(omit) }}"
        wait_connections: true
        wait: yes # noqa: yaml[truthy]
        wait_retries: "{{ haproxy_wait_retries | default(12) }}"
        wait_interval: "{{ haproxy_wait_interval | default(5) }}"
        shutdown_sessions: true
      with_items: [b, b-ssl]
      delegate_to: lb

    # The deploy's own tasks go here.

    - name: Put the server back once it is healthy
      haproxy: # noqa: fqcn[action]
        state: enabled
        host: "{{ inventory_hostname }}"
        backend: "{{ item }}"
        socket: "{{ haproxy_socket | default(omit) }}"
        wait: yes # noqa: yaml[truthy]
      with_items: [b, b-ssl]
      delegate_to: lb
