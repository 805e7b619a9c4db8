- name: See that web1 can be taken out
  sluice.lb.rolling_step:
    step: check
    balancer:
      type: haproxy
    servers:
      - host: web1.example.org
        server: web1
  delegate_to: lb1
