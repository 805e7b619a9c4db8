#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: internal_rolling_step
short_description: "One step of a rollout, on one balancer (internal)"
version_added: 1.0.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Internal. It may change or go in any release, so do not call it from your own plays.
  - >-
    Use the playbook C(sluice.lb.rolling), or the roles C(sluice.lb.take_out) and C(sluice.lb.put_back).
  - >-
    It keeps a record on the balancer of the servers that it took out, and restores only those.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
options:
  step:
    description:
      - >-
        V(check) only sees that the servers can be taken out. V(stop) also records them and stops new traffic.
        V(drain) also waits for their connections. V(undo) reverses what one O(run) did.
      - >-
        V(start) lets HAProxy begin to check the recorded servers. V(restore) also waits until they are
        healthy, restores them and forgets them.
      - >-
        V(survey) only reads who has which hosts out. V(release) drains the hosts as failed, and releases
        them.
      - >-
        V(status) only reads how each server stands. V(watch) only counts how their requests have fared.
        V(weigh) gives restored servers their O(share). V(note) only records what is unfinished on the hosts.
        V(eject) takes servers out without waiting. V(forget) drops the servers from the record, and leaves
        them as they are. V(guard) keeps drained servers out until the timeout, or the owner's next step.
      - >-
        For VRRP, V(inspect) waits until the machine is fit to take over, and tells how it stands. V(yield)
        prepares for another to take O(addresses) within O(timeout). V(resume) ends that, and inspects.
    type: str
    required: true
    choices: ["check", "stop", "drain", "undo", "start", "restore", "survey", "release", "status", "watch",
      "eject", "weigh", "note", "forget", "guard", "inspect", "yield", "resume"]
  balancer:
    description:
      - >-
        The balancer on this machine.
    type: dict
    required: true
    suboptions:
      type:
        description:
          - >-
            The kind of balancer. For V(tasks), this module only probes the servers.
        type: str
        default: "haproxy"
        choices: ["haproxy", "ipvs", "vrrp", "tasks"]
      socket:
        description:
          - >-
            As in M(sluice.lb.haproxy).
        type: list
        elements: path
      master_socket:
        description:
          - >-
            As in M(sluice.lb.haproxy).
        type: list
        elements: path
      state_file:
        description:
          - >-
            As in M(sluice.lb.haproxy).
        type: path
      agent:
        description:
          - >-
            Whether to switch a server's agent check off while it is out.
        type: bool
        default: true
      record_dir:
        description:
          - >-
            The record's folder. By default C(/var/lib/sluice.lb) for root, and C(~/.local/state/sluice.lb)
            for other users.
        type: path
      hold_connections:
        description:
          - >-
            Before a virtual address moves, delay its new connections and let the open ones finish.
        type: bool
        default: true
      hold_timeout:
        description:
          - >-
            How long that may last, in seconds.
        type: int
        default: 10
  servers:
    description:
      - >-
        The hosts to act on.
    type: list
    elements: dict
    required: true
    suboptions:
      host:
        description:
          - >-
            The host's name in the inventory.
        type: str
        required: true
      server:
        description:
          - >-
            Its name in HAProxy. For the other kinds, its address, with or without a port.
        type: str
        required: true
      address:
        description:
          - >-
            For HAProxy, its address, by which it is found in place of its name.
        type: str
      backend:
        description:
          - >-
            HAProxy's backends. By default, all that have the server.
        type: list
        elements: str
      service_address:
        description:
          - >-
            IPVS's services. By default, all that have the server.
        type: list
        elements: str
      protocol:
        description:
          - >-
            Only IPVS's services of this protocol.
        type: str
        choices: ["tcp", "udp", "sctp", "fwmark"]
      track_file:
        description:
          - >-
            For IPVS, as in M(sluice.lb.lvs_server). For VRRP, the file that puts every instance in FAULT.
        type: path
      probe:
        description:
          - >-
            Whether to probe a server that the balancer does not check itself.
        type: bool
        default: true
      probe_port:
        description:
          - >-
            The TCP port to probe. By default, the server's.
        type: int
      probe_path:
        description:
          - >-
            Makes the probe an HTTP GET of this path, which must give 2xx or 3xx. Such a probe is made even
            where the balancer checks the server.
        type: str
      probe_https:
        description:
          - >-
            Makes that GET over TLS. The certificate is not checked.
        type: bool
        default: false
      probe_host:
        description:
          - >-
            That GET's Host header, and the name that it asks for in TLS. By default, the server's address.
        type: str
      health:
        description:
          - >-
            Where it must pass the balancer's checks: in V(all) the pools where it served, or in V(any) one.
        type: str
        default: "all"
        choices: ["all", "any"]
      handlers:
        description:
          - >-
            The handlers that were notified and have not run, to keep in the record. By default they stay as
            they are.
        type: list
        elements: str
      has_bad_build:
        description:
          - >-
            Whether it has a build that has failed a watch, to keep in the record. By default that stays as it
            is.
        type: bool
  run:
    description:
      - >-
        The id of the batch, so that V(undo) puts back only what that batch took out.
    type: str
    default: "none"
  timeout:
    description:
      - >-
        Seconds to wait for connections to end, or for health.
    type: int
    default: 120
  shutdown_sessions:
    description:
      - >-
        Go on when connections remain; HAProxy cuts them.
    type: bool
    default: false
  min_available:
    description:
      - >-
        As in M(sluice.lb.haproxy).
    type: str
    default: "1"
  owner:
    description:
      - >-
        Who owns the hosts from now on. The step is refused a host that another owner has locked.
    type: dict
    required: true
    suboptions:
      id:
        description:
          - >-
            Tells one run from another.
        type: str
        required: true
      user:
        description:
          - >-
            Who started it.
        type: str
        default: ""
      controller:
        description:
          - >-
            The name of the machine that it runs on.
        type: str
        default: ""
      by:
        description:
          - >-
            Whether it is the playbook or a role.
        type: str
        default: "playbook"
        choices: ["playbook", "role"]
      reason:
        description:
          - >-
            Why it runs.
        type: str
        default: ""
      machine:
        description:
          - >-
            Identifies the boot and the PID namespace, within which process ids can be compared.
        type: str
        default: ""
      pid:
        description:
          - >-
            Its process id.
        type: int
        default: 0
      started:
        description:
          - >-
            When its process started, to detect a reused id.
        type: str
        default: ""
  take_over:
    description:
      - >-
        The ids of dead owners, whose hosts this one takes.
    type: list
    elements: str
  taken_out:
    description:
      - >-
        The hosts that this owner has taken out. Those that are not out any more are C(exposed).
    type: list
    elements: str
  served:
    description:
      - >-
        The hosts that served here when the owner's run began. Each must pass the checks of some pool.
    type: list
    elements: str
  backups:
    description:
      - >-
        The backup servers that count towards O(min_available).
    type: list
    elements: str
  list_servers:
    description:
      - >-
        Return all the balancer's servers, and not only its backups.
    type: bool
    default: false
  entries:
    description:
      - >-
        What earlier steps returned as C(entries), in case the record has been deleted.
    type: list
    elements: str
  releases:
    description:
      - >-
        Release the hosts as soon as they are drained.
    type: bool
    default: false
  await_certainty:
    description:
      - >-
        While there are C(doubts) that time can end, go on waiting until the timeout. For IPVS, refuse those
        that it cannot.
    type: bool
    default: false
  share:
    description:
      - >-
        For servers that are to be watched, the percentage of their weight that they get. With it, V(restore)
        does not forget them.
    type: int
  watched_pools:
    description:
      - >-
        What earlier steps returned as C(pools). V(watch) then need not read the whole balancer.
    type: list
    elements: str
  probes:
    description:
      - >-
        How often V(watch) probes a server whose requests the balancer does not count.
    type: int
    default: 1
  cordon:
    description:
      - >-
        What becomes of the hosts' cordons. Without this, the step is refused a host that has one.
    type: str
    choices: ["set", "keep"]
  pools:
    description:
      - >-
        For VRRP, what serves on the machine that this one stands in for, as C(vrrp) gives it.
    type: list
    elements: str
  boost:
    description:
      - >-
        What keepalived's checks added to all its priorities before the hold. V(inspect) waits for that again.
    type: int
  faulted:
    description:
      - >-
        For a machine that returns, the VRRP instances that were in FAULT before the hold. All that the others
        track must pass.
    type: list
    elements: str
  addresses:
    description:
      - >-
        The virtual addresses to V(yield).
    type: list
    elements: str
"""

EXAMPLES = r"""
- name: See that web1 can be taken out
  sluice.lb.internal_rolling_step:
    step: check
    balancer:
      type: haproxy
    owner:
      id: 5f0c7d1e8a3b4c6d
    servers:
      - host: web1.example.org
        server: web1
  delegate_to: lb1
"""

RETURN = r"""
"""
