- name: Make this the whole pool, and drain any other server before it goes
  sluice.lb.lvs_service:
    service_address: 192.0.2.1:80
    scheduler: wrr
    servers:
      - {server_address: "198.51.100.11:8080", packet_forward_method: nat, weight: 10}
      - {server_address: "198.51.100.12:8080", packet_forward_method: nat, weight: 20}
    exclusive: true

- name: Keep each IPv6 network on one server for ten minutes
  sluice.lb.lvs_service:
    service_address: "[2001:db8::1]:443"
    persistence_timeout: 600
    persistence_netmask: 64

- name: Balance marked packets by Maglev hashing
  sluice.lb.lvs_service:
    protocol: fwmark
    service_address: 5
    scheduler: mh
    scheduler_flags: [mh-fallback, mh-port]
