"""The kernel sends a long list in parts, and skips an entry if an earlier one is deleted between two of them."""

import json
import re

import pytest

from support.director import module_command
from support.modules import ok
from support.rollouts import OWNER
from support.system import eventually

pytestmark = pytest.mark.xdist_group("lvs")

# A part holds some 120 services. The ports spread these over the kernel's hash table, and so over the parts.
STEADY = [f"192.0.2.1:{port}" for port in range(1, 256, 16)]
PASSING = [f"192.0.2.2:{port}" for port in range(1, 301)]
WEB1 = "198.51.100.11"
# The first request finds IPVS. The second is for the list, and the kernel makes its first part at once.
STOPPING = "strace -f -o /run/trace -e trace=sendto -e inject=sendto:signal=STOP:when=2"


def run_while_services_go(director, module, arguments):
    servers = (f"-a -t {each} -r {WEB1} -m -w 5" for each in STEADY)
    director.restore(*(f"-A -t {each}" for each in STEADY + PASSING), *servers)
    director.run(": >/run/trace")
    task = director.start(module_command(module, arguments, STOPPING))
    stopped = eventually(lambda: re.search(r"(\d+) +--- stopped", director.run("cat /run/trace")), "the module to stop")
    assert re.search("NLM_F_DUMP|0x300", stopped.string), stopped.string
    deletions = "".join(f"-D -t {each}\n" for each in PASSING)
    director.run(f"ipvsadm -R <<'END'\n{deletions}END\nkill -CONT {stopped[1]}")
    return ok(json.loads(task.stdout.readline()))


def test_lvs_info_misses_no_service(director):
    found = run_while_services_go(director, "lvs_info", {"service_address": "192.0.2.1"})["services"]
    assert [service["service_address"] for service in found] == STEADY


def test_a_rollout_takes_the_host_out_of_every_service(director):
    task = {"step": "drain", "balancer": {"type": "ipvs"}, "servers": [{"host": "web1", "server": WEB1}]}
    run_while_services_go(director, "internal_rolling_step", task | OWNER | {"min_available": 0})
    assert [rule.split()[-1] for rule in director.rules() if WEB1 in rule] == ["0"] * len(STEADY)
