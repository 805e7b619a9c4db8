---
- name: Roll the servers with the haproxy module alone
  hosts: web
  serial: 1
  gather_facts: false
  tasks:
    - name: Take the server out, and let its requests finish
      sluice.lb.haproxy:
        socket: "{{ demo_socket }}"
        host: "{{ inventory_hostname }}"
        state: disabled
        wait_connections: true
      delegate_to: lb

    - name: Deploy
      ansible.builtin.import_tasks: deploy.yml

    - name: Put the server back once it is healthy
      sluice.lb.haproxy:
        socket: "{{ demo_socket }}"
        host: "{{ inventory_hostname }}"
        state: enabled
        wait: true
      delegate_to: lb
