"""Out-and-back cycles under load, with reloads at random. Exits non-zero on a failed request or a false ok.

Each cycle drains a server, kills it, and starts it again only after the task that enables it has seen it dead.
"""

import argparse
import contextlib
import random
import sys
import threading
import time

from support.farm import Farm
from support.haproxy import saved_state
from support.load import Load

PROXIES = """
defaults
    mode http
    timeout connect 5s
    timeout client 1m
    timeout server 1m
    # Without this a check times out with its interval, and a busy machine would mark healthy servers down.
    timeout check 5s
    # A retry would hide a request that was sent to a dead server.
    retries 0
    load-server-state-from-file global
    default-server check inter 50 rise 2 fall 3
listen http
    bind {front}
    option idle-close-on-response
    option httpchk GET /health
    server web1 {web1}
    server web2 {web2}
    server web3 {web3}
listen tcp
    bind {side}
    mode tcp
    server web1 {web1}
    server web2 {web2}
    server web3 {web3}
"""


@contextlib.contextmanager
def reloading(lb, chance):
    stop, reloads = threading.Event(), []

    def loop():
        while not stop.wait(chance.uniform(0.2, 6)):
            lb.reload()
            reloads.append(time.monotonic())

    thread = threading.Thread(target=loop)
    thread.start()
    try:
        yield reloads
    finally:
        stop.set()
        thread.join()


def cycle(farm, web, chance):
    """Yields what went wrong."""
    state_file = farm.lb.folder / "state"
    common = {"host": web.name, "master_socket": farm.lb.master_socket, "state_file": str(state_file), "wait": True}
    out = farm.run(state="disabled", wait_connections=True, min_available=2, **common)
    if out.get("failed") or not out["drained"]:
        yield f"not drained: {out.get('msg') or out['warnings']}"
    elif web.in_flight or saved_state(state_file, f"tcp/{web.name}").get("srv_admin_state") != "1":
        yield f"false ok: {web.name} was not out and empty"
    web.stop()
    time.sleep(chance.uniform(0, 0.1))
    enabling = farm.watch(state="enabled", **common)
    try:
        enabling.still_waiting(times=chance.randint(1, 6))
    except AssertionError:
        yield f"false ok: the task that enables {web.name} ended while it was dead"
    web.start()
    if (back := enabling.result()).get("failed"):
        yield f"not enabled: {back['msg']}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, problems, began = random.Random(options.seed), [], time.monotonic()
    with (
        Farm(PROXIES, global_lines="server-state-file {folder}/state") as farm,
        Load([farm.front], ["/", "/sleep/0.05", "/sleep/0.2"]) as http,
        Load([farm.front], ["/", "/sleep/0.1"], keep_alive=True) as keep_alive,
        Load([farm.side], ["/sleep/0.3", "/sleep/0.5", "/sleep/1"]) as tcp,
        reloading(farm.lb, random.Random(options.seed)) as reloads,
    ):
        for number in range(options.cycles):
            for problem in cycle(farm, farm.webs[number % 3], chance):
                problems.append(problem)
                print(f"cycle {number}: {problem}", flush=True)
    print(f"{options.cycles} cycles and {len(reloads)} reloads in {time.monotonic() - began:.0f} s")
    print(f"tasks that failed or gave a false ok: {len(problems)}")
    for name, load in {"HTTP": http, "keep-alive": keep_alive, "TCP": tcp}.items():
        print(f"{name}: {load.sent} requests, {len(load.failures)} failed", *load.failures[:10], sep="\n  ")
    return bool(problems or http.failures or keep_alive.failures or tcp.failures)


sys.exit(main())
