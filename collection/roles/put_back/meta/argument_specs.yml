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
      rolling_watch:
        description: For how long to watch the hosts' requests once they are back. One that fails too many comes out.
        type: raw
      rolling_ramp:
        description: Rising percentages of the weight, each watched before the full weight.
        type: raw
      rolling_max_error_rate:
        description: By how much a host's share of failed requests may exceed that of its pool's other servers.
          By default 5%.
        type: raw
      rolling_min_requests:
        description: Fail a host that gets fewer requests in a watch. By default, too little traffic is a warning.
        type: raw
