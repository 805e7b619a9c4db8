---
argument_specs:
  main:
    short_description: Take hosts out of their balancers, and wait for their connections to end
    description:
      - Only the hosts' balancers are contacted.
      - Checks every balancer, stops new traffic on all of them, and then waits. If any of that fails,
        what this call took out is put back.
      - A record on the balancer lets the role C(sluice.lb.put_back) restore each server, in a later run too.
      - Runs once for the whole batch. Under the free strategy, each host must name itself alone.
      - >-
        The first host that comes to the role acts for the whole batch, whatever a C(when) says of the others. C(--tags)
        does not skip the role, unless you give it tags of its own.
      - >-
        The roles cannot reorder your play. After a kill, rerun with C(--limit) on the hosts that are out. The filter
        C(sluice.lb.rolling_plan) gives the order that a rollout would take.
      - >-
        Hosts of the play stay locked against other runs until they are put back. Hosts outside the play are not locked.
        A cordoned host is refused.
      - >-
        With the type V(tasks), a host that becomes unreachable ends without its C(put_back) file. So does one whose
        handler fails, on ansible-core 2.14.
      - >-
        The inventory variable C(sluice_balancers) lists a host's balancers. An entry is the name of a host or a group
        that runs HAProxy, or a dictionary of the keys below. C(docs/variables.md) has their defaults.
      - >-
        Keys of every type: C(type) is V(haproxy) (the default), V(ipvs), V(tasks) or V(vrrp). C(balancer), or C(host),
        is the balancer's inventory host or group. C(server) is the host's name in HAProxy, or else its address.
        C(probe), C(probe_port), C(probe_path), C(probe_https) and C(probe_host) say how it is tested before it returns.
      - >-
        Keys of V(haproxy): C(address) finds the server in place of its name.
        C(backend) narrows the pools. C(socket), C(master_socket), C(state_file) and C(agent) are as
        in M(sluice.lb.haproxy). C(optional) skips a balancer that is down. With C(health) V(any), passing the checks in
        one pool is enough. C(record_dir) is the record's folder.
      - >-
        Keys of V(ipvs): C(service_address) and C(protocol) narrow the pools. C(track_file) names keepalived's hold.
        C(optional), C(health) and C(record_dir) are as for HAProxy.
      - >-
        Keys of V(tasks): C(take_out) and C(put_back) are your files of tasks, and C(pool) is any text for them.
      - >-
        Keys of V(vrrp): C(hold_connections) lets open connections finish before an address moves, for up to
        C(hold_timeout) seconds. C(track_file) names keepalived's hold. C(socket), C(master_socket), C(state_file) and
        C(record_dir) are as for HAProxy.
    options:
      take_out_hosts:
        description: Hosts of the inventory; they need not be in the play. By default, the play's current batch.
        type: list
        elements: str
      take_out_timeout:
        description: Seconds that each balancer waits for connections to end.
          A duration such as V(2m) will do too.
        type: raw
        default: 120
      take_out_shutdown_sessions:
        description: At the timeout, go on instead of failing. HAProxy cuts the sessions that are left.
        type: bool
        default: false
      take_out_min_available:
        description: How many servers of each pool must still take traffic, as a count or a percentage.
          0 allows taking out the last one.
        type: raw
        default: 1
      rolling_report:
        description: Where to write the report.
        type: str
        version_added: 2.0.0
      rolling_reason:
        description: Why the hosts are out, for whoever finds them locked.
        type: str
        version_added: 1.1.0
      rolling_take_over:
        description: Take hosts from a run that was killed on another controller.
        type: bool
        version_added: 1.1.0
      rolling_allow_exposure:
        description: Only warn of a drain that is in doubt, and of a host that did not stay out.
        type: bool
        version_added: 1.1.0
