---
breaking_changes:
  - >-
    haproxy - ``haproxy`` with ``state: disabled`` waits up to 30 s for the sessions. A busy server stays in DRAIN
    after that if MAINT may cut them. For the old behaviour, set ``wait_connections: false``.
  - >-
    haproxy - ``haproxy`` with ``state: enabled`` keeps traffic away until the checks pass, and waits up to 30 s.
    ``haproxy_server`` waits for the servers that it adds or moves. For the old behaviour, set ``wait: false``.
  - >-
    haproxy_server - ``haproxy_server`` fails to remove ``web1.example.org`` where there is only ``web1``, and the
    reverse. To go ahead, also list the server that stays.
  - >-
    haproxy_server - ``haproxy_server`` waits 30 s in all, not 125. For the old behaviour, set ``wait_retries: 25``.
  - >-
    haproxy - ``haproxy`` and ``haproxy_server`` refuse to take out the last serving server of a backend that has
    several. A backup does not count. For the old behaviour, set ``min_available: 0``.
  - >-
    haproxy - ``haproxy`` fails when it is to take out a server that it finds nowhere. For the old behaviour, set
    ``fail_on_not_found: false``.
  - >-
    haproxy - The modules and rollouts write the state files that HAProxy's configuration names, with only the lines
    that a reload needs. They stop if they cannot, or may not read the configuration. That usually takes ``become``.
    For the old behaviour, set ``state_file: false``.
  - >-
    haproxy - The modules and rollouts switch a server's agent check off while it is out. For the old behaviour, set
    ``agent: false``, in ``haproxy`` and rollouts.
  - >-
    haproxy - ``haproxy`` with ``drain: true`` fails if sessions outlast the wait. For the old behaviour, leave out
    ``drain``, and set ``wait_retries: 25``.
  - >-
    haproxy - Taking a server out is refused where clients would still reach it or be cut: a cookie with ``option
    persist``, ``force-persist`` or ``on-marked-down shutdown-sessions``, or ``nbproc`` with a process out of reach.
    For the old behaviour, set ``allow_exposure: true``; in a rollout, ``rolling_allow_exposure: true``.
  - >-
    haproxy - Taking a server out of all backends is refused while one of another name, with the same address and
    port, stays in service. For the old behaviour, set ``allow_exposure: true``, or name the ``backend``.
  - >-
    haproxy - A drain waits for all HTTP clients of old workers. A task with ``wait_connections: true`` or ``drain:
    true`` fails if its drain is in doubt, as from another host without ``master_socket``. For the old behaviour,
    set ``allow_exposure: true``; in a rollout, ``rolling_allow_exposure: true``.
  - >-
    lvs - ``lvs_server`` and ``lvs_service`` wait up to 30 s for connections at weight 0 and before a removal. A
    removal that would cut fails. For the old behaviour, set ``wait_connections: false``.
  - >-
    lvs - ``lvs_server`` and ``lvs_service`` refuse to take out the last serving server of several, and to remove
    the only server while it has connections. For the old behaviour, set ``min_available: 0``.
  - >-
    lvs - ``lvs_server`` and ``lvs_service`` fail for ``weight: 0`` on a server that is not there, and for ``state:
    absent`` on one that is there only on another port. For the old behaviour, set ``fail_on_not_found: false``.
  - >-
    lvs - A new IPVS server gets the forwarding method of the service's other servers. If they differ, the task
    fails. For the old behaviour, set ``packet_forward_method: dr``.
  - >-
    lvs - A TCP server gets its weight back, or joins a service that has clients, only once it accepts a connection
    from the director. After 30 s the task fails. For the old behaviour, set ``wait: false``, which a ``dr`` server
    needs if it listens only on the virtual address.
  - >-
    lvs - Taking an IPVS server out may turn on the fallback flag of ``sh`` or ``mh`` and, if it has connections,
    ``net.ipv4.vs.expire_nodest_conn``. That sysctl holds for every service: an idle connection no longer survives
    its server being removed and added again. If a task sets ``scheduler_flags``, add the fallback flag there.
  - >-
    lvs - Taking an IPVS server out is refused under ``dh``, with ``conn_reuse_mode=0`` before Linux 5.16, under a
    keepalived without a hold, and for persistent clients unless ``wait_connections`` is true. So is removing a
    server that keepalived manages. For the old behaviour, set ``allow_exposure: true``; in a rollout,
    ``rolling_allow_exposure: true``.
  - >-
    rollouts - A VRRP rollout lets open connections finish, which needs nftables. It refuses a master with
    ``preempt_delay``. For the old behaviour, set ``hold_connections: false`` and ``rolling_allow_exposure: true``.
  - >-
    port_precheck - ``port_precheck`` fails for a port that it could not check, with the status ``unchecked``. Add
    ``become: true``, or ``probe: false`` for an address without a route. For the old behaviour, set
    ``allow_unchecked: true``; in the playbook, ``precheck_allow_unchecked``.
  - >-
    port_precheck - ``port_precheck`` fails for a port whose clients a TPROXY rule takes. For the old behaviour, set
    ``allow_nat: true``.
  - >-
    stack_teardown - ``stack_teardown`` keeps the stack while instances have the cluster's tag, after the destroy
    command too. For a failed stack it needs ``stack_teardown_cluster_tag`` and ``ec2:DescribeInstances``. For the
    old behaviour, set ``stack_teardown_leave_cluster: true``.
  - >-
    stack_teardown - ``stack_teardown`` stops if an archive path or the cluster's folder is missing or would not be
    fetched, or if it may not read global CloudTrail events. For the old behaviour, set
    ``stack_teardown_allow_missing_evidence: true``.
  - >-
    rollouts - A rollout fails if an inventory file cannot be parsed, or if its pattern matches no host. Mend the
    file or the pattern, or put a ``when`` on the import.
  - >-
    rollouts - ``sluice.lb.rolling`` needs ``rolling_hosts`` or ``--limit``. For the old behaviour, set
    ``rolling_hosts: all``.
  - >-
    rollouts - A rollout or ``take_out`` stops if no host has ``sluice_balancers``, or if a host is a server on one
    of the run's balancers that it does not name, or is such a balancer. For the old behaviour, set
    ``sluice_balancers: []``.
  - >-
    rollouts - Hosts behind balancers go one at a time. Two balancers of one host are never in a batch. For the old
    behaviour, set ``patching_batch_size: 100%``; the balancers stay apart.
  - >-
    rollouts - A backup server counts towards a rollout's floor only if it belongs to a host of the inventory. For
    the old behaviour, set ``take_out_min_available: 0``.
  - >-
    rollouts - An entry of the type ``tasks`` needs a port to probe. For the old behaviour, set ``probe: false``.
  - >-
    rollouts - A variable whose name is nearly one of ours stops the run. Rename it, or set ours too.
  - >-
    rollouts - A slot of a ``server-template`` that DNS fills cannot be rolled by its name. Give its entry the key
    ``address``.
  - >-
    rollouts - ``sluice.lb.rolling`` loads the ``group_vars`` and ``host_vars`` beside your playbook or tasks, and
    ``playbook_dir`` is that folder. A short module name such as ``haproxy`` in your files no longer means ours.
    Write ``sluice.lb.haproxy``.
  - >-
    rollouts - ``--tags`` that select none of your tasks take no host out, and so skip ``rolling_prepare`` and
    ``rolling_verify``. To run those, tag one of your tasks.
  - >-
    rollouts - ``--tags`` no longer skips the roles ``take_out`` and ``put_back`` for the hosts of the play. For the
    old behaviour, give the roles a tag of their own.
  - >-
    rollouts - A host that failed in an earlier play stops a rollout. To roll the other hosts all the same, set
    ``rolling_max_failures``.
  - >-
    rollouts - A reload that puts a host back no longer stops the run, if no request reached the host. You need do
    nothing.
  - >-
    rollouts - A rollout is refused a host that another user's record on the balancer has. A user other than root
    writes a copy of the record to ``/var/tmp``. Give all users one ``record_dir``.
  - >-
    rollouts - A rollout, and the roles, watch every host that is back until the run ends, and take out one that
    fails. The first batch holds the run up for less than 5 s. For the old behaviour, set ``rolling_watch: 0``.
  - >-
    rollouts - A rerun runs the handlers that a failed host had pending, and fails the host if one is gone. If you
    rename a handler after a failure, keep the old name for one run.
  - >-
    rollouts - The record ``rolling.json`` is version 3. Versions 1 and 2 are read, but 1.1.0 cannot read version 3.
    Upgrade all controllers together.
  - >-
    rollouts - A rollout refuses a task with ``poll: 0``. For the old behaviour, set ``rolling_allow_exposure:
    true``.
  - >-
    rollouts - A host that was unreachable has failed, even with ``ignore_unreachable``. To roll the other hosts all
    the same, set ``rolling_max_failures``.
  - >-
    rollouts - A rollout prints its own lines, and no longer shows as tasks. Ansible's ``task_timeout`` does not
    limit its waits. Programs should read the report. Limit the waits with ``take_out_timeout`` and
    ``put_back_timeout``.
  - >-
    haproxy_map, haproxy_acl - ``haproxy_map``, ``haproxy_acl``, ``haproxy_server`` and ``lvs_service`` refuse an
    ``exclusive`` that would leave nothing, and the first two refuse to load an empty file. For the old behaviour,
    set ``allow_empty: true``.
  - >-
    haproxy_map, haproxy_acl - ``haproxy_map`` refuses a value that names no backend, in a map that ``use_backend``
    reads. For the old behaviour, set ``allow_missing_backends: true``.
  - >-
    haproxy_map, haproxy_acl - ``haproxy_map`` and ``haproxy_acl`` change only the entries that the task names, and
    no longer copy others between HAProxy and the file. To load a file that you have edited, run the task without
    entries.
  - >-
    haproxy_map, haproxy_acl - ``haproxy_map``, ``haproxy_acl`` and ``haproxy_cert`` write a file that the
    configuration names and HAProxy has not loaded yet, where they used to fail. For the old behaviour, set
    ``failed_when: not result.loaded``.
  - >-
    haproxy_cert - ``haproxy_cert`` refuses a renewal that loses a name, a purpose or its chain, or that leads to an
    unknown root. For the old behaviour, set ``allow_unverified: true``.
  - >-
    haproxy_cert - ``haproxy_cert`` keeps the old chain for a renewal that has none, and saves a key in the key file
    where HAProxy reads one. It refuses to replace a key file that certificates share, so give each its own.
  - >-
    haproxy_cert - ``haproxy_cert`` refuses to remove a certificate that the configuration names, and before HAProxy
    3.0 to renew a default entry with only ``!*``. Change the configuration, or set ``allow_unloaded: true``, and
    then reload.
  - >-
    haproxy_server - ``haproxy_server`` gives a new server the keywords of its own line or of ``default-server``,
    and a cookie. It fails where it cannot read or set those, as over a socket on another host. For the old
    behaviour, set ``inherit_defaults: false``.
  - >-
    haproxy_server - ``haproxy_server`` refuses to move a server where requests could reach an unchecked address or
    the old one. For the old behaviour, set ``allow_exposure: true``.
  - >-
    haproxy_reload - ``haproxy_reload`` keeps the servers that ``haproxy_server`` added, and the entries of stick
    tables. If you reloaded to drop them, use ``state: absent`` and HAProxy's ``clear table``.
  - >-
    haproxy_reload - ``haproxy_reload`` lets a new weight in the configuration replace one that was set at run time,
    unless that is 0. To keep yours, set it again after the reload.
  - >-
    haproxy_reload - ``haproxy_reload`` refuses a reload that would lose an added server or a stick table, make two
    frontends share an address, or fail for want of a capability or of open files. For the old behaviour, set
    ``allow_exposure: true``.
  - >-
    haproxy_reload - ``haproxy_reload`` keeps a server that ``haproxy_server`` deleted in maintenance, while the
    configuration has it at the same address. To bring it back, enable it or add it with a task.
  - >-
    haproxy_cert - ``haproxy_cert`` refuses a new certificate that sorts first in its folder and would become the
    default. Give it a name that sorts later. For the old behaviour, set ``allow_unverified: true``.
  - >-
    haproxy_cert - ``haproxy_cert`` keeps the ``DH PARAMETERS`` of the old file, unless the renewal has its own. To
    drop them, remove them from the file.
  - >-
    haproxy_map, haproxy_acl - ``haproxy_acl`` refuses a line that is not an address, in a list of addresses that
    HAProxy has not loaded yet. If the list is text, give its ACL a match method such as ``-m str``.
removed_features:
  - >-
    The filter ``rolling_steps``; ``rolling_step``'s step ``hold``, its steps without an owner, and its results
    ``unhealthy``, ``others_are_back`` and ``connection_lost``. Use the roles ``take_out`` and ``put_back``, and the
    report.
  - >-
    The filter ``rolling_summary``. Use the ``batches`` of ``rolling_plan``, or the report.
  - >-
    The filter ``rolling_file``. Use a path, or ``first_found``.
  - >-
    The names ``rolling_step``, ``rollout``, ``rollout_visit``, ``stack_teardown_probe`` and
    ``stack_teardown_instances``. They are internal, and now begin with ``internal_``. Use the playbooks and roles.
  - >-
    The links for each module in ``target/``. Use ``sluice MODULE FILE``, or the tarball's links.
  - >-
    Deleting 1.0.0's ``sluice_lb_*`` files from a target's cache. Delete them by hand.
  - >-
    ``make soak ARGS=...`` without ``SOAK``. Use ``SOAK=cycles``.
minor_changes:
  - >-
    ``sluice.lb.roll_next_play`` rolls the play that you already have.
  - >-
    A rollout, and the roles, take a host out again at once when a reload puts it back.
  - >-
    ``sluice.lb.cordon`` and ``sluice.lb.uncordon`` keep a host out of service and out of rollouts.
  - >-
    ``rolling_max_slowdown`` and ``rolling_count_4xx`` fail a host for slow answers, and for 4xx.
  - >-
    ``rolling_rollback_all`` and ``rolling_rollback_only`` roll back the hosts that are done.
  - >-
    The closing table and the report have each host's requests, error rate and response time, beside the baseline's.
  - >-
    ``rolling_window``, a sliding window in place of batches.
  - >-
    A rollout ends cleanly on Ctrl-C and SIGTERM, and calls its balancers side by side.
  - >-
    The roles write ``rolling_report``.
  - >-
    HAProxy 3.2 and 3.4, and keepalived 2.3.
  - >-
    HAProxy's configuration is read with its quotes, variables, ``.if`` blocks and ``default-path``.
  - >-
    A task finds the other processes under ``nbproc``, and up to HAProxy 3.0 the master of an HAProxy on another
    host.
  - >-
    The probe reaches servers with P-521 and RSA-PSS certificates, and sends a ``User-Agent``.
  - >-
    The binary is position-independent, so it runs with address space randomisation. It is uploaded compressed.
  - >-
    ``haproxy_cert`` takes ``key_src`` and ``key_content``, renews CA files and CRLs, keeps OCSP stapling, and works
    with a ``crt-store``.
  - >-
    ``haproxy_acl`` loads published block lists, with a remark after each address.
  - >-
    The collection has the requirements of an execution environment, and the licence notices of the crates that it
    links.
bugfixes:
  - >-
    A rollout puts its hosts back although the record was deleted, and leaves alone a host that an operator has
    disabled anew.
  - >-
    A host whose failure ``meta: clear_host_errors`` cleared is no longer done.
  - >-
    ``haproxy_reload`` by signal no longer sends the servers' state to the old worker.
  - >-
    ``haproxy_reload`` and the VRRP handover work through the master socket of HAProxy 3.1 and later.
  - >-
    A reload that is stuck no longer holds up tasks for other HAProxies on the machine.
  - >-
    A state file is found inside HAProxy's container, and has the lines that ``init-state`` needs.
  - >-
    Sessions that ``on-marked-down`` cuts count in ``sessions_cut``.
  - >-
    A rollout no longer takes counters from a ``stats-file`` for requests that reached a drained server.
  - >-
    ``haproxy_cert`` no longer writes a private key into a certificate's file that others can read.
  - >-
    ``haproxy_map`` and ``haproxy_acl`` show no entry under ``no_log``, or from a vaulted ``src``.
  - >-
    ``haproxy_reload`` follows a stats socket that moves, and a rerun after a kill restores the servers' states.
  - >-
    ``haproxy_server`` starts over after another program's reload, and a rerun after a kill resumes.
  - >-
    ``haproxy_reload`` keeps a stick table with a local peer when the reload changes its ``len`` or the peer's address.
