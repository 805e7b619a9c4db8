"""docs/existing-play.md and docs/on-call.md, as they are printed."""

import re
import signal

import pytest
import yaml

from support.load import Load
from support.paths import ROOT
from support.rollouts import breaks, nowhere, own_play, paused_at, wrapped

PAGES = (ROOT / "docs/existing-play.md").read_text() + (ROOT / "docs/on-call.md").read_text()
BLOCKS = re.findall(r"```\w+\n(.*?)```", PAGES, re.DOTALL)


def example(words):
    return next(block for block in BLOCKS if words in block)


def documented_code(words):
    return int(re.search(rf"^\| (\d+) \|.*{words}", PAGES, re.M)[1])


@pytest.fixture
def shop(ansible, four):
    four.write_inventory(ansible)
    ansible.environment["ANSIBLE_GATHERING"] = "explicit"
    ansible.write("roles/shop/tasks/main.yml", [four.deploys.task])
    ansible.write("site.yml", example("# site.yml, after"))
    return four


def test_the_play_before_and_after_takes_the_same_hosts_out(ansible, shop):
    seen = []
    shop.deploys.deploy = lambda _host: seen.append(shop.out())
    before = example("# site.yml, before").replace("{state:", f"{{socket: {shop.lbs['lb'].socket}, state:")
    ansible.playbook(ansible.write("before.yml", before.replace("lb1", "lb")))
    ansible.playbook("site.yml")
    assert seen == ([["web1", "web2"]] * 2 + [["web3", "web4"]] * 2) * 2


@pytest.mark.parametrize("has_the_import", [False, True])
def test_a_run_dies_a_host_is_out_and_the_build_is_bad(ansible, shop, has_the_import):
    ansible.write("site.yml", yaml.safe_load(example("# site.yml, after"))[0 if has_the_import else 1 :])
    deploy = ("ansible-playbook", "sluice.lb.roll_next_play", "site.yml")
    ansible.write("rollback.yml", [shop.deploys.step("Back")])
    with Load(shop.fronts.values()) as load:
        with paused_at(shop, "web2", lambda: ansible.start(*deploy, "-erolling_reason=why")):
            pass
        status = ansible.run(*example("sluice.lb.status").split()).stdout
        assert example("HOST").split()[:11] == status[status.index("HOST  BALANCER") :].split()[:11]
        assert re.search(r"^web2 +lb +www +out \(maint\) +1 +0 +\S+@\S+ +\S+Z +out: why$", status, re.M), status
        ansible.run(*deploy)
        assert shop.out() == []

        shop.deploys.deploy = breaks("web2")
        failed = ansible.run(*example("site.yml --limit web2").split(), succeeds=False)
        assert (failed.returncode, shop.out()) == (documented_code("The rollout failed"), ["web2"])
        ansible.run(*example("put_back_hosts").split())
        assert shop.out() == []

        shop.deploys.log = []
        ansible.run(*example("rolling_rollback_only").split())
    assert (sorted(shop.deploys.log), shop.out(), load.failures) == (["Back web1", "Back web2"], [], [])


@pytest.mark.parametrize(("number", "name"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")])
def test_the_exit_code_after_a_signal(ansible, shop, number, name):
    with paused_at(shop, "web1", lambda: ansible.start("ansible-playbook", "site.yml")) as playbook:
        playbook.send_signal(number)
        playbook.communicate(timeout=120)
    assert playbook.returncode == documented_code(name)


def test_the_exit_codes_of_a_refusal_and_of_ansibles_own_errors(ansible, pair):
    pair.write_inventory(ansible, {"web2": nowhere()})
    for play, meaning in [
        (wrapped(pair.deploys.task, hosts="nothing"), "was refused"),
        (wrapped({"no_such_module": {}}), "could not parse"),
        (own_play({"ping": {}}), "unreachable"),
    ]:
        assert ansible.playbook(play, succeeds=False).returncode == documented_code(meaning)
