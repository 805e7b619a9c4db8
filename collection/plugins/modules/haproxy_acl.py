#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy_acl
short_description: "Change the patterns of an HAProxy ACL, live and in its file"
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Changes the entries in every running process and in the file, and reads them back. A reload then changes
    nothing.
  - >-
    The file keeps its comments, order, owner and mode. An entry that HAProxy refuses never reaches it.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
options:
  entries:
    description:
      - >-
        A list of patterns, or one. New ones come last, in this order.
      - >-
        In an ACL of addresses, comments after C(;) or C(#) and further columns are dropped, also from a file.
    type: raw
  content:
    description:
      - >-
        The entries as the text of a file, in HAProxy's format. Its comments are not copied.
    type: str
  state:
    description:
      - >-
        Whether those entries exist. Keys compare as text.
    type: str
    default: "present"
    choices: ["present", "absent"]
  exclusive:
    description:
      - >-
        Have only those entries, and in that order. From HAProxy 2.4 on, no request sees a state in between.
    type: bool
    default: false
  allow_empty:
    description:
      - >-
        Let O(exclusive), or loading the file, remove all entries.
    type: bool
    version_added: 2.0.0
    default: false
  src:
    description:
      - >-
        A file to take in place of O(content). It is found as M(ansible.builtin.copy) finds it, and may be
        vaulted.
    type: path
  remote_src:
    description:
      - >-
        O(src) is on the load balancer, and not on the controller.
    type: bool
    default: false
  path:
    description:
      - >-
        The file, exactly as HAProxy's configuration names it.
    type: str
    required: true
  host_path:
    description:
      - >-
        Where that file is on this host. Needed only where the task cannot see HAProxy's own files, as with a
        container and no C(become), or cannot write them there.
    type: path
  persist:
    description:
      - >-
        V(false) leaves the files alone, so that the next reload undoes the change.
    type: bool
    default: true
  allow_unloaded:
    description:
      - >-
        Write only the files if HAProxy is not running, does not know O(path) yet, or cannot take the change
        without a reload. It is not needed for a new file that the configuration on disk already names.
    type: bool
    version_added: 2.0.0
    default: false
  socket:
    description:
      - >-
        The C(stats socket), or several, as in M(sluice.lb.haproxy). It must have C(level admin).
    type: list
    elements: path
  master_socket:
    description:
      - >-
        The master socket, as in M(sluice.lb.haproxy).
    type: list
    elements: path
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
  state_file:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  min_available:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  wait:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  wait_connections:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  wait_retries:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
  wait_interval:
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
  allow_exposure:
    description:
      - >-
        Ignored, so that C(module_defaults) can give it to the whole action group.
    type: raw
    version_added: 2.0.0
notes:
  - >-
    Without O(entries), O(content) and O(src), HAProxy gets what its file contains, as by a reload.
  - >-
    Without O(exclusive), only the given entries change, even where HAProxy and the file differ in others.
  - >-
    With C(no_log) or a vaulted O(src), no entry shows in a diff, a warning or an error.
  - >-
    Check mode does not see that HAProxy would refuse an entry.
  - >-
    A file that the task creates belongs to its user. With C(no_log) or a vaulted O(src), only that user can
    read it. HAProxy checks its entries only when it loads it.
  - >-
    Keys compare as text, so V(10.0.0.1/32) is not V(10.0.0.1). In YAML, put V(on), V(no) and V(1.10) in
    quotes. If O(src) has a key twice, the first counts. It may have CRLF, tabs, comment lines and a byte
    order mark.
  - >-
    An ACL of addresses takes published block lists, and drops what follows each address. In any other file, a
    C(#) after an entry is part of it, as in HAProxy. So are an indented comment on disk, a blank at a
    pattern's end and invisible characters, and the task warns of those.
  - >-
    It refuses what a file cannot store: a line break, a leading C(#) or blank, a blank in a map's key, and
    blanks around a value. A running HAProxy resolves no host name in a list of addresses, so O(exclusive)
    cannot keep one.
  - >-
    Where a change is not atomic, new entries come first, then new values, then deletions. On HAProxy 2.2 each
    deletion in a large map takes milliseconds.
  - >-
    Set O(persist=false) if there is no file, as for C(virt@), or if HAProxy's rules add entries by C(set-map)
    or C(add-acl).
  - >-
    A map's backends are checked only if the task can read the configuration, and no converter but C(lower)
    changes the value.
  - >-
    A file may have 64 MiB, and O(entries) or a O(src) on the controller about 6 MiB. An entry must be UTF-8,
    and may have 14,900 bytes, or less under a smaller C(tune.bufsize). A diff shows 500 entries.
  - >-
    Old workers keep what they had. Without a master socket, the task misses a reload that another program
    starts just as it ends.
  - >-
    Until HAProxy has loaded an ACL, it counts as a list of addresses if the configuration shows that, as by
    C(src) or C(-m ip). Where that names no match method, it also does if most entries are addresses. Any
    other entry is then refused, except a host name that the file already has.
"""

EXAMPLES = r"""
- name: Block an address
  sluice.lb.haproxy_acl:
    path: /etc/haproxy/blocked.acl
    entries: [203.0.113.7]

- name: Have exactly the networks of a list that the balancer has downloaded
  sluice.lb.haproxy_acl:
    path: /etc/haproxy/blocked.acl
    src: /var/cache/blocklist.txt
    remote_src: true
    exclusive: true
"""

RETURN = r"""
added:
  description:
    - >-
      How many entries were added.
  type: int
  returned: success
updated:
  description:
    - >-
      How many got another value.
  type: int
  returned: success
removed:
  description:
    - >-
      How many were removed.
  type: int
  returned: success
total:
  description:
    - >-
      How many there are now.
  type: int
  returned: success
atomic:
  description:
    - >-
      Whether each process changed all at once, or not at all.
  type: bool
  returned: success
file:
  description:
    - >-
      The file on this host. Null if none was used.
  type: str
  returned: success
loaded:
  description:
    - >-
      False if only the files have the change, which then takes effect at the next start or reload.
  type: bool
  version_added: 2.0.0
  returned: success
"""
