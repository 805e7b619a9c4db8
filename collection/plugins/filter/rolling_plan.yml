---
DOCUMENTATION:
  name: rolling_plan
  short_description: Order hosts into the batches of a rollout
  version_added: 1.0.0
  author: The sluice.lb authors (!UNKNOWN)
  description:
    - Hosts with the same C(patching_order) form a group. Groups run lowest number first, and hosts without one last.
    - C(patching_order_strategy) is C(parallel), the default, or C(sequential), one host at a time.
      C(patching_batch_size), a count or a percentage, caps the batches of a parallel group. In a list of those, the last
      repeats.
    - No batch spans two values of C(patching_zone).
    - C(patching_target_order) orders the hosts within a group. Hosts without one follow, in the order given.
    - Hosts that C(--limit) excludes are left out.
    - A value that makes no sense, or a group whose hosts disagree, is an error that names the hosts.
  positional: hostvars, start
  options:
    _input:
      description: Names of inventory hosts.
      type: list
      elements: str
      required: true
    hostvars:
      description: Ansible's C(hostvars).
      type: dict
      required: true
    start:
      description: Hosts to resume from. Earlier batches are left out, and so are these hosts' batch-mates.
      type: list
      elements: str
    check_balancers:
      description: Also fail if a host's C(sluice_balancers) is malformed, or names a balancer that is not in the inventory.
      type: bool
      default: false

EXAMPLES: |
  - name: Plan
    hosts: all
    gather_facts: false
    tasks:
      - name: Order the hosts
        ansible.builtin.set_fact:
          plan: "{{ ansible_play_hosts | sluice.lb.rolling_plan(hostvars) }}"
        delegate_to: localhost
        delegate_facts: true
        run_once: true

  - name: Patch
    hosts: "{{ hostvars.localhost.plan.hosts | default('!all') }}"
    serial: "{{ hostvars.localhost.plan.serial | default(1) }}"
    gather_facts: false
    any_errors_fatal: true
    tasks:
      - name: Show the batch
        ansible.builtin.debug:
          var: ansible_play_batch

RETURN:
  _value:
    description: The plan.
    type: dict
    contains:
      hosts:
        description: Every host, in order, for a play's C(hosts).
        type: list
        elements: str
      serial:
        description: The size of each batch, for a play's C(serial).
        type: list
        elements: int
      batches:
        description: Each batch's C(hosts), C(order) and C(strategy), and its C(zone) if it has one.
        type: list
        elements: dict
