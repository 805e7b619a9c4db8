"""Files that are found by what the configuration says, or by where HAProxy was started."""

import pytest

from support.certificates import Issued
from support.edge import PROXIES, Edge
from support.modules import ok

MAP, CERT = "haproxy_map", "haproxy_cert"


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="2.4")
def test_relative_names_follow_default_path(haproxy):
    proxies = PROXIES.replace("({files}/map", "(map").replace("crt-list {files}/", "crt-list ")
    with Edge(haproxy, {"crt.list": "www.pem\n"}, proxies=proxies, global_lines="default-path origin {files}") as edge:
        added = Issued("new.test")
        ok(edge.run(MAP, path="map", entries={"a": 1}))
        ok(edge.run(CERT, path="new.pem", crt_list="crt.list", content=added.pem))
        assert (edge.map.read_text(), (edge.files / "crt.list").read_text()) == ("a 1\n", "www.pem\nnew.pem\n")
        edge.lb.reload()
        assert (edge.answer("a"), edge.served("new.test")) == ("1", added.der)


def test_crt_base_may_come_from_a_variable(haproxy):
    options = {"global_lines": 'crt-base "$BASE"', "wrapper": ["env", "BASE={files}"]}
    with Edge(haproxy, {"crt.list": "m.pem\nwww.pem\n", "m.pem": Issued("m.test").pem}, **options) as edge:
        ok(edge.run(CERT, path="www.pem", state="absent"))
        assert ((edge.files / "crt.list").read_text(), edge.pem.exists()) == ("m.pem\n", False)
        edge.lb.reload()


def test_a_container_without_a_master_is_read_from_outside_its_chroot(haproxy):
    hide = 'mount --bind {files}/inside {files}/seen && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-ec", hide, "-"]
    texts, proxies = {"inside/map": "", "seen/map": "", "jail/x": ""}, PROXIES.replace("/map,", "/seen/map,")
    with Edge(haproxy, texts, proxies=proxies, wrapper=wrapper, mode="-db", global_lines="chroot {files}/jail") as edge:
        ok(edge.run(MAP, path=f"{edge.files}/seen/map", entries={"a": 1}))
        assert [(edge.files / name / "map").read_text() for name in ("inside", "seen")] == ["a 1\n", ""]


@pytest.mark.needs_haproxy(since="3.2")
def test_a_key_that_a_crt_list_names_is_not_left_behind(haproxy):
    old = Issued("www.test")

    texts = {"crt.list": "{files}/www.pem [key {files}/own]\n", "www.pem": old.leaf + old.chain, "own": old.key}
    with Edge(haproxy, texts) as edge:
        edge.refuses(CERT, f"from {edge.files}/own", content=Issued("www.test").pem)
        edge.lb.reload()
        assert edge.served() == old.der
