- name: Wait until a server takes traffic in all its backends
  sluice.lb.haproxy_info:
    server: web1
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

- name: Fail if a certificate has less than two weeks left
  sluice.lb.haproxy_info:
    include: [certificates]
  register: info
  failed_when: info.certificates | selectattr('days_left', 'lt', 14) | list | length > 0
