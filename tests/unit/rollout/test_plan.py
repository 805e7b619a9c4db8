"""The filter rolling_plan, called directly."""

import random

import pytest
from ansible_collections.sluice.lb.plugins.filter.rolling import rolling_plan
from ansible_collections.sluice.lb.plugins.plugin_utils.rollout.config.plan import Rules, for_the_run, plan


@pytest.fixture
def batches():
    def batches(start=None, **hostvars):
        return [" ".join(batch["hosts"]) for batch in rolling_plan(list(hostvars), hostvars, start)["batches"]]

    return batches


def host(order=None, strategy=None, size=None, target=None):
    variables = {
        "patching_order": order,
        "patching_order_strategy": strategy,
        "patching_batch_size": size,
        "patching_target_order": target,
    }
    return {name: value for name, value in variables.items() if value is not None}


def test_groups_run_in_numeric_order_and_hosts_without_one_last(batches):
    orders = {"none": None, "blank": " ", "ten": 10, "two": 2, "text": " 2 ", "real": 2.0, "half": "2.5", "neg": -1}
    plan = batches(**{name: host(order) for name, order in orders.items()}, zero=host(0))
    assert plan == ["neg", "zero", "two text real", "half", "ten", "none blank"]


def test_sequential_and_parallel_groups_alternate(batches):
    strategies = {1: "sequential", 2: None, 3: " Sequential ", 4: "PARALLEL"}
    plan = batches(**{f"{name}{n}": host(n, strategy) for name in "ab" for n, strategy in strategies.items()})
    assert plan == ["a1", "b1", "a2 b2", "a3", "b3", "a4 b4"]


@pytest.mark.parametrize(
    ("size", "sizes"),
    [(2, [2, 2, 1]), (" 3 ", [3, 2]), (2.0, [2, 2, 1]), (9, [5]), ("50 %", [2, 2, 1]), ("1%", [1] * 5), ("100%", [5])],
)
def test_batch_size_caps_a_parallel_group(size, sizes):
    assert rolling_plan(list("abcde"), dict.fromkeys("abcde", host(size=size)))["serial"] == sizes


def test_target_order_comes_before_inventory_order(batches):
    assert batches(z=host(), y=host(target=10), x=host(), w=host(target="2"), v=host(target=2)) == ["w v y z x"]


@pytest.mark.parametrize(
    "variables",
    [
        *(host(order=value) for value in ("first", "1a", True, "nan", "inf", float("nan"), [1], "1,2", "9" * 400)),
        *(host(strategy=value) for value in ("serial", 1, False, ["parallel"])),
        *(host(size=value) for value in (0, -1, "0%", "101%", 1.5, "half", True)),
        host(target="x"),
    ],
    ids=lambda variables: str(variables)[:50],
)
def test_nonsense_names_the_hosts_and_the_variable(batches, variables):
    with pytest.raises(Exception, match=f"Nothing was changed. a, c: {next(iter(variables))} must be"):
        batches(a=variables, b=host(), c=variables)


def test_a_group_that_disagrees_names_both_sides(batches):
    with pytest.raises(Exception, match="1 disagree on patching_order_strategy: sequential for a; parallel for b, c"):
        batches(a=host(1, "sequential"), b=host("1"), c=host(1, "parallel"), d=host(2))
    with pytest.raises(Exception, match="disagree on patching_batch_size: 2 for a; 2% for b"):
        batches(a=host(size=2), b=host(size="2%"))


def test_resuming_leaves_out_only_what_is_done(batches):
    fleet = {name: host(size=2) for name in "abcdef"}
    assert batches("d", **fleet) == ["d", "e f"]
    assert batches("d, c", **fleet) == ["c d", "e f"]
    with pytest.raises(Exception, match="x: cannot resume from a host that is not in the plan"):
        batches("x", **fleet)


def test_an_unknown_host_is_named():
    with pytest.raises(Exception, match="b: not a host of the inventory"):
        rolling_plan(["a", "b"], {"a": {}})


@pytest.mark.parametrize("seed", range(3))
def test_properties_of_random_inventories(seed):
    chance = random.Random(seed)

    def spelled(value):
        return value if value is None else chance.choice([value, f" {value} ", str(value).upper()])

    for _ in range(200):
        groups = {
            order: (chance.choice([None, "parallel", "sequential"]), chance.choice([None, 1, 3, "30%"]))
            for order in [None, *chance.sample(range(-5, 120), 4)]
        }
        orders = {f"h{n}": chance.choice(list(groups)) for n in chance.sample(range(99), chance.randint(0, 40))}
        fields = {name: (order, *groups[order], chance.choice([None, 1, 2, 10])) for name, order in orders.items()}
        names = list(fields)
        plan = rolling_plan(names, {name: host(*fields[name]) for name in names})

        assert plan == rolling_plan(names, {name: host(*map(spelled, fields[name])) for name in names})
        assert sorted(plan["hosts"]) == sorted(names)
        ranks = [(999 if orders[n] is None else orders[n], fields[n][3] or 999, names.index(n)) for n in plan["hosts"]]
        assert ranks == sorted(ranks)
        remaining = iter(plan["hosts"])
        for size, batch in zip(plan["serial"], plan["batches"], strict=True):
            assert batch["hosts"] == [next(remaining) for _ in range(size)]
            (order,) = {orders[name] for name in batch["hosts"]}
            members = [name for name in plan["hosts"] if orders[name] == order]
            strategy, cap = groups[order]
            cap = {None: len(members), "30%": max(1, int(len(members) * 0.3 + 1e-9))}.get(cap, cap)
            cap = 1 if strategy == "sequential" else cap
            assert size == cap or (size < cap and batch["hosts"][-1] == members[-1])


def hosts_of(planned):
    return [" ".join(batch["hosts"]) for batch in planned["batches"]]


@pytest.mark.parametrize("sizes", [[1, "25%", "100%"], "[1, 25%, 100%]", "1,25%,100%", "['1', '25 %', 100]"], ids=str)
def test_a_list_of_batch_sizes(sizes):
    hostvars = {name: {"patching_batch_size": sizes} for name in "abcdefgh"}
    assert hosts_of(rolling_plan(list(hostvars), hostvars)) == ["a", "b c", "d e f g h"]
    assert hosts_of(rolling_plan(list(hostvars), hostvars, "b,c")) == ["b c", "d e f g h"]


def test_the_last_batch_size_repeats_and_each_group_begins_the_list():
    hostvars = {name: {"patching_batch_size": [1, 2], "patching_order": int(name > "f")} for name in "abcdefghi"}
    assert hosts_of(rolling_plan(list(hostvars), hostvars)) == ["a", "b c", "d e", "f", "g", "h i"]


@pytest.mark.parametrize("sizes", [[], "[]", [1, 0], [1, "101%"], [[1]], "1,,2", [True]], ids=str)
def test_a_bad_list_of_batch_sizes(sizes):
    with pytest.raises(Exception, match="a: patching_batch_size must be a count"):
        rolling_plan(["a"], {"a": {"patching_batch_size": sizes}})


def test_no_batch_spans_two_zones_and_a_zone_is_finished_before_the_next():
    zones = {"a": "", "b": "west", "c": "east", "d": " West", "e": "east", "f": "WEST", "g": "west", "h": "east"}
    hostvars = {name: {"patching_zone": zone, "patching_batch_size": [1, 2]} for name, zone in zones.items()}
    planned = rolling_plan(list(hostvars), hostvars)
    assert hosts_of(planned) == ["b", "d f", "g", "c e", "h", "a"]
    labels = [for_the_run(batch).label for batch in planned["batches"]]
    assert labels[3::2] == ["parallel, zone east", "parallel"]


BALANCED = {"sluice_balancers": "lb"}


@pytest.mark.parametrize(
    ("hostvars", "rules", "expected"),
    [
        ({"a": BALANCED, "b": BALANCED}, Rules(), ["a", "b"]),
        ({"a": {"sluice_balancers": []}, "b": {}, "c": BALANCED}, Rules(), ["a b", "c"]),
        (dict.fromkeys("abcde", BALANCED), Rules(serial=[1, "40%"]), ["a", "b c", "d e"]),
        (dict.fromkeys("abc", BALANCED), Rules(serial=["200%"]), ["a b c"]),
        (dict.fromkeys("abc", BALANCED), Rules(serial=[1, 0]), ["a", "b c"]),
        (dict.fromkeys("abc", BALANCED | {"patching_batch_size": 2}), Rules(serial=[1]), ["a b", "c"]),
        (
            {name: {} for name in "abcd"},
            Rules(rivals=lambda: {"a": {"b"}, "b": {"a"}, "c": {"d"}, "d": {"c"}}),
            ["a c", "b d"],
        ),
    ],
)
def test_batch_sizes_that_the_inventory_does_not_give(hostvars, rules, expected):
    assert hosts_of(plan(hostvars, hostvars, [], rules)) == expected


def test_a_window_stays_within_a_zone_and_leaves_a_sequential_group_as_it_is():
    hostvars = {name: {"patching_zone": zone} for name, zone in zip("abcd", "xyxy", strict=True)}
    hostvars |= {name: {"patching_order": 1, "patching_order_strategy": "sequential"} for name in "ef"}
    planned = map(for_the_run, plan(hostvars, hostvars, [], Rules(window="50%"))["batches"])
    assert [("".join(each.hosts), each.width) for each in planned] == [("e", None), ("f", None), ("ac", 2), ("bd", 2)]


def test_a_window_resumes_with_all_its_later_hosts():
    hostvars = dict.fromkeys("abcd", BALANCED)
    assert plan(hostvars, hostvars, ["b"], Rules(window="2"))["hosts"] == ["b", "c", "d"]
