#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: lvs_server
short_description: "Add, change, drain or remove a real server of an IPVS service"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Manages one real server in the kernel's IPVS table, and reads the result back.
  - >-
    On a server that exists, whatever is omitted stays as it is, settings that have no option here included.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
options:
  name:
    description:
      - >-
        A label for RV(changes) and RV(msg). The default is the server's address.
    type: str
  protocol:
    description:
      - >-
        The service's protocol, or V(fwmark) for a service chosen by firewall mark.
    type: str
    default: "tcp"
    choices: ["tcp", "udp", "sctp", "fwmark"]
  service_address:
    description:
      - >-
        The service's address and port, such as V(192.0.2.1:80) or V([2001:db8::1]:80). Names are not looked
        up.
      - >-
        With O(protocol=fwmark), the mark, such as V(5), or V(5 -6) for IPv6.
    type: str
    required: true
  server_address:
    description:
      - >-
        The real server's address, such as V(198.51.100.11:8080). Without a port it has the service's, or 0
        under a firewall mark.
      - >-
        Only V(nat) can change the port. With V(dr) or V(tunnel) another port becomes the service's, with a
        warning.
    type: str
    required: true
  state:
    description:
      - >-
        Whether the server is in the service.
    type: str
    default: "present"
    choices: ["present", "absent"]
  packet_forward_method:
    description:
      - >-
        How packets reach the server: direct routing, a tunnel or NAT. A new server gets the method of the
        service's other servers, or V(dr) if there are none. If they differ, the task fails.
    type: str
    choices: ["dr", "tunnel", "nat"]
  weight:
    description:
      - >-
        The server's share of new connections. At V(0) it gets none, and keeps those it has. A new server gets
        V(1).
    type: int
  upper_threshold:
    description:
      - >-
        With this many connections, active and inactive, the server gets no new ones. V(0) is no limit.
    type: int
  lower_threshold:
    description:
      - >-
        Below this many connections a full server gets new ones again. V(0) is three quarters of the upper
        threshold.
    type: int
  track_file:
    description:
      - >-
        The file through which keepalived holds the server out. Needed only to choose among several, or where
        keepalived cannot be asked.
    type: path
    version_added: 1.1.0
  wait_connections:
    description:
      - >-
        Wait until a server that ends at weight 0 has no sessions. A server that is to be removed gets weight
        0 first, and is removed after the wait.
      - >-
        If it is not set, the task waits too, unless it has O(shutdown_sessions). At the deadline a removal
        fails, and the server stays at weight 0; but UDP flows move to the other servers. With V(true), any
        session that is left fails a removal or a drain. V(false) does not wait.
      - >-
        Sessions are open TCP and SCTP connections, and UDP flows that have not timed out. On a persistent
        service they include the clients tied to the server, unless the sysctl
        C(net.ipv4.vs.expire_quiescent_template) is 1.
    type: bool
  wait:
    description:
      - >-
        Wait until a TCP server accepts a connection from the director, before it gets a weight. At the
        deadline the task fails, and changes nothing.
      - >-
        If it is not set, the task checks a server that has weight 0 now, and a new one in a service that has
        clients. V(true) checks every new server, and V(false) none.
    type: bool
    version_added: 2.0.0
  wait_retries:
    description:
      - >-
        Each wait lasts at most O(wait_retries) times O(wait_interval) seconds, which default to 25 and 5. If
        neither is set, the waits that happen by default last 30 seconds, unless O(wait) or
        O(wait_connections) asks for them. The wait for keepalived's checks always gets the full time.
    type: int
  wait_interval:
    description:
      - >-
        Seconds. It only sets the deadline: the task ends as soon as the last session does.
    type: float
  shutdown_sessions:
    description:
      - >-
        At the deadline of O(wait_connections), remove a server that is to be removed even though it has
        sessions, which breaks them. If that option is not set, remove it at once.
      - >-
        IPVS has no other way to cut sessions, so a server that stays, at weight 0, still fails the task.
    type: bool
    default: false
  min_available:
    description:
      - >-
        Refuse, before any change, to leave the service with fewer servers of a weight above 0 than this. A
        count, or a percentage of all its servers such as V(50%), rounded up.
      - >-
        It also works for tasks that run on one director at once. IPVS does not know if a server is healthy.
      - >-
        If it is not set, the task refuses to take out the last such server of several, or to remove the only
        server while it has connections, active or inactive. Neither applies if the service is removed too.
    type: str
  fail_on_not_found:
    description:
      - >-
        By default, the task fails and names the nearest match if a server that is to get weight 0 is missing,
        or if one that is to be removed exists only on another port.
      - >-
        V(true) also fails if anything to be removed is missing. With V(false), a missing server is added at
        weight 0, unless O(wait_connections=true).
    type: bool
    version_added: 2.0.0
  allow_exposure:
    description:
      - >-
        Go ahead although requests may still reach the server, or be refused because of it. Without this, such
        a task fails before any change, and says how to fix that.
    type: bool
    version_added: 2.0.0
    default: false
notes:
  - >-
    Needs root and Linux 4.1 or later, but neither C(ipvsadm) nor Python. Loads C(ip_vs) if need be.
  - >-
    The table lives in the kernel and does not survive a reboot. M(sluice.lb.lvs_info) returns rules to save.
  - >-
    To take a server out without loss, a task may turn on the sysctl C(net.ipv4.vs.expire_nodest_conn) and the
    fallback flag of V(sh) or V(mh). The diff shows them, and they stay on. The sysctl applies to every
    service of the director, so it is turned on only for a server that has clients.
  - >-
    A server that keepalived manages is held at weight 0 through its C(FILE_CHECK), if it has one. A weight
    above 0 releases that hold, and waits for keepalived's checks. To ask keepalived, the module sends it
    C(SIGUSR1), in check mode too.
  - >-
    To be asked, keepalived's checker must be root's, in the same network namespace, with its pid file under
    C(/run) or named by C(--checkers_pid). If it is not, or does not answer in 15 seconds, name the hold with
    C(track_file). Before keepalived 2.2, asking can crash it if an included file names a track file whose
    folder was missing.
  - >-
    A C(FILE_CHECK) whose negative weight cancels the server's is a hold too, and C(weight -1000) also keeps a
    reload from giving the server weight for a moment. A hold is refused if it would lose the C(quorum) of a
    service with a C(sorry_server). A shared file takes out all its servers, but the task waits only for those
    that you name.
  - >-
    keepalived may undo any change but a hold, so that is a warning. Only keepalived gives weight to a server
    whose checks have failed.
  - >-
    To remove a V(nat) server whose host is also a V(dr) one, name its method. Under a persistent mark the
    kernel keeps the client's port, even with V(nat). A service on port 0 needs persistence, and a server of
    the other IP version needs V(tunnel).
  - >-
    A connection that is still opening counts only for TCP, from Linux 4.8. A service with C(one_packet) keeps
    no UDP flows. If C(/proc/sys) is read-only, as in a container, set C(expire_nodest_conn) yourself.
  - >-
    A reply from the kernel may take 30 seconds and 256 MiB, and reading the connection table 60 seconds. The
    kernel searches a whole pool for each server that it changes, which is slow beyond a few thousand.
"""

EXAMPLES = r"""
- name: Stop new connections, and wait for the others to end
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: 0
  register: drained

- name: Give it its weight back
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    weight: "{{ drained.previous_weight }}"

- name: Add a server
  sluice.lb.lvs_server:
    name: web1
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    packet_forward_method: nat
    weight: 10

- name: Remove it once it is empty, or after a minute
  sluice.lb.lvs_server:
    service_address: 192.0.2.1:80
    server_address: 198.51.100.11:8080
    state: absent
    wait_connections: true
    wait_retries: 12
    shutdown_sessions: true
"""

RETURN = r"""
changes:
  description:
    - >-
      Maps O(name) to V(Present) if the server was created, V(Update) or V(Absent). Empty if it is unchanged.
  type: dict
  returned: success
msg:
  description:
    - >-
      What was done, or in check mode would be.
  type: str
  returned: always
server_address:
  description:
    - >-
      The address and port in the table.
  type: str
  returned: success
before:
  description:
    - >-
      The server as it was, or null if there was none.
  type: dict
  returned: success
  contains:
    server_address:
      description:
        - >-
          The address and port in the table.
      type: str
      returned: success
    packet_forward_method:
      description:
        - >-
          V(dr), V(tunnel) or V(nat).
      type: str
      returned: success
    weight:
      description:
        - >-
          The weight.
      type: int
      returned: success
    upper_threshold:
      description:
        - >-
          The upper connection threshold, or 0.
      type: int
      returned: success
    lower_threshold:
      description:
        - >-
          The lower connection threshold, or 0.
      type: int
      returned: success
after:
  description:
    - >-
      The server as it is now, or in check mode would be. Null if there is none.
  type: dict
  returned: success
  contains:
    server_address:
      description:
        - >-
          The address and port in the table.
      type: str
      returned: success
    packet_forward_method:
      description:
        - >-
          V(dr), V(tunnel) or V(nat).
      type: str
      returned: success
    weight:
      description:
        - >-
          The weight.
      type: int
      returned: success
    upper_threshold:
      description:
        - >-
          The upper connection threshold, or 0.
      type: int
      returned: success
    lower_threshold:
      description:
        - >-
          The lower connection threshold, or 0.
      type: int
      returned: success
previous_weight:
  description:
    - >-
      The weight it had, or null if there was no such server. For one that only keepalived's checks kept out,
      the configured weight.
  type: int
  returned: success
waited:
  description:
    - >-
      Seconds spent waiting for its sessions.
  type: float
  returned: success
sessions_left:
  description:
    - >-
      Sessions that still reach it at weight 0. For any other weight, 0.
  type: int
  returned: success
sessions_cut:
  description:
    - >-
      Sessions that its removal broke.
  type: int
  returned: success
drained:
  description:
    - >-
      Whether the task waited, and is sure that no session is left and no new one can reach it.
  type: bool
  version_added: 1.1.0
  returned: success
held:
  description:
    - >-
      Whether it was to have weight 0, and a track file of keepalived's keeps it there.
  type: bool
  version_added: 1.1.0
  returned: success
"""
