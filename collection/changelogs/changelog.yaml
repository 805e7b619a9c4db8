---
ancestor: null
releases:
  1.0.0:
    changes:
      release_summary: The first release.
    fragments:
      - 1.0.0.yml
    release_date: '2026-12-25'
  1.1.0:
    changes:
      breaking_changes:
        - 'A rollout now stops where it went on and could lose requests. ``rolling_allow_exposure:
          true`` makes the first two warnings. The drain is in doubt: an HAProxy on
          another host without ``master_socket``, keepalived without a hold, or direct
          routing with the default sysctls. Something put a host back during your
          tasks. Another run holds the host. A variable is nearly ``sluice_balancers``,
          or ours are set in ``group_vars`` beside the importing playbook. ``--skip-tags
          always`` or ``--start-at-task`` would skip the drain.'
        - A run now holds its hosts. After a kill, rerun on the same controller. From
          another, or from a new container as in AWX or CI, make sure that the old
          run is dead, and add ``-e rolling_take_over=true``.
        - All modules are one binary, ``sluice``. A renamed copy's name must end in
          a module's name. The first upload removes 1.0.0's files from the target's
          cache.
        - Over ``aws_ssm``, a task that outlasts ``ansible_aws_ssm_timeout`` is unreachable
          instead of being sent again. Set that above your longest wait.
        - The ``put_back`` role runs pending handlers first. A host whose handlers
          are still pending after the playbook's four passes fails, and stays out.
          So does one for which a ``when`` on the playbook's import turns false.
        - 'The record ``rolling.json`` is now version 2. Version 1 is read, but 1.0.0
          cannot read version 2 and does not share its lock: upgrade all controllers
          together, and do not roll one balancer with both releases.'
        - '``haproxy`` with ``state: enabled`` and ``wait`` now waits for an agent''s
          answer and a tracked server''s check, and fails if they object. A drain
          also waits for old workers'' sessions, and ``min_available`` no longer counts
          empty slots.'
        - '``port_precheck`` fails for a port whose clients an IPVS service or a DNAT
          or redirect rule takes, and warns of what it could not check. Where that
          is intended, set ``allow_ipvs`` or ``allow_nat``; in the playbook, ``precheck_allow_ipvs``
          or ``precheck_allow_nat``.'
        - '``probe_path`` is no longer ignored for a server that HAProxy checks, so
          it must pass from the balancer.'
        - '``stack_teardown`` stops if a stack that would only be deleted has instances
          with the cluster''s tag; ``stack_teardown_leave_cluster`` goes on. It refuses
          a nested stack. It also saves global CloudTrail events from ``us-east-1``,
          which the controller must reach.'
      bugfixes:
        - A rollout runs handlers while the host is out, takes first the hosts that
          were left out, waits for ``slowstart``, expects health only where a host
          served, and fails only the hosts at fault.
        - An HAProxy drain counts the sessions of old workers, ``wait`` hears agents
          and tracked checks, and the floor does not count empty slots. The state
          file holds only the lines that are needed, and a task warns if HAProxy would
          not load it.
        - An IPVS drain never adds a server, and a busy table is read whole.
        - Tasks with ``become`` work under Mitogen. Long arguments no longer hang
          over ``aws_ssm``. JSON printed by a login or logout hook no longer breaks
          a task.
        - '``stack_teardown`` goes on without a cluster instance that cannot start,
          handles more than 200 instances, and drops retired hosts from the rollout''s
          record.'
      minor_changes:
        - 'A module''s choices, such as ``state: Disabled``, take any letter case.'
        - 'Canaries: ``rolling_prepare``, ``rolling_verify``, ``rolling_rollback``,
          ``rolling_watch``, ``rolling_ramp``, ``rolling_max_error_rate`` and ``rolling_min_requests``;
          for a balancer, ``probe_https`` and ``probe_host``.'
        - 'For existing plays: ``rolling_roles``, ``rolling_vars_files`` and ``rolling_gather_facts``.'
        - 'IPVS: holds under keepalived, and the results ``drained`` and ``held``.'
        - 'Order: a list as ``patching_batch_size``, ``patching_zone``, ``rolling_max_failures``
          and ``rolling_stop_after``.'
        - Progress lines, a closing table, ``rolling_report``, and the playbook ``sluice.lb.status``.
        - 'Rollouts: ``rolling_reason``, ``rolling_take_over``, ``rolling_allow_exposure``,
          and durations such as ``2m``. For a balancer, ``optional``, ``health: any``
          and ``track_file``.'
        - The modules ``haproxy_reload``, ``haproxy_server``, ``haproxy_map``, ``haproxy_acl``,
          ``haproxy_cert`` and ``keepalived_info``.
        - 'Two types in ``sluice_balancers``: ``tasks``, for nginx or any balancer
          that your own tasks drive, and ``vrrp``, for patching keepalived pairs,
          with ``lost_connections`` in the report.'
        - '``haproxy``: ``address``, and ``weight`` without ``state``. ``haproxy_info``:
          ``include``, ``counters``, ``empty_slot``, and its group''s defaults.'
        - '``server`` beside ``host`` in ``haproxy`` and ``haproxy_info``, and ``balancer``
          beside ``host`` in ``sluice_balancers``.'
    fragments:
      - 1.1.0.yml
    release_date: '2026-12-31'
  2.0.0:
    changes:
      breaking_changes:
        - 'haproxy - If you take a server out of all backends, and the same address
          and port stay in service under another name, the task fails. List both names,
          or name the ``backend``. For the old behaviour, set ``allow_exposure: true``.'
        - 'haproxy - If you take out a server that is in no backend, the task fails.
          For the old behaviour, set ``fail_on_not_found: false``.'
        - 'haproxy - If you use ``drain: true`` and sessions outlast the wait, the
          task fails instead of warning. For the old behaviour with ``state: disabled``,
          leave out ``drain`` and set ``wait_retries: 25``.'
        - 'haproxy - If you use ``state: disabled`` without a wait option, the task
          waits up to 30 s for the sessions. A server that is still busy then stays
          in DRAIN, if MAINT could cut its sessions. For the old behaviour, set ``wait_connections:
          false``.'
        - 'haproxy - If you use ``state: enabled`` without ``wait``, the task keeps
          traffic away until the checks pass, and waits up to 30 s for that. For the
          old behaviour, set ``wait: false``.'
        - 'haproxy modules and rollouts - If HAProxy has old workers, a drain waits
          for all their HTTP clients. With ``wait_connections: true`` or ``drain:
          true``, a task fails if it cannot be sure of the drain, as when it runs
          on another host without ``master_socket``. For the old behaviour, set ``allow_exposure:
          true``, or in a rollout ``rolling_allow_exposure: true``.'
        - 'haproxy modules and rollouts - If HAProxy''s configuration names state
          files, tasks write them, with only the lines that a reload needs. A task
          stops if it may not write them or read the configuration, so it usually
          needs ``become``. For the old behaviour, set ``state_file: false``.'
        - haproxy modules and rollouts - If a backend has a stick table and ``on-marked-down
          shutdown-sessions``, ``option persist`` or ``force-persist``, a drain clears
          the entries that point to the server. Its clients then move to other servers.
          No option keeps the entries while a task waits.
        - 'haproxy modules and rollouts - If a server has an agent check, that is
          switched off while the server is out. For the old behaviour, set ``agent:
          false`` in the ``haproxy`` task, or in the entry of ``sluice_balancers``.'
        - 'haproxy modules and rollouts - If clients would still reach a server that
          is out, or be cut, taking it out is refused. That affects a backend with
          a cookie and ``option persist``, ``force-persist`` or ``on-marked-down shutdown-sessions``,
          and ``nbproc`` with a process that the task cannot reach. For the old behaviour,
          set ``allow_exposure: true``, or in a rollout ``rolling_allow_exposure:
          true``.'
        - 'haproxy, haproxy_server - If you take out the last serving server of a
          backend that has several, the task fails. A backup server does not count.
          For the old behaviour, set ``min_available: 0``.'
        - haproxy_acl - If a list of addresses that HAProxy has not loaded yet would
          get a line that is not an address, the task fails. If the list is text,
          give its ACL a match method such as ``-m str``.
        - haproxy_cert - If HAProxy reads the key from a file of its own, the task
          saves the key there. It refuses to replace a key file that certificates
          share, so give each its own.
        - 'haproxy_cert - If a new certificate sorts first in its folder and would
          become the default, the task fails. Give it a name that sorts later. For
          the old behaviour, set ``allow_unverified: true``.'
        - haproxy_cert - If a renewal has no chain, the task keeps the old one. To
          replace the chain, include the new one.
        - 'haproxy_cert - If a renewal loses a name, a purpose or its chain, or leads
          to an unknown root, the task fails. For the old behaviour, set ``allow_unverified:
          true``.'
        - haproxy_cert - If the old file has ``DH PARAMETERS`` and the renewal has
          none, the task keeps them. To drop them, remove them from the file.
        - 'haproxy_cert - If you remove a certificate that the configuration names,
          or before HAProxy 3.0 renew a default entry with only ``!*``, the task fails.
          Change the configuration, or set ``allow_unloaded: true``, and then reload.'
        - 'haproxy_map - If a value names no backend, in a map that ``use_backend``
          reads, the task fails. For the old behaviour, set ``allow_missing_backends:
          true``.'
        - haproxy_map, haproxy_acl - If HAProxy and the file differ in entries that
          the task does not name, it no longer copies those. To load a file that you
          have edited, run the task without entries.
        - 'haproxy_map, haproxy_acl, haproxy_cert - If the configuration names a file
          that HAProxy has not loaded yet, the task writes it instead of failing.
          For the old behaviour, register the result and set ``failed_when: not result.loaded``.'
        - 'haproxy_map, haproxy_acl, haproxy_server, lvs_service - If ``exclusive``
          would leave nothing, the task fails. So does loading an empty file into
          a map or an ACL. For the old behaviour, set ``allow_empty: true``.'
        - haproxy_reload - If ``haproxy_server`` deleted a server that the configuration
          still has at the same address, it is in maintenance after the reload. To
          bring it back, enable it or add it with a task.
        - 'haproxy_reload - If ``haproxy_server`` has moved a server and its line
          still has the old address, the task fails. For the old behaviour, set ``allow_exposure:
          true``.'
        - haproxy_reload - If the configuration has a new weight for a server, that
          replaces a weight other than 0 that was set at run time. To keep yours,
          set it again after the reload.
        - 'haproxy_reload - If the reload would lose an added server or a stick table,
          make two frontends share an address, or lack a capability or enough open
          files, the task fails before it. For the old behaviour, set ``allow_exposure:
          true``.'
        - 'haproxy_reload - If you reload to drop the servers that ``haproxy_server``
          added, or the entries of stick tables, the task now keeps them. Use ``state:
          absent``, and HAProxy''s ``clear table``.'
        - 'haproxy_server - If you add a server, it gets the keywords of its own line
          in the configuration or of ``default-server``, and a cookie. The task fails
          if it cannot read or set those, as over a socket on another host. For the
          old behaviour, set ``inherit_defaults: false``.'
        - 'haproxy_server - If you add or move a server without ``wait``, the task
          waits for its checks. For the old behaviour, set ``wait: false``.'
        - 'haproxy_server - If you delete or move a backend''s only server while it
          is in use, the task fails. For the old behaviour, set ``min_available: 0``.'
        - 'haproxy_server - If you give weight 0 with ``wait_connections: true`` or
          ``drain: true``, the task waits for the server''s sessions. For the old
          behaviour, leave those options out.'
        - 'haproxy_server - If you move a server, and requests could then reach an
          unchecked address or the old one, the task fails. For the old behaviour,
          set ``allow_exposure: true``.'
        - 'haproxy_server - If you raise a weight from 0, the server gets traffic
          only after a new check. For the old behaviour, set ``wait: false``.'
        - haproxy_server - If you remove ``web1.example.org`` where there is only
          ``web1``, or the reverse, the task fails. To go ahead, also list the server
          that stays.
        - 'haproxy_server - If you set no wait option, the task''s waits last 30 s
          in all, not 125 s. For the old behaviour, set ``wait_retries: 25``.'
        - 'lvs modules and rollouts - If requests would still reach a server or be
          refused, taking it out fails. That affects the scheduler ``dh``, ``conn_reuse_mode=0``
          before Linux 5.16, keepalived without a track file for the server, and persistent
          clients unless ``wait_connections`` is true. Removing a server that keepalived
          manages fails too. For the old behaviour, set ``allow_exposure: true``,
          or in a rollout ``rolling_allow_exposure: true``.'
        - 'lvs modules and rollouts - If you take a server out, the task may turn
          on the fallback flag of ``sh`` or ``mh`` and, if the server has connections,
          ``net.ipv4.vs.expire_nodest_conn``. That sysctl applies to every service:
          an idle connection no longer survives its server being removed and added
          again. No option restores the old behaviour. If a task sets ``scheduler_flags``,
          add the fallback flag there.'
        - 'lvs_server, lvs_service - If you add a server without ``packet_forward_method``,
          it gets the method of the service''s other servers. If they differ, the
          task fails. For the old behaviour, set ``packet_forward_method: dr``.'
        - 'lvs_server, lvs_service - If you give a TCP server its weight back, or
          add one to a service that has clients, it must first accept a connection
          from the director. After 30 s the task fails. That affects a ``dr`` server
          that listens only on the virtual address. For the old behaviour, set ``wait:
          false``.'
        - 'lvs_server, lvs_service - If you set ``weight: 0`` for a server that is
          not there, or ``state: absent`` for one that is there only on another port,
          the task fails. For the old behaviour, set ``fail_on_not_found: false``.'
        - 'lvs_server, lvs_service - If you set weight 0 or remove a server, the task
          waits up to 30 s for its connections. A removal fails if any are left. For
          the old behaviour, set ``wait_connections: false``.'
        - 'lvs_server, lvs_service - If you take out the last serving server of several,
          or remove the only server while it has connections, the task fails. For
          the old behaviour, set ``min_available: 0``.'
        - 'port_precheck - If a TPROXY rule takes a port''s clients, the task fails.
          For the old behaviour, set ``allow_nat: true``.'
        - 'port_precheck - If a port cannot be checked, as without root, the task
          fails, and the port has the status ``unchecked``. Add ``become: true``,
          or ``probe: false`` for an address without a route. For the old behaviour,
          set ``allow_unchecked: true``, or for the playbook ``precheck_allow_unchecked:
          true``.'
        - rollouts - If ``--tags`` selects none of your tasks, no host is taken out,
          and ``rolling_prepare`` and ``rolling_verify`` are skipped. To run those,
          give one of your tasks the tag.
        - 'rollouts - If a backup server is not a host of the inventory, it does not
          count towards ``take_out_min_available``. For the old behaviour, set ``take_out_min_available:
          0``.'
        - rollouts - If a host failed in an earlier play, the run stops. To roll the
          other hosts all the same, set ``rolling_max_failures``.
        - rollouts - If a host failed with handlers pending, a rerun runs them, and
          fails the host if one no longer exists. If you rename a handler after a
          failure, keep the old name for one run.
        - 'rollouts - If a host is a server on one of the run''s balancers, and its
          ``sluice_balancers`` names only others, the run stops. Add that balancer.
          For the old behaviour, set ``rolling_allow_exposure: true``.'
        - rollouts - If a host is unreachable, it has failed, even with ``ignore_unreachable``.
          To roll the other hosts all the same, set ``rolling_max_failures``.
        - rollouts - If a program reads Ansible's output, have it read ``rolling_report``
          instead. A rollout prints its own lines, and its steps no longer show as
          tasks.
        - rollouts - If a reload puts a host back and no request reaches it, the run
          takes it out again and warns, instead of stopping. No option restores the
          old behaviour.
        - 'rollouts - If a task has ``poll: 0``, and no later task waits, the run
          stops. For the old behaviour, set ``rolling_allow_exposure: true``.'
        - 'rollouts - If an entry of the type ``tasks`` has no port to probe, the
          run stops. Set ``probe_port``. For the old behaviour, set ``probe: false``.'
        - rollouts - If an inventory file cannot be parsed, or the host pattern matches
          no host, the run fails. Mend the file or the pattern, or put a ``when``
          on the import.
        - 'rollouts - If no host has ``sluice_balancers``, a rollout or ``take_out``
          stops. It also stops for a host without that variable which is a server
          on one of the run''s balancers, or is such a balancer. For the old behaviour,
          set ``sluice_balancers: []``.'
        - rollouts - If people log in to a balancer as different users, a run refuses
          a host that is in another user's record. Each user but root writes a copy
          of the record to ``/var/tmp``. To take over each other's hosts, give all
          users one ``record_dir``.
        - rollouts - If several controllers share a balancer, upgrade them together.
          The record ``rolling.json`` is version 3, which 1.1.0 cannot read. Versions
          1 and 2 are still read.
        - 'rollouts - If you do not set ``rolling_watch``, a rollout or the roles
          watch every host that is back until the run ends, and take out one that
          fails more requests than the others. This delays the run by less than 5
          s, or by up to a minute more while a host has failed every request. For
          the old behaviour, set ``rolling_watch: 0``.'
        - rollouts - If you have ``group_vars`` or ``host_vars`` beside your playbook
          or file of tasks, ``sluice.lb.rolling`` loads them, and ``playbook_dir``
          is that folder. No option restores the old behaviour.
        - rollouts - If you have a variable whose name is nearly one of the collection's,
          such as ``rolling_batch_size``, the run stops instead of warning. Rename
          it, or also set the variable that it resembles.
        - rollouts - If you limit a rollout's waits with Ansible's ``task_timeout``,
          that no longer works. Set ``take_out_timeout`` and ``put_back_timeout``.
        - rollouts - If you name a slot of a ``server-template`` that DNS fills in
          ``server``, the run stops. Use the key ``address`` instead.
        - 'rollouts - If you roll a VRRP master that has a ``preempt_delay``, the
          run stops. For the old behaviour, set ``rolling_allow_exposure: true``.'
        - 'rollouts - If you roll hosts of the type ``vrrp``, open connections finish
          before an address moves, which needs nftables. For the old behaviour, set
          ``hold_connections: false``.'
        - 'rollouts - If you run ``sluice.lb.rolling`` without ``rolling_hosts`` or
          ``--limit``, it stops. For the old behaviour, set ``rolling_hosts: all``.'
        - 'rollouts - If you set no batch size, hosts behind a balancer go one at
          a time. For the old behaviour, set ``patching_batch_size: 100%``. Two balancers
          of the same host are never in one batch, whatever you set.'
        - rollouts - If you use ``--tags``, it no longer skips the roles ``take_out``
          and ``put_back`` for the hosts of the play. For the old behaviour, give
          the roles a tag of their own.
        - rollouts - If your file of tasks uses a short module name such as ``haproxy``,
          that no longer means this collection's module. Write ``sluice.lb.haproxy``.
        - 'stack_teardown - If an archive path or the cluster''s folder is missing
          or would not be fetched, or if the role may not read global CloudTrail events,
          it stops. For the old behaviour, set ``stack_teardown_allow_missing_evidence:
          true``.'
        - 'stack_teardown - If instances still have the cluster''s tag, even after
          the destroy command, the role keeps the stack. To retire a failed stack,
          it needs ``stack_teardown_cluster_tag`` and ``ec2:DescribeInstances``. For
          the old behaviour, set ``stack_teardown_leave_cluster: true``.'
      bugfixes:
        - 'A host whose failure ``meta: clear_host_errors`` cleared no longer counts
          as done.'
        - A reload that is stuck no longer delays tasks for other HAProxies on the
          machine.
        - A rollout no longer takes counters from a ``stats-file`` for requests that
          reached a drained server.
        - A rollout puts its hosts back although the record was deleted, and leaves
          alone a host that an operator has disabled anew.
        - A state file is found inside HAProxy's container, and has the lines that
          ``init-state`` needs.
        - Sessions that ``on-marked-down`` cuts count in ``sessions_cut``.
        - '``haproxy_cert`` no longer writes a private key into a certificate''s file
          that others can read.'
        - '``haproxy_map`` and ``haproxy_acl`` show no entry under ``no_log``, or
          from a vaulted ``src``.'
        - '``haproxy_reload`` and the VRRP handover work through the master socket
          of HAProxy 3.1 and later.'
        - '``haproxy_reload`` by signal no longer sends the servers'' state to the
          old worker.'
        - '``haproxy_reload`` follows a stats socket that moves, and a rerun after
          a kill restores the servers'' states.'
        - '``haproxy_reload`` keeps a stick table with a local peer when the reload
          changes its ``len`` or the peer''s address.'
        - '``haproxy_server`` starts over after another program''s reload, and a rerun
          after a kill resumes.'
      minor_changes:
        - A rollout ends cleanly on Ctrl-C and SIGTERM, and calls its balancers in
          parallel.
        - A rollout, and the roles, take a host out again at once when a reload puts
          it back.
        - A task finds the other processes under ``nbproc``, and up to HAProxy 3.0
          the master of an HAProxy on another host.
        - HAProxy 3.2 and 3.4, and keepalived 2.3, are supported.
        - HAProxy's configuration is read with its quotes, variables, ``.if`` blocks
          and ``default-path``.
        - The binary is position-independent, so it runs with address space randomisation.
          It is uploaded compressed.
        - The closing table and the report have each host's requests, error rate and
          response time, beside the baseline's.
        - The collection has the requirements of an execution environment, and the
          licence notices of the crates that it links.
        - The probe reaches servers with P-521 and RSA-PSS certificates, and sends
          a ``User-Agent``.
        - The roles write ``rolling_report``.
        - '``haproxy_acl`` loads published block lists, with a remark after each address.'
        - '``haproxy_cert`` takes ``key_src`` and ``key_content``, renews CA files
          and CRLs, keeps OCSP stapling, and works with a ``crt-store``.'
        - '``rolling_max_slowdown`` and ``rolling_count_4xx`` fail a host for slow
          answers, and for 4xx.'
        - '``rolling_rollback_all`` and ``rolling_rollback_only`` roll back the hosts
          that are done.'
        - '``rolling_window`` rolls the hosts in a sliding window, in place of batches.'
        - '``sluice.lb.cordon`` and ``sluice.lb.uncordon`` keep a host out of service
          and out of rollouts.'
        - '``sluice.lb.roll_next_play`` rolls the play that you already have.'
      removed_features:
        - Deleting 1.0.0's ``sluice_lb_*`` files from a target's cache. Delete them
          by hand.
        - The filter ``rolling_file``. Use a path, or ``first_found``.
        - The filter ``rolling_steps``; ``rolling_step``'s step ``hold``, its steps
          without an owner, and its results ``unhealthy``, ``others_are_back`` and
          ``connection_lost``. Use the roles ``take_out`` and ``put_back``, and the
          report.
        - The filter ``rolling_summary``. Use the ``batches`` of ``rolling_plan``,
          or the report.
        - The links for each module in ``target/``. Use ``sluice MODULE FILE``, or
          the tarball's links.
        - The names ``rolling_step``, ``rollout``, ``rollout_visit``, ``stack_teardown_probe``
          and ``stack_teardown_instances``. They are internal, and now begin with
          ``internal_``. Use the playbooks and roles.
        - '``make soak ARGS=...`` without ``SOAK``. Use ``SOAK=cycles``.'
    fragments:
      - 2.0.0.yml
    release_date: '2027-01-01'
