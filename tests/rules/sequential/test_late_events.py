"""Harm in old events that arrive behind healthy ones pages, and kills only if newer events repeat it."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.quantities import HOUR
from rules.model.proof_doubts import Doubt
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, batch, pipeline

SOURCE = {"time": "t", "fields": {"bad": "bool", "group": "text"}}
RULES = {
    "mean": {"mean": "bad", "at_most": 0.02},
    "quantile": {"quantile": {"of": "bad + 1", "q": 0.9}, "at_most": 1.5},
    "gap": {"gap": {"of": "bad", "across": "group"}, "at_most": 0.02},
}


def doubts_after_each(rule, *posts):
    """A post is (age, whether group b is bad). Each gets its own tick, with a restart before it."""
    parts, found = {}, []
    for tick, (age, bad) in enumerate(posts):
        live, now = pipeline(SOURCE, rule | {"bursts": "violate"}, live=True), START + 60 * tick
        live.load(parts, now)
        rows = {"t": np.full(600, now - age), "bad": [False, bad] * 300, "group": ["a", "b"] * 300}
        live.take([Delivery("events", stamped(batch(rows, live.source).frame, "events", now + 1), now + 1)])
        news = [one for one in live.tick(now + 15) if isinstance(one, Transition) and one.event != "closed"]
        found.append([one.incident.doubts for one in news])
        parts = {name: blob for name, blob in (parts | live.dump()).items() if blob is not None}
    return found


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_neither_more_old_harm_nor_healthy_traffic_lifts_the_doubt(rule):
    found = doubts_after_each(rule, (0, False), (2 * HOUR, True), (HOUR, True), (0, False), (0, False))
    assert found == [[], [{Doubt.LATE_EVENTS}], [], [], []]


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_newer_harm_lifts_it(rule):
    found = doubts_after_each(rule, (0, False), (2 * HOUR, True), (0, True))
    assert found == [[], [{Doubt.LATE_EVENTS}], [set()]]


def test_a_stream_that_is_always_late_has_no_such_doubt():
    assert doubts_after_each(RULES["mean"], (2 * HOUR, False), (2 * HOUR, True)) == [[], [set()]]
