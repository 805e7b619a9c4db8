- name: Reload HAProxy, as a handler in place of the service module
  sluice.lb.haproxy_reload:

- name: Reload, and wait for the servers' checks and for the old workers
  sluice.lb.haproxy_reload:
    wait: true
    wait_connections: true

- name: Reload HAProxy in a container
  sluice.lb.haproxy_reload:
    master_socket: /srv/lb/run/master.sock
    validate: docker exec lb haproxy -c -f /usr/local/etc/haproxy/haproxy.cfg
