# Copyright (c) The sluice.lb authors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""A balancer of the type `vrrp` in the state machine: what is asked of its peers, and what that allows. Pure.

The machine that is rolled sees only itself. Its *peers* are the others that may have its addresses.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .failures import fail, sentence, stop
from .state import Balancer, Batch, Run, Settings, Stage, Visit
from .values import listing

Instance = Mapping[str, Any]

# `await` is an inspection that waits for the machine to be fit.
STEPS = ("inspect", "await", "yield", "resume")
# A backup that preempts does so after discarding adverts for up to four intervals.
PREEMPTING_INTERVALS = 4
# For the call that ends its hold to get there.
SLACK_SECONDS = 5


def inspections(batch: Batch, with_peers: bool = True) -> list[Visit]:
    return [Visit("inspect", index) for index in (*batch.of_kind("vrrp"), *(batch.peers if with_peers else ()))]


def returning(run: Run, batch: Batch) -> list[Visit]:
    restores = [Visit("restore", index) for index in batch.of_kind("vrrp")]
    if run.check_mode:
        return restores
    inspecting, yielding, resuming = ([Visit(step, index) for index in batch.peers] for step in ("inspect", *STEPS[2:]))
    awaiting, looking = ([visit._replace(step=step) for visit in restores] for step in ("await", "inspect"))
    return [*inspecting, *awaiting, *yielding, *restores, *looking, *resuming]


def arguments(batch: Batch, visit: Visit, settings: Settings) -> dict[str, Any]:
    """Those of a call that are particular to VRRP."""
    balancer = batch.balancers[visit.balancer]
    own = _own(batch) if balancer.peer_of else balancer
    more: dict[str, Any] = {"shutdown_sessions": settings.take_out_shutdown_sessions, "share": None}
    if visit.step in ("await", "restore"):
        masters = [peer for peer in _peers(batch) if _taken_from(own, peer) or not _instances(own)]
        more["pools"] = sorted({pool for peer in masters for pool in peer.seen["pools"]})
        more["faulted"] = [instance["name"] for instance in own.before if instance["state"] == "fault"]
    if visit.step == "restore" and _returns_cold(batch):
        more["servers"] = [{**server, "probe": False} for server in own.servers]
    if visit.step == "await":
        more |= {"step": "inspect", "boost": _expected_boost(batch)}
    elif visit.step == "yield":
        taken = _preempted(own, balancer)
        seconds = max(instance["advert_interval"] for instance in taken) * PREEMPTING_INTERVALS + SLACK_SECONDS
        more |= {"addresses": _addresses(taken), "timeout": round(seconds)}
    elif visit.step in STEPS:
        is_judged = balancer.peer_of and batch.stage is not Stage.PUT_BACK
        more |= {"timeout": 0, "pools": own.seen.get("pools", []) if is_judged else []}
    return more


def absorb(run: Run, batch: Batch, visit: Visit, reply: Mapping[str, Any]) -> None:
    balancer = batch.balancers[visit.balancer]
    batch.visits.remove(visit)
    if visit.step == "yield":
        _yielded(run, batch, balancer, reply)
        return
    balancer.seen = reply.get("vrrp") or {"instances": [], "pools": [], "unfit": sentence(reply)[:-1]}
    balancer.seen["has_failed"] = bool(reply.get("failed"))
    balancer.absent = bool(balancer.peer_of) and reply.get("cause") == "unavailable"
    if batch.stage is Stage.SURVEY:
        return
    own = _own(batch)
    if visit.step == "await":
        if _returns_cold(batch):
            run.warnings.append(f"{own.machine} is a backup on which nothing serves, as before: {own.seen['unfit']}")
        elif own.seen["unfit"]:
            fail(run, batch, own.machine, f"it is not fit to have its addresses: {own.seen['unfit']}")
        elif (boost := _expected_boost(batch)) is not None and _boost(_instances(own)) < boost:
            run.warnings.append(
                f"keepalived's checks keep the priority of {own.machine} low. Should it rise, the addresses may move, "
                "and lose connections uncounted"
            )
        keeping = [index for index in batch.peers if not _preempted(own, batch.balancers[index])]
        _skip(batch, (Visit("yield", index) for index in keeping))
    elif batch.stage is Stage.PUT_BACK:
        later = (each for each in batch.visits if not batch.balancers[each.balancer].absent)
        if not any(each.step in STEPS for each in later):
            _check_for_two_masters(run, batch)
    else:
        _inspected(run, batch, own, has_failed=balancer is own and bool(reply.get("failed")))


def _inspected(run: Run, batch: Batch, own: Balancer, has_failed: bool) -> None:
    """Before the machine leaves."""
    active = [instance for instance in _instances(own) if instance["state"] != "fault"]
    if not active:
        _skip(batch, inspections(batch))
    # Under the hold of an earlier run, a FAULT may be the work of that run's deploy.
    if batch.stage is Stage.TAKE_OUT and (active or (_instances(own) and not own.seen.get("held", True))):
        own.before = _instances(own)
        own.was_cold = bool(own.seen["unfit"]) and not own.seen["pools"] and _only_backs_up(own.before)
    if any(visit.step == "inspect" for visit in batch.visits):
        return
    problems = [own.seen["unfit"]] if has_failed else [*filter(None, (_lack(each, _peers(batch)) for each in active))]
    if not problems:
        return
    why = "; ".join(dict.fromkeys(problems))
    if batch.stage is Stage.WITHDRAW:
        fail(run, batch, own.machine, why)
        return
    stop(run, batch, f"Cannot take {own.machine} out: {why}.", [own.machine])
    if batch.stage is Stage.TAKE_OUT:
        batch.visits = []
    else:
        own.released.add(own.machine)
        _skip(batch, (Visit("release", index) for index in batch.of_kind("vrrp")))


def _only_backs_up(instances: Iterable[Instance]) -> bool:
    return all(instance["state"] != "master" for instance in instances)


def _returns_cold(batch: Batch) -> bool:
    """Whether the machine is unfit as it was before, and will take no address when its hold ends."""
    own = _own(batch)
    takes_one = any(
        each["preempts"] and _outranks(each, peer) for peer in _peers(batch) for each in _taken_from(own, peer)
    )
    return bool(own.was_cold and own.seen["unfit"] and _instances(own) and not takes_one)


def _lack(own: Instance, peers: Iterable[Balancer]) -> str | None:
    """Why the instance cannot do without this machine, if it cannot."""
    fit, unfit, heirs = [], [], []
    for peer in peers:
        theirs = next((each for each in _instances(peer) if _is_same(own, each)), None)
        if theirs is None:
            # It may have been the peer.
            unfit += [f"{peer.machine}: {peer.seen['unfit']}"] * (not _instances(peer))
        elif why := _unfitness(own, theirs) or peer.seen["unfit"]:
            unfit.append(f"{peer.machine}: {why}")
            is_in_the_way = theirs["state"] == "master" or (own["state"] == "master" and theirs["hears_adverts"])
            heirs += [theirs["effective_priority"] + 256 * (theirs["state"] == "master")] * is_in_the_way
        else:
            fit.append(theirs["effective_priority"] + 256 * (theirs["state"] == "master"))
    # Of three machines, it is keepalived that chooses which one takes over.
    if fit and max(fit) > max(heirs, default=-1):
        return None
    reasons = "; ".join(unfit) or "no other machine that was asked has it"
    return f"no peer is fit to have {listing(own['addresses']) if own['addresses'] else own['name']} ({reasons})"


def _unfitness(own: Instance, theirs: Instance) -> str | None:
    name, is_leading = theirs["name"], own["state"] == "master"
    if theirs["state"] in ("fault", "init"):
        return f"{name} is in {theirs['state'].upper()}"
    if theirs["state"] == "master":
        return f"it is the master of {name} too, so the two do not hear each other" if is_leading else None
    if not is_leading:
        return f"{name} is a backup too"
    if not theirs["hears_adverts"]:
        return f"{name} hears no adverts"
    if own["source_address"] and theirs["master_address"] != own["source_address"]:
        return f"the master of its {name} is {theirs['master_address']}, and not {own['source_address']}"
    lacking = [address for address in own["addresses"] if address not in theirs["addresses"]]
    return f"{name} lacks {listing(lacking)}" if lacking else None


def _yielded(run: Run, batch: Batch, peer: Balancer, reply: Mapping[str, Any]) -> None:
    own = _own(batch)
    peer.touched = True
    batch.hosts[own.machine].lost_connections += reply.get("lost_connections", 0)
    if reply.get("failed"):
        own.failed.add(own.machine)
        problem = f"{own.machine} stays out, since it would take its addresses back from {peer.machine}"
        stop(run, batch, f"{problem}: {sentence(reply)}", [own.machine])
        _skip(batch, (Visit("restore", index) for index in batch.of_kind("vrrp")))


def _check_for_two_masters(run: Run, batch: Batch) -> None:
    """Holding it again would be worse: the neighbours have learnt its hardware address, and the peer would not know."""
    own = _own(batch)
    silent = [f"{each.machine} ({each.seen['unfit']})" for each in (own, *_peers(batch)) if each.seen.get("has_failed")]
    problems = [f"Cannot ask {silent[0]} how it has returned."] if own.seen.get("has_failed") else []
    for instance in (each for each in _instances(own) if each["state"] == "master"):
        name, addresses = instance["name"], set(instance["addresses"])
        theirs = [(peer, each) for peer in _peers(batch) for each in _instances(peer)]
        # The deploy may have changed its router id.
        sharing = [
            (peer, each) for peer, each in theirs if addresses & set(each["addresses"]) or _is_same(instance, each)
        ]
        problems += [
            f"{own.machine} and {peer.machine} are both the master of {name}: they do not hear each other. See the "
            "firewall and keepalived.conf."
            for peer, each in sharing
            if each["state"] == "master"
        ]
        if silent and not sharing:
            problems.append(f"{own.machine} is the master of {name}, and so may be {listing(silent)}.")
    for problem in problems:
        stop(run, batch, problem, [own.machine])


def _boost(instances: Iterable[Instance]) -> int:
    return sum(each["effective_priority"] - each["priority"] for each in instances)


def _expected_boost(batch: Batch) -> int | None:
    """Of a machine that preempts. If this run never saw it in service, its peer's checks are likely to be the same."""
    own = _own(batch)
    theirs = (_instances(peer) for peer in _peers(batch) if _taken_from(own, peer) or not _instances(own))
    was_in_service = any(each["state"] != "fault" for each in own.before)
    model = own.before if was_in_service else next(filter(None, theirs), [])
    return _boost(model) if any(each["preempts"] for each in _instances(own) or model) else None


def _own(batch: Batch) -> Balancer:
    """A batch has one at most."""
    return batch.balancers[batch.of_kind("vrrp")[0]]


def _peers(batch: Batch) -> list[Balancer]:
    return [batch.balancers[index] for index in batch.peers if batch.balancers[index].seen]


def _skip(batch: Batch, visits: Iterable[Visit]) -> None:
    skipped = set(visits)
    batch.visits = [visit for visit in batch.visits if visit not in skipped]


def _instances(balancer: Balancer) -> list[Instance]:
    return list(balancer.seen.get("instances", ()))


def _addresses(instances: Iterable[Instance]) -> list[str]:
    return list(dict.fromkeys(address for instance in instances for address in instance["addresses"]))


def _is_same(one: Instance, other: Instance) -> bool:
    shares_one = not set(one["addresses"]).isdisjoint(other["addresses"]) or one["addresses"] == other["addresses"]
    return bool(one["router_id"] == other["router_id"] and shares_one)


def _taken_from(own: Balancer, peer: Balancer) -> list[Instance]:
    """The machine's instances that the peer is the master of."""
    masters = [each for each in _instances(peer) if each["state"] == "master"]
    return [each for each in _instances(own) if any(_is_same(each, theirs) for theirs in masters)]


def _preempted(own: Balancer, peer: Balancer) -> list[Instance]:
    """Those that it will take as soon as its hold ends. With a `preempt_delay`, that is after the rollout."""
    taken = _taken_from(own, peer)
    return [each for each in taken if each["preempts"] and not each["preempt_delay"] and _outranks(each, peer)]


def _outranks(instance: Instance, peer: Balancer) -> bool:
    rivals = (theirs for theirs in _instances(peer) if _is_same(instance, theirs))
    return all(instance["effective_priority"] > theirs["effective_priority"] for theirs in rivals)


def turn(surveyed: Balancer) -> tuple[bool, int]:
    """To sort by: first a machine that could not take over, since no other can leave until it is mended."""
    return not surveyed.seen.get("unfit"), sum(each["state"] == "master" for each in _instances(surveyed))


def are_strangers(one: Balancer, other: Balancer) -> bool:
    """Whether both have been seen, and share no instance."""
    pairs = [_is_same(ours, theirs) for ours in _instances(one) for theirs in _instances(other)]
    return bool(pairs) and not any(pairs)


def announce_preemptions(run: Run, surveyed: list[Balancer]) -> None:
    """Warn of each second handover, and refuse one that comes too late for its connections to be let finish."""
    for own in surveyed:
        others = [each for peer in surveyed if peer is not own for each in _instances(peer)]
        for instance in (each for each in _instances(own) if each["preempts"] and each["state"] == "master"):
            rivals = [each["effective_priority"] for each in others if _is_same(instance, each)]
            if instance["effective_priority"] <= max(rivals, default=0):
                continue
            late = f", {instance['preempt_delay']:g} s later, which loses its open connections"
            news = (
                f"{instance['name']} preempts, so {own.machine} takes {listing(instance['addresses'])} back when "
                f"it returns{late * bool(instance['preempt_delay'])}"
            )
            if instance["preempt_delay"] and not run.allow_exposure:
                run.causes.append(
                    f"{news}. Put nopreempt in place of its preempt_delay, or set rolling_allow_exposure."
                )
            else:
                run.warnings.append(f"{news}. That is a second handover; see nopreempt")
