#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy_reload
short_description: "Reload HAProxy, see that it worked, and keep its servers' state"
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    A handler in place of C(service) with C(state=reloaded). It checks the configuration and its ports,
    reloads through the master, and says ok only once a new worker answers.
  - >-
    Servers that were drained, disabled, reweighed or down stay that way. Addresses and ports are the new
    configuration's. Stick tables, and the servers that M(sluice.lb.haproxy_server) added, are kept.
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
  socket:
    description:
      - >-
        The C(stats socket), spelled and found as in M(sluice.lb.haproxy). It leads to the master.
    type: list
    elements: path
  master_socket:
    description:
      - >-
        The master socket (HAProxy's C(-S)), alone or beside O(socket). A task reloads one master.
      - >-
        By default it is found from the running process. A master without one is sent C(SIGUSR2).
    type: list
    elements: path
  state_file:
    description:
      - >-
        As in M(sluice.lb.haproxy). With a state file that HAProxy loads, the new process begins with the
        servers' state. Without one, that is set again at once, and the gap is a warning.
    type: path
  validate:
    description:
      - >-
        A command that checks the configuration, in place of the master's own program with C(-c). It is needed
        for HAProxy in a container or on another host. It is split into words as by a shell, and run without
        one.
    type: str
  wait:
    description:
      - >-
        Wait until each server that got traffic before, and each new one, has passed a check in the new
        process.
    type: bool
    default: false
  wait_connections:
    description:
      - >-
        Wait until the old workers have ended, and fail at the deadline.
    type: bool
    default: false
  wait_retries:
    description:
      - >-
        All the waits together last at most O(wait_retries) times O(wait_interval) seconds.
    type: int
    default: 25
  wait_interval:
    description:
      - >-
        Seconds. Only the product with O(wait_retries) counts.
    type: float
    default: 5
  allow_exposure:
    description:
      - >-
        Reload although that loses a stick table or a server that was added at run time, leaves a backend
        without servers for a moment, makes two frontends share an address, or needs a right that HAProxy
        seems to lack.
    type: bool
    version_added: 2.0.0
    default: false
  server:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  host:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  address:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  backend:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  fail_on_not_found:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  min_available:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  drain:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  shutdown_sessions:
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
    It always reloads, and so always reports a change. Check mode makes the same checks, and stops there.
  - >-
    It does not start an HAProxy that is stopped, and needs one in master-worker mode.
  - >-
    Beside C(haproxy -c), it checks for a taken port, a foreign address, a missing capability, too low a limit
    on open files, and an unusable path for C(chroot), C(pidfile) or a Unix socket. It passes over addresses
    that are unknown, or have C(interface) or C(namespace). Before HAProxy 2.7, or without a master socket,
    start-up errors are only in HAProxy's log.
  - >-
    It refuses to drop an added server that cannot be added again, and to leave a busy backend with no server
    until the added ones are back. Put such a server into the configuration. Any other server that the new
    configuration lacks is gone, with a warning if it was in service.
  - >-
    A server that M(sluice.lb.haproxy_server) deleted, and that the configuration still has at the same
    address, comes back in maintenance with its agent check off, and the task warns. That lasts until a task
    enables or adds it, or its line goes or gets another address. Without a state file, it can get requests in
    the moment before its state is set.
  - >-
    It refuses to empty a stick table with binary keys, or before HAProxy 3.2 one with arrays such as
    C(gpc(2)). Give such a table a local peer. Without one, an entry can last up to twice its C(expire), and
    keys that are not one line of UTF-8 are left out, with a warning.
  - >-
    It follows a stats socket that the new configuration moves.
  - >-
    Other tasks on the machine wait while their HAProxy reloads. They tell HAProxies apart by C(node) and by
    the paths of the stats sockets. Give containers that are alike in both a C(node) each.
  - >-
    It keeps notes in C(/var/lib/sluice.lb/haproxy), or without root in C(~/.local/state/sluice.lb/haproxy),
    which only that user can read. Each is a JSON object with a C(version) of 1 and a C(note), and you may
    delete any. C(NAME.servers.json) has the added servers, and C(NAME.deleted.json) the deleted ones.
    C(NAME.reload.json) has the old process's servers and stick tables, until the new one has them.
    C(NAME.changed.json) has the servers that were set since a reload was killed, and C(NAME.expiry.json) the
    expiry of carried entries. NAME is the master's process id and start time, or a hash of the stats socket.
  - >-
    It refuses to change the type of a stick table that has entries, except from C(ip) to C(ipv6). A process
    that has just started may not hand a table on to its local peer, so the task waits up to 12 seconds for
    that.
  - >-
    A table counts as having no local peer in a reload that changes its C(len), or that peer's name or
    address. HAProxy does not show the C(len) of strings, so after an edit of the configuration the task reads
    such a table before and after the reload, and fills it if the peer has not. Before HAProxy 3.2, that
    leaves out its arrays.
"""

EXAMPLES = r"""
- name: Reload HAProxy, as a handler in place of the service module
  sluice.lb.haproxy_reload:

- name: Reload, and wait for the servers' checks and for the old workers
  sluice.lb.haproxy_reload:
    wait: true
    wait_connections: true

- name: Reload HAProxy in a container
  sluice.lb.haproxy_reload:
    master_socket: /srv/lb/run/master.sock
    validate: docker exec lb haproxy -c -f /usr/local/etc/haproxy/haproxy.cfg
"""

RETURN = r"""
reloaded:
  description:
    - >-
      Whether a new worker has answered. False in check mode.
  type: bool
  returned: success
added:
  description:
    - >-
      The servers that were added, each as V(BACKEND/SERVER). In check mode, a prediction.
  type: list
  elements: str
  returned: success
removed:
  description:
    - >-
      The servers that were removed.
  type: list
  elements: str
  returned: success
kept:
  description:
    - >-
      The servers that kept a state, a weight or a check's switch from run time, or were added then and stay.
  type: list
  elements: str
  returned: success
workers:
  description:
    - >-
      The process ids of the new workers, as HAProxy knows them.
  type: list
  elements: int
  returned: success
old_workers:
  description:
    - >-
      The process ids of the old workers that still have sessions.
  type: list
  elements: int
  returned: after a reload
"""
