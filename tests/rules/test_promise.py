"""Seeded simulations of the promise for `mean`. A large budget lets a few runs show a broken one."""

import numpy as np
import pytest
from scipy.stats import binom

from monitor.model.feeds import Delivery, stamped
from rules.core.quantities import DAY, HOUR, MINUTE
from tests.support.engine import START, pipeline, play, ready, traffic

FIELDS = {"x": {"type": "number", "range": [0, 1]}, "bad": "bool", "k": "number", "n": "number", "g": "text"}
SOURCE = {"time": "ts", "fields": FIELDS}
COUNTED = {"count": "k", "total": "n"}


def within_budget(alarms, chance):
    """Fails if that many alarms would be a surprise at the budget."""
    return sum(alarms) <= binom.ppf(0.999, len(alarms), chance)


def test_months_spent_exactly_at_the_limit_stay_within_the_budget():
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


def sliced(rng, n):
    slices = rng.integers(0, 20, n).astype(str).tolist()
    return {"mean": "bad", "at_most": 0.1, "by": "g"}, {"bad": rng.random(n) < 0.1, "g": slices}


def bursty_users(rng, n):
    """Each visit is a burst of requests that share an outcome."""
    visit = np.arange(n).repeat(rng.geometric(0.2, n))[:n]
    bad = (rng.random(n) < 0.05)[visit]
    return {"mean": "bad", "at_most": 0.05, "unit": "g"}, {"bad": bad, "g": visit.astype(str).tolist()}


def users_who_retry_until_it_works(rng, n):
    """A unit's first value is far worse than the mean that it settles at: 1, then 0.5, at rate 0.1."""
    visit = np.arange(n) // 2
    bad = (rng.random(n) < 0.1)[visit] & (np.arange(n) % 2 == 0)
    return {"mean": "bad", "at_most": 0.05, "unit": "g"}, {"bad": bad, "g": visit.astype(str).tolist()}


@pytest.mark.parametrize(
    "case", [rare, two_sided, skewed, sliced, bursty_users, users_who_retry_until_it_works]
)
def test_false_alarms_stay_within_the_budget(case):
    rng, alarms = np.random.default_rng(1), []
    for _ in range(80):
        rule, columns = case(rng, 3000)
        rows = ready(START + rng.uniform(0, DAY) + np.sort(rng.uniform(0, 4 * HOUR, 3000)), **columns)
        alarms.append(
            bool(
                play(SOURCE, rule | {"false_alarm": "10% per 4h", "window": "4h"}, rows, every=60).incidents()
            )
        )
    assert within_budget(alarms, 0.1)


def test_a_mean_just_beyond_the_limit_is_rarely_said_to_hold_however_often_one_looks():
    rng, wrong = np.random.default_rng(2), []
    rule = {"mean": COUNTED, "at_most": 0.1, "false_alarm": "10% per 1h", "window": "30m"}
    for _ in range(40):
        watched, verdicts = pipeline(SOURCE, rule), set()
        for now in START + np.arange(1, 31) * 2 * MINUTE:
            rows = ready([now - 1], k=[rng.binomial(500, 0.1001)], n=[500]).frame
            watched.take([Delivery("events", stamped(rows, "events", None), now)])
            watched.tick(now)
            verdicts.add(watched.status(now)[0].verdict)
        wrong.append("holds" in verdicts)
    assert within_budget(wrong, 0.1)


def test_a_sample_judged_once_stays_within_its_budget_over_all_slices():
    rng, rule = (
        np.random.default_rng(3),
        {"mean": COUNTED, "at_most": 0.3, "by": "g", "false_alarm": "10% per 1d"},
    )
    rows = (
        ready(k=rng.binomial(400, 0.3, 50), n=np.full(50, 400), g=list(map(str, range(50))))
        for _ in range(100)
    )
    assert within_budget([bool(play({"fields": FIELDS}, rule, one).incidents()) for one in rows], 0.1)


def test_a_jump_to_6_percent_after_a_healthy_week_is_proved_within_an_hour_on_average():
    rng, delays = np.random.default_rng(4), []
    for _ in range(20):
        start = START + rng.uniform(0, DAY)
        times, bad = traffic(rng, (7 * DAY, 0.015), (4 * HOUR, 0.06), start=start)
        (incident,) = play(SOURCE, {"mean": "bad", "at_most": "2%"}, ready(times, bad=bad)).incidents()
        delays.append(incident.opened_at - start - 7 * DAY)
    assert min(delays) > 0
    assert np.mean(delays) < HOUR
