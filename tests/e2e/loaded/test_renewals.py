"""A client that verified before a renewal verifies after it, and after the next reload."""

import base64
import re
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import PrivateFormat
from cryptography.x509.oid import AuthorityInformationAccessOID, ExtendedKeyUsageOID

from support.certificates import Issued, handshake, intermediate, root
from support.edge import PROXIES
from support.modules import ok

CERT = "haproxy_cert"
PLAIN = {"crt.list": "{files}/default.pem\n"}


def renew(edge, new, **task):
    """It takes one change, and is then served for good."""
    assert [ok(edge.run(CERT, **task))["changed"] for _ in range(2)] == [True, False]
    assert edge.now_and_after_a_reload(edge.served) == new.der


def with_key_file(make_edge, way):
    old = Issued("www.test")
    texts = {"www.pem": old.leaf + old.chain, "private/site.key": old.key}
    lists = {
        "crt-list": "{files}/www.pem [alpn h2 key private/site.key]\n",
        "ssl-f-use": PLAIN["crt.list"],
        "crt-store": "@web/site\n",
    }
    proxies = {
        "crt-list": PROXIES,
        "ssl-f-use": PROXIES.replace("tls.sock", "other.sock")
        + "frontend used\n bind {files}/tls.sock ssl\n ssl-f-use crt {files}/www.pem key private/site.key\n",
        "crt-store": "crt-store web\n crt-base {files}\n load crt www.pem key site.key alias site\n" + PROXIES,
    }
    options = {"global_lines": "key-base {files}/private", "wrapper": ["env", "-C", "{files}"]}
    edge = make_edge(texts | {"crt.list": lists[way]}, proxies=proxies[way], **options)
    key = edge.files / "private/site.key"
    key.chmod(0o600)
    edge.pem.chmod(0o644)
    return edge, key


def assert_both_files_are_renewed(edge, key):
    new = Issued("www.test")
    renew(edge, new, content=new.key + new.leaf + new.chain)
    files = [(path.read_text(), path.stat().st_mode & 0o777) for path in (edge.pem, key)]
    assert files == [(new.leaf + new.chain, 0o644), (new.key, 0o600)]


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="3.0")
@pytest.mark.parametrize("way", ["crt-list", "crt-store"])
def test_a_key_file_that_a_line_names_is_renewed_too(make_edge, way):
    assert_both_files_are_renewed(*with_key_file(make_edge, way))


@pytest.mark.needs_haproxy(since="3.2")
def test_a_key_file_that_ssl_f_use_names_is_renewed_too(make_edge):
    assert_both_files_are_renewed(*with_key_file(make_edge, "ssl-f-use"))


@pytest.mark.needs_haproxy(since="3.0")
def test_a_key_and_its_certificate_never_part(make_edge):
    (edge, key), new = with_key_file(make_edge, "crt-list"), Issued("www.test")
    second_fails = ["strace", "-o", "/dev/null", "-e", "inject=fsync:error=ENOSPC:when=3"]
    edge.refuses(CERT, "No space left", str(edge.pem), wrapper=second_fails, content=new.pem)
    killed = edge.start(CERT, ["strace", "-o", "/dev/null", "-e", "inject=fsync:signal=KILL:when=3"], content=new.pem)
    killed.process.wait(60)
    killed.kill()
    assert (key.read_text(), new.leaf in edge.pem.read_text()) == (new.key, False)
    edge.pem.write_text(edge.pem.read_text() + new.key)
    renew(edge, new, content=new.pem)
    assert "PRIVATE KEY" not in edge.pem.read_text()
    with (edge.files / "crt.list").open("a") as listing:
        listing.write(f"{edge.files}/twin.pem [key {key}]\n")
    edge.refuses(CERT, "twin.pem has its key in", content=Issued("www.test").pem)


@pytest.mark.needs_haproxy(since="3.0")
def test_a_new_certificate_whose_line_names_a_key_file(edge):
    new, path, key = Issued("new.test"), edge.files / "new.pem", edge.files / "new.secret"
    edge.pem.chmod(0o640)
    (edge.files / "crt.list").write_text(f"{edge.pem}\n{path} [key {key}]\n")
    edge.refuses(CERT, "set crt_list", path=str(path), content=new.pem)
    ok(edge.run(CERT, path=str(path), content=new.pem, crt_list=f"{edge.files}/crt.list"))
    assert (key.read_text(), key.stat().st_mode & 0o777) == (new.key, 0o640)
    assert edge.now_and_after_a_reload(lambda: edge.served("new.test")) == new.der


def test_certbots_two_files(edge, folder):
    new = Issued("www.test")
    (folder / "fullchain.pem").write_text(new.leaf + new.chain)
    (folder / "privkey.pem").write_text(new.key)
    edge.refuses(CERT, "does not match", content=new.leaf, key_content=edge.www.key)
    edge.refuses(CERT, "no private key", content=new.leaf, key_content=new.chain)
    edge.refuses(CERT, "need content or src", key_content=new.key)
    renew(edge, new, src=f"{folder}/fullchain.pem", key_src=f"{folder}/privkey.pem", remote_src=True)


@pytest.mark.parametrize("kind", ["ec", "rsa", "p521"])
def test_the_old_chain_is_kept_if_it_has_signed_the_new_certificate(make_edge, kind):
    issuer = Issued(title="Issuer", issuer=root(), kind=kind)
    edge, new = make_edge({"www.pem": Issued("www.test", issuer=issuer).pem}), Issued("www.test", issuer=issuer)
    stranger = Issued("www.test")
    edge.refuses(CERT, "without its chain", content=stranger.leaf + stranger.key)
    renew(edge, new, content=new.leaf + new.key)


def test_what_verifying_clients_would_reject_is_refused(edge, folder):
    namesake = Issued("www.test", issuer=Issued(title="Test Intermediate", issuer=root()))
    lapsed = Issued("www.test", issuer=Issued(title="Lapsed", issuer=root(), days=(-9, -1)))
    other_root = Issued(title="Staging Root")
    staging = Issued("www.test", issuer=Issued(title="Staging", issuer=other_root))
    for content, cause in [
        (namesake.leaf + namesake.key, "without its chain"),
        (namesake.leaf + intermediate().leaf + namesake.key, "no certificate of its chain has signed it"),
        (edge.www.leaf + root().leaf + edge.www.key, "no certificate of its chain has signed it"),
        (lapsed.pem, "has expired"),
        (staging.pem, "leads to /CN=Staging Root"),
        (Issued("other.test").pem, "no longer good for www.test"),
    ]:
        edge.refuses(CERT, cause, "allow_unverified", content=content)
        ok(edge.run(CERT, content=content, allow_unverified=True, _ansible_check_mode=True))
    (folder / "roots").write_text(root().leaf + other_root.leaf)
    ok(edge.run(CERT, ["env", f"SSL_CERT_FILE={folder}/roots"], content=staging.pem, _ansible_check_mode=True))
    renew(edge, namesake, content=namesake.pem)


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_chain_must_reach_the_old_root(make_edge, on_disk):
    issuer = Issued(title="Issuer", issuer=intermediate())
    old, new = Issued("www.test", issuer=issuer), Issued("www.test", issuer=issuer)
    edge = make_edge({"www.pem": old.pem + issuer.chain})
    foreign = Issued("www.test", issuer=Issued(title="Issuer", issuer=Issued(title="Other Root")))

    def task(content):
        if on_disk:
            edge.pem.write_text(content)
        return {} if on_disk else {"content": content}

    edge.refuses(CERT, "leads to /CN=Test Intermediate", **task(new.pem))
    edge.refuses(CERT, "leads to /CN=Other Root", **task(foreign.pem + issuer.chain))
    renew(edge, new, **task(new.pem + root().leaf + issuer.chain))


def test_a_root_that_was_made_anew_under_its_old_name_is_another(make_edge):
    def issued(issuer):
        key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(issuer.signed.public_key())
        return Issued("www.test", issuer=issuer, extensions=[key_id])

    edge, new = make_edge({"www.pem": issued(root()).pem}), issued(root())
    edge.refuses(CERT, "leads to /CN=Test Root", content=issued(Issued(title="Test Root")).pem)
    renew(edge, new, content=new.pem)


def test_a_chain_from_issuers_chain_path_needs_no_copy(make_edge):
    key_id = b"an issuer's key"
    issuer = Issued(title="Issuer", issuer=root(), extensions=[x509.SubjectKeyIdentifier(key_id)])
    named = [x509.AuthorityKeyIdentifier(key_id, None, None)]
    old, new = (Issued("www.test", issuer=issuer, extensions=named) for _ in range(2))
    texts = {"www.pem": old.leaf + old.key, "issuers/one.pem": issuer.leaf}
    edge, stranger = make_edge(texts, global_lines="issuers-chain-path {files}/issuers"), Issued("www.test")
    edge.refuses(CERT, "allow_unverified", content=stranger.leaf + stranger.key)
    renew(edge, new, content=new.leaf + new.key)


def test_a_renewal_keeps_the_addresses_and_the_purposes_that_are_used(make_edge):
    def issued(*purposes):
        return Issued("www.test", "192.0.2.1", "2001:db8::1", extensions=[x509.ExtendedKeyUsage(purposes)])

    server, client = ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH
    presenting = PROXIES + "backend out\n server one 127.0.0.1:9 ssl verify none crt {files}/www.pem\n"
    edge, new = make_edge({"www.pem": issued(server, client).pem}, proxies=presenting), issued(server)
    edge.refuses(CERT, "good for 192.0.2.1", "2001:db8::1", content=Issued("www.test").pem)
    edge.refuses(CERT, "good for serverAuth", content=issued(client).pem)
    edge.refuses(CERT, "good for clientAuth", content=new.pem)
    edge.configure(PROXIES)
    renew(edge, new, content=new.pem)


def test_any_certificate_may_replace_a_placeholder(make_edge):
    edge, new = make_edge({"www.pem": (it := Issued(title="localhost")).leaf + it.key}), Issued("www.test")
    renew(edge, new, content=new.pem)


@pytest.mark.every_haproxy
def test_stapling_goes_on(make_edge):
    old, behind, new, newer = Issued("www.test"), Issued("www.test", "b.test"), Issued("www.test"), Issued("www.test")
    texts = {"www.pem": old.pem, "www.pem.ocsp": old.ocsp_response(), "www.pem.issuer": old.chain}
    edge = make_edge(texts | {"certs/b.pem": behind.pem, "certs/b.pem.ocsp": behind.ocsp_response()})

    def stapled():
        said = [handshake(edge.files / "tls.sock", name, "-status") for name in ("www.test", "b.test")]
        return ["Cert Status: good" in each for each in said]

    (edge.files / "www.pem.ocsp").write_bytes(new.ocsp_response())
    assert "warnings" not in ok(edge.run(CERT, content=new.pem))
    assert edge.now_and_after_a_reload(stapled) == [True, True]

    strict = Issued("www.test", extensions=[x509.TLSFeature([x509.TLSFeatureType.status_request])])
    edge.refuses(CERT, "must be stapled", content=strict.pem)
    [warning] = ok(edge.run(CERT, content=newer.pem))["warnings"]
    assert ("www.pem.ocsp is not the OCSP response" in warning, stapled()) == (True, [False, True])
    edge.lb.cli(f"set ssl ocsp-response {base64.b64encode(newer.ocsp_response()).decode()}")
    assert stapled() == [True, True]

    (edge.files / "www.pem.issuer").write_text(root().leaf)
    edge.refuses(CERT, "www.pem.issuer is not the issuer", content=new.pem)


@pytest.mark.needs_haproxy(since="2.5")
def test_a_response_that_comes_after_its_certificate_is_loaded(edge):
    def run_with(response):
        (edge.files / "www.pem.ocsp").write_bytes(response)
        return [ok(edge.run(CERT))["changed"] for _ in range(2)]

    def stapled():
        return re.findall("This Update: .*", handshake(edge.files / "tls.sock", "www.test", "-status"))

    assert run_with(edge.www.ocsp_response(days=(-3, -2))) == [False, False]
    assert run_with(edge.www.ocsp_response(days=(-2, 1))) == [True, False]
    [first] = stapled()
    assert run_with(edge.www.ocsp_response()) == [True, False]
    [second] = edge.now_and_after_a_reload(stapled)
    assert first != second

    new = Issued("www.test")
    ok(edge.run(CERT, content=new.pem))
    assert (run_with(new.ocsp_response()), len(stapled())) == ([True, False], 1)


@pytest.mark.needs_haproxy(since="3.0")
def test_a_response_that_a_line_names_is_loaded_too(make_edge):
    old, new = Issued("www.test"), Issued("www.test")
    texts = {"www.pem": old.pem, "response": old.ocsp_response(), "crt.list": "@web/site\n"}
    store = "crt-store web\n crt-base {files}\n load crt www.pem ocsp response alias site\n"
    edge = make_edge(texts, proxies=store + PROXIES)
    (edge.files / "response").write_bytes(new.ocsp_response())
    ok(edge.run(CERT, content=new.pem))
    assert edge.now_and_after_a_reload(
        lambda: "Cert Status: good" in handshake(edge.files / "tls.sock", "www.test", "-status")
    )


@pytest.mark.every_haproxy
def test_a_default_entry_for_no_name_keeps_its_ciphers(make_edge):
    cipher, new = "ECDHE-ECDSA-AES128-GCM-SHA256", Issued("www.test")
    proxies = PROXIES.replace("ssl crt {files}/default.pem", f"ssl ciphers {cipher}")
    edge = make_edge({"crt.list": "{files}/www.pem !*\n"}, proxies=proxies)
    task = {"content": new.pem}
    if edge.lb.version < (3, 0):
        edge.refuses(CERT, "only a reload", "allow_unloaded", **task)
        assert not ok(edge.run(CERT, **task, allow_unloaded=True))["loaded"]
        edge.reload()
    ok(edge.run(CERT, **task))

    def probe():
        said = [
            handshake(edge.files / "tls.sock", "www.test", "-tls1_2", "-cipher", it) for it in ("ALL", f"ALL:!{cipher}")
        ]
        return edge.served(), f"Cipher is {cipher}" in said[0], "Cipher is (NONE)" in said[1]

    assert edge.now_and_after_a_reload(probe) == (new.der, True, True)


def test_a_trusted_certificate_and_a_repeated_key_are_accepted(edge):
    trusted, twice = Issued("www.test"), Issued("www.test")
    command = ["openssl", "x509", "-addtrust", "serverAuth", "-trustout"]
    leaf = subprocess.check_output(command, input=trusted.leaf, text=True)
    assert "BEGIN TRUSTED" in leaf
    renew(edge, trusted, content=leaf + trusted.chain + trusted.key)
    renew(edge, twice, content=twice.pem + twice.key_as(PrivateFormat.TraditionalOpenSSL))


@pytest.mark.every_haproxy
def test_a_pem_may_be_as_large_as_the_buffer(make_edge):
    edge = make_edge(global_lines="tune.bufsize 32768")
    large = Issued("www.test", *(f"{number}.{'a' * 60}.{'b' * 60}.test" for number in range(120)))
    assert len(large.pem) > 20000
    renew(edge, large, content=large.pem, socket=None, master_socket=edge.lb.master_socket)


def test_a_larger_buffer_counts_only_once_haproxy_has_it(edge):
    new = Issued("www.test")
    edge.configure(PROXIES + "global\n tune.bufsize 65536\n")
    edge.refuses(CERT, "tune.bufsize", content=new.pem + new.chain * 40)


def test_a_key_file_that_links_share_is_not_replaced(make_edge):
    shared = Issued("www.test")
    edge = make_edge({"www.pem": shared.leaf + shared.chain, "www.pem.key": shared.key})
    (edge.files / "certs/twin.pem").write_text(shared.leaf + shared.chain)
    (edge.files / "certs/twin.pem.key").symlink_to(edge.files / "www.pem.key")
    edge.reload()
    edge.refuses(CERT, "twin.pem has its key in", content=Issued("www.test").pem)
    assert not ok(edge.run(CERT, content=shared.pem))["changed"]

    (edge.files / "certs/twin.pem.key").unlink()
    (edge.files / "certs/twin.pem.key").symlink_to(edge.pem)
    edge.pem.write_text(shared.pem)
    edge.refuses(CERT, "twin.pem has its key in", content=Issued("www.test").pem)
    edge.refuses(CERT, "www.pem has its key in", path=f"{edge.files}/certs/twin.pem", content=Issued("www.test").pem)
    assert edge.now_and_after_a_reload(edge.served) == shared.der


def test_a_late_renewal_needs_its_chain_too(make_edge):
    edge = make_edge({"www.pem": Issued("www.test", days=(-9, -1)).pem})
    new = Issued("www.test", issuer=Issued(title="Next Intermediate", issuer=root()))
    edge.refuses(CERT, "without its chain", content=new.leaf + new.key)
    renew(edge, new, content=new.pem)


def test_a_new_chain_for_the_served_certificate_is_checked(edge):
    namesake = Issued(title="Test Intermediate", issuer=root())
    edge.refuses(
        CERT, "no certificate of its chain has signed it", content=edge.www.leaf + namesake.leaf + edge.www.key
    )


def test_no_key_goes_into_an_empty_file_that_all_can_read(edge):
    new, path = Issued("new.test"), edge.files / "certs/new.pem"
    task = {"path": str(path), "content": new.pem, "crt_list": f"{edge.files}/certs/"}
    path.touch()
    path.chmod(0o644)
    edge.refuses(CERT, "others can read it", **task)
    path.chmod(0o640)
    key = edge.files / "certs/new.pem.key"
    key.touch()
    key.chmod(0o644)
    edge.refuses(CERT, "new.pem.key has no key and others can read it", **task)
    key.unlink()
    ok(edge.run(CERT, **task))
    assert edge.now_and_after_a_reload(lambda: edge.served("new.test")) == new.der


def test_a_first_certificate_from_a_public_authority_needs_its_chain(make_edge, folder):
    url = x509.UniformResourceIdentifier("http://issuer.invalid/")
    access = x509.AuthorityInformationAccess([x509.AccessDescription(AuthorityInformationAccessOID.CA_ISSUERS, url)])
    edge = make_edge({"www.pem": (it := Issued(title="localhost")).leaf + it.key})
    new, direct = Issued("www.test", extensions=[access]), Issued("www.test", issuer=root(), extensions=[access])
    added = {"path": f"{edge.files}/certs/z.pem", "crt_list": f"{edge.files}/certs/"}
    for task in ({}, added):
        edge.refuses(CERT, "without its chain", "allow_unverified", content=new.leaf + new.key, **task)
    (folder / "roots").write_text(root().leaf)
    trusting = ["env", f"SSL_CERT_FILE={folder}/roots"]
    ok(edge.run(CERT, trusting, content=direct.leaf + direct.key, _ansible_check_mode=True))
    renew(edge, new, content=new.pem)


def dh_parameters(bits):
    command = ["openssl", "genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", f"group:ffdhe{bits}"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_dh_parameters_are_kept_unless_the_renewal_has_its_own(make_edge):
    """It reads them from the file, since not every OpenSSL offers DHE to a client."""
    old, own = dh_parameters(3072), dh_parameters(4096)
    edge = make_edge({"www.pem": Issued("www.test").pem + old})
    for given, expected in [("", old), (own, own)]:
        new = Issued("www.test")
        renew(edge, new, content=new.pem + given)
        assert edge.pem.read_text() == new.pem + expected


def test_a_new_certificate_does_not_displace_the_default_of_its_folder(make_edge):
    proxies = PROXIES.replace("crt {files}/default.pem crt-list {files}/crt.list ", "")
    edge, new = make_edge(proxies=proxies), Issued("new.test")
    task = {"path": f"{edge.files}/certs/a.pem", "crt_list": f"{edge.files}/certs", "content": new.pem}
    edge.refuses(CERT, "m.pem", "sorts later", "allow_unverified", **task)
    edge.refuses(CERT, "sorts later", path=task["path"], content=new.pem, allow_unloaded=True)
    for harmless in ({"allow_unverified": True}, {"content": Issued("*.test").pem}):
        ok(edge.run(CERT, **task | harmless, _ansible_check_mode=True))
    ok(edge.run(CERT, **task | {"path": f"{edge.files}/certs/z.pem"}))
    edge.reload()
    command = ["openssl", "s_client", "-unix", edge.files / "tls.sock", "-noservername"]
    said = subprocess.run(command, input="", capture_output=True, text=True, timeout=20, check=False).stdout
    assert re.search("subject=.*m.test", said)
    for words in (" ssl strict-sni ", " ssl crt {files}/default.pem "):
        edge.configure(proxies.replace(" ssl ", words))
        ok(edge.run(CERT, **task, _ansible_check_mode=True))
