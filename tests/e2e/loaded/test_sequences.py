"""Random tasks and reloads, against a model of what clients should find."""

import os
import random
import ssl
import subprocess
from functools import partial

import pytest

from support.certificates import Issued, root
from support.modules import failed, ok

MAP, ACL, CERT = "haproxy_map", "haproxy_acl", "haproxy_cert"
KEYS, ADDRESSES = list("abcd"), [f"10.0.0.{host}" for host in range(4)]
# Each site's file, and the list or folder that has it.
SITES = {"x.test": ("x.pem", "crt.list"), "y.test": ("certs/y.pem", "certs"), "z.test": ("z.pem", "crt.list")}
# A round has each kind of step once, in a random order. SEQUENCE_ROUNDS=50 searches further.
ROUNDS = int(os.environ.get("SEQUENCE_ROUNDS", "1"))


class Sequence:
    def __init__(self, make_edge):
        first = Issued("z.test")
        texts = {
            "z.pem": first.leaf + first.chain,
            "z.pem.key": first.key,
            "crt.list": "{files}/www.pem\n{files}/z.pem\n",
        }
        texts |= {"map": "a v0\nb v0\n", "acl": "10.0.0.0\n10.0.0.1\n"}
        self.edge = make_edge(texts, match=("map_str", "ip"))
        # Each version gets a sequence of its own, and the same one on every run.
        self.random = random.Random(str(self.edge.lb.version))
        self.entries = {MAP: dict.fromkeys(KEYS[:2], "v0"), ACL: dict.fromkeys(ADDRESSES[:2], "blocked")}
        self.sites = {"z.test": first.der}

    def change_entries(self, module, way):
        keys = self.random.sample(KEYS if module == MAP else ADDRESSES, self.random.randrange(4))
        given = {key: f"v{self.random.randrange(3)}" if module == MAP else "blocked" for key in keys}
        text = "".join(f"{key} {value}\n" if module == MAP else f"{key} ; {value}\n" for key, value in given.items())
        had = self.entries[module]
        task, wanted = {
            "present": ({"content": text}, had | given),
            "absent": ({"content": text, "state": "absent"}, {key: had[key] for key in had if key not in given}),
            "exclusive": ({"content": text, "exclusive": True}, given),
            "edit the file": ({}, given),
        }[way]
        if way == "edit the file":
            (self.edge.map if module == MAP else self.edge.acl).write_text(text)
        if had and not given and way in ("exclusive", "edit the file"):
            failed(self.edge.run(module, **task), "allow_empty")
            task["allow_empty"] = True
        ok(self.edge.run(module, **task))
        self.entries[module] = wanted

    def give_a_bad_entry(self):
        failed(self.edge.run(ACL, entries=[*ADDRESSES, "typo"], exclusive=self.random.random() < 0.5), "typo")

    def change_a_certificate(self, way):
        site = self.random.choice(list(self.sites if way in ("bare", "absent") and self.sites else SITES))
        new, (name, where) = Issued(site), SITES[site]
        task = {"path": f"{self.edge.files}/{name}", "crt_list": f"{self.edge.files}/{where}"}
        if way == "absent":
            ok(self.edge.run(CERT, **task, state="absent"))
            self.sites.pop(site, None)
        elif way == "wrong chain":
            failed(self.edge.run(CERT, **task, content=new.leaf + root().leaf + new.key), "allow_unverified")
        else:
            chain = "" if way == "bare" and site in self.sites else new.chain
            given = (
                {"content": new.leaf + chain, "key_content": new.key}
                if way == "two"
                else {"content": new.key + new.leaf + chain}
            )
            ok(self.edge.run(CERT, **task, **given))
            self.sites[site] = new.der

    def reload(self):
        before = self.edge.holdings()
        self.edge.reload()
        assert self.edge.holdings() == before

    def steps(self):
        ways = ["present", "absent", "exclusive", "edit the file"]
        steps = [partial(self.change_entries, module, way) for module in (MAP, ACL) for way in ways]
        steps += [partial(self.change_a_certificate, way) for way in ("whole", "two", "bare", "wrong chain", "absent")]
        steps = [*steps, self.give_a_bad_entry, self.reload, self.reload] * ROUNDS
        return [*self.random.sample(steps, len(steps)), self.reload]

    def served(self, site):
        try:
            return self.edge.served(site)
        except ssl.SSLCertVerificationError:
            return None

    def check(self):
        expected = dict.fromkeys(KEYS + ADDRESSES, "none") | self.entries[MAP] | self.entries[ACL]
        assert {key: self.edge.answer(key) for key in expected} == expected
        assert {site: self.served(site) for site in SITES} == dict.fromkeys(SITES) | self.sites
        in_files = [path.read_text().splitlines() for path in (self.edge.map, self.edge.acl)]
        assert [self.edge.live("map"), self.edge.live("acl")] == in_files


@pytest.mark.every_haproxy
def test_haproxy_and_its_files_agree_and_the_configuration_loads(make_edge, haproxy):
    sequence = Sequence(make_edge)
    for step in sequence.steps():
        step()
        sequence.check()
        subprocess.run([haproxy, "-c", "-q", "-f", sequence.edge.lb.folder / "haproxy.cfg"], check=True)
