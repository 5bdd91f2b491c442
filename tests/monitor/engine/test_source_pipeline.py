"""A source's constraints across edits of the file, and the ends of a replay."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from tests.support.engine import START, batch, pipeline, play

TRUTH = {"fields": {"bad": "bool", "tag": "text"}, "sampling": "random", "time": "at"}
SOURCE = {"id": "id", "time": "ts", "fields": {"x": "bool"}, "truth": TRUTH}
HARM = {"name": "harm", "mean": "bad", "at_most": 0.5}


def deliver(live, feed, rows, now):
    frame = batch(rows, live.source if feed == "events" else live.source.labels()).frame
    live.take([Delivery(feed, stamped(frame, feed, now), now)])
    return live.tick(now)


def labelled(bad):
    live = pipeline(SOURCE, HARM, live=True)
    deliver(live, "events", [{"id": i, "ts": START} for i in range(200)], START + 15)
    deliver(live, "labels", [{"id": i, "at": START + 20, "bad": bad} for i in range(100)], START + 30)
    return live


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_constraint_added_later_takes_back_nothing_that_it_never_counted(rebuild):
    live = pipeline(SOURCE, HARM, HARM | {"name": "new"}, live=True)
    live.load(labelled(0).dump(), START + 40, rebuild=rebuild)
    deliver(live, "labels", [{"id": i, "at": START + 50, "bad": i < 30} for i in range(200)], START + 60)
    old, new = live.status(START + 60)
    assert (old.n, old.estimate) == (200, 0.15)
    assert (new.n, new.estimate, live.incidents()) == ((200, 0.15, []) if rebuild else (100, 0, []))


def test_an_edited_limit_keeps_evidence_and_an_edited_measure_is_rebuilt():
    before = labelled(1)
    (incident,), parts = before.incidents(), before.dump()
    relaxed = pipeline(SOURCE, HARM | {"at_most": 0.9}, live=True)
    assert relaxed.load(parts, START + 40) == []
    assert (relaxed.status(START + 40)[0].n, relaxed.incidents()) == (100, [incident])
    changed = pipeline(SOURCE, HARM | {"mean": "not bad"}, live=True)
    assert (changed.load(parts, START + 40), changed.incidents()) == ([], [incident])
    (closed,) = changed.tick(START + 40)
    assert closed.incident.key == incident.key and "measures something else" in closed.incident.closed_why
    (status,) = changed.status(START + 40)
    assert (status.n, status.estimate) == (100, 0)


def test_an_empty_text_label_is_unusable_and_not_health():
    events = [{"id": i, "ts": START + i} for i in range(1000)]
    labels = [{"id": i, "at": START + 1000, "tag": "fine" if i % 2 else None} for i in range(1000)]
    (status,) = play(SOURCE, {"mean": "tag == 'harm'", "at_most": 0.1}, events, labels).status()
    assert (status.verdict, status.n, status.details["unusable"]) == ("undecided", 500, 500)


def test_a_replay_goes_on_until_its_last_label_and_its_last_merge_are_in():
    rows = [{"id": i, "ts": START + i, "at": START + 86400, "bad": 0, "x": 1} for i in range(10)]
    assert play(SOURCE, HARM, rows).status()[0].n == 10
    merged = SOURCE | {"truth": None, "on_repeat": "merge", "complete_within": "1h"}
    assert play(merged, HARM | {"mean": "x"}, rows).status()[0].n == 10


@pytest.mark.slow
def test_a_wait_that_ends_on_the_tick_which_ends_a_batch_is_judged_at_the_next_as_in_one_batch():
    source = SOURCE | {"truth": {"fields": {"bad": "bool"}, "sampling": "outcome", "within": "1m"}}
    events = [{"id": i, "ts": START + 15 * i, "bad": 1} for i in range(60)]
    whole, cut = (play(source, HARM, events, size=size).incidents()[0] for size in (60, 1))
    assert (cut.opened_at, cut.proof.n) == (whole.opened_at, whole.proof.n)


def test_a_replay_whose_last_days_are_unusable_does_not_hold_on_an_old_reading():
    rows = [{"ts": START + 3600 * hour, "x": None if hour else 1} for hour in range(96)]
    (status,) = play({"time": "ts", "fields": {"x": "number"}}, {"value": "x", "at_most": 2}, rows).status()
    assert status.verdict == "no_data"


@pytest.mark.parametrize("size", [30, 10**6])
@pytest.mark.parametrize(
    "rule", [{"mean": "bad"}, {"gap": {"of": "bad", "across": "model", "baseline": "control"}}]
)
def test_a_version_takes_the_slot_of_one_long_gone_however_a_replay_is_cut(rule, size):
    day = np.arange(400) / 4
    canary = np.where(day < 2, "v1", np.where(day < 75, "control", "v2"))
    model = np.where(np.arange(400) % 2, canary, "control")
    events = {"id": np.arange(400), "ts": START + day * 86400, "model": model}
    source = SOURCE | {"fields": {"model": "text"}, "version": "model"}
    source["truth"] = {"fields": {"bad": "bool"}, "sampling": "outcome", "within": "1d"}
    rule = rule | {"at_most": 0.05, "max_slices": 1 + ("mean" in rule), "window": "30d"}
    played = play(source, rule, events | {"bad": model == "v2"}, size=size)
    assert [incident.slice for incident in played.incidents()] == [{"model": "v2"}]


@pytest.mark.parametrize("size", [30, 10**6])
def test_a_group_takes_the_slot_of_one_long_gone_however_a_replay_is_cut(size):
    day = np.arange(400) / 4
    group = np.where(np.arange(400) % 2, np.where(day < 2, "old", np.where(day < 75, "a", "new")), "a")
    rule = {"gap": {"of": "x", "across": "g"}, "at_most": 0.05, "max_groups": 2, "window": "30d"}
    events = {"ts": START + day * 86400, "g": group, "x": group == "new"}
    played = play({"time": "ts", "fields": {"g": "text", "x": "bool"}}, rule, events, size=size)
    assert [incident.details["pair"] for incident in played.incidents()] == [["new", "a"]]
