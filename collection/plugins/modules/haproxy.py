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
        workers have after a reload are waited for and cut too. A list serves several instances.
      - >-
        By default it is found from the running process, if that is on this host.
    type: list
    elements: path
  state_file:
    description:
      - >-
        The state files that HAProxy's configuration names are replaced after every change, so that a reload
        keeps the state. Each keeps its owner and mode, and contains only the servers that need a line.
      - >-
        Give a path on this host where the task cannot read the configuration. V(false) writes no file.
    type: path
  min_available:
    description:
      - >-
        Refuse, changing nothing, if a backend would be left with fewer servers that take traffic. A count, or
        a percentage of the backend's active servers, rounded up. Empty slots are not servers.
      - >-
        By default 1, unless the backend has only one server. One that gets no traffic may always be taken
        out.
    type: str
  wait:
    description:
      - >-
        With O(state=enabled), keep traffic away until new health checks have passed and any agent has
        answered anew, and wait for that.
      - >-
        By default the task waits, and warns at the deadline. V(true) fails instead. V(false) gives the server
        traffic at once.
    type: bool
  wait_connections:
    description:
      - >-
        When taking a server out, wait until it has no sessions and no queue.
      - >-
        By default O(state=disabled) waits, unless O(shutdown_sessions) is set. At the deadline it cuts
        nothing, and warns. V(false) does not wait.
      - >-
        V(true) waits with O(state=drain) too, and fails unless the server is certain to be drained. At the
        deadline O(shutdown_sessions) cuts what is left; without it the sessions go on.
    type: bool
  wait_retries:
    description:
      - >-
        A wait lasts at most O(wait_retries) times O(wait_interval) seconds, and ends as soon as it can.
      - >-
        By default 25. If neither is given and no option asks for the wait, it lasts at most 30 seconds.
    type: int
  wait_interval:
    description:
      - >-
        Seconds, by default 5. Only the product with O(wait_retries) counts.
    type: float
  drain:
    description:
      - >-
        The same as O(wait_connections=true). Ignored with O(state=enabled).
    type: bool
    default: false
  shutdown_sessions:
    description:
      - >-
        Cut the server's sessions and see that they are gone: at the deadline with O(wait_connections=true) or
        O(drain), and otherwise at once. Ignored with O(state=enabled).
    type: bool
    default: false
  fail_on_not_found:
    description:
      - >-
        Fail instead of warning when a server is found nowhere, or a named backend has none of them.
      - >-
        By default, taking out a server that is found nowhere fails, and the rest is a warning.
    type: bool
  health:
    description:
      - >-
        Switch the health check off with O(state=disabled), and on with O(state=enabled).
    type: bool
    default: false
  agent:
    description:
      - >-
        An agent check that answers C(ready) would put the server back. So by default it is off while the
        server is out, and on again afterwards if it was on.
      - >-
        V(true) always switches it on with O(state=enabled). V(false) leaves it alone.
    type: bool
  allow_exposure:
    description:
      - >-
        Take the server out although requests may still reach it or be cut, as under C(force-persist), or
        where old workers cannot be seen. What would fail the task is then a warning.
    type: bool
    version_added: 2.0.0
    default: false
notes:
  - >-
    While it waits for sessions, a server is in DRAIN, because C(on-marked-down shutdown-sessions) makes MAINT
    cut them. It enters MAINT when it is empty, or to stop sticky clients where that cuts nothing.
  - >-
    The task reports a change if it sets a state or a weight, switches a check, or cuts sessions.
  - >-
    It reads the configuration that the running process was started with, as HAProxy does. It cannot know a
    variable without the right to read HAProxy's environment, the lines under an C(.if) that asks about
    HAProxy's build, or a file that has changed since the last reload.
  - >-
    No command reveals C(on-marked-down). If the configuration is unknown, the server stays in DRAIN until its
    earlier sessions have ended. If it does have that setting, MAINT then cuts the sticky requests in flight.
  - >-
    With O(state=drain) or weight 0, sticky clients and C(use-server) still reach the server. A task that
    waits looks for them for three seconds, and misses rarer ones.
  - >-
    The sessions of servers that track this one are waited for, but never cut. Their backends keep the floor
    too.
  - >-
    Without O(backend), the task is refused if another backend has the same address and port under another
    name. List both names, or choose by O(address).
  - >-
    A backup server may be only a maintenance page, so backups count towards the floor only if
    O(min_available) is set. They then count as one server, once no active one is left.
  - >-
    Tasks for one HAProxy on one machine take turns. Tasks on different machines count the servers again after
    their change, and undo it, so a backend can be under its floor for a few milliseconds.
  - >-
    Whether an agent check was on is noted in C(/var/lib/sluice.lb), or without root in
    C(~/.local/state/sluice.lb).
  - >-
    An enabled server that tracks another waits for that one's next check. One with an agent is marked down
    until the agent's next answer, and then gets the agent's weight. An agent that cannot be reached is waited
    for only with O(agent=true).
  - >-
    HAProxy does not say when a check last ran. If no result changes, the task waits for 1.5 times the check's
    interval. If that is unknown too, it assumes a third of the wait, but at least 2 and at most 10 seconds.
  - >-
    After a reload, slots of a C(server-template) can change places. A task that waits follows the address. If
    no slot has it three seconds after the last session, RV(drained) is false.
  - >-
    From HAProxy 3.1, a task that cannot see HAProxy's processes needs O(master_socket) to count old workers.
    Without a master socket, another program's reload can take over just after the task.
  - >-
    An old worker's sessions are cut by their address in memory. A request that takes over that address in the
    same millisecond is cut instead.
  - >-
    The state file has lines for servers whose state, weight or check switches differ from the configuration,
    for those that have not yet passed a check, and where C(init-addr last) or C(init-state) needs one. An
    address that was set at run time gets no line by itself, so a slot that was filled that way comes back
    disabled.
  - >-
    Under C(nbproc), the task finds the other processes through the master, or through stats sockets that each
    have one process. If it cannot, it takes no server out. The floor applies in each process.
  - >-
    A silent socket fails the task after 5 seconds. One that is missing, as in a reload, gets 2 seconds at
    first contact (8 for the master), and 10 later. A reply may take 30 seconds and 128 MiB, which is about
    400,000 servers. Sessions that outlive a cut fail the task after 5 seconds.
  - >-
    Two servers of one name in a backend cannot be changed.
"""

EXAMPLES = r"""
- name: Take a server out of every backend, and let its sessions finish
  sluice.lb.haproxy:
    state: disabled
    server: web1

- name: Put it back once HAProxy's checks pass
  sluice.lb.haproxy:
    state: enabled
    server: web1

- name: Keep two servers in, and fail unless the sessions end
  sluice.lb.haproxy:
    state: disabled
    server: web1
    min_available: 2
    wait_connections: true

- name: On every balancer, wait a minute and then cut what is left
  sluice.lb.haproxy:
    state: disabled
    server: "{{ inventory_hostname }}"
    backend: [www, www-ssl]
    socket: /run/haproxy/admin.sock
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
          Sessions and queued requests. Null if an unseen process may have some.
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
