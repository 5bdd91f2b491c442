"""What audits and weighted labels promise, in seeded simulations through the whole engine."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from rules.core.quantities import HOUR
from tests.support.engine import START, play
from tests.support.simulations.audits import (
    binormal,
    day_and_night,
    labels_to_prove,
    rows,
    scores,
    source,
    whole_budgets,
)

pytestmark = pytest.mark.slow


def test_guided_audits_prove_a_doubled_rate_with_half_the_labels_or_fewer():
    uniform, guided = (
        np.mean([labels_to_prove(np.random.default_rng(seed), binormal(0.95), guided) for seed in range(6)])
        for guided in (False, True)
    )
    assert guided <= uniform / 2


def test_false_alarms_stay_within_the_budget_while_traffic_and_the_proxy_change_through_the_day(monkeypatch):
    """100 runs at the limit. A limit that is a third lower must be broken in many, or a bias could hide."""
    whole_budgets(monkeypatch)
    rng, runs = np.random.default_rng(0), 100
    times, busy = day_and_night(rng, 3, 2500 * runs)
    bad = rng.random(len(times)) < 0.1
    frame = rows(rng, times, scores(rng, bad, 0.95) * (1 + busy / 2) + busy, bad).frame
    frame = frame.append_column("run", pa.array(map(str, range(runs))).take(rng.integers(0, runs, len(bad))))
    rules = [
        {"mean": "bad", "at_most": limit, "by": "run", "false_alarm": "5% per 3d"} for limit in (0.1, 0.067)
    ]
    settings = source(500 * runs) | {"fields": {"score": "number", "run": "text"}}
    played = play(settings, rules, Batch(frame), every=HOUR)
    opened = Counter(name for name, _ in {(one.name, one.slice["run"]) for one in played.incidents()})
    assert opened["c0"] <= 5 and opened["c1"] > 15
    statuses = played.status()[:runs]
    assert sum(status.verdict == "holds" for status in statuses) <= 5
    assert np.mean([status.estimate for status in statuses]) == pytest.approx(0.1, abs=0.003)


def test_audits_with_unreadable_answers_are_named_and_more_events_are_not_asked_for():
    bad = np.where(np.arange(3000) % 10 == 0, np.nan, 0)
    events = rows(np.random.default_rng(0), START + np.arange(3000.0), np.zeros(3000), bad)
    played = play(
        source(10**7, within="1h"), {"mean": "bad", "at_most": "2%"}, events, until=START + 2 * HOUR
    )
    (status,) = played.status()
    assert status.verdict == "undecided" and status.details["blind"]["share"] == 0.1
    assert "needs" not in status.details
    assert "300 audits have no usable answer" in status.details["summary"]


def test_a_quiet_night_counts_by_its_events_and_not_by_its_hours():
    rng = np.random.default_rng(0)
    times, busy = day_and_night(rng, 4, 20_000)
    bad = rng.random(len(times)) < np.where(busy < 0, 0.2, 0.01)
    events = rows(rng, times, rng.random(len(times)), bad)
    played = play(source(2000), {"mean": "bad", "at_most": "50%"}, events, every=HOUR)
    assert played.status()[0].estimate == pytest.approx(bad.mean(), abs=0.012)
