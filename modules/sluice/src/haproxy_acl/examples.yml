- name: Block an address
  sluice.lb.haproxy_acl:
    path: /etc/haproxy/blocked.acl
    entries: [203.0.113.7]

- name: Have exactly the networks of a list that the balancer has downloaded
  sluice.lb.haproxy_acl:
    path: /etc/haproxy/blocked.acl
    src: /var/cache/blocklist.txt
    remote_src: true
    exclusive: true
