#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy_info
short_description: "Read the state of HAProxy's frontends, backends and servers"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Returns what C(show stat) knows, with numbers and booleans. A socket of any level will do.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: none
options:
  backend:
    description:
      - >-
        Only these backends. A name that matches nothing is a warning.
    type: list
    elements: str
  server:
    description:
      - >-
        Only these servers, and the backends that have them.
    type: list
    elements: str
    version_added: 1.1.0
  host:
    description:
      - >-
        Another word for O(server).
    type: list
    elements: str
  address:
    description:
      - >-
        Only the servers at these IP addresses, each with or without a port.
    type: list
    elements: str
    version_added: 1.1.0
  fail_on_not_found:
    description:
      - >-
        Fail instead of warning when a name or an address matches nothing.
    type: bool
    version_added: 1.1.0
    default: false
  socket:
    description:
      - >-
        The C(stats socket), spelled and found as in M(sluice.lb.haproxy). Of a list, only the first is read,
        with a warning.
    type: raw
  master_socket:
    description:
      - >-
        The master socket, alone or beside O(socket). Adds the sessions that old workers have. Of a list, only
        the master of the process that is read counts.
    type: raw
  include:
    description:
      - >-
        What else to list. Certificates need a socket of C(level admin).
    type: list
    elements: str
    version_added: 1.1.0
    choices: ["maps", "acls", "certificates"]
  state_file:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  min_available:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  wait:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  wait_connections:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  wait_retries:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  wait_interval:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  drain:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  shutdown_sessions:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  health:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  agent:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  allow_exposure:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 2.0.0
notes:
  - >-
    It reads one process. Under C(nbproc) or with several instances, loop over the sockets.
  - >-
    A dead server has no 5xx answers, so compare its good answers with its sessions.
  - >-
    It misses a map or an ACL file that hundreds of rules use, because HAProxy leaves that out of its list.
"""

EXAMPLES = r"""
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
"""

RETURN = r"""
version:
  description:
    - >-
      HAProxy's version.
  type: str
  returned: success
socket:
  description:
    - >-
      The socket that was used.
  type: str
  returned: success
process:
  description:
    - >-
      The process that answered.
  type: dict
  returned: success
  contains:
    pid:
      description:
        - >-
          Its process id, which a reload changes.
      type: int
      returned: success
    uptime:
      description:
        - >-
          Seconds since it started.
      type: int
      returned: success
    processes:
      description:
        - >-
          The number of processes, C(nbproc).
      type: int
      returned: success
    threads:
      description:
        - >-
          Its threads.
      type: int
      returned: success
    connections:
      description:
        - >-
          Its current connections.
      type: int
      returned: success
frontends:
  description:
    - >-
      Every frontend, by its name.
  type: dict
  returned: success
  contains:
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
    sessions:
      description:
        - >-
          Current sessions.
      type: int
      returned: success
    total_sessions:
      description:
        - >-
          Sessions since the process started.
      type: int
      returned: success
backends:
  description:
    - >-
      Each backend, by its name. The figures cover all its servers.
  type: dict
  returned: success
  contains:
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
    sessions:
      description:
        - >-
          Current sessions.
      type: int
      returned: success
    total_sessions:
      description:
        - >-
          Sessions since the process started.
      type: int
      returned: success
    queue:
      description:
        - >-
          Queued requests.
      type: int
      returned: success
    servers:
      description:
        - >-
          How many servers it has, without empty slots.
      type: int
      returned: success
    serving:
      description:
        - >-
          How many of them take traffic.
      type: int
      returned: success
servers:
  description:
    - >-
      One entry for each backend and server.
  type: list
  elements: dict
  returned: success
  contains:
    backend:
      description:
        - >-
          The backend's name.
      type: str
      returned: success
    host:
      description:
        - >-
          The server's name.
      type: str
      returned: success
    address:
      description:
        - >-
          Its IP address, or null.
      type: str
      returned: success
    port:
      description:
        - >-
          Its port, or null.
      type: int
      returned: success
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
    admin_state:
      description:
        - >-
          V(ready), V(drain) or V(maint), as set on this server.
      type: str
      returned: success
    effective_admin_state:
      description:
        - >-
          The same, counting a tracked server and failed resolution.
      type: str
      returned: success
    operational_state:
      description:
        - >-
          V(up), V(starting) (slowstart), V(stopping) or V(down).
      type: str
      returned: success
    takes_traffic:
      description:
        - >-
          Whether new clients are sent to it. Among backups, only the first, when no active server is left.
      type: bool
      returned: success
    healthy:
      description:
        - >-
          Up, with its checks passing. HAProxy also calls unchecked servers up.
      type: bool
      returned: success
    backup:
      description:
        - >-
          Whether it is a backup server.
      type: bool
      returned: success
    empty_slot:
      description:
        - >-
          Whether it is a slot of a C(server-template) that has no server.
      type: bool
      version_added: 1.1.0
      returned: success
    tracks:
      description:
        - >-
          The C(BACKEND/SERVER) that it tracks, or null.
      type: str
      returned: success
    weight:
      description:
        - >-
          The weight as set.
      type: int
      returned: success
    initial_weight:
      description:
        - >-
          The weight in the configuration.
      type: int
      returned: success
    effective_weight:
      description:
        - >-
          The weight in use, which is low during slowstart.
      type: int
      returned: success
    sessions:
      description:
        - >-
          Current sessions in this process.
      type: int
      returned: success
    old_sessions:
      description:
        - >-
          Sessions and queue in old workers. Null without O(master_socket).
      type: int
      returned: success
    total_sessions:
      description:
        - >-
          Sessions since the process started.
      type: int
      returned: success
    queue:
      description:
        - >-
          Queued requests.
      type: int
      returned: success
    health:
      description:
        - >-
          The health check: V(enabled), V(disabled) or V(none).
      type: str
      returned: success
    agent:
      description:
        - >-
          The agent check: V(enabled), V(disabled) or V(none).
      type: str
      returned: success
    last_check:
      description:
        - >-
          The last health check, or null.
      type: dict
      returned: success
      contains:
        status:
          description:
            - >-
              Such as V(L7OK) or V(L4CON).
          type: str
          returned: success
        passed:
          description:
            - >-
              Whether it passed.
          type: bool
          returned: success
        code:
          description:
            - >-
              The protocol's status code. Null if it has none, and while the next check runs.
          type: int
          returned: success
        duration_ms:
          description:
            - >-
              How long it took, or null.
          type: int
          returned: success
        detail:
          description:
            - >-
              HAProxy's description.
          type: str
          returned: success
    counters:
      description:
        - >-
          Figures since the process started. Health checks are not in them.
      type: dict
      version_added: 1.1.0
      returned: success
      contains:
        requests:
          description:
            - >-
              HTTP requests that it answered. Null in TCP mode, as the responses are.
          type: int
          returned: success
        responses_1xx:
          description:
            - >-
              Responses with a status from 100 to 199.
          type: int
          returned: success
        responses_2xx:
          description:
            - >-
              Responses with a status from 200 to 299.
          type: int
          returned: success
        responses_3xx:
          description:
            - >-
              Responses with a status from 300 to 399.
          type: int
          returned: success
        responses_4xx:
          description:
            - >-
              Responses with a status from 400 to 499.
          type: int
          returned: success
        responses_5xx:
          description:
            - >-
              Responses with a status from 500 to 599.
          type: int
          returned: success
        responses_other:
          description:
            - >-
              Responses with any other status.
          type: int
          returned: success
        connection_errors:
          description:
            - >-
              Requests that failed because it could not be connected to.
          type: int
          returned: success
        response_errors:
          description:
            - >-
              Responses that were invalid, cut short or never came.
          type: int
          returned: success
        client_aborts:
          description:
            - >-
              Transfers that the client broke off.
          type: int
          returned: success
        server_aborts:
          description:
            - >-
              Transfers that it broke off.
          type: int
          returned: success
        retries:
          description:
            - >-
              Attempts that were repeated.
          type: int
          returned: success
        redispatches:
          description:
            - >-
              Requests that were sent to another server instead.
          type: int
          returned: success
        downs:
          description:
            - >-
              How often its check has marked it down. Null without one.
          type: int
          returned: success
        queue_ms:
          description:
            - >-
              Time in the queue. Each time is an average over about 1,024 requests.
          type: int
          returned: success
        connect_ms:
          description:
            - >-
              Time to connect.
          type: int
          returned: success
        response_ms:
          description:
            - >-
              Time to the response's headers.
          type: int
          returned: success
        total_ms:
          description:
            - >-
              Time for the whole session.
          type: int
          returned: success
maps:
  description:
    - >-
      The files that are loaded as maps.
  type: list
  elements: dict
  version_added: 1.1.0
  returned: with V(maps) in O(include)
  contains:
    path:
      description:
        - >-
          As the configuration names it.
      type: str
      returned: success
    entries:
      description:
        - >-
          How many entries are in use.
      type: int
      returned: success
acls:
  description:
    - >-
      The files that are loaded as ACLs.
  type: list
  elements: dict
  version_added: 1.1.0
  returned: with V(acls) in O(include)
  contains:
    path:
      description:
        - >-
          As the configuration names it.
      type: str
      returned: success
    entries:
      description:
        - >-
          How many entries are in use.
      type: int
      returned: success
certificates:
  description:
    - >-
      The loaded certificates.
  type: list
  elements: dict
  version_added: 1.1.0
  returned: with V(certificates) in O(include)
  contains:
    path:
      description:
        - >-
          HAProxy's name for it.
      type: str
      returned: success
    names:
      description:
        - >-
          The DNS names that it is good for.
      type: list
      elements: str
      returned: success
    serial:
      description:
        - >-
          Its serial number, in hexadecimal.
      type: str
      returned: success
    fingerprint:
      description:
        - >-
          Its SHA-1, in hexadecimal. Null where HAProxy hides it, as for an Ed25519 key.
      type: str
      returned: success
    expires:
      description:
        - >-
          Such as V(2027-03-01T12:00:00Z).
      type: str
      returned: success
    days_left:
      description:
        - >-
          Whole days until then; negative once it has expired.
      type: int
      returned: success
    chain_length:
      description:
        - >-
          How many further certificates are sent with it. Null where HAProxy hides the chain.
      type: int
      returned: success
"""
