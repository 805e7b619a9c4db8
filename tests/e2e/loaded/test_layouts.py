"""Certificates that share names, files or a bundle, and the files that lie beside them."""

import pytest

from support.certificates import Issued
from support.edge import PROXIES
from support.modules import ok

CERT = "haproxy_cert"


def assert_served_before_and_after_a_reload(edge, expected):
    for _ in range(2):
        assert {name: edge.served(name) for name in expected} == {name: it.der for name, it in expected.items()}
        edge.lb.reload()


@pytest.mark.every_haproxy
def test_a_renewal_keeps_its_place_among_those_of_the_same_names(make_edge):
    second, third, new = Issued("www.test", "b.test"), Issued("b.test", "c.test"), Issued("www.test")
    lines = "{files}/www.pem\n{files}/second.pem\n"
    edge = make_edge({"crt.list": lines, "second.pem": second.pem, "certs/third.pem": third.pem})
    assert "warnings" not in ok(edge.run(CERT, content=new.pem))
    assert_served_before_and_after_a_reload(edge, {"www.test": new, "b.test": second, "c.test": third})

    renewed = Issued("www.test", "b.test")
    [warning] = ok(edge.run(CERT, path=f"{edge.files}/second.pem", content=renewed.pem))["warnings"]
    assert f"{edge.pem} has www.test too" in warning
    assert_served_before_and_after_a_reload(edge, {"www.test": new, "b.test": renewed})

    (edge.files / "second.pem").write_text(second.pem)
    edge.refuses(CERT, "second.pem would be served in place of", content=Issued("www.test").pem)


@pytest.mark.every_haproxy
@pytest.mark.parametrize(("name", "where"), [("certs/a.pem", "certs"), ("z.pem", "crt.list")])
def test_a_new_one_gets_the_place_that_a_reload_gives_it(edge, name, where):
    new = Issued("m.test")
    result = ok(edge.run(CERT, path=f"{edge.files}/{name}", crt_list=f"{edge.files}/{where}", content=new.pem))
    assert "too" not in str(result.get("warnings"))
    assert_served_before_and_after_a_reload(edge, {"m.test": new})


@pytest.mark.every_haproxy
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_file_changes_under_each_of_its_names(edge, on_disk):
    new = Issued("www.test")
    (edge.files / "certs/link.pem").symlink_to(edge.pem)
    edge.lb.reload()
    if on_disk:
        edge.pem.write_text(new.pem)
    task = {"path": f"{edge.files}/certs/link.pem"} | ({} if on_disk else {"content": new.pem})
    results = [ok(edge.run(CERT, **task)) for _ in range(2)]
    assert [(each["changed"], each.get("warnings")) for each in results] == [(True, None), (False, None)]
    assert edge.served() == new.der
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_the_lines_that_a_lists_file_has_already_are_the_ones_loaded(edge):
    new, path, listing = Issued("shop.test", "a.test", "b.test"), edge.files / "shop.pem", edge.files / "crt.list"
    text = f"{edge.pem}\n{path} [alpn h2] a.test\n{path} b.test\n"
    listing.write_text(text)
    task = {"path": str(path), "crt_list": str(listing), "content": new.pem}
    assert [ok(edge.run(CERT, **task))["changed"] for _ in range(2)] == [True, False]
    assert (listing.read_text(), edge.served("b.test")) == (text, new.der)
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_a_bundle(make_edge):
    parts = {"b.pem.rsa": Issued("b.test", kind="rsa").pem, "b.pem.ecdsa": Issued("b.test").pem}
    edge = make_edge(parts | {"crt.list": "{files}/www.pem\n{files}/b.pem\n"})
    listed, part = {"crt_list": f"{edge.files}/crt.list"}, f"{edge.files}/b.pem.ecdsa"
    new = Issued("b.test")
    for path in (f"{edge.files}/b.pem", part):
        edge.refuses(CERT, "bundle", path=path, state="absent")
    edge.refuses(CERT, "bundle", path=f"{edge.files}/b.pem", content=new.pem, **listed)
    ok(edge.run(CERT, path=f"{edge.files}/new.pem", content=Issued("new.test").pem, **listed))
    assert len(ok(edge.info("certificates"))["certificates"]) == (4 if edge.lb.version < (2, 4) else 6)
    if edge.lb.version < (2, 4):
        edge.refuses(CERT, "bundle", "reload", path=part, content=new.pem, **listed)
    else:
        assert ok(edge.run(CERT, path=part, content=new.pem, **listed))["files"] == [part]
        assert_served_before_and_after_a_reload(edge, {"b.test": new})


@pytest.mark.every_haproxy
def test_one_that_a_server_presents_too(make_edge):
    edge = make_edge(proxies=PROXIES + "backend out\n    server one 127.0.0.1:9 ssl verify none crt {files}/www.pem\n")
    warnings = ok(edge.run(CERT, content=Issued("www.test").pem)).get("warnings", [])
    assert ["until a reload" in each for each in warnings] == [True] * (edge.lb.version < (2, 4))
