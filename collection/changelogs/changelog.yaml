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
        - 'haproxy - A drain waits for all HTTP clients of old workers. A task with
          ``wait_connections: true`` or ``drain: true`` fails if its drain is in doubt,
          as from another host without ``master_socket``. For the old behaviour, set
          ``allow_exposure: true``; in a rollout, ``rolling_allow_exposure: true``.'
        - 'haproxy - Taking a server out is refused where clients would still reach
          it or be cut: a cookie with ``option persist``, ``force-persist`` or ``on-marked-down
          shutdown-sessions``, or ``nbproc`` with a process out of reach. For the
          old behaviour, set ``allow_exposure: true``; in a rollout, ``rolling_allow_exposure:
          true``.'
        - 'haproxy - Taking a server out of all backends is refused while one of another
          name, with the same address and port, stays in service. For the old behaviour,
          set ``allow_exposure: true``, or name the ``backend``.'
        - 'haproxy - The modules and rollouts switch a server''s agent check off while
          it is out. For the old behaviour, set ``agent: false``, in ``haproxy`` and
          rollouts.'
        - 'haproxy - The modules and rollouts write the state files that HAProxy''s
          configuration names, with only the lines that a reload needs. They stop
          if they cannot, or may not read the configuration. That usually takes ``become``.
          For the old behaviour, set ``state_file: false``.'
        - 'haproxy - ``haproxy`` and ``haproxy_server`` refuse to take out the last
          serving server of a backend that has several. A backup does not count. For
          the old behaviour, set ``min_available: 0``.'
        - 'haproxy - ``haproxy`` fails when it is to take out a server that it finds
          nowhere. For the old behaviour, set ``fail_on_not_found: false``.'
        - 'haproxy - ``haproxy`` with ``drain: true`` fails if sessions outlast the
          wait. For the old behaviour, leave out ``drain``, and set ``wait_retries:
          25``.'
        - 'haproxy - ``haproxy`` with ``state: disabled`` waits up to 30 s for the
          sessions. A busy server stays in DRAIN after that if MAINT may cut them.
          For the old behaviour, set ``wait_connections: false``.'
        - 'haproxy - ``haproxy`` with ``state: enabled`` keeps traffic away until
          the checks pass, and waits up to 30 s. ``haproxy_server`` waits for the
          servers that it adds or moves. For the old behaviour, set ``wait: false``.'
        - haproxy_cert - ``haproxy_cert`` keeps the ``DH PARAMETERS`` of the old file,
          unless the renewal has its own. To drop them, remove them from the file.
        - haproxy_cert - ``haproxy_cert`` keeps the old chain for a renewal that has
          none, and saves a key in the key file where HAProxy reads one. It refuses
          to replace a key file that certificates share, so give each its own.
        - 'haproxy_cert - ``haproxy_cert`` refuses a new certificate that sorts first
          in its folder and would become the default. Give it a name that sorts later.
          For the old behaviour, set ``allow_unverified: true``.'
        - 'haproxy_cert - ``haproxy_cert`` refuses a renewal that loses a name, a
          purpose or its chain, or that leads to an unknown root. For the old behaviour,
          set ``allow_unverified: true``.'
        - 'haproxy_cert - ``haproxy_cert`` refuses to remove a certificate that the
          configuration names, and before HAProxy 3.0 to renew a default entry with
          only ``!*``. Change the configuration, or set ``allow_unloaded: true``,
          and then reload.'
        - haproxy_map, haproxy_acl - ``haproxy_acl`` refuses a line that is not an
          address, in a list of addresses that HAProxy has not loaded yet. If the
          list is text, give its ACL a match method such as ``-m str``.
        - haproxy_map, haproxy_acl - ``haproxy_map`` and ``haproxy_acl`` change only
          the entries that the task names, and no longer copy others between HAProxy
          and the file. To load a file that you have edited, run the task without
          entries.
        - 'haproxy_map, haproxy_acl - ``haproxy_map`` refuses a value that names no
          backend, in a map that ``use_backend`` reads. For the old behaviour, set
          ``allow_missing_backends: true``.'
        - 'haproxy_map, haproxy_acl - ``haproxy_map``, ``haproxy_acl`` and ``haproxy_cert``
          write a file that the configuration names and HAProxy has not loaded yet,
          where they used to fail. For the old behaviour, set ``failed_when: not result.loaded``.'
        - 'haproxy_map, haproxy_acl - ``haproxy_map``, ``haproxy_acl``, ``haproxy_server``
          and ``lvs_service`` refuse an ``exclusive`` that would leave nothing, and
          the first two refuse to load an empty file. For the old behaviour, set ``allow_empty:
          true``.'
        - haproxy_reload - ``haproxy_reload`` keeps a server that ``haproxy_server``
          deleted in maintenance, while the configuration has it at the same address.
          To bring it back, enable it or add it with a task.
        - 'haproxy_reload - ``haproxy_reload`` keeps the servers that ``haproxy_server``
          added, and the entries of stick tables. If you reloaded to drop them, use
          ``state: absent`` and HAProxy''s ``clear table``.'
        - haproxy_reload - ``haproxy_reload`` lets a new weight in the configuration
          replace one that was set at run time, unless that is 0. To keep yours, set
          it again after the reload.
        - 'haproxy_reload - ``haproxy_reload`` refuses a reload that would lose an
          added server or a stick table, make two frontends share an address, or fail
          for want of a capability or of open files. For the old behaviour, set ``allow_exposure:
          true``.'
        - haproxy_server - ``haproxy_server`` fails to remove ``web1.example.org``
          where there is only ``web1``, and the reverse. To go ahead, also list the
          server that stays.
        - 'haproxy_server - ``haproxy_server`` gives a new server the keywords of
          its own line or of ``default-server``, and a cookie. It fails where it cannot
          read or set those, as over a socket on another host. For the old behaviour,
          set ``inherit_defaults: false``.'
        - 'haproxy_server - ``haproxy_server`` refuses to move a server where requests
          could reach an unchecked address or the old one. For the old behaviour,
          set ``allow_exposure: true``.'
        - 'haproxy_server - ``haproxy_server`` waits 30 s in all, not 125. For the
          old behaviour, set ``wait_retries: 25``.'
        - 'lvs - A TCP server gets its weight back, or joins a service that has clients,
          only once it accepts a connection from the director. After 30 s the task
          fails. For the old behaviour, set ``wait: false``, which a ``dr`` server
          needs if it listens only on the virtual address.'
        - 'lvs - A new IPVS server gets the forwarding method of the service''s other
          servers. If they differ, the task fails. For the old behaviour, set ``packet_forward_method:
          dr``.'
        - 'lvs - Taking an IPVS server out is refused under ``dh``, with ``conn_reuse_mode=0``
          before Linux 5.16, under a keepalived without a hold, and for persistent
          clients unless ``wait_connections`` is true. So is removing a server that
          keepalived manages. For the old behaviour, set ``allow_exposure: true``;
          in a rollout, ``rolling_allow_exposure: true``.'
        - 'lvs - Taking an IPVS server out may turn on the fallback flag of ``sh``
          or ``mh`` and, if it has connections, ``net.ipv4.vs.expire_nodest_conn``.
          That sysctl holds for every service: an idle connection no longer survives
          its server being removed and added again. If a task sets ``scheduler_flags``,
          add the fallback flag there.'
        - 'lvs - ``lvs_server`` and ``lvs_service`` fail for ``weight: 0`` on a server
          that is not there, and for ``state: absent`` on one that is there only on
          another port. For the old behaviour, set ``fail_on_not_found: false``.'
        - 'lvs - ``lvs_server`` and ``lvs_service`` refuse to take out the last serving
          server of several, and to remove the only server while it has connections.
          For the old behaviour, set ``min_available: 0``.'
        - 'lvs - ``lvs_server`` and ``lvs_service`` wait up to 30 s for connections
          at weight 0 and before a removal. A removal that would cut fails. For the
          old behaviour, set ``wait_connections: false``.'
        - 'port_precheck - ``port_precheck`` fails for a port that it could not check,
          with the status ``unchecked``. Add ``become: true``, or ``probe: false``
          for an address without a route. For the old behaviour, set ``allow_unchecked:
          true``; in the playbook, ``precheck_allow_unchecked``.'
        - 'port_precheck - ``port_precheck`` fails for a port whose clients a TPROXY
          rule takes. For the old behaviour, set ``allow_nat: true``.'
        - 'rollouts - A VRRP rollout lets open connections finish, which needs nftables.
          It refuses a master with ``preempt_delay``. For the old behaviour, set ``hold_connections:
          false`` and ``rolling_allow_exposure: true``.'
        - 'rollouts - A backup server counts towards a rollout''s floor only if it
          belongs to a host of the inventory. For the old behaviour, set ``take_out_min_available:
          0``.'
        - rollouts - A host that failed in an earlier play stops a rollout. To roll
          the other hosts all the same, set ``rolling_max_failures``.
        - rollouts - A host that was unreachable has failed, even with ``ignore_unreachable``.
          To roll the other hosts all the same, set ``rolling_max_failures``.
        - rollouts - A reload that puts a host back no longer stops the run, if no
          request reached the host. You need do nothing.
        - rollouts - A rerun runs the handlers that a failed host had pending, and
          fails the host if one is gone. If you rename a handler after a failure,
          keep the old name for one run.
        - rollouts - A rollout fails if an inventory file cannot be parsed, or if
          its pattern matches no host. Mend the file or the pattern, or put a ``when``
          on the import.
        - rollouts - A rollout is refused a host that another user's record on the
          balancer has. A user other than root writes a copy of the record to ``/var/tmp``.
          Give all users one ``record_dir``.
        - 'rollouts - A rollout or ``take_out`` stops if no host has ``sluice_balancers``,
          or if a host is a server on one of the run''s balancers that it does not
          name, or is such a balancer. For the old behaviour, set ``sluice_balancers:
          []``.'
        - rollouts - A rollout prints its own lines, and no longer shows as tasks.
          Ansible's ``task_timeout`` does not limit its waits. Programs should read
          the report. Limit the waits with ``take_out_timeout`` and ``put_back_timeout``.
        - 'rollouts - A rollout refuses a task with ``poll: 0``. For the old behaviour,
          set ``rolling_allow_exposure: true``.'
        - 'rollouts - A rollout, and the roles, watch every host that is back until
          the run ends, and take out one that fails. The first batch holds the run
          up for less than 5 s. For the old behaviour, set ``rolling_watch: 0``.'
        - rollouts - A slot of a ``server-template`` that DNS fills cannot be rolled
          by its name. Give its entry the key ``address``.
        - rollouts - A variable whose name is nearly one of ours stops the run. Rename
          it, or set ours too.
        - 'rollouts - An entry of the type ``tasks`` needs a port to probe. For the
          old behaviour, set ``probe: false``.'
        - 'rollouts - Hosts behind balancers go one at a time. Two balancers of one
          host are never in a batch. For the old behaviour, set ``patching_batch_size:
          100%``; the balancers stay apart.'
        - rollouts - The record ``rolling.json`` is version 3. Versions 1 and 2 are
          read, but 1.1.0 cannot read version 3. Upgrade all controllers together.
        - rollouts - ``--tags`` no longer skips the roles ``take_out`` and ``put_back``
          for the hosts of the play. For the old behaviour, give the roles a tag of
          their own.
        - rollouts - ``--tags`` that select none of your tasks take no host out, and
          so skip ``rolling_prepare`` and ``rolling_verify``. To run those, tag one
          of your tasks.
        - rollouts - ``sluice.lb.rolling`` loads the ``group_vars`` and ``host_vars``
          beside your playbook or tasks, and ``playbook_dir`` is that folder. A short
          module name such as ``haproxy`` in your files no longer means ours. Write
          ``sluice.lb.haproxy``.
        - 'rollouts - ``sluice.lb.rolling`` needs ``rolling_hosts`` or ``--limit``.
          For the old behaviour, set ``rolling_hosts: all``.'
        - 'stack_teardown - ``stack_teardown`` keeps the stack while instances have
          the cluster''s tag, after the destroy command too. For a failed stack it
          needs ``stack_teardown_cluster_tag`` and ``ec2:DescribeInstances``. For
          the old behaviour, set ``stack_teardown_leave_cluster: true``.'
        - 'stack_teardown - ``stack_teardown`` stops if an archive path or the cluster''s
          folder is missing or would not be fetched, or if it may not read global
          CloudTrail events. For the old behaviour, set ``stack_teardown_allow_missing_evidence:
          true``.'
      bugfixes:
        - 'A host whose failure ``meta: clear_host_errors`` cleared is no longer done.'
        - A reload that is stuck no longer holds up tasks for other HAProxies on the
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
        - A rollout ends cleanly on Ctrl-C and SIGTERM, and calls its balancers side
          by side.
        - A rollout, and the roles, take a host out again at once when a reload puts
          it back.
        - A task finds the other processes under ``nbproc``, and up to HAProxy 3.0
          the master of an HAProxy on another host.
        - HAProxy 3.2 and 3.4, and keepalived 2.3.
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
        - '``rolling_window``, a sliding window in place of batches.'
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
