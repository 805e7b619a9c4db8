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
def test_a_certificate_that_the_configuration_names_in_any_way_is_not_removed(haproxy):
    texts = {f"{name}.pem": Issued(f"{name}.test").pem for name in ("based", "own/stored", "own/plain", "ca", "used")}
    stores = 'crt-store web\n crt-base "$BASE/own"\n load crt stored.pem alias site\n load crt plain.pem\n'
    binds = " bind {files}/2.sock ssl crt based.pem crt @web/site ca-file {files}/ca.pem\n"
    binds += "frontend other\n bind {files}/3.sock ssl\n ssl-f-use crt used.pem\n"
    options = {"global_lines": 'crt-base "$BASE"', "wrapper": ["env", "BASE={files}"]}
    with Edge(haproxy, texts, proxies=stores + PROXIES + binds, **options) as edge:
        for path in ["based.pem", "@web/site", "@web/plain.pem", *(f"{edge.files}/{name}" for name in texts)]:
            edge.refuses(CERT, "itself", path=path, state="absent")
        ok(edge.run(CERT, state="absent"))
        edge.assert_a_reload_changes_nothing()
