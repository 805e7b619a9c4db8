"""The installed collection, through Ansible's own commands."""

import json
import time

from support.ansible import LOCAL
from support.farm import Farm
from support.load import Load
from support.paths import INSTALLED
from support.sshd import Sshd
from support.system import eventually

TWO_BACKENDS = """
defaults
    mode http
    timeout connect 5s
    timeout client 10m
    timeout server 10m
    default-server check inter 100
listen b
    bind {front}
    use-server web1 if {{ hdr(x-to) web1 }}
    server web1 {web1}
    server web2 {web2}
listen b-ssl
    bind {side}
    use-server web2 if {{ hdr(x-to) web2 }}
    server web1 {web1}
    server web2 {web2}
"""


def test_the_serial_play_lets_a_short_session_finish_and_cuts_an_endless_one(ansible):
    with Farm(TWO_BACKENDS) as farm:
        ansible.inventory(web={"web1": LOCAL, "web2": LOCAL}, balancers={"lb": LOCAL})
        # A copy, since a playbook inside a collection finds short names without the keyword.
        playbook = ansible.write("site.yml", (INSTALLED / "playbooks/haproxy_serial.yml").read_text())
        short, endless = farm.request(), farm.request(to="web2", address=farm.side)
        variables = {"haproxy_socket": farm.lb.socket, "haproxy_wait_retries": "3", "haproxy_wait_interval": "1"}
        with ansible.start("ansible-playbook", playbook, "-e", json.dumps(variables)) as play:
            eventually(lambda: farm.lb.admin("b-ssl/web1") == "maint", timeout=120)
            assert farm.lb.admin("b/web2") == "ready"
            farm.web1.release()
            eventually(lambda: farm.lb.admin("b-ssl/web2") == "maint", timeout=120)
            disabled = time.monotonic()
            assert endless.answer() is None
            assert time.monotonic() - disabled > 2.5
            output = play.communicate()[0]
        assert play.returncode == 0, output
        assert short.answer() == "web1"
        assert {row["status"] for row in farm.lb.stats().values()} == {"UP", "OPEN"}


def test_ad_hoc_with_key_value_strings_then_check_and_diff(ansible):
    with Farm() as farm:
        ansible.inventory(balancers={"lb": LOCAL})
        task = "state=disabled host=web1 backend=www wait_connections=true wait_retries=10 wait_interval=5"
        command = [
            "ansible",
            "lb",
            "-m",
            "sluice.lb.haproxy",
            "-a",
            f"{task} shutdown_sessions=true socket={farm.lb.socket}",
        ]
        output = ansible.run(*command, "--check", "--diff").stdout
        assert "-www/web1: ready, weight 10" in output
        assert "+www/web1: maint, weight 10" in output
        assert farm.lb.admin("www/web1") == "ready"
        assert "lb | CHANGED" in ansible.run(*command).stdout
        assert farm.lb.admin("www/web1") == "maint"


def test_delegation_to_two_balancers_over_ssh_and_async(ansible):
    with Farm() as one, Farm() as two, Sshd() as sshd:
        no_python = sshd.variables() | {"ansible_python_interpreter": "/no/python"}
        with_python = sshd.variables() | {"ansible_async_dir": str(sshd.home / "async")}
        balancers = {"lb1": no_python | {"stats": one.lb.socket}, "lb2": no_python | {"stats": two.lb.socket}}
        ansible.inventory(web={"web1": LOCAL}, balancers=balancers, other={"python": with_python})
        drain = {"state": "disabled", "host": "{{ inventory_hostname }}", "wait_connections": "{{ 'yes' }}"}
        tasks = [
            {
                "sluice.lb.haproxy": drain | {"socket": "{{ hostvars[item].stats }}", "weight": "{{ 5 - 5 }}"},
                "delegate_to": "{{ item }}",
                "loop": "{{ groups.balancers }}",
            },
            {
                "sluice.lb.haproxy": drain | {"socket": one.lb.socket, "host": "web2"},
                "delegate_to": "python",
                "async": 60,
                "poll": 1,
                "register": "job",
            },
            {"assert": {"that": ["job is changed", "job.drained", "job.state_after[0].status == 'MAINT'"]}},
        ]
        ansible.playbook([{"hosts": "web", "gather_facts": False, "tasks": tasks}])
        assert [(farm.lb.admin("www/web1"), farm.lb.weight("www/web1")) for farm in (one, two)] == [("maint", 0)] * 2
        assert (one.lb.admin("www/web2"), two.lb.admin("www/web2")) == ("maint", "ready")


def documented(ansible, *arguments):
    output = ansible.run("ansible-doc", "--json", *arguments).stdout
    return json.loads(output[output.index("{\n") :])


def test_ansible_doc_lists_every_binary(ansible):
    binaries = {path.name.removeprefix("sluice_lb_") for path in INSTALLED.glob("plugins/bin/*/sluice_lb_*")}
    assert {"haproxy", "haproxy_info"} <= binaries
    assert set(documented(ansible, "-l", "sluice.lb")) >= {f"sluice.lb.{name}" for name in binaries}


def test_every_option_of_the_peer_is_here(ansible):
    pages = documented(ansible, "sluice.lb.haproxy", "community.general.haproxy")
    ours, peers = (pages[f"{name}.haproxy"]["doc"]["options"] for name in ("sluice.lb", "community.general"))
    # Our default for the socket is a search that begins at theirs.
    assert peers["socket"].pop("default") in " ".join(ours["socket"]["description"])
    # Unset, these do what is safe.
    for name in ("agent", "fail_on_not_found", "wait", "wait_retries", "wait_interval"):
        del peers[name]["default"]
    for name, option in peers.items():
        assert ours[name].get("default") == option.get("default"), name
        assert option.get("required") or not ours[name].get("required"), name
        assert sorted(ours[name].get("choices", [])) == sorted(option.get("choices", []))


def test_the_peers_result_keys_have_the_same_shapes(ansible):
    with Farm() as farm:
        ansible.inventory(balancers={"lb": LOCAL})

        def task(collection, host):
            arguments = {"state": "disabled", "host": host, "backend": "www", "socket": farm.lb.socket}
            return {f"{collection}.haproxy": arguments, "register": collection.replace(".", "_")}

        same = [f"sluice_lb.{key} == community_general.{key}" for key in ("state_before", "state_after", "changed")]
        lists = [
            f"sluice_lb.{key} | map('type_debug') | list == community_general.{key} | map('type_debug') | list"
            for key in ("command", "output")
        ]
        tasks = [task("sluice.lb", "web1"), task("community.general", "web2"), {"assert": {"that": same + lists}}]
        ansible.playbook([{"hosts": "lb", "gather_facts": False, "tasks": tasks}])
        assert farm.lb.admin("www/web1") == farm.lb.admin("www/web2") == "maint"


def undocumented(value, page, place=""):
    """The keys of a result, at any depth, that its page does not describe."""
    for key, inner in value.items():
        if key not in page:
            yield place + key
        elif "contains" in page[key]:
            by_name = key in ("frontends", "backends")
            items = inner.values() if by_name else inner if isinstance(inner, list) else [inner]
            for item in items:
                yield from undocumented(item, page[key]["contains"], f"{place}{key}.")


def test_every_key_of_a_result_is_documented(ansible):
    pages = documented(ansible, "sluice.lb.haproxy", "sluice.lb.haproxy_info")
    with Farm() as farm:
        for module, result in {"haproxy_info": farm.run("haproxy_info"), "haproxy": farm.run(state="drain")}.items():
            assert list(undocumented(result, pages[f"sluice.lb.{module}"]["return"])) == ["changed", "invocation"]


def test_the_action_groups_defaults_suit_both_modules(ansible):
    with Farm() as farm:
        ansible.inventory(balancers={"lb": LOCAL})
        defaults = {"socket": [farm.lb.socket], "state_file": str(farm.lb.folder / "state"), "min_available": "50%"}
        tasks = [
            {"sluice.lb.haproxy": {"state": "disabled", "host": "web1"}},
            {"sluice.lb.haproxy_info": {}, "register": "lb"},
            {"assert": {"that": "lb.backends.www.serving == 2"}},
        ]
        play = {"hosts": "lb", "gather_facts": False, "tasks": tasks}
        run = ansible.playbook([play | {"module_defaults": {"group/sluice.lb.haproxy": defaults | {"wait": True}}}])
        assert (run.returncode, farm.lb.admin("www/web1")) == (0, "maint")


def test_the_serial_play_loses_nothing_where_maintenance_cuts(ansible):
    with Farm(TWO_BACKENDS.replace("default-server", "default-server on-marked-down shutdown-sessions")) as farm:
        assert "on-marked-down" in (farm.lb.folder / "haproxy.cfg").read_text()
        ansible.inventory(web={"web1": LOCAL, "web2": LOCAL}, balancers={"lb": LOCAL})
        playbook = ansible.write("site.yml", (INSTALLED / "playbooks/haproxy_serial.yml").read_text())
        command = ("ansible-playbook", playbook, "-e", f"haproxy_socket={farm.lb.socket}")
        with Load([farm.front, farm.side]) as load, ansible.start(*command) as play:
            output = play.communicate()[0]
    assert (play.returncode, load.failures) == (0, []), output
