#!/usr/bin/python
# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# Documentation only, generated from the module's Rust spec by `make docs`. Do not edit.

from __future__ import annotations

DOCUMENTATION = r"""
module: haproxy_cert
short_description: "Change an HAProxy certificate, CA file or CRL, live and on disk"
version_added: 1.1.0
author: The sluice.lb authors (!UNKNOWN)
description:
  - >-
    Checks that the key matches, that the certificate is valid now, and that clients which verify the old one
    will verify the new one. Then it changes every running process, reads the fingerprint back, and writes the
    files, so that a reload changes nothing.
  - >-
    If HAProxy refuses, the old certificate and the old file stay. The key never shows in a result, a diff or
    a command line.
attributes:
  check_mode:
    description: Runs in check mode, and changes nothing there.
    support: full
  diff_mode:
    description: Shows what changed, or would change, in diff mode.
    support: full
options:
  content:
    description:
      - >-
        The certificate, then its chain, and its key anywhere, as PEM. The key may be left out where HAProxy
        takes it from a file of its own, and the chain where the old one has signed this certificate too.
      - >-
        Without this and O(src), HAProxy gets what is in the file now.
      - >-
        Secret: it never shows in a result or on a command line.
    type: str
  key_content:
    description:
      - >-
        The private key, if it is not in O(content) or O(src). It is saved where HAProxy reads it.
      - >-
        Secret: it never shows in a result or on a command line.
    type: str
    version_added: 2.0.0
  key_src:
    description:
      - >-
        A file to take in place of O(key_content), such as certbot's C(privkey.pem). O(remote_src) applies to
        it.
    type: path
    version_added: 2.0.0
  type:
    description:
      - >-
        What O(path) is to HAProxy: a C(crt), a C(ca-file) or a C(crl-file). To change the last two while it
        runs, HAProxy must be at least 2.8.18, 3.0.14 or 3.2.8.
    type: str
    version_added: 2.0.0
    default: "certificate"
    choices: ["certificate", "ca_file", "crl_file"]
  allow_unverified:
    description:
      - >-
        Go ahead although clients that verify now may then fail, as when a name, the chain or a CA is dropped.
    type: bool
    version_added: 2.0.0
    default: false
  crt_list:
    description:
      - >-
        The crt-list, or the folder of certificates, that is to have it, as the configuration names that. A
        new certificate needs one. Its file gets the owner and mode of another one there.
    type: str
  host_crt_list:
    description:
      - >-
        Where O(crt_list) is on this host, as O(host_path) is for O(path).
    type: path
  state:
    description:
      - >-
        V(absent) takes it out of every crt-list, and deletes its file.
    type: str
    default: "present"
    choices: ["present", "absent"]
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
    The PEM must fit HAProxy's C(tune.bufsize).
  - >-
    It refuses to work while someone else has a transaction open.
  - >-
    The key is saved where HAProxy reads it: in the certificate's file, in C(PATH.key), or in the key file of
    a C(crt-store), a crt-list line or C(ssl-f-use). Each file keeps its mode. A key file that another
    certificate uses is not replaced. Keep the key in a file or a vault, since Ansible may quote a playbook.
  - >-
    For OCSP stapling, write the new certificate's response to C(PATH.ocsp) before the task. If that file is
    still for the old one, the task warns, and HAProxy staples nothing. From HAProxy 2.5, running the task
    again loads a newer response. A C(PATH.issuer) that would fail a reload is refused.
  - >-
    For an entry of a C(crt-store), O(path) is C(@store/name) or its file. For a bundle it is C(PATH.rsa) or
    C(PATH.ecdsa), and HAProxy 2.2 needs a reload. So does a default entry with only C(!*), before 3.0.
  - >-
    It does not remove the default certificate, a part of a bundle, or one that the configuration itself
    names. Change the configuration and reload instead.
  - >-
    If a renewal is killed, run it again before any reload. Until then a key file may not match its
    certificate, and a later certificate of the same name may be served.
  - >-
    It does not know the clients' ciphers, so it allows a change between RSA and ECDSA keys. A client that
    resumes a TLS session may not be checked against a new CRL or CA file. Old workers keep what they had.
  - >-
    HAProxy shows only the names in a chain, so a task without O(src) or O(content) misses a new chain of the
    same names. Of a certificate with an Ed25519 key, it shows only the serial and the expiry.
  - >-
    If the old certificate is self-signed or has expired, the new one's names and root are not compared with
    it. A certificate without a chain is refused if it names a URL for its issuer, and the host does not trust
    that issuer.
  - >-
    A renewal keeps the file's C(DH PARAMETERS), unless it has its own.
  - >-
    A new certificate that sorts first in a C(crt) folder would be the default after a reload, so it is
    refused. Give it a name that sorts later. That does not apply under C(strict-sni), behind an earlier
    certificate on the C(bind) line, if it has all the names of the old default, or if that is self-signed or
    has expired.
  - >-
    It refuses to put a key into a file that has none and that everybody can read.
  - >-
    A CA file or a CRL that HAProxy has loaded under several names changes under each.
"""

EXAMPLES = r"""
- name: Renew a certificate from a vaulted file on the controller
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem
    src: www.pem

- name: Renew one from certbot's two files on the load balancer
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem
    src: /etc/letsencrypt/live/www/fullchain.pem
    key_src: /etc/letsencrypt/live/www/privkey.pem
    remote_src: true

- name: Publish a new CRL for client certificates
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/clients.crl
    type: crl_file
    src: clients.crl

- name: Load what is on disk now
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/www.pem

- name: Serve a new site
  sluice.lb.haproxy_cert:
    path: /etc/haproxy/certs/shop.pem
    content: "{{ shop_pem }}"
    crt_list: /etc/haproxy/crt-list.txt
"""

RETURN = r"""
certificate:
  description:
    - >-
      The one that HAProxy has now. Null with O(state=absent), and for a CA file or a CRL.
  type: dict
  returned: success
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
previous:
  description:
    - >-
      The one that it had, or null.
  type: dict
  returned: success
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
files:
  description:
    - >-
      The files on this host that were written or deleted.
  type: list
  elements: str
  returned: success
loaded:
  description:
    - >-
      False if only the files have the change, which then takes effect at the next start or reload.
  type: bool
  version_added: 2.0.0
  returned: success
"""
