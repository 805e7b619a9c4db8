"""haproxy_map and haproxy_acl."""

from pathlib import Path

import pytest

from support.certificates import Issued
from support.edge import PROXIES, hammering
from support.modules import failed, ok

MAP, ACL, CERT = "haproxy_map", "haproxy_acl", "haproxy_cert"
ODD = ["a b", "a;show info", "back\\slash\\", "ends <<", "<<", "'\"quoted\"'", "@1", "x #y", "a\tb", "é☃", "0x1"]


def counts(result):
    return [ok(result)[key] for key in ("changed", "added", "updated", "removed", "total")]


@pytest.mark.every_haproxy
def test_entries_come_change_and_go_and_the_file_keeps_its_form(make_edge):
    edge = make_edge({"map": b"# caf\xe9\r\nb\t\t1\r\n\r\n# old\r\nc 2\r\nempty"})
    task = {"entries": {"z": 1, "b": "two words", "a": "3"}}
    before = edge.on_disk(), edge.live()
    predicted = edge.run(MAP, **task, _ansible_check_mode=True, _ansible_diff=True)
    assert predicted["diff"] == {"before": "b: 1\n", "after": "b: two words\nz: 1\na: 3\n"}
    assert (edge.on_disk(), edge.live()) == before
    assert counts(predicted) == counts(edge.run(MAP, **task)) == [True, 2, 1, 0, 5]
    assert [edge.answer(key) for key in "abcq"] == ["3", "two words", "2", "none"]
    inode = edge.map.stat().st_ino
    assert counts(edge.run(MAP, **task)) == [False, 0, 0, 0, 5]
    assert edge.map.stat().st_ino == inode
    assert counts(edge.run(MAP, entries=["c", "q"], state="absent")) == [True, 0, 0, 1, 4]
    assert edge.map.read_bytes() == b"# caf\xe9\r\nb\t\ttwo words\r\n\r\n# old\r\nempty\r\nz 1\r\na 3\r\n"
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("route", ["socket", "master_socket"])
def test_text_stays_text(edge, route):
    through = {"socket": None, route: getattr(edge.lb, route)}
    keys = [text for text in ODD if len(text.split()) == 1]
    ok(edge.run(ACL, entries=ODD, **through))
    assert (edge.live("acl"), {edge.answer(text) for text in ODD}) == (ODD, {"blocked"})
    edge.assert_a_reload_changes_nothing()
    ok(edge.run(ACL, entries=ODD, state="absent", **through))
    for values in (ODD, ODD[::-1]):
        entries = {f"k{number}": value for number, value in enumerate(values)} | dict.fromkeys(keys, "v")
        ok(edge.run(MAP, entries=entries, **through))
        assert {key: edge.answer(key) for key in entries} == entries
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("persist", [True, False])
def test_duplicates(make_edge, persist):
    edge = make_edge({"map": "a 1\nb 1\na 2\nb 2\nc 1\nc 2\n", "acl": "x\ny\nx\n"})
    ok(edge.run(MAP, entries={"a": "2"}, persist=persist))
    ok(edge.run(MAP, entries="b", state="absent", persist=persist))
    ok(edge.run(ACL, entries="x", state="absent", persist=persist))
    assert (edge.live(), edge.live("acl")) == (["a 2", "c 1", "c 2"], ["y"])
    assert [edge.answer(key) for key in "abcx"] == ["2", "none", "1", "none"]
    edge.lb.reload()
    assert edge.answer("a") == ("2" if persist else "1")


@pytest.mark.every_haproxy
def test_order_decides_and_is_kept(make_edge):
    edge = make_edge({"map": "# any\n.* general\n"}, match=("map_reg", "str"))
    ok(edge.run(MAP, entries={"^z": "special", ".*": "general"}, exclusive=True))
    assert edge.answer("zebra") == "special"
    result = edge.run(MAP, entries={".*": "general", "^z": "special"}, exclusive=True, _ansible_diff=True)
    assert (edge.answer("zebra"), "order" in ok(result)["diff"]["after"]) == ("general", True)
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("match", ["str", "ip", "beg"])
def test_no_request_sees_a_partial_map(make_edge, match):
    def entries(generation):
        own = {f"10.{generation}.{number // 200}.{number % 200}": "own" for number in range(600)}
        return {"10.99.0.1": f"v{generation}"} | own | {"10.99.0.2": f"v{generation}"}

    edge = make_edge(match=(f"map_{match}", "str"))
    ok(edge.run(MAP, entries=entries(0)))
    is_atomic = edge.lb.version >= (2, 4)
    with hammering(lambda: (edge.answer("10.99.0.1"), edge.answer("10.99.0.2"))) as seen:
        for generation in range(1, 9):
            result = edge.run(MAP, entries=entries(generation), exclusive=True)
            assert counts(result) == [True, 600, 2, 600, 602]
            assert (result["atomic"], "warnings" not in result) == (is_atomic, is_atomic)
    assert len(set(seen)) > 2
    assert {value for pair in seen for value in pair} <= {f"v{generation}" for generation in range(9)}
    assert not is_atomic or all(first <= second for first, second in seen)
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("persist", [True, False])
def test_what_haproxy_refuses_changes_nothing(make_edge, persist):
    edge = make_edge({"map": "10.0.0.1 1\n", "acl": "10.0.0.9\n"}, match=("map_ip_int", "ip"))
    edge.refuses(MAP, "typo", entries={"10.0.0.2": 2, "typo": 3}, persist=persist)
    edge.refuses(MAP, entries={"10.0.0.2": 2, "10.0.0.1": "abc"}, persist=persist)
    for entries in (["10.0.0.2", "typo"], ["typo", "10.0.0.2"]):
        edge.refuses(ACL, "typo", entries=entries, exclusive=True, persist=persist)
    ok(edge.run(MAP, entries={"10.0.0.1": 5}, persist=persist))
    assert edge.live() == ["10.0.0.1 5"]


@pytest.mark.every_haproxy
def test_no_payload_exceeds_a_small_buffer(make_edge):
    edge = make_edge(global_lines="tune.bufsize 4096")
    entries = {f"key{number}": "v" * (number % 90 + 1) for number in range(500)} | {"long": "v" * 2600}
    ok(edge.run(MAP, entries=entries))
    patterns = [*entries, "p" * 2600]
    ok(edge.run(ACL, entries=patterns))
    assert (edge.live(), edge.live("acl")) == ([f"{key} {value}" for key, value in entries.items()], patterns)
    edge.refuses(MAP, "too long", "tune.bufsize", entries={"a": "1", "b": "v" * 4100})
    edge.refuses(ACL, "too long", "tune.bufsize", entries="p" * 3200)


def test_a_task_changes_only_the_entries_that_it_names(make_edge):
    edge = make_edge({"map": "a 1\nrevoked 1\n"})
    edge.lb.cli(f"set map {edge.map} a 2;add map {edge.map} two\\ words 1")
    edge.map.write_text("a 1\nunloaded 1\n")
    [warning] = ok(edge.run(MAP, entries={"b": 1}))["warnings"]
    assert ("differ" in warning, edge.map.read_text()) == (True, "a 1\nunloaded 1\nb 1\n")
    assert [edge.answer(key) for key in ("a", "b", "revoked", "unloaded", "two words")] == ["2", "1", "1", "none", "1"]
    edge.reload()
    assert [edge.answer(key) for key in ("a", "b", "revoked", "unloaded")] == ["1", "1", "none", "1"]


def test_nothing_is_wiped_without_leave(make_edge):
    edge = make_edge({"map": "a 1\n", "acl": "10.0.0.1\n"}, match=("map_str", "ip"))
    edge.refuses(MAP, "allow_empty", entries={}, exclusive=True)
    edge.refuses(MAP, "allow_empty", content="# only this\n", exclusive=True, persist=False)
    edge.refuses(ACL, "allow_empty", content="; only this\n", exclusive=True)
    edge.acl.write_text("")
    edge.refuses(ACL, "allow_empty")
    assert [edge.answer(key) for key in ("a", "10.0.0.1")] == ["1", "blocked"]
    ok(edge.run(MAP, entries={}, exclusive=True, allow_empty=True))
    ok(edge.run(ACL, allow_empty=True))
    assert edge.answers("a", "10.0.0.1") == ["none", "none"]


PUBLISHED = "; comment\n192.0.2.0/24 ; REF1\n198.51.100.7\t9\n203.0.113.9 # why\n203.0.113.9;again\n"


def test_a_published_block_list(make_edge):
    edge = make_edge(match=("map_str", "ip"))
    assert [ok(edge.run(ACL, content=PUBLISHED))["changed"] for _ in range(2)] == [True, False]
    assert edge.acl.read_text() == "192.0.2.0/24\n198.51.100.7\n203.0.113.9\n"
    assert edge.answers("192.0.2.5", "198.51.100.7", "203.0.113.9", "9.9.9.9") == ["blocked"] * 3 + ["none"]
    edge.refuses(ACL, "192.0.2.9", entries="192.0.2.1 - 192.0.2.9")
    edge.acl.write_text("# downloaded in place\n; comment\n9.9.9.9 ; REF2\n")
    ok(edge.run(ACL))
    assert edge.answers("192.0.2.5", "9.9.9.9") == ["none", "blocked"]


def test_in_an_acl_of_text_a_remark_is_text(edge):
    ok(edge.run(ACL, content=PUBLISHED))
    assert edge.answers("; comment", "203.0.113.9 # why", "203.0.113.9") == ["blocked", "blocked", "none"]


def routed(*backends):
    rule = "    use_backend be_%[req.fhdr(key),map({files}/map)]\n"
    answer = "backend be_{0}\n    http-request return status 200 content-type text/plain string {0}\n"
    return PROXIES[: PROXIES.index("    http-request return status 200")] + rule + "".join(map(answer.format, backends))


def test_a_map_that_chooses_backends_must_name_them(make_edge):
    edge = make_edge({"map": "a blue\nold gone\n"}, proxies=routed("blue", "green"))
    edge.refuses(MAP, '"be_gren"', "allow_missing_backends", entries={"a": "gren"})
    edge.configure(routed("blue", "red"))
    edge.refuses(MAP, "in the running HAProxy", entries={"a": "red"})
    edge.refuses(MAP, "the next reload", entries={"a": "green"})
    ok(edge.run(MAP, entries={"b": "blue"}))
    assert edge.answers("a", "b") == ["blue", "blue"]
    ok(edge.run(MAP, entries={"a": "later"}, allow_missing_backends=True))
    assert "a later" in edge.live()


@pytest.mark.parametrize("when", ["configured", "not configured", "not running"])
def test_one_task_serves_the_first_deploy_and_later_ones(make_edge, when):
    edge, new = make_edge(match=("map_str", "ip")), Issued("new.test")
    proxies = PROXIES.replace("/map,", "/new.map,").replace("/acl ", "/new.acl ").replace("default.pem", "new.pem")
    tasks = [
        (MAP, {"path": f"{edge.files}/new.map", "entries": {"a": 1}, "_ansible_no_log": True}),
        (ACL, {"path": f"{edge.files}/new.acl", "content": PUBLISHED}),
        (CERT, {"path": f"{edge.files}/new.pem", "content": new.pem}),
    ]
    if when == "configured":
        edge.configure(proxies)
    elif when == "not running":
        edge.lb.kill()
        Path(edge.lb.socket).unlink()
        tasks = tasks[:1]
        proxies = PROXIES.replace("/map,", "/new.map,")
    leave = {} if when == "configured" else {"allow_unloaded": True}

    def deploy():
        return {(ok(result)["changed"], result["loaded"]) for result in (edge.run(m, **t, **leave) for m, t in tasks)}

    for module, task in tasks if leave else []:
        failed(edge.run(module, **task), "allow_unloaded")
    assert (list(edge.files.glob("new.*")), deploy()) == ([], {(True, False)})
    assert {path.stat().st_mode & 0o777 for path in edge.files.glob("new.[mp]*")} == {0o600}
    edge.configure(proxies)
    edge.lb.restart()
    assert (deploy(), edge.answer("a")) == ({(False, True)}, "1")
    assert when == "not running" or (edge.answer("192.0.2.5"), edge.served("new.test")) == ("blocked", new.der)


def test_a_secret_task_quotes_no_entry(make_edge):
    edge = make_edge({"map": "sesame0 1\n  # sesame1\n", "acl": "10.0.0.1\n"}, match=("map_str", "ip"))
    edge.lb.cli(f"add map {edge.map} sesame2 1")
    for module, task in [
        (MAP, {"content": "sesame3 1\nsesame3 2\nsesame0 sesame4\n"}),
        (MAP, {"entries": {"sesame 5": "1"}}),
        (MAP, {"entries": {"a": "sesame" * 3000}}),
        (MAP, {"entries": {"a": "1"}, "exclusive": True}),
        (ACL, {"entries": ["sesame6"]}),
    ]:
        shown = edge.run(module, **task, _ansible_diff=True, _ansible_check_mode=module == MAP)
        assert "sesame" in str([shown.get(key) for key in ("msg", "warnings", "diff")])
        assert "sesame" not in str(edge.run(module, **task, _ansible_diff=True, _ansible_no_log=True))


@pytest.mark.every_haproxy
def test_without_persist_what_haproxy_learns_meanwhile_stays(make_edge):
    learning = "    http-request set-map({files}/map) %[req.fhdr(key)] learnt\n    http-request return status 403"
    edge = make_edge(proxies=PROXIES.replace("    http-request return status 403", learning))
    numbers = iter(range(10**9))
    with hammering(lambda: edge.answer(f"k{next(numbers)}"), threads=1) as seen:
        for number in range(10):
            ok(edge.run(MAP, entries={"ours": number}, persist=False))
    assert sorted(edge.live()) == sorted(["ours 9", *(f"k{number} learnt" for number in range(len(seen)))])
    assert edge.map.read_text() == ""


@pytest.mark.every_haproxy
@pytest.mark.needs_haproxy(since="2.4")
def test_a_version_that_someone_left_prepared_is_not_committed(make_edge):
    edge = make_edge({"map": "a 1\n"})
    edge.lb.cli(f"prepare map {edge.map};add map @1 {edge.map} a stale;add map @1 {edge.map} b stale")
    assert ok(edge.run(MAP, entries={"a": 2}, persist=False))["atomic"]
    assert edge.live() == ["a 2"]


def test_parallel_forks_lose_no_entry(edge):
    tasks = [edge.start(ACL, entries=f"fork{number}") for number in range(30)]
    assert all(ok(task.result())["changed"] for task in tasks)
    assert sorted(edge.live("acl")) == sorted(f"fork{number}" for number in range(30))
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
@pytest.mark.parametrize("exclusive", [True, False])
def test_a_rerun_mends_a_kill_at_any_step(make_edge, exclusive):
    first = {"a": 1, "b": 1, "c": 1}
    edge = make_edge({"map": "a 1\nb 1\nc 1\n"})
    task = {"entries": {"c": 2, "d": 2, "a": 1}, "exclusive": exclusive}
    expected = ["c 2", "d 2", "a 1"] if exclusive else ["a 1", "b 1", "c 2", "d 2"]
    states = set()
    for _ in edge.killed_runs(MAP, **task):
        states.add((tuple(edge.live()), edge.map.read_text()))
        ok(edge.run(MAP, **task))
        assert edge.live() == edge.map.read_text().splitlines() == expected
        ok(edge.run(MAP, entries=first, exclusive=True))
    assert len(states) >= 3


def test_a_source_as_people_save_it(make_edge, folder):
    edge, source = make_edge({"acl": "\ufeff# ours\nold\n"}), folder / "list"
    source.write_bytes(b"\xef\xbb\xbf# caf\xe9\r\n\r\n  a\t1 \r\n\t# b 2\r\nc  3\r\na 4")
    result = ok(edge.run(MAP, src=str(source), remote_src=True, exclusive=True))
    assert (edge.live(), "several values" in result["warnings"][0]) == (["a 1", "c 3"], True)
    ok(edge.run(ACL, content="\ufeffx \r\n y z\t\r\n"))
    assert (edge.live("acl"), edge.acl.read_text()) == (["old", "x", "y z"], "# ours\nold\nx\ny z\n")
    for encoding, cause in [("utf-16", "UTF-16"), ("latin-1", "line 2: HAProxy's file cannot store")]:
        source.write_text("a 1\ncafé 2\n", encoding=encoding)
        edge.refuses(MAP, cause, src=str(source), remote_src=True)


def test_what_a_person_would_not_see_in_a_key_is_named(make_edge):
    edge = make_edge()
    for module, file, text, shown in [
        (ACL, edge.acl, "a\nb \n", '"b "'),
        (ACL, edge.acl, "a\n\ufeffb\n", r'"\u{feff}b"'),
        (MAP, edge.map, "a 1\n  # b\n", '"#"'),
    ]:
        file.write_text(text)
        [warning] = ok(edge.run(module))["warnings"]
        assert shown in warning
    [warning] = ok(edge.run(MAP, content="a\xa01\n", exclusive=True))["warnings"]
    assert r'"a\u{a0}1"' in warning
    assert "warnings" not in ok(edge.run(MAP, content="é 1\xa0€\n", exclusive=True))


def test_without_persist_an_entry_in_another_encoding_is_not_sent_back(make_edge):
    edge = make_edge({"map": b"a 1\ncaf\xe9 1\n"})
    ok(edge.run(MAP, entries={"a": 2}, persist=False))
    edge.refuses(MAP, "not UTF-8", entries={"a": ""}, persist=False)
    edge.lb.cli(f"prepare map {edge.map}")
    edge.refuses(MAP, "not UTF-8", entries={"a": 3}, persist=False)


def test_bad_input_is_refused_by_its_cause(make_edge):
    edge = make_edge({"map": "a 1\n"})
    for module, arguments, cause in [
        (MAP, {"entries": {"a b": "1"}}, "cannot have a space"),
        (MAP, {"entries": {"#a": "1"}}, "begins with #"),
        (MAP, {"entries": {"a": "1\nclear map"}}, "line break"),
        (MAP, {"entries": {"a": "1 "}}, "ends with a space"),
        (MAP, {"entries": {"a": True}}, "in quotes"),
        (MAP, {"entries": {"a": 1.10}}, "in quotes"),
        (MAP, {"entries": {"a": None}}, "must be text"),
        (MAP, {"entries": ["a"]}, "dictionary"),
        (MAP, {"entries": {"a": "v" * 17000}}, "too long"),
        (MAP, {"exclusive": True}, "need entries"),
        (MAP, {"entries": {}, "content": ""}, "only one of"),
        (MAP, {"entries": {}, "exclusive": True, "state": "absent"}, "cannot go with"),
        (MAP, {"src": f"{edge.files}/missing"}, "no such file"),
        (MAP, {"entries": {"a": 2}, "path": str(edge.acl)}, f"as a map. It has: {edge.map}."),
        (MAP, {"entries": {"a": 2}, "path": f"{edge.files}//map"}, f"It has: {edge.map}."),
        (MAP, {"entries": {"a": 2}, "host_path": str(edge.acl)}, "is not the file that HAProxy sees"),
        (MAP, {"entries": {"a": 2}, "socket": f"{edge.lb.folder}/user.sock"}, "level admin"),
        (ACL, {"entries": ["a"], "path": str(edge.map)}, f"as an ACL. It has: {edge.acl}."),
        (ACL, {"entries": [" a"]}, "begins with a space"),
        (ACL, {"entries": [""]}, "is empty"),
    ]:
        edge.refuses(module, cause, **arguments)
    edge.map.unlink()
    failed(edge.run(MAP, entries={"a": 2}), "does not exist", "host_path")


@pytest.mark.every_haproxy
@pytest.mark.parametrize("exclusive", [True, False])
def test_the_first_entry_ends_the_misses_that_haproxy_has_cached(make_edge, exclusive):
    edge = make_edge(match=("map_reg", "sub"), global_lines="nbthread 1")
    assert [edge.answer(key) for key in ("key", "bad")] == ["none", "none"]
    ok(edge.run(MAP, entries={"^k": "found"}, exclusive=exclusive))
    ok(edge.run(ACL, entries=["ba"], exclusive=exclusive))
    assert [edge.answer(key) for key in ("key", "bad")] == ["found", "blocked"]


@pytest.mark.every_haproxy
def test_a_host_name_in_a_list_of_addresses_is_no_obstacle(make_edge):
    edge = make_edge({"acl": "localhost\n10.0.0.1\n"}, match=("map_str", "ip"))
    assert ok(edge.run(ACL, entries="10.0.0.2"))["atomic"]
    ok(edge.run(ACL, entries="10.0.0.1", state="absent"))
    assert [edge.answer(f"10.0.0.{host}") for host in (1, 2)] == ["none", "blocked"]
    edge.assert_a_reload_changes_nothing()


@pytest.mark.every_haproxy
def test_a_file_that_too_many_rules_use_for_haproxy_to_list_it(make_edge):
    edge = make_edge(proxies=PROXIES + "    acl again path -m str -f {files}/acl\n" * 500)
    ok(edge.run(ACL, entries=["a"], exclusive=True))
    assert edge.answer("a") == "blocked"


@pytest.mark.every_haproxy
def test_a_map_changes_under_each_of_its_names(make_edge):
    rule = "    http-request set-header a %[path,map_str({files}//map)]\n    http-request return status 403"
    edge = make_edge({"map": "a 1\n"}, proxies=PROXIES.replace("    http-request return status 403", rule))
    assert counts(edge.run(MAP, path=f"{edge.files}//map", entries={"a": 2})) == [True, 0, 1, 0, 1]
    assert (edge.answer("a"), edge.lb.cli(f"show map {edge.files}//map").split()[1:]) == ("2", ["a", "2"])


def test_a_first_deploy_keeps_text_that_begins_with_a_semicolon(edge):
    edge.configure(PROXIES.replace("/acl ", "/new.acl "))
    ok(edge.run(ACL, path=f"{edge.files}/new.acl", entries=[";jsessionid"]))
    edge.reload()
    assert edge.answer(";jsessionid") == "blocked"


def test_a_first_deploy_refuses_a_line_that_would_fail_the_reload(edge):
    path, proxies = f"{edge.files}/new.acl", PROXIES.replace("/acl ", "/new.acl ")
    for line in ("<html> # oops", "192.0.2.0/33", "192.0.2.1 - 192.0.2.9"):
        edge.refuses(ACL, line, path=path, content=f"{PUBLISHED}{line}\n", allow_unloaded=True)
    for expression in ("src", "req.hdr_ip(key,-1)", "req.fhdr(key) -m ip"):
        edge.configure(proxies.replace("req.fhdr(key) -m {acl}", expression))
        edge.refuses(ACL, "Not Found", path=path, content="Not Found\n")
    ok(edge.run(ACL, path=path, content=PUBLISHED))
    edge.reload()
    assert edge.answer("192.0.2.5") == "blocked"
    edge.configure(PROXIES.replace("/acl ", "/text.acl "))
    ok(edge.run(ACL, path=f"{edge.files}/text.acl", content=f"{PUBLISHED}word\n"))
    edge.reload()
    assert edge.answer("word") == "blocked"


def test_a_first_deploy_reads_the_list_as_its_own_negated_braces_say(edge):
    path = f"{edge.files}/new.acl"
    edge.configure(PROXIES + "    http-request deny if {{ path -m beg /admin }} !{{ src -f {files}/new.acl }}\n")
    edge.refuses(ACL, "Not Found", path=path, content="Not Found\n")
    ok(edge.run(ACL, path=path, content=PUBLISHED))
    edge.reload()
    edge.configure(PROXIES + "    http-request deny if {{ src 192.0.2.0/24 }} !{{ path -f {files}/text.acl }}\n")
    ok(edge.run(ACL, path=f"{edge.files}/text.acl", content="/health\n"))
    edge.reload()
