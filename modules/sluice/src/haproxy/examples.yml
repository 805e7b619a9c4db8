- name: Take a server out of every backend, and let its sessions finish
  sluice.lb.haproxy:
    state: disabled
    server: web1

- name: Put it back once HAProxy's checks pass
  sluice.lb.haproxy:
    state: enabled
    server: web1

- name: Keep two servers in, and fail unless the sessions end
  sluice.lb.haproxy:
    state: disabled
    server: web1
    min_available: 2
    wait_connections: true

- name: On every balancer, wait a minute and then cut what is left
  sluice.lb.haproxy:
    state: disabled
    server: "{{ inventory_hostname }}"
    backend: [www, www-ssl]
    socket: /run/haproxy/admin.sock
    wait_connections: true
    wait_retries: 12
    shutdown_sessions: true
  delegate_to: "{{ item }}"
  loop: "{{ groups.balancers }}"

- name: Give a canary a tenth of its weight
  sluice.lb.haproxy:
    server: web1
    backend: www
    socket: tcp://127.0.0.1:9999
    weight: 10%

- name: Take out whichever slot DNS has given this address
  sluice.lb.haproxy:
    state: disabled
    address: 192.0.2.11
