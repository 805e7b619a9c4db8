"""Restarts both machines of a VRRP pair under load, again and again, and counts the requests that are lost."""

import argparse
import json
import sys

from support.ansible import Ansible
from support.routers import Site
from support.system import scratch


def roll(site, ansible):
    with site.load(clients=8) as load:
        files = {"rolling_hosts": "web", "rolling_tasks": "deploy.yml", "rolling_report": "report.json"}
        ansible.playbook("sluice.lb.rolling", variables=files)
    hosts = json.loads((ansible.folder / "report.json").read_text())["hosts"]
    return load["sent"], load["failures"], sum(host["lost_connections"] for host in hosts.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--preempt", action="store_true", help="let the master take its address back")
    parser.add_argument("--no-hold", action="store_true", help="without hold_connections, which loses requests")
    options, results = parser.parse_args(), []
    with Site() as site, scratch() as folder:
        for router in site.routers.values():
            router.configure(router.instance(interval=1, settings="" if options.preempt else "nopreempt"))
        ansible = Ansible(folder)
        site.start().write_inventory(ansible, hold_connections=not options.no_hold)
        for number in range(1, options.runs + 1):
            results.append(roll(site, ansible))
            sent, failures, reported = results[-1]
            print(f"Run {number}: {sent} requests, {len(failures)} lost, {reported} connections reported", flush=True)
        assert len(site.deploys.hosts) == 2 * options.runs
    clean = sum(not failures for _sent, failures, _reported in results)
    print(f"{clean} of {options.runs} runs lost none of {sum(sent for sent, *_ in results)} requests")
    return int(clean < options.runs and not options.no_hold)


if __name__ == "__main__":
    sys.exit(main())
