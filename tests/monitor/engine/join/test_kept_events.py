"""What is kept of events, for how long, and in how much room."""

import errno
import math
import re
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from monitor.engine.join.log import segment_list
from monitor.engine.join.log.segment import SpilledSegment, read_segment
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import KNOWN, REF, TIME
from rules.core.quantities import DAY, HOUR, show_time
from tests.support.engine import START, batch, pipeline, play
from tests.support.joins import Feeder

FIELDS = {
    "x": "bool",
    "user": "text",
    "seat": "number",
    "prompt": "text",
    "reply": {"type": "text", "keep": True},
    "email": {"type": "text", "keep": False},
}
SOURCE = {"id": "id", "fields": FIELDS}
TRUTH = {"truth": {"fields": {"bad": "bool"}, "sampling": "random", "within": "1d"}}
RULE = {"mean": "x", "at_most": 0.1, "window": "2d"}
UNITS = [RULE | {"unit": "user"}, RULE | {"unit": "seat"}]
EVENT = {
    "id": "r1",
    "x": True,
    "user": "ann",
    "seat": 12,
    "prompt": "é" * 201,
    "reply": "r" * 201,
    "email": "a@b",
}


def stored_values(feeder):
    """Every cell in the store."""
    feeder.advance().save()
    frames = [read_segment(blob) for blob in feeder.store.values() if blob.startswith(b"\xff\xff\xff\xff")]
    return [cell for frame in frames for row in frame.to_pylist() for cell in row.values()]


def test_private_fields_long_text_and_units_do_not_reach_the_store():
    feeder = Feeder(SOURCE, constraints=UNITS)
    feeder.events([EVENT, EVENT | {"id": "r2", "prompt": "é" * 200}, {"id": "r3", "user": "bob"}])
    assert not {"ann", 12, "é" * 201, "a@b"} & set(stored_values(feeder))
    first, second, third = feeder.restart().joiner.kept.reader().read().to_pylist()
    assert (first["x"], first["prompt"], first["reply"], first["email"]) == (1, None, "r" * 201, None)
    assert second["prompt"] == "é" * 200
    assert re.fullmatch("[0-9a-f]{16}", first["user"])
    assert first["user"] == second["user"] != third["user"]
    assert first["seat"] == second["seat"] != 12
    assert third["seat"] is None


def test_an_id_that_is_made_of_a_private_field_is_hashed():
    feeder = Feeder(SOURCE | {"id": ["email", "id"]}, constraints=[RULE]).events([EVENT])
    assert not any("a@b" in str(cell) for cell in stored_values(feeder))
    assert re.fullmatch("[0-9a-f]{16}", feeder.joiner.kept.reader().read()[REF][0].as_py())


def test_an_event_is_stored_once_and_its_private_fields_only_while_it_waits():
    feeder = Feeder(SOURCE | TRUTH, constraints=UNITS).events([EVENT])
    feeder.advance().restart().labels([{"id": "r1", "bad": True}], START + HOUR)
    assert feeder.standing("user", "email", "prompt", "reply") == [("r1", "ann", "a@b", "é" * 201, "r" * 201)]
    assert [stored_values(feeder).count(value) for value in ("r1", "r" * 201, "a@b", "ann")] == [1, 1, 1, 1]
    feeder.advance(START + 1.5 * DAY)
    assert [stored_values(feeder).count(value) for value in ("r1", "r" * 201, "a@b", "ann")] == [1, 1, 0, 0]
    (row,) = feeder.joiner.kept.reader().read(labelled=True, fields=["bad", "reply", "user"]).to_pylist()
    assert (row["bad"], row["reply"], row[REF], len(row["user"]), "x" in row) == (
        1,
        "r" * 201,
        "r1",
        16,
        False,
    )
    feeder.advance(START + 3.1 * DAY)
    assert "r1" not in stored_values(feeder)


@pytest.mark.parametrize("edit", [{"keep_events": 0}, {"fields": FIELDS | {"user": FIELDS["email"]}}])
def test_an_edit_hides_what_was_kept_and_waiting_events_still_join_whole(edit):
    feeder = Feeder(SOURCE | TRUTH, constraints=[RULE]).events([EVENT]).advance()
    feeder.restart(SOURCE | TRUTH | edit).advance(START + HOUR).restart().labels([{"id": "r1", "bad": True}])
    assert feeder.standing("user") == [("r1", "ann")]
    assert not any(feeder.joiner.kept.reader().read()["user"].to_pylist())
    assert feeder.joiner.kept.reader().since(fields=["user"]) == math.inf


@pytest.mark.parametrize("truth", [{}, TRUTH])
@pytest.mark.parametrize("user", [{"user": FIELDS["email"]}, {}], ids=["not kept", "not declared"])
@pytest.mark.parametrize("rows", [1, 1000], ids=["sealed", "in memory"])
def test_a_field_that_is_no_longer_kept_is_erased_once_no_event_waits(
    truth, user, rows, monkeypatch, tmp_path
):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", rows)
    feeder = Feeder(SOURCE | truth, constraints=[RULE], cache=tmp_path)
    for number in range(10):
        feeder.events([EVENT | {"id": f"r{number}"}]).advance().save()
    assert stored_values(feeder).count("ann") == 10
    fields = {name: field for name, field in FIELDS.items() if name != "user"} | user
    feeder.restart(SOURCE | truth | {"fields": fields})
    for _ in range(3):
        feeder.advance().restart()
    if truth and user:
        assert feeder.labels([{"id": "r0", "bad": True}]).standing("user") == [("r0", "ann")]
    for _ in range(3 if truth else 0):
        feeder.advance(START + 1.5 * DAY).restart()
    assert "ann" not in stored_values(feeder)
    assert feeder.restart().joiner.kept.reader().read()["reply"].to_pylist() == [EVENT["reply"]] * 10


def test_such_a_field_is_erased_from_a_reference_and_from_drifts_categories_too():
    period = {"from": show_time(START), "to": show_time(START + HOUR)}
    source = {"time": "t", "version": "v", "reference": period}
    rules = {"drift": ["user"], "compared_with": "previous_version", "at_most": 0.2}, RULE
    parts, found = {}, []
    for keep, now in [(True, START + 15), (False, START + 30)]:
        fields = {"x": "bool", "v": "text", "user": {"type": "text", "keep": keep}}
        live = pipeline(source | {"fields": fields}, *rules, live=True)
        live.load(parts, now - 15)
        rows = batch({"t": [now - 1], "user": ["annabel"], "v": ["v1"], "x": [False]}, live.source).frame
        live.take([Delivery("events", stamped(rows, "events", now - 1), now - 1)])
        live.tick(now)
        parts = {name: blob for name, blob in (parts | live.dump()).items() if blob is not None}
        tables = [parquet.read_table(pa.BufferReader(one)) for one in parts.values() if one[:4] == b"PAR1"]
        named = any(b"annabel" in blob for name, blob in parts.items() if name.startswith("watch/"))
        found.append((named, any("annabel" in one["user"].to_pylist() for one in tables)))
    assert found == [(True, True), (False, False)]


def test_a_field_is_complete_only_since_it_was_declared_and_a_new_unit_is_hashed_throughout():
    feeder = Feeder(SOURCE, constraints=[RULE]).events([EVENT]).advance(START + HOUR)
    feeder.constraints = UNITS
    feeder.restart(SOURCE | {"fields": FIELDS | {"new": "text"}}).events([EVENT | {"id": "r2"}]).advance()
    kept = feeder.joiner.kept.reader()
    assert (kept.since(fields=["user"]), kept.since(fields=["new"])) == (-math.inf, START + HOUR)
    assert len(set(kept.read()["user"].to_pylist()) - {"ann"}) == 1
    assert kept.read()["user"].null_count == 0


@pytest.mark.parametrize(
    ("keys", "window", "days"), [({}, "2d", 2), ({}, "90d", 30), ({"keep_events": "12h"}, "2d", 0.5)]
)
def test_events_are_kept_for_the_longest_window_or_as_long_as_asked(keys, window, days):
    feeder = Feeder({"fields": {"x": "bool"}} | keys, constraints=[RULE | {"window": window}])
    for step in range(1, 21):
        feeder.events([{"x": True}], START + step * days * DAY / 8).advance().save()
    kept = feeder.restart().joiner.kept.reader()
    assert (feeder.now - kept.read()[TIME].to_numpy()).tolist() == [
        n * days * DAY / 8 for n in range(7, -1, -1)
    ]
    assert kept.since() == feeder.now - days * DAY
    assert len(kept.read(feeder.now - days * DAY / 8, feeder.now)) == 1


def test_nothing_is_stored_when_nothing_is_to_be_kept():
    feeder = Feeder({"fields": FIELDS, "keep_events": 0}, constraints=[RULE]).events([EVENT]).advance()
    assert feeder.save() == 0


@pytest.mark.parametrize("labelled", [False, True])
def test_past_the_size_limit_the_oldest_go_but_an_open_incidents_offenders_stay(labelled, segment_rows):
    segment_rows(200)
    field = "bad" if labelled else "x"
    source = {"id": "id", "fields": {"x": "bool", "team": "text"}, "truth": TRUTH["truth"] | {"within": "1m"}}
    made = pipeline(source, {"mean": field, "at_most": 0.01, "by": ["team"], "bursts": "violate"}, live=True)
    made.joiner.kept.max_bytes, store = 30_000, {}
    for step in range(1, 16):
        ids, now = np.arange(200) + step * 200, START + 60 * step
        rows = {"id": ids, "team": np.where(ids % 2, "a", "b"), field: ids % 4 == 1}
        made.take([Delivery("events", stamped(batch(rows, made.source).frame, "events", now - 1), now - 1)])
        made.tick(now)
        store |= made.dump()
    made = pipeline(source, {"mean": field, "at_most": 0.01, "by": ["team"], "bursts": "violate"}, live=True)
    made.load({name: blob for name, blob in store.items() if blob is not None}, now)
    (incident,), kept = made.incidents(), made.kept()
    rest, spared = kept.read(labelled=labelled), kept.spared(incident.key)
    assert 200 <= len(rest) < 2000
    assert rest[TIME][0].as_py() == kept.since(labelled) + 60
    assert sorted(map(int, spared[REF].to_pylist())) == list(range(201, int(rest[REF][0].as_py()), 4))
    made.resolve(incident.key, now, "resolved")
    made.tick(now + 15)
    assert made.kept().spared(incident.key) is None


def fail_to_write(data):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize("disk_full", [False, True])
def test_a_replay_keeps_all_its_events_in_spilled_segments(segment_rows, monkeypatch, disk_full):
    if disk_full:
        file = SimpleNamespace(write=fail_to_write, closed=False)
        monkeypatch.setattr("tempfile.NamedTemporaryFile", lambda: nullcontext(file))
    segment_rows(100)
    monkeypatch.setattr("monitor.engine.join.log.segment_list.UNCOMPRESSED_BYTES", 20_000)  # about half
    events = {"id": np.arange(1000), "t": START + np.arange(1000) * HOUR, "x": np.arange(1000) % 2}
    kept = play({"id": "id", "time": "t", "fields": {"x": "bool"}}, RULE, events, size=150).pipeline.kept()
    assert kept.read()["x"].to_pylist() == events["x"].tolist()
    assert kept.read(fields=[])[KNOWN].to_pylist() == events["t"].tolist()
    assert sum(len(one) for one in kept.events if isinstance(one, SpilledSegment)) > 950
