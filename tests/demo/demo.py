"""Rolls a good build and a bad one over three servers behind HAProxy, and counts the requests that fail."""

import argparse
import contextlib
import signal
import sys
import threading
from pathlib import Path

from support.ansible import LOCAL, Ansible
from support.haproxy import HAProxy, at
from support.load import Load
from support.processes import owned
from support.system import daemon, eventually, free_address, scratch
from support.web import Request

HERE = Path(__file__).resolve().parent
NAMES = ("web1", "web2", "web3")
PATHS = ("/", "/", "/sleep/0.1", "/sleep/0.5", "/sleep/1", "/sleep/1.5", "/sleep/2")
CANARY = ("-e", "rolling_rollback=rollback.yml")
SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def background(work):
    """Run `work(stop)` in a thread, and afterwards set `stop` and wait for it."""
    stop = threading.Event()
    thread = threading.Thread(target=work, args=(stop,))
    try:
        thread.start()
        yield
    finally:
        stop.set()
        thread.join()


class Service:
    """A server process that is started again when it ends, as by systemd."""

    def __init__(self, name, folder):
        self.name, self.folder, self.address = name, folder / name, free_address()
        self.folder.mkdir()
        (self.folder / "version").write_text("v1")

    def supervise(self, stop):
        command = [sys.executable, HERE / "server.py", self.name, *map(str, self.address), self.folder / "version"]
        while not stop.is_set():
            with daemon(command, self.folder / "log") as process:
                (self.folder / "pid").write_text(str(process.pid))
                while process.poll() is None and not stop.wait(0.02):
                    pass

    def answer(self):
        with contextlib.suppress(OSError):
            return Request(self.address).answer()
        return None


def serving(lb):
    stats = lb.stats()
    return sum(stats[f"www/{name}"]["status"].startswith("UP") for name in NAMES)


def write_inventory(ansible, services, lb, drain):
    balancers = [{"host": "lb", "socket": lb.socket, "record_dir": str(ansible.folder)}] if drain else []
    shared = {**LOCAL, "patching_order_strategy": "sequential", "sluice_balancers": balancers, "demo_socket": lb.socket}
    web = {service.name: {**shared, "demo_folder": str(service.folder)} for service in services}
    ansible.inventory(web=web, balancers={"lb": LOCAL})


def run_playbook(ansible, *arguments):
    for name in ("site.yml", "deploy.yml", "rollback.yml", "own_play.yml"):
        ansible.write(name, (HERE / name).read_text())
    print("\n$ ansible-playbook", *arguments, flush=True)
    with owned(ansible.start("ansible-playbook", *arguments, start_new_session=True)) as playbook:
        for line in playbook.stdout:
            print(line, end="", flush=True)
        return playbook.wait() == 0


def demonstrate(options, stack):
    folder = stack.enter_context(scratch())
    services, front = [Service(name, folder) for name in NAMES], free_address()
    print("Starting three servers, HAProxy, and clients with fast and slow requests.", flush=True)
    for service in services:
        stack.enter_context(background(service.supervise))
    eventually(lambda: all(service.answer() for service in services), "the servers to start", timeout=60)
    servers = "".join(f"    server {s.name} {at(s.address)} check inter 300ms rise 2 fall 3\n" for s in services)
    lb = stack.enter_context(HAProxy(f"listen www\n    bind {at(front)}\n    option httpchk GET /health\n{servers}"))
    ansible = Ansible(folder, ANSIBLE_DISPLAY_SKIPPED_HOSTS="false")
    write_inventory(ansible, services, lb, drain=not options.no_drain)

    has_canaries = not (options.own_play or options.no_drain)
    command = ("own_play.yml",) if options.own_play else ("site.yml", *CANARY * has_canaries)
    good, bad = roll_good_build(ansible, command, lb, front, services), ([], True)
    if has_canaries and good[1]:
        bad = roll_bad_build(ansible, command, front, services)
    print("", *good[0], *bad[0], sep="\n")
    return 0 if good[1] and bad[1] else 1


def roll_good_build(ansible, command, lb, front, services):
    """The lines of the summary, and whether all went well."""
    counts = {serving(lb)}

    def count_serving(stop):
        while not stop.wait(0.02):
            counts.add(serving(lb))

    with Load([front], PATHS) as load, background(count_serving):
        rolled = run_playbook(ansible, *command, "-e", "version=v2")
        if rolled:
            eventually(lambda: all(s.answer() == f"{s.name} v2" for s in services), "the new version", timeout=60)
    lines = [
        "The good build, v2",
        f"Requests sent:          {load.sent}",
        f"Requests failed:        {len(load.failures)}",
        f"Fewest servers serving: {min(counts)} of {len(NAMES)}",
    ]
    return lines + ["The playbook failed."] * (not rolled), rolled and not load.failures


def roll_bad_build(ansible, command, front, services):
    with Load([front], PATHS) as load:
        rolled = run_playbook(ansible, *command, "-e", "version=v3")
    reached = sorted(answer.split()[0] for answer in load.answers if answer.endswith("v3"))
    answers = sorted({str(Request(front).answer()) for _ in range(3 * len(NAMES))})
    lines = [
        "\nThe bad build, v3, which fails 60% of requests behind a green /health",
        f"It reached:             {', '.join(reached)}",
        f"It cost:                {len(load.failures)} of {load.sent} requests",
        f"Serving now:            {', '.join(answers)}",
    ]
    return lines, not rolled and answers == [f"{service.name} v2" for service in services]


def interrupt(number, _frame):
    # A second Ctrl-C must not cut the cleaning short.
    for each in SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--no-drain", action="store_true", help="leave the balancer out of it, and see requests fail")
    mode.add_argument("--own-play", action="store_true", help="use a plain `serial: 1` play and sluice.lb.haproxy")
    options = parser.parse_args()
    for number in SIGNALS:
        signal.signal(number, interrupt)
    with contextlib.ExitStack() as stack:
        return demonstrate(options, stack)


if __name__ == "__main__":
    sys.exit(main())
