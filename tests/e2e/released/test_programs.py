"""Pages could lie, so the programs are asked too. The results on IPVS are in lvs/test_released.py, to share a boot."""

import copy
import json
import subprocess

import pytest

from support import fakes
from support.farm import TRACKING, WWW, Farm
from support.haproxy import HAProxy
from support.modules import failed, ok
from support.paths import binary
from support.private_host import PrivateHost
from support.released import INTERFACE, breaks, result_breaks, values_at
from support.system import eventually

SERVICE, SERVER = {"service_address": "192.0.2.1:80"}, {"server_address": "198.51.100.11:80"}
SOCKET = "./admin.sock"
# Nothing that has a default. Paths are in the test's folder, and the network is an empty one of its own.
FEWEST_ARGUMENTS = {
    "haproxy": {"host": "web1", "state": "enabled", "socket": SOCKET},
    "haproxy_info": {"socket": SOCKET},
    "lvs_info": {},
    "lvs_server": SERVICE | SERVER,
    "lvs_service": SERVICE | {"servers": [SERVER]},
    "port_precheck": {"ports": [80], "haproxy_socket": SOCKET},
}


@pytest.fixture
def host(folder):
    with PrivateHost() as host, HAProxy("backend www\n    server web1 127.0.0.1:80", wrapper=host.wrapper) as lb:
        (folder / SOCKET).symlink_to(lb.socket)
        yield host


def call(command, arguments, folder):
    (folder / "arguments.json").write_text(json.dumps(arguments))
    command = [*command, folder / "arguments.json"]
    return json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, timeout=120).stdout)


def as_understood(host, program, arguments, folder):
    result = call([*host.wrapper, f"--wd={folder}", program], arguments | {"_ansible_check_mode": True}, folder)
    assert "invocation" in result, result
    return result["invocation"]["module_args"]


def default_breaks(module, given, understood):
    found = []
    for path, option in INTERFACE["modules"][module]["options"].items():
        if not values_at(given, path):
            found += breaks([option.get("default")], values_at(understood, path), path)
    return found


@pytest.mark.parametrize("module", INTERFACE["programs"])
def test_each_program_takes_a_file_and_has_its_options_and_defaults(host, folder, module):
    given = FEWEST_ARGUMENTS[module]
    assert default_breaks(module, given, as_understood(host, binary(module), given, folder)) == []


def test_each_choice_is_taken(host, folder):
    for module in INTERFACE["programs"]:
        for path, option in INTERFACE["modules"][module]["options"].items():
            for choice in option.get("choices", ()):
                given = copy.deepcopy(FEWEST_ARGUMENTS[module])
                parent, _, name = path.rpartition(".")
                [holder] = values_at(given, parent)
                (holder[0] if isinstance(holder, list) else holder)[name] = choice
                assert values_at(as_understood(host, binary(module), given, folder), path) == [choice]


def test_results_on_haproxy():
    with fakes.agent("up") as (address, port):
        agent = f"agent-check agent-addr {address} agent-port {port} agent-inter 100"
        with Farm(WWW.replace("{options}", agent) + TRACKING) as farm:
            assert result_breaks("haproxy", ok(farm.run(state="disabled", wait_connections=True))) == []

            farm.web2.healthy = False
            eventually(lambda: farm.lb.status("www/web2") == "DOWN", "a failed check")
            info = ok(farm.run("haproxy_info", master_socket=farm.lb.master_socket))
            by_name = {part: info[part]["www"] for part in ("backends", "frontends")}
            assert result_breaks("haproxy_info", info | by_name) == []


def test_results_and_entries_of_port_precheck(host, folder):
    host.hold("squatter", {"host": "127.0.0.1", "port": 80})
    entries = [
        {"name": "taken", "host": "127.0.0.1", "port": 80, "protocol": "tcp", "enabled": True},
        {"name": "free", "host": "127.0.0.1", "port": 80, "protocol": "udp"},
    ]
    result = failed(host.precheck(ports=entries, haproxy_socket=str(folder / SOCKET)), "squatter")
    assert [port["status"] for port in result["ports"]] == ["conflict", "free"]
    assert result_breaks("port_precheck", result) == []
