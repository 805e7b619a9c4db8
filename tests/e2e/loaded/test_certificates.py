"""haproxy_cert, with real handshakes."""

import json
import ssl

import pytest
from cryptography.hazmat.primitives.serialization import PrivateFormat

from support.certificates import Issued, root
from support.edge import PROXIES, hammering
from support.modules import ok

CERT = "haproxy_cert"


def assert_keeps_secret(text, issued):
    assert not [line for line in issued.key.splitlines()[1:-1] if line in text]


@pytest.mark.every_haproxy
def test_a_renewal(edge):
    new = Issued("www.test", "*.www.test", days=(-1, 89.5))
    edge.pem.chmod(0o640)
    before = edge.holdings(), edge.on_disk()
    predicted = ok(edge.run(CERT, content=new.pem, _ansible_check_mode=True, _ansible_diff=True))
    assert (predicted["changed"], edge.holdings(), edge.on_disk()) == (True, *before)
    result = ok(edge.run(CERT, content=new.pem, _ansible_diff=True))
    assert (edge.served(), edge.pem.read_text(), edge.pem.stat().st_mode & 0o777) == (new.der, new.pem, 0o640)
    shown, expires = result["certificate"], f"{new.signed.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}"
    assert (shown["fingerprint"], int(shown["serial"], 16)) == (new.fingerprint, new.signed.serial_number)
    assert (shown["expires"], shown["days_left"], shown["chain_length"]) == (expires, 89, 1)
    assert (result["previous"]["fingerprint"], result["diff"]) == (edge.www.fingerprint, predicted["diff"])
    assert f"www.test, *.www.test; serial {shown['serial']}; expires {expires}" in result["diff"]["after"]
    assert_keeps_secret(json.dumps(result), new)
    again = ok(edge.run(CERT, content=new.pem))
    assert (again["changed"], again["previous"], again.get("warnings")) == (False, shown, None)
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_no_handshake_fails_across_a_hundred_rotations(edge):
    issued = [Issued("www.test") for _ in range(100)]
    with hammering(edge.served) as seen:
        for number, new in enumerate(issued):
            route = {"socket": None, "master_socket": edge.lb.master_socket} if number % 2 else {}
            assert ok(edge.run(CERT, content=new.pem, **route))["changed"]
            assert edge.served() == new.der
    assert len(set(seen)) > 20
    assert set(seen) <= {each.der for each in [edge.www, *issued]}


@pytest.mark.every_haproxy
@pytest.mark.parametrize("on_disk", [False, True])
def test_pem_as_people_save_it(edge, on_disk):
    traditional = PrivateFormat.TraditionalOpenSSL
    for kind, form in [
        ("ec", lambda it: f"{it.key}\n{it.leaf}\n\n{it.chain}\n"),
        ("ec", lambda it: f"Bag Attributes\n  name: x\n{it.pem}".replace("\n", "\r\n")),
        ("ec", lambda it: "\ufeff" + it.leaf.strip() + it.chain.strip() + it.key_as(traditional).strip()),
        ("ec", lambda it: it.pem.replace("\n", "\n\n   ")),
        ("rsa", lambda it: it.pem),
        ("rsa", lambda it: it.key_as(traditional) + it.leaf + it.chain),
        ("ed25519", lambda it: it.pem),
    ]:
        new = Issued("www.test", kind=kind)
        task = {} if on_disk else {"content": form(new)}
        if on_disk:
            edge.pem.write_bytes(form(new).encode())
        assert ok(edge.run(CERT, **task))["changed"]
        assert (edge.served(), ok(edge.run(CERT, **task))["changed"]) == (new.der, False)
        edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_a_chain_alone_is_a_change(edge):
    edge.pem.write_text(edge.www.pem + root().leaf)
    assert ok(edge.run(CERT))["changed"]
    assert edge.lb.cli(f"show ssl cert {edge.pem}").count("Chain Subject") == 2


def test_a_bad_pem_never_reaches_haproxy(make_edge):
    edge, new, other = make_edge(), Issued("www.test"), Issued("www.test")
    rsa, body = Issued("www.test", kind="rsa"), new.chain.splitlines(keepends=True)
    for content, cause in [
        (new.leaf + other.key, "does not match"),
        (new.leaf + rsa.key, "does not match"),
        (rsa.leaf + Issued("www.test", kind="rsa").key, "does not match"),
        (new.chain + new.leaf + new.key, "must come before the chain"),
        (new.leaf + new.chain, "no private key"),
        (new.pem + other.key, "has 2"),
        (new.key, "no certificate"),
        (new.leaf + new.key_as(passphrase=b"x"), "passphrase"),
        (new.leaf + new.key_as(PrivateFormat.TraditionalOpenSSL, b"x"), "passphrase"),
        (new.leaf + "".join(body[:2] + body[3:]) + new.key, "certificate 2 does not parse"),
        (new.pem[:-40], "cut short"),
        (new.leaf + new.key.replace("\n", "!\n", 2), "damaged"),
        (Issued("www.test", days=(-9, -1)).pem, "expired at"),
        (Issued("www.test", days=(1, 9)).pem, "not valid until"),
        (new.pem + new.chain * 40, "tune.bufsize takes 16000"),
        ("/etc/www.pem", "no PEM block"),
    ]:
        result = edge.refuses(CERT, cause, content=content)
        assert_keeps_secret(json.dumps(result), new)
    edge.refuses(CERT, "It has:", str(edge.pem), "set crt_list", content=new.pem, path=f"{edge.files}/ww.pem")
    edge.refuses(CERT, "as a crt-list", f"{edge.files}/crt.list", content=new.pem, crt_list="list")
    edge.refuses(CERT, "level admin", content=new.pem, socket=f"{edge.lb.folder}/user.sock")


@pytest.mark.every_haproxy
def test_if_haproxy_refuses_the_old_one_stays_and_no_transaction(edge):
    mismatched = Issued("www.test", kind="ed25519").leaf + Issued("www.test", kind="ed25519").key
    edge.refuses(CERT, "refused", content=mismatched)
    edge.refuses(CERT, "refused", content=mismatched, path=f"{edge.files}/new.pem", crt_list=f"{edge.files}/crt.list")
    assert edge.served() == edge.www.der


@pytest.mark.every_haproxy
def test_a_pem_over_a_small_buffer_is_not_sent(make_edge):
    new = Issued("www.test")
    make_edge(global_lines="tune.bufsize 4096").refuses(CERT, "tune.bufsize", content=new.pem + new.chain * 8)


@pytest.mark.every_haproxy
@pytest.mark.parametrize("name", ["default.pem", "www.pem"])
def test_another_transaction_is_left_alone(edge, name):
    assert "created" in edge.lb.cli(f"set ssl cert {edge.files}/{name} <<\n{Issued('theirs.test').pem}")
    edge.refuses(CERT, f"abort ssl cert {edge.files}/{name}", content=Issued("www.test").pem)
    assert not ok(edge.run(CERT, content=edge.www.pem))["changed"]


@pytest.mark.every_haproxy
@pytest.mark.parametrize(("name", "where"), [("shop.pem", "crt.list"), ("certs/shop.crt", "certs/")])
def test_a_new_one_is_served_renewed_and_removed(edge, name, where):
    path, new = edge.files / name, Issued("shop.test")
    for sibling in (edge.pem, edge.files / "certs/m.pem"):
        sibling.chmod(0o640)
    before = edge.holdings(), edge.on_disk()
    task = {"path": str(path), "crt_list": f"{edge.files}/{where}"}
    for issued in (new, Issued("shop.test")):
        results = [ok(edge.run(CERT, content=issued.pem, **task)) for _ in range(2)]
        assert [(each["changed"], each.get("warnings")) for each in results] == [(True, None), (False, None)]
        assert (edge.served("shop.test"), path.stat().st_mode & 0o777) == (issued.der, 0o640)
        edge.assert_a_reload_changes_nothing()
    assert [ok(edge.run(CERT, path=str(path), state="absent"))["changed"] for _ in range(2)] == [True, False]
    assert (edge.holdings(), edge.on_disk()) == before
    with pytest.raises(ssl.SSLCertVerificationError):
        edge.served("shop.test")


@pytest.mark.every_haproxy
def test_one_that_is_listed_twice_goes_from_both_lines(make_edge):
    lines = "{files}/www.pem\n# shop\n{files}/shop.pem [alpn h2] a.test\n{files}/shop.pem b.test\n"
    edge = make_edge({"crt.list": lines, "shop.pem": Issued("shop.test").pem})
    ok(edge.run(CERT, path=f"{edge.files}/shop.pem", state="absent"))
    assert (edge.files / "crt.list").read_text() == f"{edge.pem}\n# shop\n"
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_what_a_reload_would_miss_is_not_removed(make_edge):
    edge = make_edge(proxies=PROXIES + "    bind {files}/other.sock ssl crt-list {files}/crt.list\n")
    edge.refuses(CERT, "default certificate", state="absent")
    edge.refuses(CERT, "names", "itself", path=f"{edge.files}/default.pem", state="absent")
    edge.refuses(CERT, "has loaded the file", path=f"{edge.files}/certs/../www.pem", state="absent")
    edge.refuses(CERT, "no PEM block", path=f"{edge.files}/crt.list", state="absent")
    for name in ("outside.pem", "certs/new.key"):
        task = {"path": f"{edge.files}/{name}", "crt_list": f"{edge.files}/certs", "content": Issued("new.test").pem}
        edge.refuses(CERT, "a reload would not load", **task)


def test_what_may_surprise_is_a_warning(make_edge):
    edge = make_edge()
    task = {"path": f"{edge.files}/certs/a.pem", "crt_list": f"{edge.files}/certs"}
    shadowed, first = ok(edge.run(CERT, content=Issued("www.test").pem, **task))["warnings"]
    assert ("sorts before" in first, "www.pem has www.test too" in shadowed) == (True, True)
    old = Issued(title="Old", issuer=root(), days=(-9, -1))
    [expired] = ok(edge.run(CERT, path=f"{edge.files}/default.pem", content=Issued("default.test").pem + old.leaf))[
        "warnings"
    ]
    assert "has expired certificates: /CN=Old." in expired


@pytest.mark.every_haproxy
def test_a_key_in_a_file_of_its_own(make_edge):
    old, new, newer = (Issued("www.test") for _ in range(3))
    edge = make_edge({"www.pem": old.leaf + old.chain, "www.pem.key": old.key})
    key = edge.files / "www.pem.key"
    key.chmod(0o600)
    edge.refuses(CERT, "does not match", content=new.leaf + new.chain)
    key.write_text(new.key)
    ok(edge.run(CERT, content=new.leaf + new.chain))
    assert (edge.served(), edge.pem.read_text()) == (new.der, new.leaf + new.chain)
    edge.assert_a_reload_changes_nothing()
    ok(edge.run(CERT, content=newer.pem))
    assert (edge.served(), edge.pem.read_text(), key.read_text()) == (newer.der, newer.leaf + newer.chain, newer.key)
    assert key.stat().st_mode & 0o777 == 0o600
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("base", ["{files}", "{files}/"])
def test_names_under_crt_base(make_edge, base):
    edge, new = make_edge({"crt.list": "www.pem\n"}, global_lines=f"crt-base {base}"), Issued("www.test")
    ok(edge.run(CERT, path="www.pem", content=new.pem, crt_list=f"{edge.files}/crt.list"))
    ok(edge.run(CERT, path="shop.pem", content=Issued("shop.test").pem, crt_list=f"{edge.files}/crt.list"))
    assert (edge.served(), len((edge.files / "crt.list").read_text().split())) == (new.der, 2)
    edge.assert_a_reload_changes_nothing()
    ok(edge.run(CERT, path="shop.pem", state="absent"))
    edge.assert_a_reload_changes_nothing()


def test_without_persist_no_file_changes(edge):
    new, before = Issued("www.test", "shop.test"), edge.on_disk()
    ok(edge.run(CERT, content=new.pem, persist=False))
    assert (edge.served(), edge.on_disk()) == (new.der, before)
    assert ok(edge.run(CERT, content=new.pem))["files"] == [str(edge.pem)]


@pytest.mark.every_haproxy
@pytest.mark.parametrize("job", ["renew", "add", "remove"])
def test_a_rerun_mends_a_kill_at_any_step(make_edge, job):
    old, new = Issued("shop.test"), Issued("shop.test")
    edge = make_edge()
    where = {"path": f"{edge.files}/shop.pem", "crt_list": f"{edge.files}/crt.list"}
    absent = {"state": "absent"}
    start = absent if job == "add" else {"content": old.pem}
    task = absent if job == "remove" else {"content": new.pem}

    def state():
        return edge.holdings(), {path: text for path, text in edge.on_disk().items() if path.name[0] != "."}

    ok(edge.run(CERT, **where, **task))
    expected, states = state(), set()
    ok(edge.run(CERT, **where, **start))
    for _ in edge.killed_runs(CERT, **where, **task):
        states.add(repr(state()))
        ok(edge.run(CERT, **where, **task))
        assert state() == expected
        ok(edge.run(CERT, **where, **start))
    assert len(states) >= 4


@pytest.mark.every_haproxy
def test_the_draft_of_a_killed_task_does_not_spoil_a_folder(edge):
    task = edge.start(
        CERT,
        ["strace", "-o", "/dev/null", "-e", "inject=fchmod:signal=KILL"],
        path=f"{edge.files}/certs/m.pem",
        content=Issued("m.test").pem,
    )
    task.process.wait(60)
    task.kill()
    assert len(list((edge.files / "certs").iterdir())) == 2
    edge.lb.reload()
    assert len(edge.holdings()[3]) == 3


@pytest.mark.every_haproxy
def test_info_lists_all_three(make_edge):
    edge = make_edge({"map": "a 1\nb 2\n", "acl": "x\n", "certs/old.pem": Issued("old.test", days=(-9, -1.5)).pem})
    assert "maps" not in ok(edge.info())
    info = ok(edge.info("maps", "acls", "certificates"))
    assert info["maps"] == [{"path": str(edge.map), "entries": 2}]
    assert info["acls"] == [{"path": str(edge.acl), "entries": 1}]
    left = {each["names"][0]: each["days_left"] for each in info["certificates"]}
    assert left == {"www.test": 29, "default.test": 29, "m.test": 29, "old.test": -2}
