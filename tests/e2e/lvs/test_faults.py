"""Deaths, races and kernels that are not ready. strace stops a module at an exact request to the kernel."""

import itertools
import json
import shlex

import pytest

from support.director import module_command
from support.modules import failed, ok
from support.paths import binary
from support.system import eventually

pytestmark = pytest.mark.xdist_group("lvs")

KEY = {"service_address": "192.0.2.1:80"}
SERVICE = "-A -t 192.0.2.1:80 -s wlc"


def member(number, weight=1):
    return f"-a -t 192.0.2.1:80 -r 198.51.100.{number}:80 -g -w {weight}"


def drain(number, **arguments):
    return KEY | {"server_address": f"198.51.100.{number}", "weight": 0} | arguments


def tamper(call, fault):
    return f"strace -o /dev/null -e trace={call} -e inject={call}:{fault}"


def test_killed_at_each_step_it_leaves_a_serving_pool_and_a_rerun_converges(director):
    servers = [{"server_address": "198.51.100.12"}]
    task = KEY | {"scheduler": "rr", "servers": servers, "exclusive": True, "wait_connections": True}
    states = set()
    for step in itertools.count(1):
        director.restore(SERVICE, member(11))
        command = module_command("lvs_service", task, tamper("sendto", f"signal=KILL:when={step}"))
        if "changes" in director.run(f"set +e; {command}true"):
            break
        rules = director.rules()
        assert member(11) in rules or member(12) in rules
        states.add(tuple(rules))
        ok(director.module("lvs_service", task))
        assert director.rules() == ["-A -t 192.0.2.1:80 -s rr", member(12)]
    assert len(states) == 5, "untouched, then after each of the four changes"


def test_a_lost_reply_is_a_failure_that_admits_to_the_change(director):
    director.restore(SERVICE, member(11))
    director.run("echo 1 >/proc/sys/net/ipv4/vs/expire_nodest_conn")
    task = drain(11, wait_connections=True)
    for step in itertools.count(1):
        result = director.module("lvs_server", task, tamper("recvfrom", f"error=ENOBUFS:when={step}"))
        drained = member(11, 0) in director.rules()
        assert result["changed"] is drained
        if not result.get("failed"):
            break
        failed(result, "cannot read the kernel's reply")
        if drained:
            director.restore(SERVICE, member(11))
    assert drained
    assert step > 10


def test_min_available_holds_when_a_fork_stalls_between_counting_and_changing(director):
    director.restore(SERVICE, member(11), member(12))
    stall = tamper("sendto", "delay_enter=3000000:when=4")
    first = director.start(module_command("lvs_server", drain(11, min_available=1), stall))
    eventually(lambda: first.poll() is not None or "sluice.lb/ipvs" in director.run("cat /proc/net/unix"), timeout=60)
    failed(director.module("lvs_server", drain(12, min_available=1)), "refused by min_available")
    ok(json.loads(first.stdout.readline()))
    assert director.rules() == [SERVICE, member(11, 0), member(12)]


def test_many_forks_at_once(director):
    # Few enough that the last gets the lock in time, even in an emulated machine on a busy host.
    numbers = range(101, 111)
    ok(director.module("lvs_service", KEY | {"servers": [{"server_address": f"198.51.100.{n}"} for n in numbers]}))
    results = director.forks("lvs_server", [drain(n, min_available="60%") for n in numbers])
    refused = [failed(result, "refused by min_available") for result in results if not result["changed"]]
    assert len(refused) == sum(rule.endswith("-w 1") for rule in director.rules()) == 6


@pytest.fixture
def unloaded(director):
    """Unloads IPVS. Gives a function that hides the modules matching a pattern from modprobe."""
    helper = "/proc/sys/kernel/modprobe"
    usual = director.run(f"rmmod $(grep -o '^ip_vs_[a-z_]*' /proc/modules) ip_vs; cat {helper}").strip()

    def hide(pattern):
        script = f'#!/bin/sh\ncase "$*" in {pattern}) echo not found >&2; exit 1;; esac; exec {usual} "$@"'
        director.run(f"printf %s {shlex.quote(script)} >/run/modprobe; chmod +x /run/modprobe")
        director.run(f"echo /run/modprobe >{helper}")

    yield hide
    director.run(f"echo {usual} >{helper}")


@pytest.mark.parametrize("hidden", ["nothing", "*family-IPVS"], ids=["by the kernel", "by the module"])
def test_ip_vs_is_loaded_on_first_use(director, unloaded, hidden):
    unloaded(hidden)
    ok(director.module("lvs_service", KEY, wrapper="env PATH=/nonexistent"))
    assert director.rules() == [SERVICE]


def test_a_kernel_without_ipvs(director, unloaded):
    unloaded("*")
    for module in ("lvs_service", "lvs_info"):
        result = director.module(module, KEY)
        assert not failed(result, "this kernel has no IPVS", "CONFIG_IP_VS", "not found")["changed"]


@pytest.mark.parametrize("hidden", ["nothing", "*family-IPVS"])
def test_an_ordinary_user(director, unloaded, hidden):
    unloaded(hidden)
    director.run(f"install {shlex.quote(str(binary('lvs_info')))} /run/lvs_info")
    failed(json.loads(director.run("echo {} | setpriv --reuid=65534 /run/lvs_info - || true")), "IPVS needs root")


def test_a_kernel_without_the_scheduler(director, unloaded):
    unloaded("*ip_vs_twos")
    result = director.module("lvs_service", KEY | {"scheduler": "twos", "servers": [{"server_address": "198.18.0.1"}]})
    assert not failed(result, "lacks the scheduler twos", "ip_vs_twos")["changed"]
    assert director.rules() == []
