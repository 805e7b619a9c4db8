# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Whether a VRRP machine's peers can stand in for it, by what each shows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..core.messages import Inspection, Instance
from ..core.words import listing

# By the name of each peer.
Peers = Mapping[str, Inspection]


def lack(own: Instance, peers: Peers) -> str | None:
    """Why the instance cannot do without this machine, if it cannot."""
    fit, unfit, unfit_priorities = [], [], []
    for name, peer in peers.items():
        theirs = next((each for each in peer["instances"] if is_same(own, each)), None)
        if theirs is None:
            # A machine that shows no instances may be the peer, and be down.
            unfit += [f"{name}: {peer['unfit']}"] * (not peer["instances"])
        elif why := _unfitness(own, theirs) or peer["unfit"]:
            unfit.append(f"{name}: {why}")
            is_in_the_way = theirs["state"] == "master" or (own["state"] == "master" and theirs["hears_adverts"])
            unfit_priorities += [theirs["effective_priority"] + 256 * (theirs["state"] == "master")] * is_in_the_way
        else:
            fit.append(theirs["effective_priority"] + 256 * (theirs["state"] == "master"))
    # keepalived elects the successor by priority, so a fit peer must outrank every unfit one that could win.
    if fit and max(fit) > max(unfit_priorities, default=-1):
        return None
    reasons = "; ".join(unfit) or "no other machine that was asked has it"
    return f"no peer is fit to have {listing(own['addresses']) if own['addresses'] else own['name']} ({reasons})"


def _unfitness(own: Instance, theirs: Instance) -> str | None:
    name, is_leading = theirs["name"], own["state"] == "master"
    if theirs["state"] in ("fault", "init"):
        return f"{name} is in {theirs['state'].upper()}"
    if theirs["state"] == "master":
        return f"it is the master of {name} too, so the two do not receive each other's adverts" if is_leading else None
    if not is_leading:
        return f"{name} is a backup too"
    if not theirs["hears_adverts"]:
        return f"{name} receives no adverts"
    if own["source_address"] and theirs["master_address"] != own["source_address"]:
        return f"the master of its {name} is {theirs['master_address']}, and not {own['source_address']}"
    lacking = [address for address in own["addresses"] if address not in theirs["addresses"]]
    return f"{name} lacks {listing(lacking)}" if lacking else None


def is_same(one: Instance, other: Instance) -> bool:
    shares_one = not set(one["addresses"]).isdisjoint(other["addresses"]) or one["addresses"] == other["addresses"]
    return bool(one["router_id"] == other["router_id"] and shares_one)


def boost(instances: Iterable[Instance]) -> int:
    """What keepalived's checks add to their priorities."""
    return sum(each["effective_priority"] - each["priority"] for each in instances)


def taken(own: Inspection, peer: Inspection) -> list[Instance]:
    """The machine's instances that the peer is the master of."""
    masters = [each for each in peer["instances"] if each["state"] == "master"]
    return [each for each in own["instances"] if any(is_same(each, theirs) for theirs in masters)]


def retaken(own: Inspection, peer: Inspection) -> list[Instance]:
    """The instances that the machine will take back from the peer once its hold ends."""

    def outranks(instance: Instance) -> bool:
        rivals = (theirs for theirs in peer["instances"] if is_same(instance, theirs))
        return all(instance["effective_priority"] > theirs["effective_priority"] for theirs in rivals)

    return [each for each in taken(own, peer) if each["preempts"] and outranks(each)]


def two_masters(machine: str, own: Inspection, peers: Peers, silent: list[str]) -> list[str]:
    """Finds a split brain after the machine has returned. `silent` describes the machines that could not be asked."""
    problems = []
    for instance in (each for each in own["instances"] if each["state"] == "master"):
        name, addresses = instance["name"], set(instance["addresses"])
        theirs = [(peer, each) for peer, seen in peers.items() for each in seen["instances"]]
        # The deploy may have changed its router id.
        sharing = [
            (peer, each) for peer, each in theirs if addresses & set(each["addresses"]) or is_same(instance, each)
        ]
        problems += [
            f"{machine} and {peer} are both the master of {name}: they do not receive each other's adverts. "
            "See the firewall and keepalived.conf."
            for peer, each in sharing
            if each["state"] == "master"
        ]
        if silent and not sharing:
            problems.append(f"{machine} is the master of {name}, and so may be {listing(silent)}.")
    return problems
