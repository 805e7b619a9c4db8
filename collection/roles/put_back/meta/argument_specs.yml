---
argument_specs:
  main:
    short_description: Wait until hosts are healthy, and put them back into their balancers
    description:
      - Restores the servers that the role C(sluice.lb.take_out) recorded, in this run or an earlier one.
        A server that an operator had disabled stays disabled.
      - A host that does not become healthy stays out of all its balancers. The others go back, and then
        the role fails.
      - Runs once for the whole batch. Under the free strategy, each host must name itself alone.
      - >-
        It first gives pending handlers four passes. Any that are left run on a host that serves, and so do those of a
        host that does not run the role.
      - >-
        It fails only the hosts that are not back. It fails the whole batch if a request reached a drained host, or if
        an unhealthy host does not run the role itself.
      - >-
        It may put back a host that a role took out in another run, unless it can see that the run is alive.
      - >-
        The report's C(result) is V(failed) until every host of the play is back.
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
      put_back_hosts:
        description: Hosts of the inventory; they need not be in the play.
          By default, the hosts of the play's current batch that have not failed.
        type: list
        elements: str
      put_back_timeout:
        description: Seconds that each balancer waits for the hosts to be healthy.
          A duration such as V(2m) will do too.
        type: raw
        default: 120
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
      rolling_watch:
        description: For how long to wait and watch the hosts' requests once they are back. One that fails too many comes out.
          By default they are watched in the background, until the play's last batch is back. 0 turns the watch off.
        type: raw
        version_added: 1.1.0
      rolling_ramp:
        description: Rising percentages of the weight, each watched before the full weight.
        type: raw
        version_added: 1.1.0
      rolling_max_error_rate:
        description: By how much a host's share of failed requests may exceed that of the servers without the new build.
          By default 5%.
        type: raw
        version_added: 1.1.0
      rolling_max_slowdown:
        description: Fail a host whose mean response time is over this multiple of that of the servers without the new build.
        type: raw
        version_added: 2.0.0
      rolling_count_4xx:
        description: Count 4xx answers as failed requests.
        type: bool
        version_added: 2.0.0
      rolling_min_requests:
        description: Fail a host that gets fewer requests in a watch. By default, too little traffic is a warning.
        type: raw
        version_added: 1.1.0
