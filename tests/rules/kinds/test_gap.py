import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.source import Batch
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.kinds import KINDS
from rules.model.statuses_and_incidents import Transition
from rules.sequential.group_evidence import GroupTest
from rules.stats import e_values
from rules.stats.numerics import logsumexp
from rules.stats.two_sample import Contrast
from rules.stats.unit_interval_scale import Scale
from tests.support.datasets import dataset
from tests.support.engine import START, pipeline, play, ready

FIELDS = {"bad": "bool", "group": "text", "region": "text", "user": "text", "age": "number", "vip": "bool"}
FIELDS["score"] = {"type": "number", "range": [0, 10]}
SAMPLE, TIMED = {"fields": FIELDS}, {"fields": FIELDS, "time": "ts"}
COMPAS = {"fields": {"race": "text", "sex": "text", "decile_score": "number", "two_year_recid": "bool"}}


def gap(limit=None, of="bad", across="group", **keys):
    inner = {key.rstrip("_"): keys.pop(key) for key in ("groups", "as_", "baseline") if key in keys}
    return (
        {"gap": {"of": of, "across": across} | inner} | ({} if limit is None else {"at_most": limit}) | keys
    )


def exact(**groups):
    """Each group as (ones, events)."""
    return {
        "group": np.repeat(list(groups), [n for _, n in groups.values()]),
        "bad": np.concatenate([np.arange(n) < ones for ones, n in groups.values()]),
    }


def stream(rng, *phases, every=3.0):
    """Phases of (events, rate by group)."""
    group = [rng.choice(list(rates), n) for n, rates in phases]
    chance = [np.vectorize(rates.get)(g) for g, (_, rates) in zip(group, phases, strict=True)]
    chance = np.concatenate(chance)
    time = START + every * np.arange(len(chance))
    return ready(time, group=np.concatenate(group), bad=rng.random(len(chance)) < chance)


def only(source, constraint, events):
    (status,) = play(source, constraint, events).status()
    return status


def problems(keys):
    rule = KINDS["gap"].model_validate({"name": "c", "source": "s"} | keys)
    return " ".join(problem.message for problem in rule.problems(pipeline(SAMPLE).source))


def test_compas_false_positive_rates_differ_by_race_early_and_not_by_sex():
    table = pyarrow.csv.read_csv(dataset("compas_two_year.csv"))
    shared = {"of": "decile_score >= 5", "where": "not two_year_recid"}
    rules = [
        gap(0.05, across="race", groups=["African-American", "Caucasian"], window="1000d", **shared),
        gap(0.05, across="sex", window="1000d", **shared),
    ]
    for source in (COMPAS, COMPAS | {"time": "compas_screening_date"}):
        played = play(source, rules, table.to_pydict())
        race, sex = played.status()
        assert (race.verdict, race.estimate) == ("violated", pytest.approx(0.2139, abs=1e-4))
        assert race.details["groups"]["Caucasian"] == {"n": 1488, "estimate": pytest.approx(349 / 1488)}
        assert 0.05 < race.lower < race.estimate < race.upper
        assert sex.estimate == pytest.approx(0.003, abs=5e-4)
        (incident,) = played.incidents()
        assert incident.details["pair"] == ["African-American", "Caucasian"]
        assert 0.05 < incident.proof.lower < incident.proof.estimate < incident.proof.upper
    days = table["compas_screening_date"].to_numpy().astype("datetime64[s]").astype(float)
    assert np.mean(days < incident.opened_at) < 0.4


def test_a_declared_group_without_events_is_named_and_blocks_holds():
    status = only(SAMPLE, gap(0.1, groups=["A", "B"]), exact(A=(3, 30)))
    assert (status.verdict, status.n, status.estimate) == ("undecided", 30, None)
    assert "for B" in status.details["summary"]
    assert status.details["groups"]["B"] == {"n": 0, "estimate": None}
    plenty = exact(A=(100, 9000), C=(100, 9000), other=(900, 900))
    assert only(SAMPLE, gap(0.1, groups=["A", "C"]), plenty).verdict == "holds"
    assert only(SAMPLE, gap(0.1, groups=["A", "B", "C"]), plenty).verdict == "undecided"


def test_null_and_empty_are_one_unknown_group_spelt_as_a_slice_is():
    events = [{"group": group, "bad": 0} for group in ("a", "a", "b", "b", None, "")]
    overall, *slices = play(
        SAMPLE, [gap(0.1), {"mean": "bad", "at_most": 0.1, "by": "group"}], events
    ).status()
    assert overall.n == 6
    assert {name: g["n"] for name, g in overall.details["groups"].items()} == {"a": 2, "b": 2, "": 2}
    assert {status.slice["group"] for status in slices} == set(overall.details["groups"])


def test_intersections_and_groups_of_bools_and_numbers_are_spelt_as_slices_are():
    events = [{"vip": vip, "age": age, "bad": 0} for vip in (True, False) for age in (30, 40.5)]
    rule = gap(0.1, across=["vip", "age"], groups=[[True, 30.0], "False|40.50"])
    assert list(only(SAMPLE, rule, events).details["groups"]) == ["true|30", "false|40.5"]


def test_the_four_fifths_rule_is_a_ratio():
    rule = gap(as_="ratio", at_least=0.8)
    low = only(SAMPLE, rule, exact(a=(2000, 4000), b=(1200, 4000)))
    assert (low.verdict, low.estimate) == ("violated", pytest.approx(0.6))
    assert low.lower < 0.6 < low.upper < 0.8
    assert only(SAMPLE, rule, exact(a=(4000, 8000), b=(3900, 8000))).verdict == "holds"
    assert only(SAMPLE, rule, exact(a=(500, 1000), b=(0, 1000))).estimate == 0


def test_each_group_is_a_signed_slice_against_the_baseline_of_its_own_region():
    events = exact(stable=(400, 4000), worse=(800, 4000), better=(200, 4000))
    events = {name: np.tile(column, 2) for name, column in events.items()}
    events["region"] = np.repeat(["eu", "us"], 12_000)
    events["bad"][12_000:16_000] = np.arange(4000) < 1200
    rule = gap(0.02, baseline="stable", by="region")
    found = {
        (*s.slice.values(),): (s.verdict, round(s.estimate, 3)) for s in play(SAMPLE, rule, events).status()
    }
    assert found == {
        ("eu", "better"): ("holds", -0.05),
        ("eu", "worse"): ("violated", 0.1),
        ("us", "better"): ("holds", -0.25),
        ("us", "worse"): ("holds", -0.1),
    }


def test_a_small_canary_is_caught_beside_a_huge_control_that_reports_later():
    events = exact(canary=(100, 200), stable=(20_000, 200_000))
    events = ready(START + np.arange(200_200) / 100, **events)
    played = play(TIMED | {"version": "group"}, gap(as_="ratio", baseline="stable", at_most=1.5), events)
    (status,) = played.status()
    assert (status.slice, status.verdict) == ({"group": "canary"}, "violated")


def test_a_canary_is_held_against_its_controls_present_and_a_successor_against_its_past():
    rng, past, rule = np.random.default_rng(0), (20_000, {"stable": 0.02}), gap(0.03, baseline="stable")
    busy_hours = play(TIMED, rule, stream(rng, past, (4000, {"stable": 0.2, "new": 0.2})))
    assert not busy_hours.incidents() and abs(busy_hours.status()[0].estimate) < 0.07
    assert play(TIMED, rule, stream(rng, past, (4000, {"new": 0.2}))).incidents()


def test_a_missing_baseline_is_named():
    status = only(SAMPLE, gap(0.5, baseline="stabel"), exact(stable=(0, 5000)))
    assert status.verdict == "undecided" and "stabel" in status.details["summary"]


def test_a_slice_is_never_held_against_other_slices_controls():
    events = {
        "region": np.repeat(["a", "b", "c", "d", "d"], [10, 10, 9000, 500, 500]),
        "group": np.repeat(["stable", "new"], [9520, 500]),
    }
    events["bad"] = events["region"] == "d"
    status = only(SAMPLE, gap(0.1, baseline="stable", by="region", max_slices=2), events)
    assert status.verdict == "undecided" and "max_slices" in status.details["summary"]


def test_a_small_late_group_is_caught_among_many_that_look_further_apart_by_chance():
    many = {f"g{i}": 0.2 + i % 2 * 0.08 for i in range(12)}
    events = stream(np.random.default_rng(3), (20_000, many), (1500, many | {"late": 0.9}), every=0.1)
    tiny = {"group": ["x", "x", "y", "y", "z", "z", "u", "v", "w"], "bad": [1.0] * 6 + [0.0] * 3}
    frame = pa.concat_tables([events.frame, ready(np.full(9, START + 2001), **tiny).frame])
    (incident,) = play(TIMED, gap(0.1), Batch(frame)).incidents()
    assert incident.details["pair"][0] == "late"


@pytest.mark.slow
def test_a_hundred_thousand_groups_are_pooled_and_never_hold():
    events = ready(
        START + np.arange(100_000) / 50, group=np.arange(100_000).astype(str), bad=np.zeros(100_000)
    )
    status = only(TIMED, gap(1.0), events)
    assert (status.verdict, status.n, len(status.details["groups"])) == ("undecided", 100_000, 101)


def test_groups_that_have_gone_free_their_slots():
    rule = gap(0.5, max_groups=2, window="1h", false_alarm="1% per 1h")
    # Each pair of groups lives for four hours, with three quiet ones between it and the next.
    time = np.concatenate([START + era * 7 * 3600 + np.arange(0, 4 * 3600, 5.0) for era in range(3)])
    group = np.concatenate([np.resize([f"a{era}", f"b{era}"], 2880) for era in range(3)])
    live = pipeline(TIMED | {"retire_after": "30d"}, rule, live=True)
    frame = ready(time, group=group, bad=np.zeros(len(time))).frame
    for now in START + 3600 * np.arange(1, 19):
        due = frame.filter((time >= now - 3600) & (time < now))
        live.take([Delivery("events", stamped(due, "events", now), now)])
        live.tick(now)
    (status,) = live.status(now)
    assert (status.verdict, list(status.details["groups"])) == ("holds", ["a2", "b2"])


def test_unusable_values_block_holds_and_out_of_range_ones_taint():
    group = np.tile(["a", "b"], 2000)
    score = np.where((group == "a") & (np.arange(4000) < 2000), np.nan, 5.0)
    status = only(SAMPLE, gap(1, of="score"), ready(group=group, score=score))
    assert (status.verdict, status.estimate, status.details["unusable"]) == ("undecided", 0, 1000)
    wild = play(SAMPLE, gap(1, of="score"), ready(group=group, score=np.where(group == "a", 90.0, 5.0)))
    assert [incident.as_json()["tainted"] for incident in wild.incidents()] == [True]


def test_one_users_retries_open_nothing_with_unit():
    events = exact(a=(20, 1000), b=(20, 1000)) | {"user": np.arange(2000).astype(str)}
    retries = {"group": ["a"] * 500, "bad": [True] * 500, "user": ["x"] * 500}
    events = {name: np.append(column, retries[name]) for name, column in events.items()}
    assert [i.name for i in play(SAMPLE, [gap(0.05), gap(0.05, unit="user")], events).incidents()] == ["c0"]


def test_an_incident_opens_once_and_closes_although_a_group_is_tiny():
    fair = {"a": 0.1, "b": 0.1, "c": 0.1}
    events = stream(
        np.random.default_rng(1), (3, {"rare": 0.1}), (6000, fair), (3000, fair | {"c": 0.5}), (20_000, fair)
    )
    (incident,) = play(TIMED, gap(0.1), events).incidents()
    assert START + 18_000 < incident.opened_at < START + 27_000 < incident.closed_at
    assert incident.details["pair"][0] == "c"


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"at_most": 0.1}, {"as_": "ratio", "at_least": 0.5}, {"baseline": "a", "equals": 0, "tolerance": 0.1}],
)
def test_neither_the_screen_nor_the_batches_change_any_incident(keys, monkeypatch):
    fair = {"a": 0.2, "b": 0.2, "c": 0.2, "d": 0.2}
    phases = (2000, fair), (2000, fair | {"c": 0.6}), (1000, fair | {"c": 0.99}), (8000, fair)
    events = stream(np.random.default_rng(2), *phases, every=0.5)

    def news(size):
        everything = play(TIMED, gap(**keys), events, size=size).news  # an early warning may come first
        return [(n.event, n.at, n.incident.slice) for n in everything if isinstance(n, Transition)]

    whole = news(100_000)
    assert whole[0][0] == "opened" and whole[-1][0] == "closed"
    assert news(700) == whole
    monkeypatch.setattr(
        GroupTest, "worth_testing", lambda self, span_sums, steps, *_: np.ones(len(steps.tick), bool)
    )
    monkeypatch.setattr(GroupTest, "_could_pass", lambda self, stats, *_: np.ones(len(stats), bool))
    assert news(100_000) == whole


@pytest.mark.parametrize("rule", [gap(0.05), gap(as_="ratio", at_least=0.8)])
@pytest.mark.parametrize(("a", "b"), [(100, 105), (105, 100)])
def test_needs_is_about_what_it_takes_to_hold(rule, a, b):
    status = only(SAMPLE, rule, exact(a=(a, 500), b=(b, 500)))
    times = 1 + status.details["needs"] / 1000
    for factor, verdict in ((0.7, "undecided"), (1.3, "holds")):
        k = round(times * factor)
        assert only(SAMPLE, rule, exact(a=(a * k, 500 * k), b=(b * k, 500 * k))).verdict == verdict


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.integers(1, 10**6),
    st.integers(1, 10**6),
    st.floats(0, 1),
    st.floats(0, 1),
    st.floats(-0.9, 0.9),
    st.booleans(),
)
def test_the_solver_never_overstates_the_least_e_value_and_comes_close(n_a, n_b, a, b, distance, ratio):
    top, bottom = (np.array([[n, round(n * rate**4), 0, 0, 0.0]]) for n, rate in ((n_a, a), (n_b, b)))
    contrast = Contrast(Scale(), ratio)
    (found,) = contrast.log_e_value(top, bottom, np.array([distance]), np.array([-np.inf]))

    def log_e_value(stats, side, means):
        averaged = logsumexp(e_values.log_e_values(stats, side, means) + e_values.LOG_UNIFORM_WEIGHTS)
        return np.logaddexp(np.log(0.15), np.log(0.85) + averaged)

    low, high = (0, min(1, np.exp(-distance))) if ratio else (max(0, -distance), min(1, 1 - distance))
    for _ in range(8):
        m = np.linspace(low, high, 101)
        top_mean = np.clip(m * np.exp(distance) if ratio else m + distance, 0, 1)
        values = log_e_value(top, 1, top_mean) + log_e_value(bottom, -1, m)
        low, high = m[max(values.argmin() - 1, 0)], m[min(values.argmin() + 1, 100)]
    least = values.min()
    assert least - 0.02 - 2e-3 * abs(least) <= found <= least + 1e-6 * (1 + abs(least))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rates", "keys"),
    [
        ((0.3, 0.2, 0.3, 0.2), {"at_most": 0.1}),
        ((0.006, 0.001), {"at_most": 0.005}),
        ((0.5, 0.4), {"as_": "ratio", "at_least": 0.8}),
        ((0.1, 0.15), {"baseline": "0", "at_most": 0.05}),
    ],
)
def test_false_alarms_and_wrong_holds_stay_within_the_budget_at_the_limit(rates, keys):
    """At the limit both verdicts are wrong, so each may turn up in at most a fifth of the runs."""
    alarms = holds = 0
    for seed in range(25):
        rng, n = np.random.default_rng(seed), 12_000
        group = rng.integers(len(rates), size=n)
        columns = {"group": group.astype(str), "region": rng.choice(["eu", "us"], n)}
        events = ready(START + np.arange(n) * 0.3, bad=rng.random(n) < np.array(rates)[group], **columns)
        played = play(TIMED, gap(**keys, by="region", window="1h", false_alarm="20% per 1h"), events)
        alarms += bool(played.incidents())
        holds += any(status.verdict == "holds" for status in played.status())
    assert alarms <= 5 and holds <= 5


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (gap(0.1, across="grop"), "did you mean 'group'"),
        (gap(0.1, by="group"), "named twice"),
        (gap(0.1, of="age"), "needs `range"),
        (gap(0.8, as_="ratio"), "only `at_least`"),
        (gap(at_least=0.1), "only `at_most`"),
        (gap(5), "did you mean 5%"),
        (gap(0.1, groups=["a", "a"]), "two different groups"),
        (gap(0.1, across="age", groups=["old", 3]), "is a number"),
        (gap(0.1, across=["group", "vip"], baseline="a"), "one value for each"),
        (gap(of="age", range=[-1, 1], as_="ratio", at_least=0.8), "never negative"),
    ],
)
def test_mistakes_are_named(keys, message):
    assert message in problems(keys)
