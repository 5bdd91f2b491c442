"""`unit` limits what one unit adds to a proof, and changes no figure."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

from rules.core.frame import with_columns
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.proof_doubts import Doubt
from rules.model.slice_numbering import Slices
from rules.sequential.units.hourly_cap import PointUnits, Thinning, influence
from rules.stats import sufficient_statistics
from rules.stats.sufficient_statistics import Points
from tests.support.engine import START, play, ready

FIELDS = {"bad": "bool", "user": "text", "run": "text", "arm": "text", "ok": "bool"}
SOURCE = {"fields": FIELDS | {"x": {"type": "number", "range": [0, 1]}, "noisy": "number"}, "time": "t"}
RULE = {"mean": "bad", "at_most": "2%", "unit": "user"}


def stream(time, bad, user, **more):
    """`ok`, `x` and `noisy` say what `bad` says, for the other kinds and sides."""
    rng, bad, user = np.random.default_rng(0), np.asarray(bad, float), np.asarray(user)
    arm = more.pop("arm", user % 2)
    texts = {"user": pa.array(user, mask=user < 0), "arm": pa.array(np.where(arm, "b", "a"))}
    texts |= {name: pa.array(column) for name, column in more.items()}
    rows = np.argsort(time, kind="stable")
    columns = {"bad": bad, "ok": 1 - bad, "x": bad, "noisy": bad + rng.normal(0, 0.1, len(bad))}
    return ready(
        START + np.asarray(time)[rows],
        **{name: column[rows] for name, column in columns.items()},
        **{name: column.cast(pa.string()).take(rows) for name, column in texts.items()},
    )


def talks(rng, size, seconds):
    """The time and conversation of each turn. Turns are 30 s apart, and traffic is steady from the start."""
    user = np.repeat(np.arange(len(size)), size)
    clock = np.cumsum(rng.exponential(30, len(user)))
    time = rng.uniform(0, seconds, len(size))[user] + clock - clock[np.cumsum(size) - size][user]
    return time % seconds, user


def long_and_harmful(rng, days, per_minute=20):
    """1% of users send 80 turns at 20% harm, and the rest one at 0.4%. The rate is 9%."""
    long = rng.random(round(days * 1440 * per_minute / 1.79)) < 0.01
    time, user = talks(rng, np.where(long, 80, 1), days * DAY)
    return time, rng.random(len(user)) < np.where(long, 0.2, 0.004)[user], user


def conversations(rng, days, rate, correlation):
    size = np.minimum((rng.random(round(days * 1440 * 8)) ** (-1 / 1.5)).astype(int), 300)
    time, user = talks(rng, size, days * DAY)
    risk = rng.beta(rate * (1 / correlation - 1), (1 - rate) * (1 / correlation - 1), len(size))
    return time, rng.random(len(user)) < risk[user], user


def runs_of(traffic, count):
    runs = [traffic(np.random.default_rng(run)) for run in range(count)]
    time, bad, user = (np.concatenate(columns) for columns in zip(*runs, strict=True))
    run = np.arange(count).repeat([len(one[0]) for one in runs])
    return stream(time, bad, user * count + run, run=run)


@pytest.fixture
def whole_budget(monkeypatch):
    """Each run is a slice that is given the whole budget."""
    monkeypatch.setattr(Slices, "cost", lambda self, series: np.ones(len(series)))


def with_retries(count, seconds, user=1, hours=6):
    """Healthy users who come once, and one user whose requests are all bad."""
    rng, healthy = np.random.default_rng(0), hours * 1200
    time = np.r_[rng.uniform(0, hours * HOUR, healthy), 2 * HOUR + np.linspace(0, seconds, count)]
    bad = np.r_[rng.random(healthy) < 0.005, np.ones(count)]
    users = np.r_[2 + np.arange(healthy), np.full(count, user)]
    return stream(time, bad, users, arm=np.r_[np.arange(healthy) % 2, np.ones(count)])


KINDS = {
    "rate": {"mean": "bad", "at_most": "2%"},
    "low side": {"mean": "ok", "at_least": "98%"},
    "both sides": {"mean": "bad", "at_least": "0.01%", "at_most": "2%"},
    "number": {"mean": "x", "at_most": 0.02},
    "quantile": {"quantile": {"of": "noisy", "q": 0.98}, "at_most": 0.5},
    "low quantile": {"quantile": {"of": "-noisy", "q": 0.02}, "at_least": -0.5},
    "gap": {"gap": {"of": "bad", "across": "arm"}, "at_most": "2%"},
    "canary": {"gap": {"of": "bad", "across": "arm", "baseline": "a"}, "at_most": "2%"},
    "low canary": {"gap": {"of": "ok", "across": "arm", "baseline": "a", "as": "ratio"}, "at_least": 0.98},
    "divergence": {"divergence": {"proxy": "bad", "truth": "bad and ok"}, "at_most": "2%"},
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_users_retries_open_no_incident_and_change_no_figure(kind):
    rules = [KINDS[kind] | {"unit": "user"}, KINDS[kind]]
    played = play(SOURCE, rules, with_retries(1000, 3.9 * HOUR), every=60)
    assert {incident.name for incident in played.incidents()} == {"c1"}
    by_user, plain = played.status()
    assert by_user.verdict == "undecided"
    assert (by_user.n, by_user.estimate) == (plain.n, plain.estimate)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_harm_in_long_conversations_opens_an_incident_that_asks_before_it_kills(kind):
    rng = np.random.default_rng(0)
    time, bad, user = long_and_harmful(rng, 2)
    arm = (np.bincount(user)[user] > 1) | (user % 2 == 1)
    rule = KINDS[kind] | {"unit": "user"}
    if "canary" in kind:
        rule |= {"at_least": 0.96} if "low" in kind else {"at_most": "4%"}
    (incident,) = play(SOURCE, rule, stream(time, bad, user, arm=arm), every=60).incidents()
    assert incident.doubts == {Doubt.FEW_UNITS}


def test_a_proof_that_needs_either_missing_units_or_missing_values_is_not_clean():
    """30 bad events have no unit. The 9 that have one prove nothing if the 600 unscored ones are good."""
    bad, user = np.repeat([1, 1, np.nan], [30, 9, 600]), np.r_[np.full(30, -1), :609]
    events = stream(np.repeat([1.0, 61.0], [30, 609]), bad, user)
    changes = play(SOURCE, RULE, events, every=60, until=START + 5 * MINUTE).news
    assert changes and all(change.incident.doubts for change in changes)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_proof_is_clean_only_if_it_stands_without_the_events_that_have_no_unit(kind):
    rule = KINDS[kind] | {"unit": "user"}
    (incident,) = play(SOURCE, rule, with_retries(60, MINUTE, user=-1), every=60).incidents()
    assert incident.doubts == {Doubt.MISSING_UNITS}
    rng, user = np.random.default_rng(0), np.arange(4000)
    bad = rng.random(len(user)) < 0.3 * (user % 2)
    played = play(
        SOURCE, rule, stream(user, bad, np.where(user % 50 == 1, -1, user), arm=user % 2), every=600
    )
    assert [incident.doubts for incident in played.incidents()] == [frozenset()]


def test_a_user_who_retries_for_days_opens_no_incident():
    assert not play(SOURCE, RULE, with_retries(20_000, 94 * HOUR, hours=96), every=300).incidents()


@pytest.mark.slow
def test_a_model_holds_if_users_leave_after_a_bad_answer(whole_budget):
    def traffic(rng):
        first_bad, patience = rng.geometric(0.015, 6000), rng.geometric(0.05, 6000)
        size = np.minimum(first_bad, patience)
        time, user = talks(rng, size, 2 * DAY)
        bad = np.zeros(len(user))
        bad[np.cumsum(size) - 1] = first_bad <= patience
        return time, bad, user

    played = play(SOURCE, RULE | {"by": "run"}, runs_of(traffic, 5), every=300)
    assert not played.incidents()
    for status in played.status():
        assert status.verdict == "holds" and status.estimate == pytest.approx(0.015, abs=0.002)


def test_harm_that_lies_mostly_in_long_conversations_is_proved_cleanly(whole_budget):
    def traffic(rng):
        long = rng.random(6000) < 0.1
        time, user = talks(rng, np.where(long, 20, 1), 12 * HOUR)
        return time, rng.random(len(user)) < np.where(long, 0.08, 0.003)[user], user

    played = play(SOURCE, RULE | {"by": "run"}, runs_of(traffic, 5), every=60)
    assert [incident.doubts for incident in played.incidents()] == [frozenset()] * 5
    for status in played.status():
        assert status.verdict == "violated" and status.estimate == pytest.approx(0.056, abs=0.008)


@pytest.mark.slow
@pytest.mark.parametrize("healthy_days", [0, 3.3])
def test_a_few_long_and_harmful_conversations_open_an_incident_within_a_day(healthy_days, whole_budget):
    def traffic(rng):
        time, bad, user = long_and_harmful(rng, 1)
        before = rng.uniform(0, healthy_days * DAY, round(healthy_days * 28_800))
        healthy = before, rng.random(len(before)) < 0.004, user.max() + 1 + np.arange(len(before))
        return [np.r_[a, b] for a, b in zip(healthy, (time + healthy_days * DAY, bad, user), strict=True)]

    incidents = play(SOURCE, RULE | {"by": "run"}, runs_of(traffic, 5), every=300).incidents()
    assert len({incident.slice["run"] for incident in incidents}) == len(incidents) == 5
    assert all(0 < incident.opened_at - START - healthy_days * DAY < DAY for incident in incidents)


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.1, 0.3])
def test_healthy_conversations_keep_the_budget_and_would_not_without_unit(correlation, whole_budget):
    runs, rule = 10, RULE | {"by": "run", "false_alarm": "1% per 3d"}
    events = runs_of(lambda rng: conversations(rng, 3, 0.018, correlation), runs)
    incidents = play(SOURCE, [rule, rule | {"unit": None}], events, every=600).incidents()
    by_user, plain = ({i.slice["run"] for i in incidents if i.name == name} for name in ("c0", "c1"))
    assert len(by_user) <= binom.ppf(0.99, runs, 0.01) < len(plain)


def test_users_who_come_once_are_judged_exactly_as_single_events():
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, 9 * HOUR, 20_000))
    bad = rng.random(len(time)) < np.where((time > 2 * HOUR) & (time < 3 * HOUR), 0.15, 0.01)
    events = stream(time, bad, np.arange(len(time)))
    by_user, single = play(SOURCE, [RULE, RULE | {"unit": None}], events).incidents()
    assert single.closed_at
    assert (by_user.opened_at, by_user.closed_at) == (single.opened_at, single.closed_at)


@pytest.mark.parametrize("side", [1, -1])
def test_a_unit_adds_less_than_two_worst_events_to_every_e_value_in_an_hour(side):
    rng = np.random.default_rng(0)
    for _ in range(200):
        mean, count = rng.uniform(0.01, 0.99), 300
        x = np.clip(mean + side * rng.exponential(10 ** rng.uniform(-2, 0), count) - side * 0.003, 0, 1)
        points = Points(np.zeros(count, int), *np.zeros((2, count)), np.ones(count), x, np.zeros(count, bool))
        owners = PointUnits(np.ones((count, 1), np.uint64), np.arange(count, dtype=np.uint64))
        counted = Thinning(0).weights(points, owners, influence(x, side, mean, False))
        fractions = sufficient_statistics.FRACTIONS[side][:, None]
        gains = np.log1p(fractions * np.r_[x, side > 0]) - np.log1p(fractions * mean)
        assert (gains[:, :-1] @ counted < 2 * gains[:, -1]).all()


@pytest.mark.slow
def test_corrections_leave_each_unit_one_bad_event_however_the_rows_are_cut():
    rng = np.random.default_rng(0)
    for _ in range(30):
        now, rows = {}, []
        for event in rng.integers(0, 40, 150).tolist():
            rows += [(event, -1, now[event])] if event in now else []
            now[event] = float(rng.random() < 0.3)
            rows.append((event, 1, now[event]))
        event, sign, x = (np.array(column) for column in zip(*rows, strict=True))
        points = Points(event * 0, x * 0, x * 0, sign * 1.0, x, x < 0)
        owners = PointUnits((event[:, None] % 4 + 1).astype(np.uint64), event.astype(np.uint64))
        whole, thinning, pieces = Thinning(DAY).weights(points, owners, x), Thinning(DAY), []
        store = {}
        for some in np.array_split(np.arange(len(x)), 40):
            pieces.append(
                thinning.weights(points.where(some), PointUnits(*(c[some] for c in owners)), x[some])
            )
            store = {name: blob for name, blob in (store | thinning.dump()).items() if blob is not None}
            (thinning := Thinning(DAY)).load({name: blob for name, blob in store.items() if blob})
        assert (np.concatenate(pieces) == whole).all()
        counted, bad = np.bincount(event, whole * sign), np.bincount(event, whole * sign * x)
        assert set(counted) <= {0, 1}
        assert all(bad[one] == counted[one] * value for one, value in now.items())
        assert np.bincount(np.arange(len(bad)) % 4, bad).max() <= 1


def test_harm_to_the_ranking_in_long_conversations_opens_an_incident_that_asks():
    rng = np.random.default_rng(0)
    time, _, user = long_and_harmful(rng, 3, per_minute=10)
    truth, long = rng.random(len(user)) < 0.5, np.bincount(user)[user] > 1
    events = stream(time, truth, user)
    wrong = (long & (rng.random(len(user)) < 0.5))[np.argsort(time, kind="stable")]
    proxy = (events.frame["bad"].to_numpy() != wrong) + rng.normal(0, 0.01, len(user))
    events = replace(events, frame=with_columns(events.frame, {"noisy": proxy}))
    rule = {"agreement": {"proxy": "noisy", "truth": "bad"}, "at_least": 0.9, "unit": "user"}
    assert play(SOURCE, rule, events, every=300).incidents()[0].doubts == {Doubt.FEW_UNITS}


@pytest.mark.parametrize("size", [200_000, 700])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("offenders", [1, 200])
def test_late_and_corrected_labels_are_limited_by_unit_too(offenders, weighted, size):
    """Every label is good at first. Hours later, 200 are corrected to bad."""
    ids, truth = np.arange(3000), {"fields": {"bad": "bool"}, "sampling": "random", "time": "at"}
    if weighted:
        truth |= {"sampling": "weighted", "probability": "chance", "min_probability": 0.5}
    source = {"id": "id", "time": "t", "fields": {"user": "text", "chance": "number"}, "truth": truth}
    user = np.where(ids >= 2800, -1 - ids % offenders, ids).astype(str)
    events = {"id": ids, "t": START + ids, "user": user, "chance": np.where(ids % 2, 0.5, 1)}
    which, corrects = np.r_[ids, ids[2800:]], np.arange(3200) >= 3000
    labels = {"id": which, "at": START + which + np.where(corrects, 9 * HOUR, HOUR), "bad": corrects}
    played = play(source, [RULE, RULE | {"unit": None}], events, labels, every=60, size=size)
    assert {one.name for one in played.incidents()} == ({"c1"} if offenders == 1 else {"c0", "c1"})
    by_user, plain = played.status()
    assert (by_user.n, by_user.estimate) == (plain.n, plain.estimate)
    assert ("repeated events of some units" in by_user.details.get("summary", "")) == (offenders == 1)


def test_a_counted_row_adds_one_bad_event_at_most():
    source = {"time": "t", "fields": {"hits": "number", "total": "number", "user": "text"}}
    rule = {"mean": {"count": "hits", "total": "total"}, "at_most": "2%", "unit": "user"}

    def incidents(users):
        rows = ready(START + np.arange(40.0), hits=np.full(40, 500), total=np.full(40, 600), user=users)
        return play(source, rule, rows).incidents()

    assert not incidents(["one"] * 40) and incidents(list(map(str, range(40))))
