#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy_server
short_description: "Add, change and delete HAProxy's servers without a reload"
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Brings one server, or all of a backend's, to the given state in the running process, and reads that back.
  - >-
    A new server gets no traffic until its checks pass. One that is to go is drained and deleted once the new
    ones are healthy.
  - >-
    It needs no Python on the load balancer.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
options:
  backend:
    description:
      - >-
        The backend, which must exist.
    type: str
    required: true
  servers:
    description:
      - >-
        Several servers in place of O(server). O(state), O(weight), O(maxconn) and O(options) are then their
        defaults.
    type: list
    elements: dict
    suboptions:
      server:
        description:
          - >-
            The server's name.
        type: str
      host:
        description:
          - >-
            Another word for the server's name, as M(sluice.lb.haproxy) has it.
        type: str
      state:
        description:
          - >-
            Whether the server exists. By default V(present). One that has been disabled stays so.
        type: str
        choices: ["present", "absent"]
      address:
        description:
          - >-
            V(IP:PORT). Required for a new server. One that moves gets no new clients until its check passes
            there.
        type: str
      weight:
        description:
          - >-
            From 0 to 256. By default a new server has that of C(default-server), and another keeps its own.
        type: int
      maxconn:
        description:
          - >-
            How many sessions it gets at once; V(0) for any number.
        type: int
      options:
        description:
          - >-
            Further keywords of its C(server) line, such as V(inter 1s) or V(ssl verify none). They outrank
            C(default-server). V(check) is implied, unless there is V(no-check) or V(track).
          - >-
            They count only when the server is added: HAProxy neither shows nor changes them.
        type: list
        elements: str
  exclusive:
    description:
      - >-
        Delete the backend's servers that are not in O(servers), once the new ones are healthy.
    type: bool
    default: false
  allow_empty:
    description:
      - >-
        Let O(exclusive) delete every server when O(servers) is empty, as it also is after a lookup that
        failed. O(min_available) still applies.
    type: bool
    version_added: 2.0.0
    default: false
  inherit_defaults:
    description:
      - >-
        A new server gets the keywords of its own line in the configuration, or else those of
        C(default-server) and a cookie. The task fails where those cannot be read or set. With V(false) it
        gets only O(options).
    type: bool
    version_added: 2.0.0
    default: true
  min_available:
    description:
      - >-
        Refuse, changing nothing, if the backend would be left with fewer servers that take traffic. A count,
        or a percentage of the active servers that it has before the task, rounded up.
      - >-
        By default 1, unless it has only one server, and that is idle or only gets weight 0. Backup servers
        count only if this option is set.
    type: str
  socket:
    description:
      - >-
        The C(stats socket), or several, as in M(sluice.lb.haproxy).
    type: list
    elements: path
  master_socket:
    description:
      - >-
        The master socket, as in M(sluice.lb.haproxy).
    type: list
    elements: path
  state_file:
    description:
      - >-
        As in M(sluice.lb.haproxy). A state file does not carry a new server over a reload.
    type: path
  wait:
    description:
      - >-
        By default the task waits for the checks of the servers that it adds or moves, and warns at the
        deadline.
      - >-
        V(true) waits for every listed server that is not disabled, and fails at the deadline. V(false) does
        not wait.
    type: bool
  wait_connections:
    description:
      - >-
        Wait for the sessions of a server that is to go, since HAProxy deletes none that has any. At the
        deadline O(shutdown_sessions) cuts them; without it the task fails, and the server stays out of
        rotation.
      - >-
        By default true, unless O(shutdown_sessions) is. A server of weight 0 is waited for only if this is
        set.
    type: bool
  drain:
    description:
      - >-
        The same as O(wait_connections=true).
    type: bool
    default: false
  shutdown_sessions:
    description:
      - >-
        Cut those sessions: at the deadline with O(wait_connections=true), and otherwise at once.
    type: bool
    default: false
  wait_retries:
    description:
      - >-
        All the waits together last at most O(wait_retries) times O(wait_interval) seconds.
      - >-
        By default 25. If neither is given and no option asks for a wait, they last at most 30 seconds.
    type: int
  wait_interval:
    description:
      - >-
        Seconds, by default 5. Only the product with O(wait_retries) counts.
    type: float
  allow_exposure:
    description:
      - >-
        As in M(sluice.lb.haproxy), for the servers that are to go. It also moves a server where requests
        could then reach an address that is not checked, or the old one.
    type: bool
    version_added: 2.0.0
    default: false
  server:
    description:
      - >-
        The server's name.
    type: str
  host:
    description:
      - >-
        Another word for the server's name, as M(sluice.lb.haproxy) has it.
    type: str
  state:
    description:
      - >-
        Whether the server exists. By default V(present). One that has been disabled stays so.
    type: str
    choices: ["present", "absent"]
  address:
    description:
      - >-
        V(IP:PORT). Required for a new server. One that moves gets no new clients until its check passes
        there.
    type: str
  weight:
    description:
      - >-
        From 0 to 256. By default a new server has that of C(default-server), and another keeps its own.
    type: int
  maxconn:
    description:
      - >-
        How many sessions it gets at once; V(0) for any number.
    type: int
  options:
    description:
      - >-
        Further keywords of its C(server) line, such as V(inter 1s) or V(ssl verify none). They outrank
        C(default-server). V(check) is implied, unless there is V(no-check) or V(track).
      - >-
        They count only when the server is added: HAProxy neither shows nor changes them.
    type: list
    elements: str
  fail_on_not_found:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  health:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  agent:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
notes:
  - >-
    M(sluice.lb.haproxy_reload) keeps the servers that were added, and keeps deleted ones in maintenance while
    the configuration has their lines. Listing such a server here enables it. Any other reload, and a restart,
    go back to the configuration's servers, so put the same change there.
  - >-
    Adding and deleting need HAProxy 2.5 or later. Adding needs an algorithm that is not static, and deleting
    a server that the configuration does not refer to, by C(track), C(use-server) or C(resolvers). Check mode
    does not see those refusals, nor a wrong keyword.
  - >-
    A new server's cookie is the C(dynamic) one, or its name if the other servers' cookies are their names. If
    every active server has C(ssl), C(proto), C(send-proxy) or another cookie on its own line, give that in
    O(options). A keyword that HAProxy cannot set at run time, such as C(non-stick), or C(cookie) before 3.0,
    needs a reload.
  - >-
    A listed server that has been down since the last reload counts as new, and blocks deletions. Any that is
    down blocks moves. Disable it, or take it off the list.
  - >-
    Servers move one at a time, and each is in DRAIN until a check has passed at the new address. An agent
    that answers C(ready) ends that early.
  - >-
    A move is refused if the server's C(track) or its check's C(addr) does not reach the new address, or if it
    gets its address from C(resolvers). It is also refused for sticky clients with C(on-marked-down), and
    before HAProxy 3.0 for HTTP connections that are in use. In those two cases, disable the server first.
  - >-
    If HAProxy reloads during the task, the task starts over in the new process.
"""

EXAMPLES = r"""
- name: Add a server, and wait until its checks pass
  sluice.lb.haproxy_server:
    backend: www
    server: web4
    address: 192.0.2.14:8080
    weight: 100
    options: [inter 1s, rise 2]
    wait: true

- name: Let a server's sessions finish, and delete it
  sluice.lb.haproxy_server:
    backend: www
    server: web1
    state: absent
    min_available: 2

- name: Have exactly these servers
  sluice.lb.haproxy_server:
    backend: www
    servers:
      - server: web4
        address: 192.0.2.14:8080
      - server: web5
        address: 192.0.2.15:8080
    exclusive: true
    min_available: 2
"""

RETURN = r"""
added:
  description:
    - >-
      The names of the servers that were added; after a failure, so far.
  type: list
  elements: str
  returned: success
updated:
  description:
    - >-
      Those whose address, weight or maxconn changed.
  type: list
  elements: str
  returned: success
removed:
  description:
    - >-
      Those that were deleted.
  type: list
  elements: str
  returned: success
servers:
  description:
    - >-
      The backend's servers after the task. In check mode, before it.
  type: list
  elements: dict
  returned: success
  contains:
    server:
      description:
        - >-
          Its name.
      type: str
      returned: success
    address:
      description:
        - >-
          V(IP:PORT). Null if it has none.
      type: str
      returned: success
    weight:
      description:
        - >-
          The weight as set.
      type: int
      returned: success
    maxconn:
      description:
        - >-
          V(0) for no limit.
      type: int
      returned: success
    admin_state:
      description:
        - >-
          V(ready), V(drain) or V(maint).
      type: str
      returned: success
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
drained:
  description:
    - >-
      Whether servers were to go, and it is certain that no session of theirs is left.
  type: bool
  returned: success
survives_reload:
  description:
    - >-
      Whether the configuration's files have these servers with these addresses, weights and limits, and none
      that is to go. False too if they cannot be read.
  type: bool
  returned: success
msg:
  description:
    - >-
      Says that a reload would undo it.
  type: str
  returned: unless RV(survives_reload)
"""
