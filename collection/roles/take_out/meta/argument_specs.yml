---
argument_specs:
  main:
    short_description: Take hosts out of their balancers, and wait for their connections to end
    description:
      - Each host's inventory variable C(sluice_balancers) lists its balancers. Only those are contacted.
      - Checks every balancer, stops new traffic on all of them, and then waits. If any of that fails,
        what this call took out is put back.
      - A record on the balancer lets the role C(sluice.lb.put_back) restore each server, in a later run too.
      - Runs once for the whole batch. Under the free strategy, each host must name itself alone.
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
      rolling_reason:
        description: Why the hosts are out, for whoever finds them held.
        type: str
      rolling_take_over:
        description: Take hosts from a run that was killed on another controller.
        type: bool
      rolling_allow_exposure:
        description: Only warn of a drain that is in doubt, and of a host that did not stay out.
        type: bool
