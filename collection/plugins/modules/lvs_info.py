#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: lvs_info
short_description: "Read IPVS services, servers, connections and counters"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Reads the kernel's IPVS table. A filter that matches nothing gives empty lists.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: none
options:
  protocol:
    description:
      - >-
        Only services of this protocol.
    type: str
    choices: ["tcp", "udp", "sctp", "fwmark"]
  service_address:
    description:
      - >-
        Only services at this address, on any port if it has none. Or a firewall mark, such as V(5) or V(5
        -6).
    type: str
  server_address:
    description:
      - >-
        Only servers at this address, on any port if it has none, and only the services that have one.
    type: str
  connections:
    description:
      - >-
        Also list each connection, up to 100,000. The counts are always returned.
    type: bool
    default: false
  name:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 1.1.0
  state:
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
  shutdown_sessions:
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
    version_added: 2.0.0
  fail_on_not_found:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 2.0.0
  allow_exposure:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 2.0.0
notes:
  - >-
    Needs root and Linux 4.1 or later. Loads C(ip_vs) if need be.
  - >-
    It lists at most 100,000 connections, and may list one that came or went meanwhile.
"""

EXAMPLES = r"""
- name: Find every service that a machine serves in
  sluice.lb.lvs_info:
    server_address: 198.51.100.11
  register: found

- name: Read the whole table
  sluice.lb.lvs_info:
  register: ipvs

- name: Save it for the next boot
  ansible.builtin.copy:
    content: "{{ ipvs.rules | join('\n') }}\n"
    dest: /etc/ipvsadm.rules
    mode: "0644"
"""

RETURN = r"""
services:
  description:
    - >-
      The virtual services.
  type: list
  elements: dict
  returned: success
  contains:
    protocol:
      description:
        - >-
          V(tcp), V(udp), V(sctp) or V(fwmark).
      type: str
      returned: success
    service_address:
      description:
        - >-
          The address and port, or the mark.
      type: str
      returned: success
    scheduler:
      description:
        - >-
          The scheduler.
      type: str
      returned: success
    scheduler_flags:
      description:
        - >-
          The scheduler's flags that are on.
      type: list
      elements: str
      returned: success
    persistence_timeout:
      description:
        - >-
          Seconds, or 0 if the service is not persistent.
      type: int
      returned: success
    persistence_netmask:
      description:
        - >-
          A dotted mask, or for IPv6 a prefix length.
      type: str
      returned: success
    one_packet:
      description:
        - >-
          Whether each UDP datagram is scheduled on its own.
      type: bool
      returned: success
    counters:
      description:
        - >-
          Traffic since the entry was made or zeroed. The kernel updates these every two seconds.
      type: dict
      returned: success
      contains:
        connections:
          description:
            - >-
              Connections scheduled.
          type: int
          returned: success
        packets_in:
          description:
            - >-
              Packets from clients.
          type: int
          returned: success
        packets_out:
          description:
            - >-
              Packets to clients. The director sees them only with V(nat).
          type: int
          returned: success
        bytes_in:
          description:
            - >-
              Bytes from clients.
          type: int
          returned: success
        bytes_out:
          description:
            - >-
              Bytes to clients.
          type: int
          returned: success
        connections_per_second:
          description:
            - >-
              The present rate.
          type: int
          returned: success
        packets_in_per_second:
          description:
            - >-
              The present rate.
          type: int
          returned: success
        packets_out_per_second:
          description:
            - >-
              The present rate.
          type: int
          returned: success
        bytes_in_per_second:
          description:
            - >-
              The present rate.
          type: int
          returned: success
        bytes_out_per_second:
          description:
            - >-
              The present rate.
          type: int
          returned: success
    servers:
      description:
        - >-
          Its servers, by address.
      type: list
      elements: dict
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
        connections:
          description:
            - >-
              What the server has now.
          type: dict
          returned: success
          contains:
            active:
              description:
                - >-
                  Open TCP and SCTP connections.
              type: int
              returned: success
            inactive:
              description:
                - >-
                  Closed connections that the kernel still remembers, and UDP flows.
              type: int
              returned: success
            persistent:
              description:
                - >-
                  Clients that persistence ties to the server.
              type: int
              returned: success
        counters:
          description:
            - >-
              Traffic since the entry was made or zeroed. The kernel updates these every two seconds.
          type: dict
          returned: success
          contains:
            connections:
              description:
                - >-
                  Connections scheduled.
              type: int
              returned: success
            packets_in:
              description:
                - >-
                  Packets from clients.
              type: int
              returned: success
            packets_out:
              description:
                - >-
                  Packets to clients. The director sees them only with V(nat).
              type: int
              returned: success
            bytes_in:
              description:
                - >-
                  Bytes from clients.
              type: int
              returned: success
            bytes_out:
              description:
                - >-
                  Bytes to clients.
              type: int
              returned: success
            connections_per_second:
              description:
                - >-
                  The present rate.
              type: int
              returned: success
            packets_in_per_second:
              description:
                - >-
                  The present rate.
              type: int
              returned: success
            packets_out_per_second:
              description:
                - >-
                  The present rate.
              type: int
              returned: success
            bytes_in_per_second:
              description:
                - >-
                  The present rate.
              type: int
              returned: success
            bytes_out_per_second:
              description:
                - >-
                  The present rate.
              type: int
              returned: success
rules:
  description:
    - >-
      The same services and servers, as lines for C(ipvsadm -R).
  type: list
  elements: str
  returned: success
connections:
  description:
    - >-
      The entries of the connection table. The kernel does not record a connection's mark, so for a service
      chosen by mark these are the connections to its servers.
  type: list
  elements: dict
  returned: when O(connections=true)
  contains:
    protocol:
      description:
        - >-
          V(tcp), V(udp) or V(sctp); V(fwmark) for a mark's persistent client.
      type: str
      returned: success
    client_address:
      description:
        - >-
          The client. Port 0 marks the record of a persistent client.
      type: str
      returned: success
    virtual_address:
      description:
        - >-
          The address that the client connected to.
      type: str
      returned: success
    server_address:
      description:
        - >-
          The real server.
      type: str
      returned: success
    state:
      description:
        - >-
          Such as V(ESTABLISHED) or V(TIME_WAIT).
      type: str
      returned: success
    expires:
      description:
        - >-
          Seconds until the kernel forgets it, unless more packets come.
      type: int
      returned: success
"""
