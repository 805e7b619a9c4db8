"""The shipped playbook and the manual's examples, through Ansible."""

import re
import shlex

import pytest
import yaml

from support.ansible import LOCAL, Ansible
from support.haproxy import HAProxy
from support.paths import ROOT, VENV

VIP = "192.0.2.10"
SERVICES = {
    "barbican_api": 9311,
    "cloudkitty_api": 8889,
    "glance_api": 9292,
    "glance_registry": 9191,
    "heat_api": 8004,
    "heat_api_cfn": 8000,
    "horizon": 80,
    "manila_api": 8786,
    "sahara_api": 8386,
    "trove_api": 8779,
    "watcher_api": 9322,
}


def manual(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/precheck.md").read_text(), re.DOTALL)


def proxies(*names):
    return "".join(f"listen {name}\n bind {VIP}:{SERVICES[name]}\n" for name in names)


@pytest.fixture
def ansible(host, folder):
    """Ansible on the private host, where it is root already and the manual's inventory points at itself."""
    host.sh(f"ip address add {VIP} dev lo")
    (folder / "bin").mkdir()
    for program in ("ansible", "ansible-playbook"):
        (folder / "bin" / program).write_text(f'#!/bin/sh\nexec {shlex.join(host.wrapper)} {VENV}/bin/{program} "$@"')
        (folder / "bin" / program).chmod(0o755)
    ansible = Ansible(folder, venv=folder, ANSIBLE_INVENTORY=str(folder / "inventory.ini"))
    ansible.write("inventory.ini", manual("ini")[0])
    ansible.write("group_vars/all.yml", LOCAL)
    return ansible


def precheck(ansible, socket, *arguments, succeeds=True, **variables):
    program, *words = shlex.split(manual("sh")[1].replace("inventory.ini", str(ansible.folder / "inventory.ini")))
    variables = {"haproxy_socket": str(socket), **variables}
    extra = ansible.write("variables.json", variables)
    return ansible.run(program, *words, f"-e@{extra}", *arguments, succeeds=succeeds).stdout


def test_first_deploy(host, ansible):
    host.hold("disabled", {"host": VIP, "port": SERVICES["trove_api"]})
    assert re.search(r"ok=1 +changed=0", precheck(ansible, ansible.folder / "absent.sock"))


def test_one_check_mode_run_names_every_service(host, ansible):
    holder = host.hold("squatter", *({"host": "0.0.0.0", "port": port} for port in SERVICES.values()))
    flags = {f"enable_{name}": "yes" for name in SERVICES}
    output = precheck(ansible, ansible.folder / "absent.sock", "--check", "--diff", succeeds=False, **flags)
    for name, port in SERVICES.items():
        assert f"{name}: {VIP}:{port}/tcp is held by squatter (pid {holder.pid})" in output


def test_haproxy_running_and_then_a_new_services_port_taken(host, ansible):
    with HAProxy(proxies("glance_api", "heat_api_cfn", "horizon"), wrapper=host.wrapper) as lb:
        assert re.search(r"ok=1 +changed=0", precheck(ansible, lb.socket))
        holder = host.hold("nginx", {"host": "0.0.0.0", "port": SERVICES["heat_api"]})
        output = precheck(ansible, lb.socket, succeeds=False)
    assert "1 port conflict:" in output
    assert manual("text")[0].splitlines()[1].replace("812", str(holder.pid)) in output


def test_the_manuals_tasks_and_ad_hoc_command(host, ansible):
    host.sh("mount -t tmpfs none /run; mount -t tmpfs none /var/lib")  # out of reach of a real HAProxy
    tasks = [task for block in manual("yaml") for task in yaml.safe_load(block)]
    play = {"hosts": "haproxy", "gather_facts": False, "tasks": tasks}
    assert re.search(rf"ok={len(tasks)} +changed=0", ansible.playbook([play]).stdout)

    host.hold("dnsmasq", {"host": "0.0.0.0", "port": 53, "kind": "udp"})
    output = ansible.run(*shlex.split(manual("sh")[0]), succeeds=False).stdout
    assert "0.0.0.0:53/udp is held by dnsmasq" in output
