"""The budgets here are large, so that a few runs would show a broken one. The benchmark `drift` has more."""

import numpy as np
import pytest

from rules.core.quantities import DAY
from rules.model.proof_doubts import Doubt
from rules.wording.closing_reasons import USUAL_BURST
from tests.support.engine import START
from tests.support.simulations import bursty
from tests.support.simulations.drifting import drifted, found, of_counts

pytestmark = pytest.mark.slow

LOOSE = {"false_alarm": "20% per 6h", "bursts": "violate"}
DRAWS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "counts": lambda rng, n: rng.poisson(3, n).astype(float),
    "gaps": lambda rng, n: np.where(rng.random(n) < 0.3, np.nan, rng.exponential(size=n)),
    "rare": lambda rng, n: rng.random(n) < 0.005,
    "few": lambda rng, n: np.array(list("abcde"))[rng.integers(5, size=n)],
    "many": lambda rng, n: rng.integers(400, size=n).astype(str),
    "ids": lambda rng, n: rng.integers(10**9, size=n).astype(str),
}


@pytest.mark.parametrize("reference", [150, 5000])
def test_unchanging_fields_keep_one_budget_at_a_limit_of_zero_however_small_the_reference(reference):
    alarms = 0
    for seed in range(15):
        rng = np.random.default_rng(seed)
        now, then = ({name: draw(rng, n) for name, draw in DRAWS.items()} for n in (6000, reference))
        alarms += bool(drifted(now, then, at_most=0, **LOOSE).incidents())
    assert alarms <= 3


def test_fields_exactly_at_the_limit_keep_the_budget_and_those_past_it_are_caught():
    alarms = caught = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        now, then = (
            {"x": rng.random(n) + step, "y": rng.random(n) < 0.45 + step, "past": rng.random(n) + 1.7 * step}
            for n, step in ((6000, 0.1), (10_000, 0))
        )
        fields = set(found(drifted(now, then, at_most=0.1, **LOOSE)))
        alarms, caught = alarms + bool(fields - {"past"}), caught + ("past" in fields)
    assert alarms <= 4
    assert caught == 20


TRAFFIC = {
    "conversations": bursty.conversations(0.9),
    "daily": bursty.daily(0.6),
    "wander": bursty.wander(0.3),
}


def bursty_columns(rng, name, start, *phases):
    """A number and a category that both follow one bursty rate."""
    times, marked = of_counts(rng, *TRAFFIC[name](rng, bursty.rates(*phases), 5), start)
    return {"x": rng.normal(size=len(times)) + 3 * marked, "kind": np.where(marked, "batch", "chat")}, times


@pytest.mark.parametrize("name", TRAFFIC)
def test_the_bursts_of_a_reference_are_tolerated_from_the_first_day_and_a_lasting_change_is_not(name):
    for seed in range(2):
        rng = np.random.default_rng(seed)
        then, then_times = bursty_columns(rng, name, START - 14 * DAY, (14, 0.25))
        now, times = bursty_columns(rng, name, START, (10, 0.25), (5, 0.55))
        incidents = drifted(now, then, times, then_times).incidents()
        assert {one.slice["field"] for one in incidents if not one.doubts} == {"x", "kind"}
        assert min(one.opened_at for one in incidents) > START + 10 * DAY
    strict = drifted(now, then, times, then_times, bursts="violate").incidents()
    assert strict[0].opened_at < START + 10 * DAY


def test_without_times_in_the_reference_early_bursts_are_doubted_and_then_learnt():
    rng = np.random.default_rng(0)
    then, _ = bursty_columns(rng, "daily", START, (7, 0.25))
    now, times = bursty_columns(rng, "daily", START, (25, 0.25))
    incidents = drifted(now, then, times).incidents()
    assert incidents
    for one in incidents:
        assert Doubt.COLD_START in one.doubts
        assert one.closed_why in (USUAL_BURST, "recovered")
        assert one.closed_at < START + 12 * DAY
