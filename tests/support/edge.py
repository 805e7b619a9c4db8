"""An HAProxy with a map, an ACL and certificates, which answers requests from them by itself."""

import contextlib
import itertools
import re
import threading
from pathlib import Path
from socket import AF_UNIX, socket

from support import modules
from support.certificates import Issued, served
from support.haproxy import HAProxy
from support.system import eventually, scratch

PROXIES = """
frontend edge
    bind {files}/http.sock
    bind {files}/tls.sock ssl crt {files}/default.pem crt-list {files}/crt.list crt {files}/certs/
    http-request return status 403 if {{ req.fhdr(key) -m {acl} -f {files}/acl }}
    http-request return status 200 content-type text/plain lf-string "%[req.fhdr(key),{map}({files}/map,{default})]"
"""
PATHS = {"haproxy_map": "map", "haproxy_acl": "acl", "haproxy_cert": "www.pem"}


class Edge(contextlib.ExitStack):
    """`texts` are the first contents of files. `proxies` may use `{files}`, and so may a wrapper's words."""

    def __init__(self, binary, texts=(), match=("map_str", "str"), proxies=PROXIES, wrapper=(), **options):
        super().__init__()
        self.www = Issued("www.test")
        self._texts = {"map": "", "acl": "", "crt.list": "{files}/www.pem\n", "www.pem": self.www.pem}
        self._texts |= {"default.pem": Issued("default.test").pem, "certs/m.pem": Issued("m.test").pem} | dict(texts)
        self._proxies, self._match, self._wrapper, self._options = proxies, match, wrapper, options | {"binary": binary}

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.files = stack.enter_context(scratch())
            self.map, self.acl, self.pem = (self.files / name for name in PATHS.values())
            for name, text in self._texts.items():
                path = self.files / name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(text if isinstance(text, bytes) else self._filled(text).encode())
            self._options["global_lines"] = self._filled(self._options.get("global_lines", ""))
            wrapper = [self._filled(word) for word in self._wrapper]
            self.lb = stack.enter_context(HAProxy(self._formatted(self._proxies), wrapper=wrapper, **self._options))
            self.push(stack.pop_all())
        return self

    def _filled(self, text):
        return text.replace("{files}", str(self.files))

    def _formatted(self, proxies):
        default = 0 if self._match[0].endswith("_int") else "none"
        return proxies.format(files=self.files, map=self._match[0], acl=self._match[1], default=default)

    def configure(self, proxies):
        self.lb.configure(self._formatted(proxies))

    def start(self, module, wrapper=(), **arguments):
        given = {"socket": self.lb.socket, "path": str(self.files / PATHS[module])} | arguments
        return modules.Running(module, given, wrapper)

    def run(self, module, wrapper=(), **arguments):
        return self.start(module, wrapper, **arguments).result()

    def info(self, *include):
        return modules.run("haproxy_info", {"socket": self.lb.socket, "include": list(include)})

    def live(self, kind="map"):
        rows = self.lb.cli(f"show {kind} {self.files / kind}").split("\n")
        return [row.split(" ", 1)[1] for row in rows if row]

    def answer(self, key):
        """What the map gives a request, or `blocked`."""
        with socket(AF_UNIX) as connection:
            connection.settimeout(20)
            connection.connect(str(self.files / "http.sock"))
            connection.sendall(f"GET / HTTP/1.0\r\nkey: {key}\r\n\r\n".encode())
            head, body = b"".join(iter(lambda: connection.recv(1 << 16), b"")).decode().split("\r\n\r\n")
        return "blocked" if " 403 " in head else body

    def reload(self):
        """Returns once the old worker is gone, so that only the new one can answer a client."""
        old = Path(f"/proc/{self.lb.pid}")
        self.lb.reload()
        eventually(lambda: not old.exists(), "the old worker to end")

    def now_and_after_a_reload(self, probe):
        """What a client finds, which must be the same both times."""
        found = probe()
        self.reload()
        assert probe() == found
        return found

    def answers(self, *keys):
        return self.now_and_after_a_reload(lambda: [self.answer(key) for key in keys])

    def served(self, name="www.test"):
        return served(self.files / "tls.sock", name)

    def holdings(self):
        """All that HAProxy has loaded."""
        names = sorted(line for line in self.lb.cli("show ssl cert").splitlines() if line.startswith(("/", "*")))
        listed = sorted(self.lb.cli(f"show ssl crt-list {self.files}/crt.list").replace("\0", "").splitlines())
        # From 3.2 HAProxy names the files of a certificate, but not of one that was made at run time.
        shown = [re.sub(r"\w+ filename: .*\n", "", self.lb.cli(f"show ssl cert {name}")) for name in names]
        return self.live("map"), self.live("acl"), listed, shown

    def on_disk(self):
        return {path: path.read_bytes() for path in self.files.rglob("*") if path.is_file()}

    def assert_a_reload_changes_nothing(self):
        before = self.holdings()
        self.lb.reload()
        assert self.holdings() == before

    def refuses(self, module, *phrases, **arguments):
        before = self.holdings(), self.on_disk()
        result = modules.failed(self.run(module, **arguments), *phrases)
        assert (result["changed"], self.holdings(), self.on_disk()) == (False, *before)
        return result

    def killed_runs(self, module, **arguments):
        """Runs a task again and again, killed before a later one of its steps each time. Yields after each kill."""
        for call in ("connect", "fsync"):
            for number in itertools.count(1):
                killer = ["strace", "-o", "/dev/null", "-e", f"inject={call}:signal=KILL:when={number}"]
                task = self.start(module, killer, **arguments)
                said = task.process.communicate(timeout=60)[0]
                task.kill()
                yield
                if said:
                    break


@contextlib.contextmanager
def hammering(probe, threads=2):
    """Calls `probe` without pause, and collects what it returns or raises."""
    stop, seen = threading.Event(), []

    def client():
        while not stop.is_set():
            try:
                seen.append(probe())
            except (OSError, ValueError) as error:
                seen.append(repr(error))

    clients = [threading.Thread(target=client) for _ in range(threads)]
    for thread in clients:
        thread.start()
    try:
        yield seen
    finally:
        stop.set()
        for thread in clients:
            thread.join()
