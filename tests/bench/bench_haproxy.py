"""The haproxy module beside community.general.haproxy, and beside HAProxy's own cost."""

import functools
import random
import statistics
import subprocess
import time
from pathlib import Path

from support import modules
from support.ansible import LOCAL, Ansible
from support.bench import cpu_seconds, medians, report, seconds
from support.farm import Farm
from support.haproxy import HAProxy, ask, at
from support.system import eventually, scratch
from support.web import Request, Web

PEER, OURS = "community.general.haproxy", "sluice.lb.haproxy"


def fleet(backends, web, options=""):
    servers = "".join(f" server web{n} {at(web.address)} {options}\n" for n in range(10))
    return "".join(f"backend b{n}\n{servers}" for n in range(backends))


class TimedPlay:
    """Runs tasks with a marker task before, between and after them, and notes when each marker ends."""

    def __init__(self, ansible, tasks):
        marker = {"name": "marker", "ansible.builtin.fail": {}, "when": False}
        marked = [marker, *(step for task in tasks for step in (task, marker))]
        playbook = ansible.write("timed.yml", [{"hosts": "lb", "gather_facts": False, "tasks": marked}])
        self.process = ansible.start("ansible-playbook", playbook)

    def until(self, *beginnings):
        seen = []
        for line in self.process.stdout:
            if line.startswith(beginnings):
                return time.perf_counter()
            seen.append(line)
        raise RuntimeError("".join(seen))

    def next_task(self):
        """Returns when the next task has begun."""
        self.until("skipping")
        return self.until("TASK")

    def task_end(self):
        return self.until("changed", "ok")


def lateness(ansible, module, options, rounds):
    with Farm() as farm:
        task = {module: {"state": "disabled", "host": "web1", "backend": "www", "socket": farm.lb.socket} | options}
        times = []
        for _ in range(rounds):
            farm.web1.released.clear()
            request = farm.request()
            play = TimedPlay(ansible, [task])
            farm.await_admin("drain")
            time.sleep(1 + random.random() * 5)
            farm.web1.release()
            assert request.answer() == "web1"
            ended = time.perf_counter()
            times.append(play.task_end() - ended)
            play.process.communicate()
            farm.lb.cli("enable server www/web1")
        return statistics.median(times), max(times)


def end_of_the_last_session(ansible):
    ours, worst = lateness(ansible, OURS, {"wait_connections": True}, 9)
    peer, peers_worst = lateness(ansible, PEER, {"drain": True, "wait": True}, 5)
    figures = f"{ours * 1000:.0f} ms (worst {worst * 1000:.0f}); peer {peer:.1f} s (worst {peers_worst:.1f})"
    report("From the last session's end to the task's end", figures, "at most 150 ms", ours <= 0.15)


def end_of_the_binary(rounds=31):
    with Farm() as farm:
        times = []
        for _ in range(rounds):
            farm.web1.released.clear()
            request = farm.request()
            task = farm.start(state="disabled", wait_connections=True)
            time.sleep(1 + random.random() / 2)
            farm.web1.release()
            assert request.answer() == "web1"
            times.append(seconds(task.process.wait))
            assert modules.ok(task.result())["drained"]
            farm.lb.cli("enable server www/web1")
    median = statistics.median(times)
    figures = f"{median * 1000:.0f} ms (worst {max(times) * 1000:.0f})"
    report("From the last session's end to the binary's", figures, "at most 25 ms", median <= 0.025)


def large_configuration(web):
    """A task reads the files that HAProxy was started with as they are now, so only they need to grow."""
    with HAProxy(fleet(1, web)) as lb:
        arguments = {"socket": lb.socket, "backend": "b0", "server": "web1"}
        files = {"small": lb.folder / "small", "large": lb.folder / "large"}
        for backends, name in [(1, "small"), (7000, "large")]:
            lb.configure(fleet(backends, web, "check inter 2s rise 2 fall 3 weight 100 maxconn 500"))
            (lb.folder / "haproxy.cfg").rename(files[name])

        def task(name):
            (lb.folder / "haproxy.cfg").unlink(missing_ok=True)
            (lb.folder / "haproxy.cfg").symlink_to(files[name])
            assert modules.ok(modules.run("haproxy_server", arguments))["survives_reload"]

        times = medians({name: functools.partial(task, name) for name in files}, 15)
        megabytes, more = files["large"].stat().st_size / 1e6, times["large"] - times["small"]
    figures = f"{more * 1000:.0f} ms; the task takes {times['large'] / times['small']:.1f}x as long as with 1 kB"
    report(f"Reading a configuration of {megabytes:.1f} MB", figures, "under 50 ms", more < 0.05)


def many_backends(ansible, web):
    with HAProxy(fleet(200, web, "check inter 1h")) as lb:
        task = {"state": "disabled", "host": "web1", "socket": lb.socket, "wait": True}
        modules_in_turn = [OURS, OURS, PEER] * 3
        tasks = [{module: task | {"host": f"web{n}"}} for n, module in enumerate(modules_in_turn)]
        play, times = TimedPlay(ansible, tasks), {OURS: [], PEER: []}
        for module in modules_in_turn:
            began = play.next_task()
            times[module].append(play.task_end() - began)
        play.process.communicate()
        assert sum(row["status"] == "MAINT" for row in lb.stats().values()) == 200 * len(tasks)
    ours, peer = statistics.median(times[OURS]), statistics.median(times[PEER])
    figures = f"{ours * 1000:.0f} ms; peer {peer:.1f} s; {peer / ours:.0f}x"
    report("One host in 200 backends of 10 servers, with wait", figures, "at least 100x", peer / ours >= 100)


def binary_alone(web, backends):
    """Seconds for the binary and for the floor, and the binary's peak memory in MB."""
    with HAProxy(fleet(backends, web), global_lines="maxconn 400") as lb, scratch() as folder:
        arguments = {"state": "disabled", "host": "web1", "socket": lb.socket, "wait": True}

        def batch(verb):
            commands = [f"{verb} server b{n}/web1" for n in range(backends)]
            for start in range(0, backends, 500):
                assert not ask(lb.socket, ";".join(commands[start : start + 500])).strip()

        def floor():
            ask(lb.socket, "show stat")
            batch("disable")

        def ours(wrapper=()):
            running = modules.Running("haproxy", arguments, wrapper)
            output = running.process.communicate()[0]
            assert running.process.returncode == 0, output
            running.kill()

        times = medians({"floor": floor, "-": lambda: batch("enable"), "ours": ours, "--": lambda: batch("enable")}, 7)
        ours(["/usr/bin/time", "-o", folder / "peak", "-f", "%M"])
        return times["ours"], times["floor"], int((folder / "peak").read_text()) / 1000


def scale(web):
    ours, floor, megabytes = binary_alone(web, 1000)
    figures = f"{ours * 1000:.0f} ms; one show stat and one batch {floor * 1000:.0f} ms; {ours / floor:.2f}x"
    report("The binary alone, 1,000 backends of 10 servers", figures, "at most 1.5x", ours <= 1.5 * floor)
    report("Its peak memory", f"{megabytes:.0f} MB", "under 32 MB", megabytes < 32)
    large, large_floor, _ = binary_alone(web, 10_000)
    figures = f"{large:.2f} s; {large / ours:.1f}x (HAProxy's own share grows {large_floor / floor:.1f}x)"
    report("Ten times that size", figures, "at most 12x", large <= 12 * ours)


def long_wait(web):
    with Farm("frontend in\n bind {front}\n use_backend %[req.hdr(x-backend)]\n" + fleet(1000, web)) as farm:
        held = [Request(farm.front, "/hold", {"x-backend": f"b{n * 10}"}) for n in range(100)]
        eventually(lambda: web.requests == len(held))
        task = farm.start(state="disabled", host="web0", wait_connections=True)
        farm.await_admin("maint", "b999/web0")
        time.sleep(1)
        pids = farm.lb.pid, farm.lb.master.pid
        before = cpu_seconds(*pids)
        elapsed = seconds(lambda: time.sleep(10))
        share = (cpu_seconds(*pids) - before) / elapsed
        assert not task.done
        web.release()
        assert modules.ok(task.result())["drained"]
    report("HAProxy's CPU in a long wait, 1,000 backends", f"{share:.2%} of a core", "under 1%", share < 0.01)


def adding(web, count=1000):
    """The bare commands are those that add a server and keep it from traffic until its check has passed."""
    names = [f"s{number}" for number in range(count)]
    verbs = ["add server {} " + f"{at(web.address)} check inter 1h", "enable health {}", "set server {} state drain"]
    verbs += ["set server {} health down", "enable server {}"]

    def bare(lb):
        for start in range(0, count, 50):
            ask(lb.socket, ";".join(verb.format(f"b0/{name}") for name in names[start : start + 50] for verb in verbs))

    def ours(lb):
        servers = [{"server": name, "address": at(web.address)} for name in names]
        arguments = {"socket": lb.socket, "backend": "b0", "servers": servers, "options": ["inter 1h"], "wait": False}
        modules.ok(modules.run("haproxy_server", arguments))

    def timed(action):
        with HAProxy(fleet(1, web)) as lb:
            time_taken = seconds(lambda: action(lb))
            assert {lb.stats()[f"b0/{name}"]["check_rise"] for name in names[::100]} == {"2"}
        return time_taken

    floor, module = map(statistics.median, zip(*((timed(bare), timed(ours)) for _ in range(7)), strict=True))
    figures = f"{module * 1000:.0f} ms; the bare commands {floor * 1000:.0f} ms; {module / floor:.2f}x"
    report(f"Adding {count:,} servers", figures, "at most 2x", module <= 2 * floor)


def main():
    subprocess.run([Path(__file__).parents[1] / "env/need", "/usr/bin/time:time"], check=True)
    with scratch() as folder, Web("web") as web:
        ansible = Ansible(folder, PYTHONUNBUFFERED="1")
        ansible.inventory(balancers={"lb": LOCAL})
        scale(web)
        adding(web)
        long_wait(web)
        large_configuration(web)
        end_of_the_binary()
        end_of_the_last_session(ansible)
        many_backends(ansible, web)


if __name__ == "__main__":
    main()
