- name: Add a server, and wait until its checks pass
  sluice.lb.haproxy_server:
    backend: www
    server: web4
    address: 192.0.2.14:8080
    weight: 100
    options: [inter 1s, rise 2]
    wait: true

- name: Let a server's sessions finish, and delete it
  sluice.lb.haproxy_server:
    backend: www
    server: web1
    state: absent
    min_available: 2

- name: Have exactly these servers
  sluice.lb.haproxy_server:
    backend: www
    servers:
      - server: web4
        address: 192.0.2.14:8080
      - server: web5
        address: 192.0.2.15:8080
    exclusive: true
    min_available: 2
