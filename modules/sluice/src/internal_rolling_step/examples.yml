- name: See that web1 can be taken out
  sluice.lb.internal_rolling_step:
    step: check
    balancer:
      type: haproxy
    owner:
      id: 5f0c7d1e8a3b4c6d
    servers:
      - host: web1.example.org
        server: web1
  delegate_to: lb1
