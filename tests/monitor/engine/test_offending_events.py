"""Every kind lists its incident's offenders, or has none for a stated reason."""

import numpy as np
import pytest

from monitor.engine.incident_events.offending_events import OffendingEvents
from rules.core.frame import REF
from tests.support.engine import play
from tests.support.kind_examples import EXAMPLES, SOURCE, story

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", EXAMPLES)
def test_offenders_are_events_of_the_bad_version_and_come_once(name):
    result = play(SOURCE, EXAMPLES[name].keys, story())
    rule, kept = result.pipeline.evaluators["c0"].constraint, result.pipeline.kept()
    offending = OffendingEvents(rule, result.pipeline.source, result.incidents()[0], [])
    if rule.sparse:
        assert "one by one" in offending.obstacle(kept)
        return
    assert offending.obstacle(kept) is None
    (found,) = (offending.within(kept, period) for period in offending.periods(kept))
    ids = found[REF].to_pylist()
    assert len(ids) == len(set(ids)) and set(found["model"].to_pylist()) <= {"v2"}
    assert len(ids) > 100


@pytest.mark.parametrize(
    ("gap", "limit"),
    [
        ({"of": "bad"}, {"at_most": 0.1}),
        ({"of": "not bad"}, {"at_most": 0.1}),
        ({"of": "not bad", "as": "ratio"}, {"at_least": 0.9}),
        ({"of": "bad", "baseline": "a"}, {"at_most": 0.1}),
    ],
)
def test_a_gaps_offenders_are_the_bad_events_of_the_worse_group(gap, limit):
    events = story()
    result = play(SOURCE, {"gap": {"across": "group"} | gap} | limit, events)
    rule, kept = result.pipeline.evaluators["c0"].constraint, result.pipeline.kept()
    incident = result.incidents()[0]
    offending = OffendingEvents(rule, result.pipeline.source, incident, [])
    (found,) = (offending.within(kept, period) for period in offending.periods(kept))
    wanted = events["bad"] & (np.array(events["group"]) == "b") & (np.array(events["model"]) == "v2")
    wanted &= (events["ts"] >= incident.proof.since) & (events["ts"] < (incident.closed_at or np.inf))
    assert found[REF].to_pylist() == np.array(events["id"])[wanted].tolist()
