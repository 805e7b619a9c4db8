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
      rolling_reason:
        description: Why the hosts are out, for whoever finds them held.
        type: str
      rolling_take_over:
        description: Take hosts from a run that was killed on another controller.
        type: bool
      rolling_allow_exposure:
        description: Only warn of a drain that is in doubt, and of a host that did not stay out.
        type: bool
