"""Debian's nginx before some web servers, driven by the recipe of docs/other-balancers.md as it is printed."""

import contextlib
import os
import re

import yaml

from support.ansible import LOCAL
from support.fleet import Deploys
from support.haproxy import at
from support.paths import BUILD, ROOT
from support.system import answers, daemon, eventually, free_address, scratch
from support.web import Web

VERSIONS = ("1.22", "1.26")
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/other-balancers.md").read_text(), re.DOTALL)
CONFIGURATION = """
daemon off;
pid {folder}/nginx.pid;
worker_processes 2;
events {{}}
http {{
    access_log off;
    {temporary}
    include {folder}/upstreams.conf;
    server {{
        listen {front};
        location / {{
            proxy_pass http://www;
            proxy_next_upstream off;
        }}
    }}
}}
"""


def example(start):
    return next(block for block in BLOCKS if block.startswith(start))


class NginxFleet(contextlib.ExitStack):
    def __init__(self, names=("web1", "web2"), version=VERSIONS[0]):
        super().__init__()
        self.webs, self.front, self._version = {name: Web(name) for name in names}, free_address(), version

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = folder = stack.enter_context(scratch())
            self.deploys, self.upstreams = stack.enter_context(Deploys()), folder / "upstreams.conf"
            lines = [f"server {at(stack.enter_context(web).address)} max_fails=0;\n" for web in self.webs.values()]
            self.upstreams.write_text(f"upstream www {{\n{''.join(lines)}}}\n")
            kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
            temporary = "".join(f"{kind}_temp_path {folder}/{kind};\n" for kind in kinds)
            self.configuration = folder / "nginx.conf"
            self.configuration.write_text(
                CONFIGURATION.format(folder=folder, front=at(self.front), temporary=temporary)
            )
            program = BUILD / "nginx" / self._version / "usr/sbin/nginx"
            (folder / "nginx").write_text(f'#!/bin/sh\nexec {program} -e {folder}/log -c {self.configuration} "$@"\n')
            (folder / "nginx").chmod(0o755)
            stack.enter_context(daemon([folder / "nginx"], folder / "log"))
            eventually(lambda: answers(self.front), "nginx to start")
            self.push(stack.pop_all())
        return self

    def write_inventory(self, ansible, **shared):
        printed = yaml.safe_load(example("# group_vars/web.yml, for nginx"))
        printed["sluice_balancers"][0]["server"] = "{{ address }}"
        web = {name: LOCAL | printed | {"address": at(web.address)} | shared for name, web in self.webs.items()}
        ansible.inventory(web=web, proxies={"proxy": LOCAL})
        recipe = example("# nginx.yml").replace("/etc/nginx/conf.d", str(self.folder)).replace("await 10", "await 3")
        ansible.write("nginx.yml", recipe.replace("/run/", f"{self.folder}/"))
        ansible.write("deploy.yml", [self.deploys.task])
        ansible.environment["PATH"] = f"{self.folder}{os.pathsep}{ansible.environment['PATH']}"

    def out(self):
        down = [line.split()[1] for line in self.upstreams.read_text().splitlines() if " down" in line]
        return [name for name, web in self.webs.items() if at(web.address) in down]
