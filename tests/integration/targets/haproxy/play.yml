---
- name: Take a server out of a real HAProxy and put it back
  hosts: testhost
  gather_facts: false
  module_defaults:
    sluice.lb.haproxy:
      socket: "{{ stats_socket }}"
      wait_retries: 1
      wait_interval: 1
    sluice.lb.haproxy_info:
      socket: "{{ stats_socket }}"
  tasks:
    - name: Wait for an endless session
      sluice.lb.haproxy:
        state: disabled
        host: web1
        wait_connections: true
      register: waited
      ignore_errors: true

    - name: Cut it
      sluice.lb.haproxy:
        state: disabled
        host: web1
        wait_connections: true
        shutdown_sessions: true
      register: cut

    - name: Take out the last server
      sluice.lb.haproxy:
        state: disabled
        host: web2
        min_available: 1
      register: last
      ignore_errors: true

    - name: Enable a dead server
      sluice.lb.haproxy:
        state: enabled
        host: web3
        wait: true
      register: dead
      ignore_errors: true

    - name: Put the first back
      sluice.lb.haproxy:
        state: enabled
        host: web1
        wait: true
        wait_retries: 30

    - name: Read the backend
      sluice.lb.haproxy_info:
        backend: www
      register: lb
      until: lb.backends.www.serving == 2

    - name: Check the results
      ansible.builtin.assert:
        that:
          - waited is failed and waited is changed and '1 session left' in waited.msg
          - cut is changed and cut.drained and cut.servers[0].sessions_cut == 1
          - last is failed and last is not changed and 'min_available' in last.msg
          - dead is failed and 'L4CON' in dead.msg
          - lb.servers | selectattr('takes_traffic') | map(attribute='host') | list == ['web1', 'web2']
