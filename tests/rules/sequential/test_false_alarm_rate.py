"""Seeded simulations of the false-alarm promise for `mean`.

The tests spend well under their budget, so a simulation that only compared with the budget would pass even if
it were overspent. So these use a large budget and a stricter ceiling, and are run again with more alpha to
show that they would then fail. Independent runs are slices of one replay.
"""

import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import binom

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.model.slice_numbering import Slices, slot_cost
from tests.support.engine import START, pipeline, play, ready, traffic

pytestmark = pytest.mark.slow

FIELDS = {"x": {"type": "number", "range": [0, 1]}, "bad": "bool", "k": "number", "n": "number", "g": "text"}
FIELDS["run"] = "text"
SOURCE = {"time": "ts", "fields": FIELDS}
COUNTED = {"count": "k", "total": "n"}
RUNS = 150


@pytest.fixture
def overspend(monkeypatch):
    """Give each run, which has `slices` slices, the whole budget times a factor."""

    def by(factor, slices=1):
        def cost(self, series):
            return (slot_cost(series % slices, slices) if slices > 1 else np.ones(len(series))) / factor

        monkeypatch.setattr(Slices, "cost", cost)

    return by


def as_text(numbers):
    return pa.array(numbers).cast(pa.string())


def runs_with_an_alarm(replayed):
    return len({incident.slice["run"] for incident in replayed.incidents()})


def test_months_spent_exactly_at_the_limit_stay_within_the_default_budget():
    rng = np.random.default_rng(0)
    times = START + np.arange(0, 30 * DAY, 5 * MINUTE)
    rule = {"mean": COUNTED, "at_most": "2%"}

    def month():
        return ready(times, k=rng.binomial(100, 0.02, len(times)), n=np.full(len(times), 100))

    assert sum(bool(play(SOURCE, rule, month()).incidents()) for _ in range(200)) <= 2


def rare(rng, n):
    return {"mean": "bad", "at_most": 0.001}, {"bad": rng.random(n) < 0.001}


def two_sided(rng, n):
    return {"mean": "bad", "equals": 0.5, "tolerance": 0}, {"bad": rng.random(n) < 0.5}


def skewed(rng, n):
    return {"mean": "x", "at_least": 0.9}, {"x": rng.beta(0.9, 0.1, n)}


def unmixed_spans(rng, n):
    return {"mean": "bad", "at_most": 0.3, "min_span": "1m"}, {"bad": rng.random(n) < 0.3}


def sliced(rng, n):
    return {"mean": "bad", "at_most": 0.1, "by": ["run", "g"]}, {
        "bad": rng.random(n) < 0.1,
        "g": np.arange(n) % 3,
    }


def bursty_users(rng, n):
    """Each visit is a burst of requests that share an outcome."""
    visit = np.arange(n).repeat(rng.geometric(0.2, n))[:n]
    bad = (rng.random(n) < 0.05)[visit]
    return {"mean": "bad", "at_most": 0.05, "unit": "g"}, {"bad": bad, "g": visit}


def users_who_retry_until_it_works(rng, n):
    """A unit's first value is far worse than the mean that it settles at: 1, then 0.5, at rate 0.1."""
    visit = np.arange(n) // 2
    bad = (rng.random(n) < 0.1)[visit] & (np.arange(n) % 2 == 0)
    return {"mean": "bad", "at_most": 0.05, "unit": "g"}, {"bad": bad, "g": visit}


def alarms_in_an_hour(case, **changes):
    """How many runs of 600 events at the limit raise an alarm, under a budget of 50%."""
    rule, columns = case(np.random.default_rng(1), RUNS * 600)
    run, event = np.divmod(np.arange(RUNS * 600), 600)
    order = np.lexsort((run, event // 3))  # by time, so that a run's three slices get consecutive numbers
    columns = {name: column[order] for name, column in (columns | {"run": run}).items()}
    columns |= {name: as_text(columns[name]) for name in columns.keys() & {"run", "g"}}
    rule = (
        {"by": "run", "false_alarm": "50% per 1h", "window": "30m", "max_slices": 3 * RUNS} | rule | changes
    )
    return runs_with_an_alarm(play(SOURCE, rule, ready(START + event[order] // 3 * 18, **columns), every=60))


@pytest.mark.parametrize(
    "case", [rare, two_sided, unmixed_spans, skewed, sliced, users_who_retry_until_it_works]
)
def test_false_alarms_stay_under_half_the_budget_unless_it_is_overspent_tenfold(case, overspend):
    alarms = {}
    for factor in (1, 10):
        overspend(factor, slices=3 if case is sliced else 1)
        alarms[factor] = alarms_in_an_hour(case)
    assert alarms[1] <= RUNS * 0.5 / 2 < alarms[10]


def test_bursts_from_single_users_break_the_budget_only_if_the_unit_is_not_declared(overspend):
    overspend(1)
    assert alarms_in_an_hour(bursty_users) <= RUNS * 0.5 / 2
    assert alarms_in_an_hour(bursty_users, unit=None) > RUNS * 0.5


def test_a_mean_just_beyond_the_limit_is_rarely_said_to_hold_however_often_one_looks(overspend):
    rule = {"mean": COUNTED, "at_most": 0.1, "by": "run", "false_alarm": "90% per 30m", "window": "30m"}

    def runs_said_to_hold(factor):
        overspend(factor)
        rng, watched, held = np.random.default_rng(2), pipeline(SOURCE, rule), set()
        for now in START + np.arange(1, 16) * 2 * MINUTE:
            counts = {"k": rng.binomial(500, 0.1001, RUNS), "n": np.full(RUNS, 500)}
            rows = ready(np.full(RUNS, now - 1), run=as_text(np.arange(RUNS)), **counts).frame
            watched.take([Delivery("events", stamped(rows, "events", None), now)])
            watched.tick(now)
            held |= {status.slice["run"] for status in watched.status(now) if status.verdict == "holds"}
        return len(held)

    # The window's bounds get so little alpha that ten times as much barely shows here. The next test
    # finds the exact chance, where it does.
    assert runs_said_to_hold(1) <= 5 < runs_said_to_hold(300)


def test_a_window_at_the_limit_is_rarely_said_to_hold_unless_the_budget_is_overspent_tenfold(overspend):
    """There is a slice for each possible count, which gives the exact chance of the verdict."""
    hits = np.arange(401)
    window = ready(np.full(len(hits), START), k=hits, n=np.full(len(hits), 4000), run=as_text(hits))
    rule = {"mean": COUNTED, "at_most": 0.1, "by": "run", "false_alarm": "90% per 30m", "window": "30m"}

    def chance(factor):
        overspend(factor)
        held = [
            int(one.slice["run"]) for one in play(SOURCE, rule, window).status() if one.verdict == "holds"
        ]
        return binom.pmf(held, 4000, 0.1).sum()

    assert chance(1) <= 0.9 / 5000 < chance(10)


@pytest.mark.parametrize("verdict", ["violated", "holds"])
def test_a_sample_judged_once_stays_far_within_its_budget_over_all_slices_unless_overspent_tenfold(verdict):
    """There is a slice for each possible count, which gives the exact chance of the verdict at the limit."""
    hits = np.arange(401)
    sample = ready(k=hits, n=np.full(len(hits), 400), run=as_text(hits))

    def chance_in_any_slice(budget):
        rule = {"mean": COUNTED, "at_most": 0.3, "by": "run", "false_alarm": f"{budget} per 1d"}
        statuses = play({"fields": FIELDS}, rule, sample).status()
        wrong = [int(status.slice["run"]) for status in statuses if status.verdict == verdict]
        return len(hits) * binom.pmf(wrong, 400, 0.3).sum()

    assert chance_in_any_slice("5%") <= 0.05 / 50 < chance_in_any_slice("50%")


def test_a_jump_to_6_percent_after_a_healthy_week_is_proved_within_an_hour_on_average():
    rng, delays = np.random.default_rng(4), []
    for _ in range(20):
        start = START + rng.uniform(0, DAY)
        times, bad = traffic(rng, (7 * DAY, 0.015), (4 * HOUR, 0.06), start=start)
        (incident,) = play(SOURCE, {"mean": "bad", "at_most": "2%"}, ready(times, bad=bad)).incidents()
        delays.append(incident.opened_at - start - 7 * DAY)
    assert min(delays) > 0
    assert np.mean(delays) < HOUR
