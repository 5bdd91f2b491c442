"""A constraint of any kind that is rebuilt from kept events ends up like one that was there all along."""

import numpy as np
import pytest

from monitor.engine.join.log import segment_list
from monitor.engine.rebuild import coordinator, log_merge_buffer
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import TIME, numbers
from rules.model.proof_doubts import Doubt
from tests.support.engine import START, batch, pipeline
from tests.support.kind_examples import EXAMPLES, SOURCE, story

pytestmark = pytest.mark.slow

OTHER = {"name": "other", "total": "load", "at_most": 1e9}
STEP = 900


def run(live, events, start, stop):
    for now in np.arange(START + start, START + stop, STEP) + STEP:
        times = numbers(events, TIME)
        due = events.filter((times >= now - STEP) & (times < now))
        live.take([Delivery("events", stamped(due, "events", now), now - 1e-4)])
        live.tick(now)


def restarted(parts, live, rules, now):
    parts |= live.dump()
    again = pipeline(SOURCE, *rules, live=True)
    again.load({name: blob for name, blob in parts.items() if blob is not None}, now)
    again.follow_edits(dict.fromkeys(again.declared), now)
    return again


def figures(live, now):
    own = [one for one in live.status(now) if one.name == "c0"]
    return [(one.slice, one.verdict, one.n, one.estimate and round(one.estimate, 9)) for one in own]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_rebuilt_constraint_has_the_figures_and_incidents_of_one_that_always_ran(name, monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 1500)
    monkeypatch.setattr(log_merge_buffer, "READ_AHEAD", 1500)
    monkeypatch.setattr(coordinator, "STEP_ROWS", 1500)
    rules, edit, end, parts = (EXAMPLES[name].keys, OTHER), 13 * STEP, 16 * STEP, {}
    always, added = pipeline(SOURCE, *rules, live=True), pipeline(SOURCE, OTHER, live=True)
    events = batch(story(), always.source).frame
    run(always, events, 0, end)
    run(added, events, 0, edit)
    added = restarted(parts, added, rules, START + edit)
    run(added, events, edit, edit + STEP)
    assert added.rebuilds.running
    run(added, events, edit + STEP, end)
    added = restarted(parts, added, rules, START + end)
    assert figures(added, START + end) == figures(always, START + end)
    assert [one.slice for one in added.incidents()] == [one.slice for one in always.incidents()] != []
    assert all(one.doubts - {Doubt.EDIT} <= {Doubt.COLD_START} for one in added.incidents())


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_incident_of_any_kind_outlasts_a_by_whose_slices_prove_nothing(name):
    rule, edit = EXAMPLES[name].keys, 15 * STEP
    source = SOURCE | {"keep_events": 0, "fields": SOURCE["fields"] | {"plan": "text"}}
    before = pipeline(source, rule, live=True)
    events = batch(story(), before.source).frame
    run(before, events, 0, edit)
    after = pipeline(source, rule | {"by": [*rule.get("by", []), "plan"]}, live=True)
    parts = {part: blob for part, blob in before.dump().items() if blob is not None}
    news = after.load(parts, START + edit) + after.tick(START + edit + 15)
    keys = [one.key for one in before.incidents()]
    assert [one.key for one in after.incidents()] == keys != [], news
    assert [
        one.details["incident"] for one in after.status(START + edit + 15) if one.verdict == "violated"
    ] == keys
    run(after, events, edit, edit + STEP)
    assert set(keys) <= {one.key for one in after.incidents()}


@pytest.mark.parametrize(("keep", "whole_after"), [(0, 6), ("1h", 5), ("1d", 0)])
def test_a_total_that_lacks_older_amounts_holds_only_once_its_window_has_passed_them(keep, whole_after):
    source, rule = SOURCE | {"keep_events": keep}, {"total": "load", "at_most": 1000, "window": "6h"}

    def verdicts(live, hour, models=("v1",)):
        now = START + hour * 3600
        rows = {"id": [f"{one}{hour}" for one in models], "model": list(models), "load": [1.0] * len(models)}
        frame = batch(rows | {"ts": [now - 1] * len(models)}, live.source).frame
        live.take([Delivery("events", stamped(frame, "events", now - 1), now - 1)])
        live.tick(now)
        return [one.verdict for one in live.status(now)]

    before, after = (
        pipeline(source, rule, live=True),
        pipeline(source, rule | {"where": "load > 0"}, live=True),
    )
    assert [verdicts(before, hour) for hour in range(4)] == [["holds"]] * 4
    after.load({part: blob for part, blob in before.dump().items() if blob is not None}, START + 3 * 3600)
    for hour in range(1, 8):
        old, *new = verdicts(after, 3 + hour, ["v1", "v2"] if hour > 2 else ["v1"])
        assert old == ("holds" if hour >= whole_after else "undecided") and set(new) <= {"holds"}
