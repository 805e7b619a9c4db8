"""`become`, and homes that cannot hold a cache, with real users."""

import hashlib

from support.accounts import PASSWORD
from support.delivery import Balancer, changed, play, results
from support.modules import failed
from support.paths import PROGRAM

PIPED, UNPIPED = {"ansible_pipelining": True}, {"ansible_pipelining": False}
TYPED = {"ansible_become_password": PASSWORD}


def copies(accounts):
    """The owner of each home's cached copy."""
    digest = hashlib.sha256(PROGRAM.read_bytes()).hexdigest()
    lines = accounts.shell(
        "find /home -name 'sluice-*' -path '*/.cache/sluice.lb/*' -printf '%u ' -exec sha256sum {} ';'"
    )
    rows = [line.split() for line in lines.splitlines()]
    assert {row[1] for row in rows} <= {digest}
    return {path.split("/")[2]: owner for owner, _, path in rows}


def leftovers(accounts):
    return accounts.shell("find /home /var/tmp /mnt -name 'ansible-tmp-*' -o -name '.sluice_lb_part*'").split()


def test_become_in_every_form_uses_the_cache_of_the_user_it_becomes(ansible, accounts):
    hosts = {
        "root_piped": accounts.login("admin", "root", **PIPED),
        "root_unpiped": accounts.login("admin", "root", **UNPIPED),
        "app_piped": accounts.login("admin", "app", **PIPED),
        "app_unpiped": accounts.login("admin", "app", **UNPIPED),
        "password_piped": accounts.login("typist", "root", **TYPED, **PIPED),
        "password_unpiped": accounts.login("typist", "app", **TYPED, **UNPIPED),
        "requiretty": accounts.login("terminal", "root", **TYPED, **UNPIPED),
        "requiretty_piped": accounts.login("terminal", "root", **TYPED, **PIPED),
        "login_shell": accounts.login("admin", "root", ansible_become_flags="-i -S -n", **UNPIPED),
        "su": accounts.login("plain", "root", ansible_become_method="su", **TYPED, **PIPED),
        "from_readonly": accounts.login("readonly", "root", **UNPIPED),
        "forced_terminal": accounts.login("plain", ansible_ssh_extra_args="-tt", **PIPED),
    }
    # A cache each, so that every form has to upload.
    for name, host in hosts.items():
        host |= {"sluice_lb_cache": f"~/{name}/.cache/sluice.lb", "ansible_python_interpreter": "/no/python"}
    ansible.inventory(lb=hosts)
    odd = "/no/it's$UNSET!`id`\\\\\"\N{SNOWMAN}"
    with Balancer(hosts) as lb:
        first = results(ansible.playbook(play(lb.task()), "--forks", 6).stdout)
        assert all(changed(first[name][0]) for name in hosts)
        assert {lb.admin(f"www/{name}") for name in hosts} == {"maint"}
        before = accounts.sessions()

        tasks = lb.task("enabled"), lb.task(arguments={"socket": odd})
        later = results(ansible.playbook(play(*tasks), "--forks", 6).stdout)

        assert {lb.admin(f"www/{name}") for name in hosts} == {"ready"}
    assert accounts.sessions() - before == 2 * (len(hosts) + 1), "requiretty refuses each piped task once"
    for name in hosts:
        assert changed(later[name][0])
        failed(later[name][1], odd)
    assert copies(accounts) == {"root": "root", "app": "app", "plain": "plain"}
    assert accounts.shell("find /home -name 'sluice-*' | wc -l").strip() == str(len(hosts))
    assert leftovers(accounts) == []


def test_root_keeps_out_of_folders_that_the_login_user_owns(ansible, accounts):
    accounts.shell("mkdir -p /home/admin/roots/cache; ln -s /home/admin/roots /mnt/link")
    hosts = {
        "below": accounts.login("admin", "root", sluice_lb_cache="/home/admin/roots/cache"),
        "linked": accounts.login("admin", "root", sluice_lb_cache="/mnt/link/cache"),
        "new": accounts.login("admin", "root", sluice_lb_cache="/home/admin/new"),
    }
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        output = ansible.playbook(play(lb.task()), "-v").stdout
    assert all(changed(result) for (result,) in results(output).values())
    assert output.count("another user can write to it or to a parent") == len(hosts)
    assert accounts.shell("find /home -name 'sluice-*' -o -name new") == ""


def test_where_the_cache_cannot_be_used_ansible_delivers(ansible, accounts):
    reasons = {
        "readonly": "Read-only file system",
        "noexec": "Permission denied",
        "full": "No space left on device",
        "shared": "another user can write to it",
        "homeless": "cannot create directory",
    }
    hosts = {user: accounts.login(user) for user in reasons} | {
        "became_homeless": accounts.login("admin", "homeless"),
        "nowhere": accounts.login("full", ansible_system_tmpdirs=["/home/readonly"]),
    }
    ansible.inventory(lb=hosts)
    with Balancer(hosts) as lb:
        output = ansible.playbook(play(lb.task()), "-v").stdout
        assert [name for name in hosts if lb.admin(f"www/{name}") == "ready"] == ["nowhere"]
    outcome = results(output)
    failed(outcome.pop("nowhere")[0], "no folder on the target can take the module")
    assert all(changed(result) for (result,) in outcome.values())
    for user, reason in reasons.items():
        (line,) = (line for line in output.splitlines() if line.startswith(f"<{user}> sluice.lb cannot use the cache"))
        assert reason in line
    assert copies(accounts) == {}
    assert leftovers(accounts) == []


def test_a_disk_that_fills_up_does_not_stop_a_cached_module(ansible, accounts):
    ansible.inventory(lb={"web1": accounts.login("full")})
    with Balancer(["web1"]) as lb:
        accounts.shell(f"mount -o remount,size={PROGRAM.stat().st_size + 2**20} /home/full")
        ansible.playbook(play(lb.task()))
        assert copies(accounts) == {"full": "full"}
        assert "No space" in accounts.shell("cat /dev/zero 2>&1 >/home/full/filler; :")
        before = accounts.sessions()

        assert changed(results(ansible.playbook(play(lb.task("enabled"))).stdout)["web1"][0])

        assert lb.admin("www/web1") == "ready"
    assert accounts.sessions() - before == 1


def test_a_task_marks_the_copy_as_in_use(ansible, accounts):
    """Here, because these homes are mounted as Linux does by default, whatever the machine's own are."""
    ansible.inventory(lb={"web1": accounts.login("plain")})
    copy = "/home/plain/.cache/sluice.lb/*"
    with Balancer(["web1"]) as lb:
        ansible.playbook(play(lb.task()))
        accounts.shell(f"touch -a -d '40 days ago' {copy}")
        ansible.playbook(play(lb.task("enabled")))
    changed_at, accessed_at = map(int, accounts.shell(f"stat -c '%Z %X' {copy}").split())
    assert accessed_at >= changed_at


def test_no_log_and_large_arguments_stay_off_the_command_line(ansible, accounts):
    ansible.inventory(lb={"web1": accounts.login("terminal", "root", **TYPED, **UNPIPED)})
    many = [f"absent-{number}" for number in range(2000)]
    with Balancer(["web1", "hidden-name"]) as lb:
        tasks = (
            lb.task(arguments={"host": "{{ 'hidden' ~ '-name' }}"}, no_log=True),
            lb.task(arguments={"host": ["web1", *many]}, check_mode=True),
            lb.task(),
        )
        output = ansible.playbook(play(*tasks), "-vvv").stdout
        assert lb.admin("www/hidden-name") == "maint"
    assert all(changed(result) for result in results(output)["web1"])
    log = accounts.shell("cat /var/log/sudo")
    assert "web1" in log, "ordinary arguments do show there"
    assert "absent-1999" not in log
    assert "hidden-name" not in log + output
    assert leftovers(accounts) == []
