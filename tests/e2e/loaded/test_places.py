"""Where the files are, which processes have them, and reloads that come in between."""

import subprocess
import threading

import pytest

from support.certificates import Issued, served
from support.edge import PROXIES, Edge
from support.haproxy import ask, at
from support.modules import failed, ok
from support.system import free_address

MAP, ACL, CERT = "haproxy_map", "haproxy_acl", "haproxy_cert"
INSIDE = "frontend inside\n bind {files}/inside.sock\n http-request set-header a %[path,map(/mnt/map)]\n"


def mounting(script, *namespaces):
    return ["unshare", "--map-root-user", "--mount", *namespaces, "sh", "-ec", f'{script}\nexec "$@"', "-"]


def test_a_link_stays_a_link_and_the_mode_is_kept(make_edge, folder):
    edge, real = make_edge(), folder / "real"
    real.touch(0o640)
    edge.map.unlink()
    edge.map.symlink_to(real)
    assert ok(edge.run(MAP, entries={"a": 1}))["file"] == str(real)
    assert (edge.map.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "a 1\n", 0o640)


@pytest.mark.parametrize("grant", [["-m", "u:1:r", "www.pem"], ["-dm", "u:1:r", "."]])
def test_a_files_acl_is_kept_and_none_is_gained(make_edge, grant):
    edge = make_edge()
    edge.pem.chmod(0o600)
    subprocess.run(["setfacl", *grant], cwd=edge.files, check=True)
    before = subprocess.check_output(["getfacl", "-p", edge.pem])
    assert ok(edge.run(CERT, content=Issued("www.test").pem))["files"]
    assert subprocess.check_output(["getfacl", "-p", edge.pem]) == before


def test_a_relative_name_is_of_haproxys_folder(make_edge):
    proxies = PROXIES.replace("({files}/map", "(map")
    edge = make_edge(proxies=proxies, wrapper=["env", "-C", "{files}"])
    ok(edge.run(MAP, path="map", entries={"a": 1}))
    assert (edge.answer("a"), edge.map.read_text()) == ("1", "a 1\n")


def test_files_that_are_read_only_to_haproxy_as_under_systemd(make_edge):
    edge = make_edge(
        {"sub/map": ""},
        proxies=INSIDE.replace("/mnt", "{files}/sub"),
        wrapper=mounting("mount --bind -o ro {files}/sub {files}/sub"),
    )
    ok(edge.run(MAP, path=f"{edge.files}/sub/map", entries={"a": 1}))
    assert (edge.files / "sub/map").read_text() == "a 1\n"


@pytest.mark.parametrize("mode", ["rw", "ro"])
def test_a_containers_folder(make_edge, mode):
    wrapper = mounting(f"mount --bind -o {mode} {{files}}/sub /mnt", "--pid", "--fork", "--mount-proc")
    edge = make_edge({"sub/map": ""}, proxies=INSIDE, wrapper=wrapper)
    task, on_host = {"path": "/mnt/map", "entries": {"a": 1}}, edge.files / "sub/map"
    if mode == "ro":
        failed(edge.run(MAP, **task), "cannot write", "Read-only")
        assert edge.lb.cli("show map /mnt/map").strip() == ""
        task["host_path"] = str(on_host)
    ok(edge.run(MAP, **task))
    assert (on_host.read_text(), edge.lb.cli("show map /mnt/map").split()[1:]) == ("a 1\n", ["a", "1"])


def test_a_single_mounted_file_would_go_stale_and_is_refused(make_edge):
    script = "mount -t tmpfs none /mnt; touch /mnt/map; mount --bind {files}/map /mnt/map"
    edge = make_edge(proxies=INSIDE, wrapper=mounting(script))
    failed(edge.run(MAP, path="/mnt/map", host_path=str(edge.map), entries={"a": 1}), "Mount its folder")
    failed(edge.run(MAP, path="/mnt/map", entries={"a": 1}), "Mount its folder")
    assert (edge.map.read_text(), edge.lb.cli("show map /mnt/map").strip()) == ("", "")


def test_a_file_is_not_guessed_for_an_haproxy_that_is_out_of_sight(make_edge):
    address = free_address()
    edge = make_edge(global_lines=f"stats socket {at(address)} level admin")
    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    task = {"socket": f"tcp://{at(address)}", "entries": {"a": 1}, "wrapper": apart}
    edge.refuses(MAP, "cannot tell where", "host_path", **task)
    ok(edge.run(MAP, host_path=str(edge.map), **task))
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_payloads_fit_a_buffer_of_8_kb_that_is_out_of_sight(make_edge):
    address = free_address()
    edge = make_edge(global_lines=f"stats socket {at(address)} level admin\ntune.bufsize 8192")
    apart = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    entries = {f"key{number}": "v" * (number % 9 + 1) for number in range(3000)}
    ok(edge.run(MAP, socket=f"tcp://{at(address)}", wrapper=apart, host_path=str(edge.map), entries=entries))
    assert edge.live() == [f"{key} {value}" for key, value in entries.items()]


@pytest.mark.every_haproxy
def test_a_file_that_cannot_be_written_leaves_haproxy_as_it_was(make_edge):
    edge = make_edge({"map": "a 1\nb 1\n"})
    full = ["strace", "-o", "/dev/null", "-e", "inject=fsync:error=ENOSPC"]
    edge.refuses(MAP, "No space left", wrapper=full, entries={"b": 2, "c": 3}, exclusive=True)
    edge.refuses(CERT, "No space left", wrapper=full, content=Issued("www.test").pem)
    new = {"path": f"{edge.files}/new.pem", "crt_list": f"{edge.files}/crt.list", "content": Issued("new.test").pem}
    edge.refuses(CERT, "No space left", wrapper=full, **new)


@pytest.mark.every_haproxy
def test_ok_is_true_of_the_process_that_a_reload_in_between_starts(make_edge):
    # A large ACL keeps a reload busy for a while after it has read the map and the certificate.
    edge = make_edge(
        {"slow": "".join(f"^{number}[a-z]+$\n" for number in range(8000))},
        proxies=PROXIES + "    acl slow path -m reg -f {files}/slow\n",
    )
    for number in range(12):
        new, reload = Issued("www.test"), threading.Timer(number * 0.002, edge.lb.reload)
        reload.start()
        ok(edge.run(MAP, entries={"a": number}) if number % 2 else edge.run(CERT, content=new.pem))
        reload.join()
        assert edge.answer("a") == str(number) if number % 2 else edge.served() == new.der


@pytest.mark.needs_haproxy(before="2.5")
def test_every_process_changes_or_none(haproxy):
    lines = "nbproc 2\n" + "".join(f"stats socket {{folder}}/{n}.sock level admin process {n}\n" for n in (1, 2))
    with Edge(haproxy, global_lines=lines) as edge:
        sockets, new = [str(edge.lb.folder / f"{n}.sock") for n in (1, 2)], Issued("www.test")
        ok(edge.run(MAP, entries={"a": 1}, socket=sockets[0]))
        ok(edge.run(CERT, content=new.pem, socket=None, master_socket=edge.lb.master_socket))
        for socket in sockets:
            assert ask(socket, f"show map {edge.map}").split()[1:] == ["a", "1"]
            assert new.fingerprint in ask(socket, f"show ssl cert {edge.pem}")


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="3.0")
def test_names_with_a_prefix(haproxy):
    store = "crt-store web\n    load crt {files}/www.pem alias www\n"
    rule = "    bind {files}/stored.sock ssl crt @web/www\n    acl virtual path -f virt@list\n"
    with Edge(haproxy, proxies=store + PROXIES.replace("({files}", "(opt@{files}") + rule) as edge:
        edge.map.unlink()
        ok(edge.run(MAP, path=f"opt@{edge.map}", entries={"a": 1}))
        assert (edge.answer("a"), edge.map.read_text()) == ("1", "a 1\n")
        edge.refuses(ACL, "has no file", "persist: false", path="virt@list", entries="/a")
        ok(edge.run(ACL, path="virt@list", entries="/a", persist=False))
        new = Issued("www.test")
        ok(edge.run(CERT, path="@web/www", content=new.pem))
        assert (served(edge.files / "stored.sock", "www.test"), edge.served()) == (new.der, new.der)
        edge.assert_a_reload_changes_nothing()
