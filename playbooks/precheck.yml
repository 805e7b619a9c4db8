---
# Checks, before HAProxy is deployed, that the port of each enabled service is free on the virtual IP.
#
#   ansible-playbook -i inventory.ini sluice.lb.precheck
#
# Set internal_vip, and enable_NAME for each service. NAME_port moves a service to another port.
- name: Check the load balancers' ports
  hosts: "{{ precheck_hosts | default('haproxy') }}"
  gather_facts: false
  become: true
  tasks:
    - name: Check that the services' ports are free
      sluice.lb.port_precheck:
        host: "{{ internal_vip }}"
        haproxy_socket: "{{ haproxy_socket | default('/run/haproxy/admin.sock') }}"
        probe: "{{ precheck_probe | default(true) }}"
        allow_ipvs: "{{ precheck_allow_ipvs | default(false) }}"
        allow_nat: "{{ precheck_allow_nat | default(false) }}"
        allow_unchecked: "{{ precheck_allow_unchecked | default(false) }}"
        ports:
          - name: barbican_api
            port: "{{ barbican_api_port | default(9311) }}"
            enabled: "{{ enable_barbican_api | default(false) }}"
          - name: cloudkitty_api
            port: "{{ cloudkitty_api_port | default(8889) }}"
            enabled: "{{ enable_cloudkitty_api | default(false) }}"
          - name: glance_api
            port: "{{ glance_api_port | default(9292) }}"
            enabled: "{{ enable_glance_api | default(false) }}"
          - name: glance_registry
            port: "{{ glance_registry_port | default(9191) }}"
            enabled: "{{ enable_glance_registry | default(false) }}"
          - name: heat_api
            port: "{{ heat_api_port | default(8004) }}"
            enabled: "{{ enable_heat_api | default(false) }}"
          - name: heat_api_cfn
            port: "{{ heat_api_cfn_port | default(8000) }}"
            enabled: "{{ enable_heat_api_cfn | default(false) }}"
          - name: horizon
            port: "{{ horizon_port | default(80) }}"
            enabled: "{{ enable_horizon | default(false) }}"
          - name: manila_api
            port: "{{ manila_api_port | default(8786) }}"
            enabled: "{{ enable_manila_api | default(false) }}"
          - name: sahara_api
            port: "{{ sahara_api_port | default(8386) }}"
            enabled: "{{ enable_sahara_api | default(false) }}"
          - name: trove_api
            port: "{{ trove_api_port | default(8779) }}"
            enabled: "{{ enable_trove_api | default(false) }}"
          - name: watcher_api
            port: "{{ watcher_api_port | default(9322) }}"
            enabled: "{{ enable_watcher_api | default(false) }}"
