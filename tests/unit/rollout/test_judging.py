"""The watch's verdict on counts."""

import random

import pytest
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core import error_rates, traffic
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.readings import Readings
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.state import Host
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.core.trial import Sums, Watch

Rate = error_rates.Rate
NOTHING = {
    **{"host": None, "pool": "www", "epoch": "1", "in_service": True, "serving": True, "response_ms": None},
    "is_backup": False,
    **dict.fromkeys((*traffic.TOTALS, "open", "downs"), 0),
}


@pytest.mark.parametrize(
    ("totals", "failed"),
    [
        ({"answers": 10, "bad_answers": 3}, 3),
        ({"answers": 7, "open": 3}, 0),
        ({"answers": 7, "faults": 6}, 3),
        ({"answers": 7}, 3),
        ({"answers": 7, "faults": 3, "open": 50}, 3),
        ({"answers": 12}, 0),
        ({"answers": 7, "interim": 3}, 0),
        ({"answers": 4, "interim": 3, "open": 3}, 0),
        ({"answers": 7, "interim": 10, "faults": 3}, 3),
    ],
    ids=[
        *("5xx", "in progress", "counted twice", "given up by clients", "beside streams", "begun earlier"),
        *("upgraded", "in progress after upgrades", "hints"),
    ],
)
def test_what_counts_as_a_failed_request(totals, failed):
    assert traffic.whole(NOTHING | {"attempts": 10, **totals}).failed == failed


@pytest.mark.parametrize(
    ("host", "others", "running", "final"),
    [
        ((12, 25), (0, 75), True, True),
        ((24, 300), (9, 900), False, True),
        ((15, 300), (0, 900), False, False),
        ((2, 25), (30, 3000), False, False),
        ((300, 1000), (840, 3000), False, False),
        ((4, 4), (0, 9000), False, True),
        ((50, 100), (2, 3), False, False),
        ((0, 0), (0, 0), False, False),
        ((50, 50), (150, 150), False, False),
    ],
)
def test_verdicts(host, others, running, final):
    arguments = Rate(*host), Rate(*others), 0.05
    assert (error_rates.is_surely_worse(*arguments), error_rates.is_worse(*arguments)) == (running, final)


class Pool:
    """Servers that count as HAProxy does. Those that are `rolled` are watched."""

    def __init__(self, names="abcd", **watch):
        self.counts = {name: NOTHING | {"server": name} for name in names}
        self.averages = dict.fromkeys(names, 0)
        self.readings, self.watch, self.watched, self.now, self.faults = Readings(False), Watch(**watch), {}, 0, {}

    def roll(self, *names):
        for name in names:
            self.counts[name] |= {"host": name, "in_service": False}
        self.read()
        for name in names:
            self.counts[name]["in_service"], self.watched[name] = True, Host(watch=self.watch)
        return self

    def serve(self, name, requests, failed=0, ms=None, **more):
        count = self.counts[name]
        for _ in range(requests if ms is not None else 0):
            count["answers"] += 1
            self.averages[name] += (ms - self.averages[name]) / min(count["answers"], 512)
            count["response_ms"] = int(self.averages[name])
        more |= {"attempts": requests + more.get("open", 0), "answers": requests * (ms is None), "bad_answers": failed}
        count |= {key: count[key] + amount for key, amount in more.items()}

    def read(self, after=0.5, is_final=False):
        self.now += after
        self.readings.take_in([dict(each) for each in self.counts.values()], self.watched, self.now)
        for name in self.watched:
            for fault in self.readings.faults(name, self.watched, "lb", may_move=False):
                self.faults.setdefault(name, fault)
        self.faults = dict(self.readings.shared_faults(self.watched, is_final)) | self.faults

    def run(self, seconds, requests=10, others=None, **by_name):
        """Each server gets so many requests twice a second."""
        for _ in range(int(seconds * 2)):
            for name in self.counts:
                self.serve(name, **{"requests": requests, **by_name.get(name, others or {})})
            self.read()
        return sorted(self.faults)

    def trial(self, name="a"):
        return self.watched[name].trials["www"]


@pytest.mark.parametrize("background", [0.01, 0.2])
def test_looking_all_the_time_raises_no_alarm_among_bursts_and_uneven_weights(background):
    chance = random.Random(1)
    for _ in range(30):
        pool, weights = Pool(), {name: chance.choice([1, 2, 10]) for name in "abcd"}
        for name in "abcd":
            pool.roll(name)
            for _ in range(30):
                share, rush = chance.choice([background] * 15 + [0.6]), chance.choice([1, 1, 5])
                for each, weight in weights.items():
                    pool.serve(each, weight * rush, sum(chance.random() < share for _ in range(weight * rush)))
                pool.read(0.2)
        pool.read(is_final=True)
        assert pool.faults == {}


def test_a_host_at_the_very_limit_is_hardly_ever_failed_however_often_it_is_looked_at():
    chance, alarms = random.Random(2), 0
    for _ in range(100):
        own = others = 0
        for requests in range(1, 300):
            own, others = own + (chance.random() < 0.25), others + (chance.random() < 0.2)
            if requests % 3 == 0 and error_rates.is_surely_worse(Rate(own, requests), Rate(others, requests), 0.05):
                alarms += 1
                break
    assert alarms == 0


@pytest.mark.parametrize(("others_failed", "own_failed", "failed"), [(2, 15, []), (0, 26, ["a"])])
def test_a_host_that_returns_into_a_burst_is_not_compared_with_the_calm_before_it(others_failed, own_failed, failed):
    pool = Pool()
    pool.counts["a"]["serving"] = False
    pool.roll("a").counts["a"]["serving"] = True
    assert (
        pool.run(0.5, requests=60, others={"failed": others_failed}, a={"requests": 26, "failed": own_failed}) == failed
    )


def test_a_build_that_goes_bad_late_is_not_diluted_by_its_good_start():
    pool = Pool().roll("a")
    assert (pool.run(600), pool.run(1.5, a={"failed": 10})) == ([], ["a"])
    assert (pool.faults["a"].why.startswith("in its last"), len(pool.trial().marks) < 30) == (True, True)


def test_hosts_with_the_new_build_are_no_baseline():
    pool = Pool().roll("a", "b", "c")
    assert pool.run(2, others={"failed": 5}, d={}) == ["a", "b", "c"]
    assert not any(fault.is_pool_wide for fault in pool.faults.values())


def test_a_burst_that_the_last_old_host_shares_fails_no_host():
    pool = Pool("abcdefghij").roll("a")
    pool.run(30)
    assert pool.roll(*"bcdefghi").run(10, others={"failed": 8}) == []


@pytest.mark.parametrize(("before", "failed"), [(300, []), (0, ["a", "b"])])
def test_once_all_are_rolled_the_baseline_is_the_pool_before_the_run(before, failed):
    pool = Pool("ab")
    for name in "ab":
        pool.serve(name, 1000, before)
    assert pool.roll("a", "b").run(10, others={"failed": 3}) == failed
    assert all(fault.is_pool_wide for fault in pool.faults.values())


def test_a_host_that_has_failed_and_stays_in_is_no_sound_server_for_the_next_one():
    pool = Pool("ab")
    pool.serve("a", 1000)
    assert pool.roll("a", "b").run(4, others={"failed": 10}) == ["a", "b"]
    del pool.watched["a"], pool.faults["b"]
    pool.run(1, others={"failed": 10})
    assert pool.faults["b"].is_pool_wide


@pytest.mark.parametrize("counts_4xx", [False, True])
@pytest.mark.parametrize("shared", [0, 10])
def test_4xx_count_when_asked_and_against_the_same_baseline(counts_4xx, shared):
    pool = Pool(counts_4xx=counts_4xx).roll("a")
    failed = pool.run(3, others={"answers_4xx": shared}, a={"answers_4xx": 10})
    assert failed == ["a"] * (counts_4xx and not shared)


@pytest.mark.parametrize("earlier", [0, 500, 5000])
@pytest.mark.parametrize(
    ("own", "usual", "limit", "fails"),
    [(200, 20, 3, True), (200, 20, None, False), (50, 20, 3, False), (1.9, 0.4, 3, False), (20, 1, 3, True)],
)
def test_a_slow_build_fails_when_asked(earlier, own, usual, limit, fails):
    pool = Pool(max_slowdown=limit)
    for name in pool.counts:
        pool.serve(name, earlier, ms=usual)
    assert pool.roll("a").run(8, others={"ms": usual}, a={"ms": own}) == ["a"] * fails
    assert pool.trial().sums.own.mean_ms == pytest.approx(own, abs=4)


def test_a_cold_start_one_very_slow_answer_and_a_shared_slowdown_are_no_slow_build():
    pool, usual = Pool(max_slowdown=3).roll("a"), {"ms": 20}
    assert pool.run(2, others=usual, a={"ms": 900}) == []
    pool.run(0.5, others=usual)
    pool.serve("a", 1, ms=30_000)
    assert pool.run(10, others=usual) == []
    pool = Pool(max_slowdown=3).roll("a")
    assert (pool.run(1, others=usual), pool.run(20, others={"ms": 500})) == ([], [])


@pytest.mark.parametrize(
    ("answers", "others", "fails"),
    [
        (70, {"requests": 73, "open": 27}, False),
        (70, {"requests": 100, "ms": 3000}, False),
        (70, {"requests": 100}, True),
        (0, {"requests": 100}, True),
        (0, {"requests": 0}, True),
    ],
    ids=["a rush", "all are slow", "it is slow", "it hangs", "alone"],
)
def test_requests_in_progress_fail_only_far_past_the_others_and_unasked_only_if_all_do(answers, others, fails):
    pool = Pool().roll("a")
    pool.run(0.5, others=others, a={"requests": answers, "open": 100 - answers})
    assert (bool(pool.trial().final_failure(Sums(), 10)), bool(pool.trial().hanging(10))) == (fails, not answers)


@pytest.mark.parametrize("rolled", ["a", "abcd"])
def test_a_host_that_hangs_half_its_requests_fails_and_a_pause_does_not(rolled):
    pool = Pool().roll("a")
    pool.run(2)
    pool.roll(*rolled[1:]).run(2, a={"requests": 0, "open": 10})
    pool.counts["a"] |= {"open": 0, "answers": pool.counts["a"]["attempts"]}
    assert (pool.run(6), pool.run(6, a={"requests": 5, "open": 5})) == ([], ["a"])
    assert "hang without an answer" in pool.faults["a"].why


def test_long_polls_that_the_old_servers_have_too_are_no_hang():
    pool = Pool()
    for name in "bcd":
        pool.serve(name, 0, open=40)
    assert (pool.roll("a").run(3, a={"open": 5}), pool.run(10)) == ([], [])


def test_an_outage_that_has_ended_excuses_errors_only_for_as_long_as_it_lasted():
    pool = Pool().roll("a")
    assert (pool.run(1), pool.run(4, others={"failed": 10}), pool.run(2)) == ([], [], [])
    assert (pool.roll(*"bcd").run(1), pool.run(4, others={"failed": 5})) == ([], [])
    assert pool.run(6, others={"failed": 5}) == list("abcd")


def test_a_backup_and_a_server_without_requests_do_not_show_that_the_build_is_at_fault():
    pool = Pool()
    pool.counts["d"]["is_backup"] = True
    pool.roll(*"abc").run(2, d={"requests": 0})
    assert pool.run(5, others={"failed": 10}, c={"requests": 0}, d={"requests": 0}) == ["a", "b"]
    assert all(fault.is_pool_wide for fault in pool.faults.values())


def test_errors_that_a_hash_has_always_sent_to_one_host_are_not_the_builds():
    pool = Pool()
    for name in pool.counts:
        pool.serve(name, 1000, failed=200 * (name == "a"))
    assert (pool.roll("a").run(30, a={"failed": 2}), pool.run(5, a={"failed": 8})) == ([], ["a"])


def test_hosts_with_few_requests_each_are_judged_together():
    pool = Pool("abcdefgh").roll(*"abcd")
    assert pool.run(0.5, requests=4, **{name: {"failed": 2} for name in "abcd"}) == []
    pool.read(is_final=True)
    assert sorted(pool.faults) == list("abcd")


def test_a_few_answers_show_a_build_that_is_a_hundred_times_slower():
    assert Pool(max_slowdown=3).roll("a").run(4.5, requests=4, others={"ms": 2}, a={"ms": 200}) == ["a"]


def test_a_host_that_was_read_as_it_warmed_up_has_not_moved_in_from_another_pool():
    pool = Pool()
    pool.counts["a"] |= {"host": "a", "serving": False}
    pool.read()
    pool.counts["a"]["serving"], pool.watched["a"] = True, Host()
    pool.run(2)
    assert not pool.readings.pools["www"].servers["a"].has_joined


def test_a_host_that_hangs_and_gets_no_more_requests_is_a_doubt():
    pool = Pool().roll("a")
    pool.run(5)
    pool.serve("a", 0, open=1)
    assert pool.run(8, a={"requests": 0}) == []
    assert "it may hang" in pool.trial().doubt(Sums(), 13, pool.now)


def test_counts_go_on_over_a_reload_and_requests_in_progress_at_it_have_not_failed():
    pool = Pool().roll("a")
    pool.run(1, a={"open": 15})
    pool.counts = {
        name: NOTHING | {"server": name, "host": it["host"], "epoch": "2"} for name, it in pool.counts.items()
    }
    assert (pool.run(2), pool.trial().sums.own) == ([], traffic.Flow(requests=50))


@pytest.mark.parametrize(("down", "failed"), [("a", ["a"]), ("abcd", []), ("b", [])])
@pytest.mark.parametrize("seconds", [0.5, 9])
def test_a_host_that_goes_down_fails_unless_the_others_do_too(down, seconds, failed):
    pool = Pool().roll("a")
    pool.run(5)
    for name in down:
        pool.counts[name] |= {"serving": False, "downs": 1}
        pool.read()
    pool.run(seconds, requests=0)
    for name in down:
        pool.counts[name]["serving"] = True
    assert pool.run(9) == failed


@pytest.mark.parametrize(
    ("old_one_returns", "seconds", "failed"), [(True, 0.5, []), (True, 9, ["a"]), (False, 0.5, ["a"])]
)
def test_a_short_flap_passes_only_in_a_pool_whose_old_servers_flap_too(old_one_returns, seconds, failed):
    pool = Pool().roll("a")
    for name, down_for, returns in (("b", 0.5, old_one_returns), ("a", seconds, True)):
        assert pool.run(10) == []
        pool.counts[name] |= {"serving": False, "downs": 1}
        pool.run(down_for, requests=0)
        pool.counts[name]["serving"] = returns
    assert pool.run(9) == failed


def test_a_host_that_somebody_disables_has_not_failed():
    pool = Pool().roll("a")
    pool.run(2)
    pool.counts["a"] |= {"serving": False, "in_service": False, "downs": 1}
    assert pool.run(9, requests=0) == []
