"""CA files and CRLs, as clients with certificates find them."""

import ssl
import subprocess
from socket import AF_UNIX, socket

import pytest

from support.certificates import Issued, root
from support.edge import PROXIES
from support.modules import ok

CERT = "haproxy_cert"
MUTUAL = PROXIES.replace("ssl crt", "ssl verify required ca-file ca.pem crl-file crl.pem crt")


class Mutual:
    """Trusts the authority `first`, which has issued the clients `a` and `b`. `c` is of `second`."""

    def __init__(self, make_edge, folder, texts=(), revoked=()):
        self.first, self.second = Issued(title="First"), Issued(title="Second", kind="ed25519")
        issuers = {"a": self.first, "b": self.first, "c": self.second}
        self.clients, self._contexts = {name: Issued(name, issuer=issuer) for name, issuer in issuers.items()}, {}
        for name, client in self.clients.items():
            (folder / name).write_text(client.leaf + client.key)
            self._contexts[name] = context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(cadata=root().leaf)
            context.load_cert_chain(folder / name)
        own = {
            "ca.pem": self.first.leaf,
            "crl.pem": self.first.crl(*revoked, days=(-2, 9)) + self.second.crl(days=(-2, 9)),
        }
        self.edge = make_edge(own | dict(texts), proxies=MUTUAL, global_lines="ca-base {files}")

    def served(self, client, name="www.test"):
        """The certificate that this client gets, if it gets an answer."""
        with socket(AF_UNIX) as plain:
            plain.settimeout(20)
            plain.connect(str(self.edge.files / "tls.sock"))
            try:
                with self._contexts[client].wrap_socket(plain, server_hostname=name) as connection:
                    connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
                    return connection.recv(100) and connection.getpeercert(binary_form=True)
            except (ssl.SSLError, ConnectionError):
                return None

    def admitted(self):
        return "".join(name for name in self.clients if self.served(name))

    def crls(self, *names, more=(), **times):
        serials = [self.clients[name].signed.serial_number for name in names]
        return self.first.crl(*serials, *more, **times) + self.second.crl()


CA, CRL = {"path": "ca.pem", "type": "ca_file"}, {"path": "crl.pem", "type": "crl_file"}


@pytest.mark.needs_haproxy(since="3.2")
def test_authorities_come_and_go_and_clients_are_revoked(make_edge, folder):
    site = Mutual(make_edge, folder)
    for task, expected in [
        (CA | {"content": site.first.leaf + site.second.leaf}, "abc"),
        (CRL | {"content": site.crls("b")}, "ac"),
        (CA | {"content": site.second.leaf, "allow_unverified": True}, "c"),
    ]:
        results = [ok(site.edge.run(CERT, **task)) for _ in range(2)]
        assert [(each["changed"], each["loaded"]) for each in results] == [(True, True), (False, True)]
        assert site.admitted() == expected
    new = Issued("www.test")
    ok(site.edge.run(CERT, content=new.pem))
    assert site.edge.now_and_after_a_reload(lambda: (site.admitted(), site.served("c"))) == ("c", new.der)
    (site.edge.files / "ca.pem").write_text(site.first.leaf + site.second.leaf)
    assert ok(site.edge.run(CERT, **CA))["changed"]
    assert site.edge.now_and_after_a_reload(site.admitted) == "ac"


@pytest.mark.needs_haproxy(since="3.2")
def test_what_would_lock_clients_out_is_refused(make_edge, folder):
    site, namesake = Mutual(make_edge, folder), Issued(title="First")
    for task, content, cause in [
        (CA, site.second.leaf, "no longer trusts /CN=First"),
        (CA, namesake.leaf, "no longer trusts /CN=First"),
        (CA, site.first.leaf + site.first.key, "private key"),
        (CA, site.crls(), "no certificate"),
        (CA | {"state": "absent"}, None, "takes no"),
        (CA | {"path": "typo.pem"}, site.first.leaf, "as a CA file"),
        (CRL, site.first.leaf, "no CRL"),
        (CRL, site.second.crl(), "no CRL of /CN=First"),
        (CRL, namesake.crl(), "has not signed it"),
        (CRL, site.crls(days=(-1.5, -1)), "has expired"),
        (CRL, site.crls(days=(1, 9)), "not valid yet"),
        (CRL, site.crls(days=(-3, 9)), "older than the loaded"),
    ]:
        site.edge.refuses(CERT, cause, content=content, **task)
    site.edge.configure(MUTUAL.replace("crl.pem", "ca.pem"))
    site.edge.refuses(CERT, "as `crl-file` too", content=site.first.leaf + site.second.leaf, **CA)
    site.edge.configure(MUTUAL)
    full = ["strace", "-o", "/dev/null", "-e", "inject=fsync:error=ENOSPC"]
    site.edge.refuses(CERT, "No space left", wrapper=full, content=site.crls("a"), **CRL)
    assert site.edge.now_and_after_a_reload(site.admitted) == "ab"


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(before="3.2")
def test_an_older_haproxy_gets_a_crl_by_a_reload(make_edge, folder):
    site = Mutual(make_edge, folder)
    task = CRL | {"content": site.crls("b")}
    site.edge.refuses(CERT, "cannot safely change", "allow_unloaded", **task)
    assert not ok(site.edge.run(CERT, **task, allow_unloaded=True))["loaded"]
    site.edge.reload()
    assert site.admitted() == "a"


@pytest.mark.needs_haproxy(since="2.5", before="3.2")
def test_a_renewal_that_haproxy_would_only_pretend_is_refused(make_edge, folder):
    site = Mutual(make_edge, folder)
    site.edge.lb.cli(f"set ssl crl-file {site.edge.files}/crl.pem <<\n{site.crls()}")
    assert "Success" in site.edge.lb.cli(f"commit ssl crl-file {site.edge.files}/crl.pem")
    site.edge.refuses(CERT, "would not serve a new one", content=Issued("www.test").pem)


@pytest.mark.needs_haproxy(since="3.2")
@pytest.mark.parametrize("revoked", [400, 2000])
def test_a_long_crl(make_edge, folder, revoked):
    site = Mutual(make_edge, folder, revoked=range(1, revoked))
    task = CRL | {"content": site.crls("b", more=range(1, revoked)), "allow_unloaded": True}
    is_loaded = revoked < 500
    results = [ok(site.edge.run(CERT, **task)) for _ in range(2)]
    assert [(each["changed"], each["loaded"]) for each in results] == [(True, is_loaded), (False, is_loaded)]
    assert site.admitted() == ("a" if is_loaded else "ab")
    site.edge.reload()
    assert site.admitted() == "a"


@pytest.mark.needs_haproxy(since="3.2")
def test_a_crl_of_version_1_from_openssl_ca(make_edge, folder):
    site = Mutual(make_edge, folder)
    (folder / "first").write_text(site.first.leaf + site.first.key)
    (folder / "index").touch()
    (folder / "conf").write_text("[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=9\n")
    command = ["openssl", "ca", "-config", "conf", "-cert", "first", "-keyfile", "first"]
    subprocess.run([*command, "-revoke", "b"], cwd=folder, check=True, capture_output=True)
    crl = subprocess.run([*command, "-gencrl"], cwd=folder, check=True, capture_output=True, text=True).stdout
    ok(site.edge.run(CERT, content=crl + site.second.crl(), **CRL))
    assert "Version 1" in site.edge.lb.cli(f"show ssl crl-file {site.edge.files}/crl.pem")
    assert site.edge.now_and_after_a_reload(site.admitted) == "a"


@pytest.mark.needs_haproxy(since="3.2")
def test_certificates_of_one_name_keep_their_order(make_edge, folder):
    site = Mutual(make_edge, folder, {"certs/z.pem": Issued("a.test", "www.test").pem})
    ok(site.edge.run(CERT, content=site.crls("b"), **CRL))
    assert site.edge.now_and_after_a_reload(lambda: site.served("a")) == site.edge.www.der


@pytest.mark.needs_haproxy(since="3.2")
def test_the_crl_of_an_intermediate_that_only_clients_send_is_needed(make_edge, folder):
    site = Mutual(make_edge, folder)
    issuer = Issued(title="Issuing", issuer=site.first)
    (folder / "c").write_text(Issued("c", issuer=issuer).pem)
    site._contexts["c"].load_cert_chain(folder / "c")
    ok(site.edge.run(CERT, content=site.crls() + issuer.crl(), **CRL))
    assert site.admitted() == "abc"
    site.edge.refuses(CERT, "no CRL of /CN=Issuing", content=site.crls(), **CRL)
    site.edge.refuses(CERT, "older than the loaded", content=site.crls() + issuer.crl(days=(-3, 9)), **CRL)
    assert site.edge.now_and_after_a_reload(site.admitted) == "abc"


@pytest.mark.needs_haproxy(since="3.2")
def test_a_crl_is_replaced_under_each_of_its_names(make_edge, folder):
    site = Mutual(make_edge, folder)
    (site.edge.files / "link.pem").symlink_to("crl.pem")
    other = "    bind {files}/other.sock ssl verify required ca-file ca.pem crl-file link.pem crt {files}/default.pem\n"
    site.edge.configure(MUTUAL + other)
    site.edge.reload()
    task = CRL | {"path": "link.pem", "content": site.crls("b")}
    assert [ok(site.edge.run(CERT, **task))["changed"] for _ in range(2)] == [True, False]
    assert site.edge.now_and_after_a_reload(site.admitted) == "a"
