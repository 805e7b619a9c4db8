#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy
short_description: "Take servers out of HAProxy, wait for their sessions, and put them back"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Disables, drains and enables HAProxy's backend servers through its command socket, and sets their weight.
  - >-
    It takes the options of C(community.general.haproxy). Every reply is checked, and the state is read back.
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
  state:
    description:
      - >-
        V(disabled) is HAProxy's MAINT, which stops all new traffic.
      - >-
        V(drain) stops new traffic except from sticky clients. A server in MAINT stays there.
      - >-
        Required unless O(weight) is given. Without it only the weight changes, and the options that wait for
        sessions or cut them apply to a weight of 0.
    type: str
    choices: ["enabled", "disabled", "drain"]
  server:
    description:
      - >-
        The server's name in HAProxy's configuration, or several. All change together, under one deadline.
      - >-
        Required unless O(address) is given.
    type: list
    elements: str
    version_added: 1.1.0
  host:
    description:
      - >-
        Another word for O(server), as C(community.general.haproxy) has it.
    type: list
    elements: str
  address:
    description:
      - >-
        Chooses the servers at an IP address or V(IP:PORT), or at any of several, whatever their names. This
        finds a host in the slots of a C(server-template). With O(server), it must match both.
    type: list
    elements: str
    version_added: 1.1.0
  backend:
    description:
      - >-
        One backend or several. By default, every backend that has the server.
    type: list
    elements: str
  weight:
    description:
      - >-
        A weight from 0 to 256, or a percentage of the configured weight such as V(50%). Applies in every
        state.
    type: str
  socket:
    description:
      - >-
        The C(stats socket), which needs C(level admin): a path, V(tcp://HOST:PORT), or an address that starts
        with V(ipv4@), V(ipv6@) or V(unix@).
      - >-
        A list reaches several processes. All are checked before any is changed, and sessions are summed.
      - >-
        By default V(/var/run/haproxy.sock). If that is absent, the one usual place that exists, such as
        V(/run/haproxy/admin.sock) or V(/var/lib/haproxy/stats).
    type: list
    elements: path
  master_socket:
    description:
      - >-
        The master socket (HAProxy's C(-S)), alone or beside O(socket). Through it, the sessions that old
        workers hold after a reload are waited for and cut too. A list serves several instances.
      - >-
        By default it is found from the running process, if that is on this host.
    type: list
    elements: path
  state_file:
    description:
      - >-
        HAProxy's C(server-state-file). It is replaced atomically after every change, keeping its owner and
        mode, so that a reload keeps the state. Give it when enabling too.
      - >-
        It holds only the servers that differ from the configuration. It is a warning if HAProxy does not load
        it.
    type: path
  min_available:
    description:
      - >-
        Refuse, changing nothing, if a backend would be left with fewer servers that take traffic. A count, or
        a percentage of the backend's active servers, rounded up. Empty slots are not servers.
      - >-
        A server that gets no traffic may always be taken out. At V(0), taking out the last one is a warning.
    type: str
    default: "0"
  wait:
    description:
      - >-
        With O(state=enabled), keep traffic away until new health checks have passed and any agent has
        answered anew, and wait for that.
      - >-
        With O(drain), fail at the deadline instead of going on. The state is read back in any case.
    type: bool
    default: false
  wait_connections:
    description:
      - >-
        With O(state=disabled) or O(state=drain), wait until the server has no sessions and no queue.
      - >-
        At the deadline O(shutdown_sessions) cuts what is left. Without it the task fails, and leaves the
        server out of rotation and the sessions alone. A server that does not exist is an error.
    type: bool
    default: false
  wait_retries:
    description:
      - >-
        A wait lasts at most O(wait_retries) times O(wait_interval) seconds, and ends as soon as it can.
    type: int
    default: 25
  wait_interval:
    description:
      - >-
        Seconds. Only the product with O(wait_retries) counts.
    type: float
    default: 5
  drain:
    description:
      - >-
        Wait for the sessions as O(wait_connections) does. With neither that nor O(wait), the deadline is a
        warning and the task goes on. Ignored with O(state=enabled).
    type: bool
    default: false
  shutdown_sessions:
    description:
      - >-
        Cut the server's sessions and see that they are gone: at the deadline with O(wait_connections) or
        O(drain), and otherwise at once. Ignored with O(state=enabled).
    type: bool
    default: false
  fail_on_not_found:
    description:
      - >-
        Fail instead of warning when a server is found nowhere, or a named backend has none of them.
    type: bool
    default: false
  health:
    description:
      - >-
        Switch the health check off with O(state=disabled), and on with O(state=enabled).
    type: bool
    default: false
  agent:
    description:
      - >-
        Switch the agent check off while the server is out, and on with O(state=enabled). An agent that
        answers C(ready) otherwise puts the server back.
    type: bool
    default: false
notes:
  - >-
    While it waits for sessions, a server is in DRAIN, because C(on-marked-down shutdown-sessions) makes MAINT
    cut them. It enters MAINT when it is empty, or when only sticky clients that came later are left.
  - >-
    Traffic never counts as a change. The state, the weight, the check switches and sessions cut do.
"""

EXAMPLES = r"""
- name: Take a server out of every backend, and let its sessions finish
  sluice.lb.haproxy:
    state: disabled
    server: web1
    wait_connections: true
    min_available: 1

- name: Put it back once HAProxy's checks pass
  sluice.lb.haproxy:
    state: enabled
    server: web1
    wait: true

- name: On every balancer, wait a minute and then cut what is left, across reloads
  sluice.lb.haproxy:
    state: disabled
    server: "{{ inventory_hostname }}"
    backend: [www, www-ssl]
    socket: /run/haproxy/admin.sock
    master_socket: /run/haproxy-master.sock
    state_file: /var/lib/haproxy/server-state
    wait_connections: true
    wait_retries: 12
    shutdown_sessions: true
  delegate_to: "{{ item }}"
  loop: "{{ groups.balancers }}"

- name: Give a canary a tenth of its weight
  sluice.lb.haproxy:
    server: web1
    backend: www
    socket: tcp://127.0.0.1:9999
    weight: 10%

- name: Take out whichever slot DNS has given this address
  sluice.lb.haproxy:
    state: disabled
    address: 192.0.2.11
    wait_connections: true
"""

RETURN = r"""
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
    before:
      description:
        - >-
          The server as it was found.
      type: dict
      returned: success
      contains:
        admin_state:
          description:
            - >-
              V(ready), V(drain) or V(maint), as set on this server.
          type: str
          returned: success
        weight:
          description:
            - >-
              The weight as set, whatever slowstart makes of it.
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
        status:
          description:
            - >-
              The status in C(show stat).
          type: str
          returned: success
    after:
      description:
        - >-
          The server as it was left. In check mode, a prediction.
      type: dict
      returned: success
      contains:
        admin_state:
          description:
            - >-
              V(ready), V(drain) or V(maint), as set on this server.
          type: str
          returned: success
        weight:
          description:
            - >-
              The weight as set, whatever slowstart makes of it.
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
        status:
          description:
            - >-
              The status in C(show stat).
          type: str
          returned: success
    waited:
      description:
        - >-
          Seconds until the wait for it ended.
      type: float
      returned: success
    sessions_left:
      description:
        - >-
          Sessions and queued requests. Null if an unseen process may hold some.
      type: int
      returned: success
    sessions_cut:
      description:
        - >-
          Sessions that were cut.
      type: int
      returned: success
drained:
  description:
    - >-
      Whether the task waited or cut, and is sure that no session is left or coming. Otherwise a warning says
      why.
  type: bool
  returned: success
reloaded:
  description:
    - >-
      Whether HAProxy reloaded during the task.
  type: bool
  returned: success
socket:
  description:
    - >-
      The socket that was used; the first of several.
  type: str
  returned: success
command:
  description:
    - >-
      The commands that changed something.
  type: list
  elements: str
  returned: success
output:
  description:
    - >-
      HAProxy's reply to each, which is empty when it works.
  type: list
  elements: str
  returned: success
state_before:
  description:
    - >-
      Each server before the task. Null when none was found.
  type: list
  elements: dict
  returned: success
  contains:
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
    weight:
      description:
        - >-
          The effective weight.
      type: str
      returned: success
    scur:
      description:
        - >-
          Current sessions.
      type: str
      returned: success
state_after:
  description:
    - >-
      Each server after the task. Null when none was found.
  type: list
  elements: dict
  returned: success
  contains:
    status:
      description:
        - >-
          The status in C(show stat).
      type: str
      returned: success
    weight:
      description:
        - >-
          The effective weight.
      type: str
      returned: success
    scur:
      description:
        - >-
          Current sessions.
      type: str
      returned: success
"""
