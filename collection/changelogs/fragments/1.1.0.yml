---
breaking_changes:
  - >-
    The record ``rolling.json`` is now version 2. Version 1 is read, but 1.0.0 cannot read version 2 and does not
    share its lock: upgrade all controllers together, and do not roll one balancer with both releases.
  - >-
    A run now holds its hosts. After a kill, rerun on the same controller. From another, or from a new container as
    in AWX or CI, make sure that the old run is dead, and add ``-e rolling_take_over=true``.
  - >-
    A rollout now stops where it went on and could lose requests. ``rolling_allow_exposure: true`` makes the first
    two warnings. The drain is in doubt: an HAProxy on another host without ``master_socket``, keepalived without a
    hold, or direct routing with the default sysctls. Something put a host back during your tasks. Another run holds
    the host. A variable is nearly ``sluice_balancers``, or ours are set in ``group_vars`` beside the importing
    playbook. ``--skip-tags always`` or ``--start-at-task`` would skip the drain.
  - >-
    ``probe_path`` is no longer ignored for a server that HAProxy checks, so it must pass from the balancer.
  - >-
    The ``put_back`` role runs pending handlers first. A host whose handlers are still pending after the playbook's
    four passes fails, and stays out. So does one for which a ``when`` on the playbook's import turns false.
  - >-
    ``haproxy`` with ``state: enabled`` and ``wait`` now waits for an agent's answer and a tracked server's check,
    and fails if they object. A drain also waits for old workers' sessions, and ``min_available`` no longer counts
    empty slots.
  - >-
    ``port_precheck`` fails for a port whose clients an IPVS service or a DNAT or redirect rule takes, and warns of
    what it could not check. Where that is intended, set ``allow_ipvs`` or ``allow_nat``; in the playbook,
    ``precheck_allow_ipvs`` or ``precheck_allow_nat``.
  - >-
    ``stack_teardown`` stops if a stack that would only be deleted has instances with the cluster's tag;
    ``stack_teardown_leave_cluster`` goes on. It refuses a nested stack. It also saves global CloudTrail events from
    ``us-east-1``, which the controller must reach.
  - >-
    Over ``aws_ssm``, a task that outlasts ``ansible_aws_ssm_timeout`` is unreachable instead of being sent again.
    Set that above your longest wait.
  - >-
    All modules are one binary, ``sluice``. A renamed copy's name must end in a module's name. The first upload
    removes 1.0.0's files from the target's cache.
minor_changes:
  - >-
    The modules ``haproxy_reload``, ``haproxy_server``, ``haproxy_map``, ``haproxy_acl``, ``haproxy_cert`` and
    ``keepalived_info``.
  - >-
    Two types in ``sluice_balancers``: ``tasks``, for nginx or any balancer that your own tasks drive, and ``vrrp``,
    for patching keepalived pairs, with ``lost_connections`` in the report.
  - >-
    ``server`` beside ``host`` in ``haproxy`` and ``haproxy_info``, and ``balancer`` beside ``host`` in
    ``sluice_balancers``.
  - >-
    Canaries: ``rolling_prepare``, ``rolling_verify``, ``rolling_rollback``, ``rolling_watch``, ``rolling_ramp``,
    ``rolling_max_error_rate`` and ``rolling_min_requests``; for a balancer, ``probe_https`` and ``probe_host``.
  - >-
    Order: a list as ``patching_batch_size``, ``patching_zone``, ``rolling_max_failures`` and
    ``rolling_stop_after``.
  - >-
    For existing plays: ``rolling_roles``, ``rolling_vars_files`` and ``rolling_gather_facts``.
  - >-
    Progress lines, a closing table, ``rolling_report``, and the playbook ``sluice.lb.status``.
  - >-
    Rollouts: ``rolling_reason``, ``rolling_take_over``, ``rolling_allow_exposure``, and durations such as ``2m``.
    For a balancer, ``optional``, ``health: any`` and ``track_file``.
  - >-
    ``haproxy``: ``address``, and ``weight`` without ``state``. ``haproxy_info``: ``include``, ``counters``,
    ``empty_slot``, and its group's defaults.
  - >-
    IPVS: holds under keepalived, and the results ``drained`` and ``held``.
  - >-
    A module's choices, such as ``state: Disabled``, take any letter case.
bugfixes:
  - >-
    A rollout runs handlers while the host is out, takes first the hosts that were left out, waits for
    ``slowstart``, expects health only where a host served, and fails only the hosts at fault.
  - >-
    An HAProxy drain counts the sessions of old workers, ``wait`` hears agents and tracked checks, and the floor
    does not count empty slots. The state file holds only the lines that are needed, and a task warns if HAProxy
    would not load it.
  - >-
    An IPVS drain never adds a server, and a busy table is read whole.
  - >-
    ``stack_teardown`` goes on without a cluster instance that cannot start, handles more than 200 instances, and
    drops retired hosts from the rollout's record.
  - >-
    Tasks with ``become`` work under Mitogen. Long arguments no longer hang over ``aws_ssm``. JSON printed by a
    login or logout hook no longer breaks a task.
