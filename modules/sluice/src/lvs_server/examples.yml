- name: Stop new connections, and wait for the others to end
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: 0
  register: drained

- name: Give it its weight back
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: "{{ drained.previous_weight }}"

- name: Add a server
  sluice.lb.lvs_server:
    name: web1
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    packet_forward_method: nat
    weight: 10

- name: Remove it once it is empty, or after a minute
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    state: absent
    wait_connections: true
    wait_retries: 12
    shutdown_sessions: true
