"""Three web servers behind one HAProxy, and the haproxy module aimed at it."""

import contextlib

from support import modules
from support.haproxy import MASTER, HAProxy, at
from support.paths import DEFAULT_HAPROXY
from support.system import eventually, free_address
from support.waiting import Watched
from support.web import Request, Web

# `{extra}` is more lines for the backend, and `{options}` more words for each server.
WWW = """
listen www
    bind {front}
    option httpchk GET /health
    use-server web1 if {{ hdr(x-to) web1 }}
    use-server web2 if {{ hdr(x-to) web2 }}
    {extra}
    default-server inter 100 rise 2 fall 3 weight 10 {options}
    server web1 {web1} check
    server web2 {web2} check
    server web3 {web3} check
"""

# A second backend whose web1 tracks the first's.
TRACKING = """
listen ssl
    bind {side}
    server web1 {web1} track www/web1 {options}
"""


class Farm(contextlib.ExitStack):
    def __init__(self, proxies=WWW, binary=DEFAULT_HAPROXY, global_lines="", wrapper=(), mode=MASTER, **fields):
        super().__init__()
        self.front, self.side = free_address(), free_address()
        self.webs = self.web1, self.web2, self.web3 = Web("web1"), Web("web2"), Web("web3")
        addresses = {web.name: at(web.address) for web in self.webs} | {"front": at(self.front), "side": at(self.side)}
        self._fields = {"extra": "", "options": ""} | addresses | fields
        self.lb = HAProxy(self.render(proxies), binary, global_lines, wrapper, mode)

    def render(self, proxies):
        return proxies.format(**self._fields)

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            for part in (*self.webs, self.lb):
                stack.enter_context(part)
            self.await_checks()
            self.push(stack.pop_all())
        return self

    def await_checks(self):
        eventually(lambda: all("/" not in row["status"].split("(")[0] for row in self.lb.stats().values()), "checks")

    def start(self, module="haproxy", launch=modules.Running, **arguments):
        """Start a task on web1. An argument of None is left out."""
        defaults = {"socket": self.lb.socket} | ({"host": "web1"} if module == "haproxy" else {})
        return launch(module, {k: v for k, v in (defaults | arguments).items() if v is not None})

    def watch(self, **arguments):
        """Start a task that can show it is still waiting."""
        return self.start(launch=Watched, **arguments)

    def run(self, module="haproxy", **arguments):
        return self.start(module, **arguments).result()

    def request(self, path="/hold", to="web1", address=None):
        """A request that has reached its server. Its client stays until the farm ends."""
        web = getattr(self, to)
        before = web.requests
        request = Request(address or self.front, path, {"x-to": to})
        self.callback(request.close)
        eventually(lambda: web.requests > before, "the request to arrive")
        return request

    def await_admin(self, state, server="www/web1"):
        eventually(lambda: self.lb.admin(server) == state, f"{server} to be {state}")


def reload(farm, **arguments):
    return farm.run("haproxy_reload", **arguments)


def edit(farm, old, new):
    file = farm.lb.folder / "haproxy.cfg"
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
