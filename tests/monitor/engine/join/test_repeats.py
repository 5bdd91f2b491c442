"""Repeated ids: dropped, replacing or merged; and what is kept to notice them."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.engine.join.log.append_log import AppendLog
from rules.core.frame import KNOWN, TIME
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START, play
from tests.support.joins import Feeder

SOURCE = {"id": "id", "time": "t", "fields": {"x": "bool", "note": "text"}}
MERGE = SOURCE | {"on_repeat": "merge", "complete_within": "2m"}


def rows(ids, t=START, **cells):
    return [{"id": id, "t": t} | cells for id in ids]


@pytest.mark.parametrize("on_repeat", ["ignore", "replace"])
def test_the_same_file_ingested_twice_gives_the_same_n_however_old_it_is(on_repeat):
    feeder, old = Feeder(SOURCE | {"on_repeat": on_repeat}), rows(range(50), START - 400 * DAY, x=1)
    feeder.events(old).advance(START + DAY).restart().events(old)
    assert len(feeder.rows) == 50
    assert feeder.joiner.counts() == {"duplicates": 50}


@pytest.mark.parametrize("source", [SOURCE, {"id": "id", "fields": {"x": "bool"}}])
def test_a_file_replayed_twice_gives_the_same_n(source):
    events = [{"id": i, "t": START + i * DAY, "x": i % 2} for i in range(30)]
    played = play(source, {"mean": "x", "at_most": 0.9, "window": "90d"}, events * 2, size=7)
    assert played.status()[0].n == 30
    assert played.counts() == {"accepted": 30, "duplicates": 30, "rejected": 0}


def test_without_an_id_nothing_is_dropped_or_kept():
    feeder = Feeder({"fields": {"x": "bool"}}).events([{"x": 1}] * 3).advance()
    assert (len(feeder.rows), feeder.save()) == (3, 0)


def test_an_id_is_new_again_after_remember_ids_and_its_memory_is_freed():
    feeder = Feeder(SOURCE | {"remember_ids": "1h"}).events(rows("a")).events(rows("a"), START + HOUR)
    assert len(feeder.rows) == 1
    assert len(feeder.events(rows("a"), START + HOUR + 1).rows) == 2
    feeder.advance().restart().advance(START + 3 * HOUR).save()
    assert list(feeder.store) == ["state"]


def test_an_id_that_comes_into_use_again_and_again_within_one_batch_counts_each_time():
    times = START + 40.0 * np.arange(30_000)
    feeder = Feeder(SOURCE | {"remember_ids": "1m"}, live=False).events(
        {"id": ["a"] * len(times), "t": times}
    )
    assert [row[TIME] for row in feeder.rows] == times[::2].tolist()


def test_past_max_ids_the_oldest_go_with_a_notice_that_ends_a_day_later():
    feeder = Feeder(SOURCE | {"max_ids": 100}).events(rows(range(100)))
    assert not feeder.joiner.problems(START)
    feeder.events(rows(range(100, 110))).advance().restart()
    assert "Raise `max_ids`" in feeder.joiner.problems(START)["max_ids"]
    assert len(feeder.events(rows([9, 10])).rows) == 111
    assert not feeder.joiner.problems(START + 2 * DAY)


def test_a_tick_saves_in_proportion_to_what_is_new_in_few_parts_and_no_field():
    feeder = Feeder(SOURCE)
    feeder.events(
        {"id": np.arange(150_000), "t": np.full(150_000, START), "note": ["secret"] * 150_000}
    ).save()
    written = [feeder.events(rows(range(-10 * i - 10, -10 * i))).advance().save() for i in range(200)]
    assert sum(written) < 2000 * 16 * 12
    assert len(feeder.store) < 15
    assert not any(b"secret" in blob for blob in feeder.store.values())


def test_replace_takes_back_the_old_row_and_an_older_row_does_not_win():
    feeder = Feeder(SOURCE | {"on_repeat": "replace"}).events(rows("a", START - 9, x=1, note="first"))
    feeder.events(rows("a", START - 5, x=0)).events(rows("a", START - 9, x=1, note="first"))
    assert feeder.standing("x", "note", TIME, labelled=False) == [("a", 0, None, START - 5)]


def test_a_restated_row_with_no_time_stays_where_it_first_counted():
    feeder = Feeder({"id": "id", "fields": {"x": "bool"}, "on_repeat": "replace"})
    feeder.events(rows("a", x=1)).events(rows("a", x=1), START + 5)
    assert len(feeder.rows) == 1
    assert feeder.events(rows("a", x=0), START + 9).standing("x", TIME, labelled=False) == [("a", 0, START)]


def test_merge_holds_an_event_until_it_is_complete_also_over_a_restart():
    feeder = Feeder(MERGE).events(rows("a", note="n")).advance(START + 60).restart()
    assert not feeder.events(rows("a", START + 60, x=1)).advance(START + 119).rows
    (row,) = feeder.advance(START + 135).rows
    assert (row["x"], row["note"], row[TIME], row[KNOWN]) == (1, "n", START, START + 120)


def test_a_part_that_comes_after_complete_within_corrects_its_event():
    feeder = Feeder(MERGE).events(rows("a", note="n")).advance(START + HOUR).events(rows("a", x=1))
    assert feeder.standing("x", "note", labelled=False) == [("a", 1, "n")]


def test_a_replay_is_told_how_long_its_last_rows_are_held():
    feeder = Feeder(MERGE, live=False).events(rows("a", x=1))
    assert len(feeder.advance(feeder.joiner.ends()).rows) == 1


def test_what_is_kept_survives_a_reload_that_adds_removes_and_retypes_fields():
    before = SOURCE | {"on_repeat": "replace", "fields": {"x": "bool", "note": "text", "gone": "text"}}
    after = before | {"fields": {"x": "bool", "note": "number", "added": "text"}}
    feeder = Feeder(before).events(rows("a", x=1, note="n", gone="g")).advance().restart(after)
    _, old, new = feeder.events(rows("a", x=0, note=2, added="b")).rows
    assert [(row["x"], row["note"], row["added"]) for row in (old, new)] == [(1, None, None), (0, 2, "b")]
    assert len(feeder.advance().restart(SOURCE).events(rows("a")).advance().restart().rows) == 3
    assert not any(name.startswith("versions") for name in feeder.store)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 4000), st.integers(1, 9000), st.booleans()), min_size=1, max_size=12)
)
def test_a_log_finds_what_a_list_would(steps):
    schema, rng = pa.schema({"key": pa.uint64(), "at": pa.float64()}), np.random.default_rng(0)
    log, store, kept, end = AppendLog(schema, "key"), {}, [], 0
    wanted = np.arange(0, 3000, 7, dtype=np.uint64)
    for size, most, restart in steps:
        keys = rng.integers(0, 3000, size, np.uint64)
        log.add(pa.table({"key": keys, "at": np.arange(end, end + size, dtype=float)}))
        kept, end = [*kept, *zip(keys.tolist(), range(end, end + size), strict=True)][-most:], end + size
        log.cap(most)
        store = {name: blob for name, blob in (store | log.dump()).items() if blob is not None}
        if restart:
            (log := AppendLog(schema, "key")).load(store)
        found = [(key, at) for key, at in kept if key % 7 == 0]
        assert log.every(wanted)["at"].to_pylist() == [at for _, at in found]
        assert log.newest(wanted)["at"].to_pylist() == sorted(dict(found).values())
