"""port_precheck against wait_for, against silent ports, and on a busy host."""

import statistics
from xml.etree import ElementTree

from support.ansible import Ansible
from support.bench import medians, report, seconds
from support.modules import ok
from support.private_host import PEER_ADDRESS, PrivateHost
from support.sshd import Sshd
from support.system import free_address, scratch

PORTS = list(range(21000, 21043))
ROUNDS = 3


def against_wait_for():
    """Task times as Ansible's junit callback records them, over loopback SSH with pipelining."""
    address = free_address()[0]
    ours = {"sluice.lb.port_precheck": {"host": address, "ports": PORTS}}
    wait_for = {"host": address, "state": "stopped", "connect_timeout": 1, "timeout": 1}
    tasks = [{"name": "connect", "ansible.builtin.ping": {}}, {"name": "first", **ours}]
    for number in range(ROUNDS):
        tasks += [{"name": f"peer{number}", "ansible.builtin.wait_for": {**wait_for, "port": port}} for port in PORTS]
        tasks += [{"name": "ours", **ours}] * 3
    with scratch() as folder, Sshd() as sshd:
        ansible = Ansible(folder, ANSIBLE_CALLBACKS_ENABLED="junit", JUNIT_OUTPUT_DIR=str(folder))
        ansible.inventory(lb={"lb1": sshd.variables()})
        ansible.playbook([{"hosts": "lb", "gather_facts": False, "tasks": tasks}], timeout=900)
        cases = list(ElementTree.parse(next(folder.glob("*.xml"))).iter("testcase"))

    def times(name):
        return [float(case.get("time")) for case in cases if case.get("name").split()[2] == name]

    peer = statistics.median(sum(times(f"peer{number}")) for number in range(ROUNDS))
    one, (first,) = statistics.median(times("ours")), times("first")
    figures = f"{one * 1000:.0f} ms against {peer:.1f} s: {peer / one:.0f}x ({first * 1000:.0f} ms on a new host)"
    report("43 ports, against 43 wait_for tasks", figures, "100x", peer / one >= 100)


def silent_ports():
    with PrivateHost() as host:
        host.peer().drop("2000-2999")
        limited = ["prlimit", "--nofile=1024"]
        took = seconds(lambda: ok(host.precheck(limited, host=PEER_ADDRESS, ports=["2000-2999"], connect_timeout=1)))
    report("1,000 silent ports, 1,024 open files", f"{took:.2f} s", "2 connect_timeouts of 1 s", took <= 2)


def busy_host():
    """The sockets belong to allowed servers on the checked ports, so their owners must be found too."""
    with PrivateHost() as idle, PrivateHost() as busy:
        for host, count in ((idle, 0), (busy, 1000)):
            for port in PORTS[:10]:
                host.hold("server", {"kind": "busy", "host": "127.0.0.1", "port": port, "count": count})
        assert len(busy.sh("ss -Htn state established").splitlines()) == 20_000

        def check(host):
            return lambda: ok(host.precheck(host="127.0.0.1", ports=PORTS, allowed_processes="server"))

        took = medians({"idle": check(idle), "busy": check(busy)}, rounds=31)
    figures = f"{took['busy'] * 1000:.0f} ms against {took['idle'] * 1000:.0f} ms without them"
    report("43 ports beside 20,000 sockets", figures, "under 20 ms more", took["busy"] - took["idle"] < 0.02)


against_wait_for()
silent_ports()
busy_host()
