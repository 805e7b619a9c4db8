#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: port_precheck
short_description: "Check that ports are free, and name every owner that is in the way"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Checks all the ports that a deployment will bind in one task, and fails once with every conflict.
  - >-
    A port conflicts when a local socket would block binding it, when an IPVS service or a NAT rule would take
    its clients, when something answers a TCP connection there, or when two enabled entries claim it. Wildcard
    and dual-stack listeners count, also when the address is not on the host yet.
  - >-
    Never binds a port, and never reports a change. Needs no Python on the host.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: none
options:
  ports:
    description:
      - >-
        Each entry is a number, a range such as V(8000-8010), or either after a host, as in V(192.0.2.10:80)
        and V([2001:db8::10]:80). Add V(/udp) for UDP.
      - >-
        An entry may also be a dictionary of C(port) (a number or a range), C(name), C(host), C(protocol)
        (V(tcp) unless it is V(udp)) and C(enabled). A disabled entry is skipped.
      - >-
        At most 10,000 entries, which come to at most 65,536 ports.
    type: list
    elements: raw
    required: true
  host:
    description:
      - >-
        The address or host name for entries that have none. A name is checked at each of its addresses.
      - >-
        V(0.0.0.0) stands for every IPv4 address. V(::) stands for every address of both families, unless the
        host sets C(net.ipv6.bindv6only).
    type: str
    default: "0.0.0.0"
  haproxy_socket:
    description:
      - >-
        The stats socket of the HAProxy being deployed, at any level: a path or C(tcp://host:port). For
        HAProxy in a container, give the path on the host.
      - >-
        A port that this HAProxy uses is no conflict. Nor is an entry named exactly as one of its proxies,
        unless another local process uses the port.
      - >-
        A missing or stale socket means that HAProxy is not running. One that cannot be read is an error.
    type: path
  allowed_processes:
    description:
      - >-
        Names of other processes that may use the ports, as C(ps -e) shows them.
    type: list
    elements: str
  allow_ipvs:
    description:
      - >-
        Whether an IPVS service may take the ports' clients. A port that one takes, or might take, is then
        V(allowed).
    type: bool
    version_added: 1.1.0
    default: false
  allow_nat:
    description:
      - >-
        Whether a DNAT, redirect or TPROXY rule may take the ports' clients. A port that one takes, or might
        take, is then V(allowed).
    type: bool
    version_added: 1.1.0
    default: false
  allow_unchecked:
    description:
      - >-
        Whether the task passes with ports that it could not check, as without root. They are V(unchecked)
        either way, and a conflict that was found still fails.
    type: bool
    version_added: 2.0.0
    default: false
  probe:
    description:
      - >-
        Whether to try a TCP connection to each port that no local socket uses. Turn it off on a standby whose
        peer has the address.
    type: bool
    default: true
  connect_timeout:
    description:
      - >-
        Seconds to wait for the probes, which run side by side. A port that stays silent is free.
    type: float
    default: 1
  timeout:
    description:
      - >-
        Seconds to wait for the ports to become free.
    type: float
    default: 0
notes:
  - >-
    A port that cannot be checked fails the task too, unless O(allow_unchecked) is set. It takes root to read
    NAT rules and to recognise other users' processes, so use C(become).
  - >-
    What an eBPF program does with a port is not seen.
  - >-
    Host names are resolved with the host's C(getent), within 10 seconds. Without it, only C(/etc/hosts) is
    read.
  - >-
    A TCP listener or a UDP socket on the address or a wildcard conflicts, with C(SO_REUSEPORT) too. So does
    an outgoing connection from the port, and from Linux 6.8 a TCP socket that is only bound. An accepted
    connection that has outlived its listener conflicts only in the ephemeral range. A closed one never does,
    though it can block a bind for a minute.
  - >-
    An IPVS service on the port or on port 0 conflicts, even without servers. So does a C(dnat), C(redirect),
    C(NETMAP) or C(TPROXY) rule in prerouting, even for only some clients. Neither does if it leads back to
    the entry, which TPROXY never does.
  - >-
    Rules are read from nftables and both kinds of iptables, which covers Docker and kube-proxy. One in the
    output hook is found only by the probe. Reading them loads no kernel module, except nftables where
    C(/lib/modules) is missing.
  - >-
    For a wildcard entry, services count at any address but those on C(kube-ipvs0), and rules at the host's
    addresses but loopback and link-local ones.
  - >-
    A port is unchecked if the host has no route to it, if a rule depends on a mark or an ipset of
    destinations, or if a service goes by a firewall mark. It is also unchecked if the rules take over 10
    seconds to read, or if iptables-legacy has over 1 MiB of them or lacks its program.
  - >-
    It sees only the task's network namespace, and needs the kernel's C(tcp_diag), C(udp_diag) and
    C(unix_diag). It makes 4,096 probes at a time, or as many as the limit on open files allows.
"""

EXAMPLES = r"""
- name: Check a few ports on every IPv4 address
  become: true
  sluice.lb.port_precheck:
    ports: [80, 443, 8000-8010, 53/udp]

- name: Check the services' ports on the virtual IP before deploying HAProxy
  become: true
  sluice.lb.port_precheck:
    host: "{{ internal_vip }}"
    haproxy_socket: /run/haproxy/admin.sock
    ports:
      - {name: glance_api, port: 9292, enabled: "{{ enable_glance_api }}"}
      - {name: heat_api, port: 8004, enabled: "{{ enable_heat_api }}"}
      - {name: horizon, host: "{{ external_vip }}", port: 80}

- name: Wait for a stopped service to let go of its port
  become: true
  sluice.lb.port_precheck:
    ports: ["[::]:8080"]
    timeout: 30
"""

RETURN = r"""
ports:
  description:
    - >-
      Every entry, in order. A range gives one item for each port, and a disabled entry only its name and
      status.
  type: list
  elements: dict
  returned: success, and failure by a conflict or an unchecked port
  contains:
    name:
      description:
        - >-
          The entry's name, or else its C(host:port).
      type: str
      returned: success
    host:
      description:
        - >-
          The entry's host.
      type: str
      returned: success
    port:
      description:
        - >-
          The port.
      type: int
      returned: success
    protocol:
      description:
        - >-
          V(tcp) or V(udp).
      type: str
      returned: success
    status:
      description:
        - >-
          V(free), V(haproxy), V(allowed), V(unchecked), V(conflict) or V(skipped).
      type: str
      returned: success
conflicts:
  description:
    - >-
      Every conflict, in the order of the entries. A port with several causes has an item for each.
  type: list
  elements: dict
  returned: success, and failure by a conflict or an unchecked port
  contains:
    name:
      description:
        - >-
          The entry's name, or else its C(host:port).
      type: str
      returned: success
    host:
      description:
        - >-
          The entry's host.
      type: str
      returned: success
    port:
      description:
        - >-
          The port.
      type: int
      returned: success
    protocol:
      description:
        - >-
          V(tcp) or V(udp).
      type: str
      returned: success
    address:
      description:
        - >-
          The IP address and port in question.
      type: str
      returned: success
    reason:
      description:
        - >-
          V(held) by a local socket, taken by V(ipvs) or V(nat), V(answers) a probe, or V(duplicate) of
          another entry.
      type: str
      returned: success
    process:
      description:
        - >-
          The name of the process that uses the port, or null.
      type: str
      returned: success
    pid:
      description:
        - >-
          Its process id, or null.
      type: int
      returned: success
    uid:
      description:
        - >-
          The user who opened the socket, or null.
      type: int
      returned: success
    msg:
      description:
        - >-
          The conflict's line in the failure message.
      type: str
      returned: success
haproxy_running:
  description:
    - >-
      Whether an HAProxy answered on O(haproxy_socket).
  type: bool
  returned: success, and failure by a conflict or an unchecked port
elapsed:
  description:
    - >-
      Seconds spent on checking and waiting.
  type: float
  returned: success, and failure by a conflict or an unchecked port
"""
