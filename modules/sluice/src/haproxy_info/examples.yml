- name: Wait until a server takes traffic in all its backends
  sluice.lb.haproxy_info:
    host: web1
  register: lb
  until: lb.servers | length > 0 and lb.servers | rejectattr('takes_traffic') | list == []
  retries: 30
  delay: 1

- name: Read one backend
  sluice.lb.haproxy_info:
    socket: /run/haproxy/admin.sock
    backend: www
  register: lb

- name: See that it can spare a server
  ansible.builtin.assert:
    that: lb.backends.www.serving >= 2
