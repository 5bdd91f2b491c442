"""The join with its rows in the store and its index in files, against the same join in memory."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from monitor.engine.join import label_join
from monitor.engine.join.log import segment_list
from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment import ROWS, Storage, read_segment
from monitor.engine.join.sample_when_full import Admission
from rules.core.frame import CHANCE, REF, SIGN, TIME
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START
from tests.support.joins import Feeder

pytestmark = pytest.mark.slow

FIELDS = {"x": "number", "note": "text", "secret": {"type": "text", "keep": False}}
LATER_ROWS = {"replace": {}, "merge": {"complete_within": "1m"}}
SAMPLING = {
    "random": {},
    "outcome": {"otherwise": {"bad": False}, "where": "x != 0"},
    "audit": {"per_day": 10**7},
}


def source(sampling="random", within="10s", **keys):
    truth = {"fields": {"bad": "bool"}, "sampling": sampling, "within": within} | SAMPLING[sampling]
    return {"id": "id", "fields": FIELDS, "keep_events": "1d", "truth": truth} | keys


def events(ids):
    return [{"id": int(one), "x": 1} for one in ids]


def net(rows, names):
    total = Counter()
    for row in rows:
        total[repr([row.get(name) for name in names])] += row.get(SIGN, 1)
    return +total


@pytest.mark.parametrize("seed", range(3))
def test_a_log_on_disk_finds_what_a_list_would(seed, segment_rows, tmp_path):
    segment_rows(16)
    rng, schema = np.random.default_rng(seed), pa.schema({"key": pa.uint64(), "@at": pa.float64()})
    # Keys come in pairs that differ only in the bits that the index leaves out.
    pool = rng.integers(0, 2**63, 150, np.uint64) * np.uint64(2)
    pool, store, rows, end = np.concatenate([pool, pool + np.uint64(1)]), {}, [], 0

    def opened():
        (log := AppendLog(schema, "key")).attach(Storage(store.get, DiskCache(tmp_path / "cache", "s")))
        log.load({name: b"" if name.endswith(ROWS) else blob for name, blob in store.items() if blob})
        return log

    log, wanted = opened(), np.sort(pool[::7])
    for _ in range(40):
        keys, most = rng.choice(pool, rng.integers(1, 70)), int(rng.integers(400, 900))
        log.add(pa.table({"key": keys, "@at": np.arange(end, end + len(keys), dtype=float)}))
        rows, end = (
            [*rows, *((key, end + at) for at, key in enumerate(keys.tolist()))][-most:],
            end + len(keys),
        )
        log.cap(most)
        store |= log.dump()
        if rng.random() < 0.1:
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        if rng.random() < 0.3:
            log = opened()
        found = [(key, at) for key, at in rows if key in wanted.tolist()]
        assert log.every(wanted)["@at"].to_pylist() == [at for _, at in found]
        assert log.newest(wanted)["@at"].to_pylist() == sorted(dict(found).values())
        np.testing.assert_equal(
            log.values(wanted, "@at"), [dict(found).get(k, np.nan) for k in wanted.tolist()]
        )
        assert log.between("@at", end - 90, end - 40)["@at"].to_pylist() == [
            at for _, at in rows if end - 90 < at <= end - 40
        ]
    assert len(log.segments.sealed) > 10 > len([name for name in log.cache_files() if "index" in name])


@pytest.mark.parametrize("on_repeat", ["ignore", "replace"])
@pytest.mark.parametrize("sampling", SAMPLING)
def test_the_join_on_disk_gives_the_same_rows_and_keeps_them(
    sampling, on_repeat, segment_rows, monkeypatch, tmp_path
):
    settings = source(sampling, on_repeat=on_repeat, remember_ids="20s")

    def run(feeder, disturb):
        rng = np.random.default_rng(1)
        for step in range(20):
            now, ids = START + 2 * step + 30 * (step > 14), rng.integers(step * 4, step * 4 + 30, 12).tolist()
            rows = [
                {
                    "id": one,
                    "x": int(rng.integers(5)),
                    "note": "n" * int(rng.choice([1, 300])),
                    "secret": f"s{one}",
                }
                for one in ids
            ]
            labels = [{"id": one - 6, "bad": bool(rng.integers(2))} for one in ids[:8]]
            disturb(step, feeder.events(rows, now).labels(labels, now + 1).advance())
        return feeder

    def disturb(step, feeder):
        feeder.save()
        if step % 7 == 6:
            shutil.rmtree(tmp_path / "cache")
        if step % 3 == 2:
            feeder.restart()

    plain = run(Feeder(settings | {"keep_events": 0}), lambda *_: None)
    segment_rows(8)
    monkeypatch.setattr(label_join, "MAX_DUE", 5)
    on_disk = run(Feeder(settings, cache=tmp_path / "cache"), disturb)
    names = [REF, TIME, "x", "bad", CHANCE]
    assert on_disk.fetched
    assert net(on_disk.labelled, [*names, "note", "secret"]) == net(
        plain.labelled, [*names, "note", "secret"]
    )
    assert on_disk.joiner.counts() == plain.joiner.counts()
    kept = on_disk.joiner.kept.reader()
    for labelled, rows, shown in ((False, plain.rows, names[:3]), (True, plain.labelled, names)):
        frame = kept.read(labelled=labelled)
        assert len(frame) > 20
        assert net(frame.to_pylist(), shown) == net(rows, shown)
        signed = [row for batch in kept.batches(labelled=labelled) for row in batch.to_pylist()]
        assert net(signed, shown) == net(rows, shown)
        assert set(frame["note"].to_pylist()) == {"n", None}
        assert frame["secret"].null_count == len(frame)


@pytest.fixture
def waiting(segment_rows, tmp_path):
    """A join in whose store 2,000 events wait for a label."""
    segment_rows(100)
    feeder = Feeder(source(within="1d"), cache=tmp_path / "cache")
    feeder.events(events(range(2000))).advance().save()
    return feeder


def joins_all(feeder):
    feeder.events(events(range(2000))).labels([{"id": one, "bad": True} for one in range(2000)])
    return len(feeder.standing("x")) == 2000 == feeder.joiner.counts()["duplicates"]


def test_long_text_leaves_memory_before_a_segment_has_its_rows(monkeypatch, tmp_path):
    monkeypatch.setattr(segment_list, "SEGMENT_BYTES", 100_000)
    feeder = Feeder(source(within="1d"), cache=tmp_path / "cache")
    for start in range(0, 2000, 100):
        rows = [row | {"note": "n" * 500} for row in events(range(start, start + 100))]
        feeder.events(rows).advance().save()
        in_memory = feeder.joiner._joins.by_feed[""].waiting.events.segments.in_memory
        assert sum(segment.size for segment in in_memory) < 200_000
    assert joins_all(feeder.restart())


@pytest.mark.parametrize(
    ("read", "found"),
    [
        (lambda log: log.newest(np.arange(40, dtype=np.uint64) * np.uint64(10_000 << 24)), 40),
        (lambda log: log.between("@at", 0.5, 1.5), 40),
        (lambda log: log.between("@at", 0.2, 0.7), 0),
    ],
    ids=["a row of each", "a scan", "a scan that finds nothing"],
)
def test_few_rows_of_many_segments_keep_none_of_those_in_memory(read, found, segment_rows):
    segment_rows(10_000)
    store, held = {}, []

    def fetch(name):
        held.append(pa.total_allocated_bytes())
        return store[name]

    (log := AppendLog(pa.schema({"key": pa.uint64(), "@at": pa.float64()}), "key")).attach(Storage(fetch))
    for keys in np.arange(400_000, dtype=np.uint64).reshape(40, -1):
        log.add(pa.table({"key": keys << np.uint64(24), "@at": np.arange(10_000.0)}))
        store |= log.dump()
    assert len(read(log)) == found and len(held) == 40
    assert held[-1] - held[0] < 4 * log.segments.sealed[0].plain_size


def test_a_restart_reads_no_sealed_segment(waiting):
    assert waiting.restart().fetched == []
    assert joins_all(waiting)


DAMAGE = {
    "cut": lambda data: data[:400],
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
    "a hole": lambda data: data[:-300] + bytes(200) + data[-100:],
    "other values": lambda data: data.replace(np.float64(1).tobytes(), np.float64(2).tobytes()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_made_again(waiting, damage):
    waiting.labels([{"id": 7, "bad": True}]).advance().save()
    files = list((waiting.cache / "s").iterdir())
    assert {file.suffix for file in files} == {".rows", ".index"}
    for file in files:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    assert joins_all(waiting.restart())
    assert {x for _, x in waiting.standing("x")} == {1}


def test_the_cache_of_another_history_is_not_used(waiting):
    other = Feeder(source(within="1d"), cache=waiting.cache)
    other.events(events(range(5000, 7000))).advance().save()
    assert joins_all(waiting.restart())


def test_a_cache_that_cannot_be_written_loses_nothing_and_is_reported(waiting):
    shutil.rmtree(waiting.cache)
    waiting.cache.write_text("a file in the place of the folder")
    assert joins_all(waiting.restart())
    assert "cannot be written" in waiting.joiner.problems(START)["cache"]


def test_a_cache_that_works_again_gets_its_index_back_and_is_no_longer_reported(waiting):
    shutil.rmtree(waiting.cache)
    waiting.cache.write_text("a file in the place of the folder")
    waiting.restart().cache.unlink()
    waiting.joiner.fit(2**30, None)
    assert "cache" not in waiting.joiner.problems(START)
    assert waiting.advance().restart().fetched.count(waiting.fetched[0]) == 1
    assert joins_all(waiting)


def test_the_cache_gives_up_its_unpacked_segments_when_the_disk_fills(waiting, monkeypatch):
    waiting.labels([{"id": 7, "bad": True}]).advance().save()
    monkeypatch.setattr(DiskCache, "spare", lambda _: -(10**9))
    waiting.joiner.fit(2**30, -(10**9))
    assert joins_all(waiting.advance())
    assert {file.suffix for file in (waiting.cache / "s").iterdir()} == {".index"}


@pytest.mark.parametrize("on_repeat", LATER_ROWS)
def test_an_event_that_can_change_is_stored_once_and_outlives_the_limit_on_kept_events(on_repeat):
    keys = {"id": "id", "fields": FIELDS, "keep_events": "7d", "on_repeat": on_repeat}
    feeder = Feeder(keys | LATER_ROWS[on_repeat])
    feeder.events([{"id": 1, "x": 1, "note": "first", "secret": "s"}]).advance(START + HOUR).save()
    frames = [read_segment(blob) for blob in feeder.store.values() if blob.startswith(b"\xff" * 4)]
    assert sum(row.get("note") == "first" for frame in frames for row in frame.to_pylist()) == 1
    feeder.joiner.fit(0, None)
    feeder.advance(START + DAY).restart().events([{"id": 1, "x": 2, "note": "second", "secret": "s"}])
    assert feeder.standing("x", "note", "secret", labelled=False) == [("1", 2, "second", "s")]


def test_the_cache_empties_as_events_expire(waiting):
    assert joins_all(waiting)
    waiting.advance().save()
    waiting.advance(START + 100 * DAY).save()
    assert not any("kept/" in name and "sealed" in name for name in waiting.store)
    assert not any(b"\x00" * 800 in blob for blob in waiting.store.values())
    assert len(list((waiting.cache / "s").iterdir())) <= len(waiting.joiner._known_ids.log.cache_files())


@pytest.mark.parametrize("sampling", ["random", "outcome"])
def test_without_room_an_unbiased_sample_waits_its_full_time(sampling):
    """Ten times too many events. Bad ones are labelled after 20 hours, and the others at once."""
    ids = np.arange(48_000).reshape(48, 1000)

    def sample(bad):
        feeder = Feeder(source(sampling, "1d", max_ids=1200, remember_ids="1d"))
        for step in range(48):
            slow = ids[step - 10][bad[step - 10]] if step >= 10 else ids[0][:0]
            labelled = np.concatenate([ids[step][~bad[step]], slow])
            feeder.events({"id": ids[step], "x": np.ones(1000)}, START + 2 * HOUR * step)
            feeder.labels({"id": labelled, "bad": bad.ravel()[labelled]}).advance()
            assert feeder.counts()["waiting"] <= 1200
        assert "random sample" in feeder.joiner.problems(feeder.now)["max_ids"]
        rows = [row for row in feeder.labelled if START + HOUR * 4 < row[TIME] < START + 3 * DAY]
        assert all(row["bad"] == bad.ravel()[int(row[REF])] for row in rows)
        assert {(row[TIME] - START) // (12 * HOUR) for row in rows} == set(range(6))
        return sorted(row[REF] for row in rows)

    chosen = sample(np.random.default_rng(0).random(ids.shape) < 0.3)
    assert len(chosen) > 150
    assert chosen == sample(np.zeros(ids.shape, bool)), "the labels must not decide which events count"


@pytest.mark.parametrize(("sampling", "on_repeat"), [("random", "replace"), ("outcome", "merge")])
def test_the_sample_is_unbiased_when_a_later_row_of_the_event_brings_its_label(sampling, on_repeat):
    """Three times too many events. Bad ones get their label after 20 hours, when their ids have no room."""
    ids = np.arange(32_000).reshape(32, 1000)
    bad = np.random.default_rng(0).random(ids.size) < 0.3
    keys = {"on_repeat": on_repeat, "max_ids": 4000, "remember_ids": "1d"} | LATER_ROWS[on_repeat]
    feeder = Feeder(source(sampling, "1d", **keys))
    for step in range(32):
        slow = ids[step - 5][bad[ids[step - 5]]] if step >= 5 else ids[0][:0]
        labelled = np.concatenate([ids[step][~bad[ids[step]]], slow])
        feeder.events({"id": ids[step], "x": np.ones(1000)}, START + 4 * HOUR * step).advance(feeder.now + 90)
        feeder.events({"id": labelled, "x": np.ones(len(labelled)), "bad": bad[labelled]}).advance()
        if step % 8 == 7:
            feeder.restart()
    rows = [row for row in feeder.labelled if row[TIME] < START + 4 * DAY]
    assert len(rows) > 1000
    assert feeder.counts()["not_sampled"] > 10_000
    assert feeder.counts()["unlabelled"] == 0
    for row in rows:
        event = int(row[REF])
        assert row["bad"] == bad[event], "a label was lost"
        assert row[TIME] == START + 4 * HOUR * (event // 1000), "a later row was taken for a new event"
    assert np.mean([row["bad"] for row in rows]) == pytest.approx(0.3, abs=0.025)


def test_several_labels_for_each_event_do_not_change_the_sample():
    def sample(labels):
        feeder = Feeder(source("outcome", "1d", max_ids=1000))
        feeder.events(events(range(3000))).advance()
        for label in range(labels):
            feeder.labels([{"id": one, "bad": label == 0} for one in range(3000)]).advance()
        return [one for one, *_ in feeder.labels([], START + 2 * DAY).standing()]

    assert len(sample(1)) > 800
    assert sample(2) == sample(1)


def admitted(offered, capacity=100_000, live=True):
    """How many of each step's events may wait, if they do so for 500 steps."""
    rng, admission, counts = np.random.default_rng(0), Admission(500.0, live), []
    for step, count in enumerate(offered):
        ids, held = rng.integers(0, 2**63, count, np.uint64), sum(counts[-500:])
        counts.append(int(admission.admitted(ids, START + step, held, capacity).sum()))
        assert held + counts[-1] <= 1.01 * capacity
        if step % 100 == 99:
            saved, admission = admission.dump(), Admission(500.0, live)
            admission.load(saved)
    return np.array(counts)


@pytest.mark.parametrize("bursty", [False, True])
@pytest.mark.parametrize("excess", [1.2, 3, 10])
def test_the_sample_is_even_over_time_from_the_first_wait_on(excess, bursty):
    levels = np.random.default_rng(1).gamma(4, 1 / 4, 1500) if bursty else np.ones(1500)
    offered = (200 * excess * levels).astype(int)
    counts = admitted(offered)
    for start in range(0, 1001, 250):
        sample, whole = (np.cumsum(one[start : start + 500]) for one in (counts, offered))
        # This is the most by which a change of the rate at any one time can move the sample's mean.
        assert np.abs(sample / sample[-1] - whole / whole[-1]).max() < 0.16
        assert sample[-1] > 80_000


@pytest.mark.parametrize(
    ("offered", "live"),
    [
        ([170] * 1200, True),
        ([20_000] * 3 + [20] * 600, True),
        (([12_000] + [0] * 71) * 14, True),
        ([2000] * 40, False),
    ],
    ids=["steady", "backfill", "daily batches", "replay that ends early"],
)
def test_events_that_have_room_all_wait(offered, live):
    assert admitted(offered, live=live).tolist() == offered


def test_a_sudden_rise_of_traffic_neither_overfills_the_room_nor_ends_the_sample():
    assert admitted([100] * 600 + [2000] * 1000)[600:].reshape(-1, 20).sum(axis=1).min() > 500


def test_the_limits_follow_the_room_on_the_disk(waiting, monkeypatch):
    def capacity(free, in_store=None):
        monkeypatch.setattr(DiskCache, "spare", lambda _: free)
        joiner.fit(2**30, in_store)
        return joiner.capacity

    joiner = waiting.joiner
    assert (capacity(10**13, 10**13), joiner.kept.max_bytes) == (2 * 10**9, 2**30)
    assert 10**8 / 500 < capacity(10**13, 10**8) < capacity(10**8) < 10**8 / 150
    assert capacity(-(10**8), 0) == 100_000
    assert joiner.kept.max_bytes == 0, "the room that waiting events take is not free for others"
    assert capacity(None) == 20_000_000
    joiner._storage.cache.max_bytes = 10**8
    assert 10**8 / 400 < capacity(10**13) < 10**8 / 100
