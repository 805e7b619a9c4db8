---
requires_ansible: ">=2.14.0"
action_groups:
  haproxy: [haproxy, haproxy_info, haproxy_reload, haproxy_server]
  lvs: [lvs_info, lvs_server, lvs_service]
