"""The manual's example, with its hosts behind real HAProxies."""

from __future__ import annotations

import json

from support.fleet import Fleet
from support.rollouts import nowhere
from support.system import eventually
from support.teardown import Environment, archived, examples
from support.web import Request


def test_the_manuals_example_drains_its_hosts_before_it_destroys_the_cluster(aws, teardown, sshd):
    (example,) = examples()
    arguments = {name.removeprefix("stack_teardown_"): value for name, value in example.items()}
    env = Environment(aws, sshd, cluster_dir="staging")
    (env.home / ".bash_history").write_text("ls")
    node = aws.instance(*arguments["cluster_tag"].split("="), "stopped")
    aws.terminate_when(env.runs, node)
    arguments["name"] = env.stack.name
    arguments["bastion_vars"].update(env.arguments["bastion_vars"])
    arguments["profile"] = "lab"
    teardown.write(".aws/credentials", "[lab]\naws_access_key_id = dummy-lab\naws_secret_access_key = dummy\n")
    teardown.environment["AWS_REGION"] = "us-east-1"

    with Fleet(["web1", "web2"]) as fleet:
        missing = {"host": "lb2", "socket": str(teardown.folder / "no.sock"), "record_dir": str(teardown.folder)}
        fleet.write_inventory(teardown, sluice_balancers=[fleet.entry("lb1"), missing])
        assert "no.sock" in teardown.retire(arguments, succeeds=False)
        assert (fleet.out(), env.runs()) == ([], [])
        assert aws.exists(env.stack)
        assert aws.state(node) == "running"

        # A standby that is gone must not keep the other balancers' records from being cleared.
        entries = [{"host": "far", "optional": True}, *map(fleet.entry, fleet.lbs)]
        fleet.write_inventory(teardown, sluice_balancers=entries)
        inventory = json.loads((teardown.folder / "inventory.json").read_text())
        teardown.write("inventory.json", inventory | {"standbys": {"hosts": {"far": nowhere()}}})
        request = Request(fleet.fronts["lb1", "www"], "/hold")
        eventually(lambda: sum(web.requests for web in fleet.webs.values()), "the request to arrive")
        with teardown.start(*teardown.command(arguments)) as run:
            try:
                eventually(lambda: not any("ready" in fleet.admin(name) for name in fleet.webs), "the drain", 200)
                assert [path.name for path in teardown.evidence()[-1].iterdir()] == ["cloudtrail.jsonl"]
                assert env.runs() == []
            finally:
                for web in fleet.webs.values():
                    web.release()
                output = run.communicate()[0]
        assert run.returncode == 0, output
        assert request.answer() in fleet.webs
        assert set(fleet.statuses(*fleet.webs)) == {"MAINT"}
        assert [lb for lb in fleet.lbs if fleet.record(lb).exists()] == []

    assert env.runs() == ["destroy", "cluster", "--dir", "."]
    assert archived(teardown.evidence()[-1] / "bastion.tar.gz")[f"{env.home}/.bash_history"] == "ls"
    assert not aws.exists(env.stack)
    assert aws.keys == {"dummy-lab"}
