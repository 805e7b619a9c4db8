- name: Send a site to the green backend
  sluice.lb.haproxy_map:
    path: /etc/haproxy/routes.map
    entries:
      www.example.com: green

- name: Have exactly the redirects of a file on the controller
  sluice.lb.haproxy_map:
    path: /etc/haproxy/redirects.map
    src: redirects.map
    exclusive: true

- name: Remove a key
  sluice.lb.haproxy_map:
    path: /etc/haproxy/routes.map
    entries: [old.example.com]
    state: absent
