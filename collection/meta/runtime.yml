---
requires_ansible: ">=2.14.0"
action_groups:
  haproxy: [haproxy, haproxy_acl, haproxy_cert, haproxy_info, haproxy_map, haproxy_reload, haproxy_server]
  lvs: [lvs_info, lvs_server, lvs_service]
