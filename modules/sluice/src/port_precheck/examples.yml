- name: Check a few ports on every IPv4 address
  become: true
  sluice.lb.port_precheck:
    ports: [80, 443, 8000-8010, 53/udp]

- name: Check the services' ports on the virtual IP before deploying HAProxy
  become: true
  sluice.lb.port_precheck:
    host: "{{ internal_vip }}"
    haproxy_socket: /run/haproxy/admin.sock
    ports:
      - {name: glance_api, port: 9292, enabled: "{{ enable_glance_api }}"}
      - {name: heat_api, port: 8004, enabled: "{{ enable_heat_api }}"}
      - {name: horizon, host: "{{ external_vip }}", port: 80}

- name: Wait for a stopped service to let go of its port
  become: true
  sluice.lb.port_precheck:
    ports: ["[::]:8080"]
    timeout: 30
