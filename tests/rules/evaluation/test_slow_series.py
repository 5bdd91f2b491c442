"""A series with little traffic looks back further than its window."""

import numpy as np
import pytest
from scipy.stats import binom

from rules.core.quantities import DAY, HOUR
from rules.stats.spans.alpha_allocation import MAX_EXTENDED_EVENTS
from tests.support.engine import START, play, ready

pytestmark = pytest.mark.slow

FIELDS = {"ok": "bool", "k": "number", "n": "number", "g": "text", "x": {"type": "number", "range": [0, 1]}}
SOURCE = {"time": "ts", "fields": FIELDS}
ACCURACY = {"mean": "ok", "at_least": "93%"}
COUNTED = {"mean": {"count": "k", "total": "n"}, "at_least": "93%"}


def accuracy(rng, *phases, per_day=160):
    """Events for phases of (days, accuracy), from a random day on."""
    rates = np.concatenate([np.full(days * per_day, rate) for days, rate in phases])
    times = START + rng.integers(365) * DAY + np.sort(rng.uniform(0, len(rates) / per_day * DAY, len(rates)))
    return times, rng.random(len(rates)) < rates


def test_a_small_fall_at_160_events_a_day_opens_one_incident_within_three_months():
    rng, counts = np.random.default_rng(0), []
    for _ in range(12):
        times, ok = accuracy(rng, (7, 0.944), (91, 0.916))
        counts.append(len(play(SOURCE, ACCURACY, ready(times, ok=ok)).incidents()))
    assert max(counts) == 1
    assert sum(counts) >= 9


def test_a_slow_series_exactly_at_its_limit_stays_within_the_budget():
    rng, times = np.random.default_rng(1), START + np.arange(0, 360 * DAY, DAY)
    rule, runs = COUNTED | {"bursts": "violate"}, 30
    years = (ready(times, k=rng.binomial(50, 0.93, 360), n=np.full(360, 50)) for _ in range(runs))
    alarms = sum(bool(play(SOURCE, rule, year).incidents()) for year in years)
    assert alarms <= binom.ppf(0.99, runs, 1 - 0.99**12)


@pytest.mark.parametrize(("per_day", "least", "most"), [(8, 270, 365), (400, 40, 50), (4000, 5.25, 7)])
def test_the_reach_follows_the_traffic_and_the_figures_cover_exactly_that(per_day, least, most):
    times = START + np.arange(0, 400 * DAY, 6 * HOUR)
    n = np.full(len(times), per_day // 4)
    (status,) = play(SOURCE, COUNTED, ready(times, k=n, n=n)).status()
    assert least <= (times[-1] - status.since) / DAY <= most
    assert status.n == n[times >= status.since].sum()
    assert status.n <= max(MAX_EXTENDED_EVENTS, 7 * per_day)


@pytest.mark.parametrize(
    "rule",
    [
        {"mean": "ok", "at_least": "93%", "unit": "g"},
        {"quantile": {"of": "x", "q": 0.9}, "at_most": 0.885},
        {"gap": {"of": "ok", "across": "g"}, "at_most": "1%"},
        {"divergence": {"proxy": "x", "truth": "ok"}, "at_most": "40%"},
        {"agreement": {"proxy": "x", "truth": "ok"}, "at_least": 0.55},
    ],
    ids=lambda rule: next(iter(rule)),
)
def test_every_kind_looks_back_further_however_its_rows_are_cut(rule):
    rng = np.random.default_rng(2)
    days = np.append(rng.uniform(0, 3, 45_000), rng.uniform(3, 40, 6000))
    times, size = START + np.sort(days) // (1 / 8) * DAY / 8, len(days)
    groups = rng.integers(0, 2, size).astype(str).tolist()
    events = ready(times, ok=rng.random(size) < 0.94, x=rng.random(size), g=groups)
    whole, cut = (play(SOURCE, rule, events, size=rows) for rows in (size, 3000))
    (one,), (other,) = whole.status(), cut.status()
    assert times[-1] - one.since > 20 * DAY
    assert (one.since, one.n, one.verdict) == (other.since, other.n, other.verdict)
    assert (one.estimate, one.lower, one.upper) == pytest.approx((other.estimate, other.lower, other.upper))
    assert [i.opened_at for i in whole.incidents()] == [i.opened_at for i in cut.incidents()]


def test_quiet_days_lose_no_evidence_and_an_ended_version_still_retires():
    times, ok = accuracy(np.random.default_rng(3), (30, 0.97))
    times[2400:] += 10 * DAY
    events = ready(times, ok=ok, g=["v1"] * len(ok))
    (status,) = play(SOURCE | {"version": "g"}, ACCURACY, events).status()
    assert status.n == len(ok)
    (status,) = play(SOURCE | {"version": "g"}, ACCURACY, events, until=times[-1] + 8 * DAY).status()
    assert (status.slice, status.verdict) == ({}, "no_data")


def test_a_window_that_was_set_is_kept_and_says_when_it_can_never_decide():
    times = START + np.arange(0, 20 * DAY, DAY / 160)
    events = ready(times, ok=np.arange(len(times)) % 18 > 0)
    (status,) = play(SOURCE, ACCURACY | {"window": "7d"}, events).status()
    assert times[-1] - status.since <= 7 * DAY
    assert "can never decide" in status.details["summary"]
    assert "Raise `window` to" in status.details["summary"]
    (status,) = play(SOURCE, ACCURACY, events).status()
    assert "summary" not in status.details
