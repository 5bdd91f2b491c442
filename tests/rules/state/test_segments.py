"""Tables that are saved in segments come back whole, and cost about what has changed."""

import numpy as np
import pytest

from rules.core.sorted_runs import run_ends, run_starts
from rules.kinds.multiplier.recent_readings import RecentReadings
from rules.state import Columns, RowSets, StateError, incrementally_saved_tables, pack, unpack
from rules.stats.paged_sparse_sums import Expiry, KeyedSums

ROW = np.dtype([("key", "u8"), ("flag", "?"), ("sums", "f8", (2,))])


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(incrementally_saved_tables, "_LARGEST", 2**13)


def save(store, parts):
    """Apply the parts as the real store does, and return how many bytes that wrote."""
    store |= parts
    for name in [name for name, blob in parts.items() if blob is None]:
        del store[name]
    return sum(len(blob) for blob in parts.values() if blob)


@pytest.mark.parametrize("seed", range(3))
def test_columns_come_back_after_any_changes_and_restarts(seed):
    rng, columns, store = np.random.default_rng(seed), Columns(a=0, b=np.nan), {}
    for step in range(150):
        series = rng.integers(0, 20 * step + 1, rng.choice([0, 1, 10, 1000]))
        columns.reserve(series)
        columns["a"][series], columns["b"][series[::2]] = step, rng.random()
        columns.clear(series[::7])
        save(store, columns.dump())
        (loaded := Columns(a=0, b=np.nan)).load(dict(reversed(store.items())))
        assert all(np.array_equal(loaded[name], columns[name], equal_nan=True) for name in "ab")
        assert loaded.dump() == {} == columns.dump()
        columns = loaded if rng.random() < 0.2 else columns


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_pages_of_rows_come_back_also_where_rows_are_equal(seed):
    rng, saved, pages, store = np.random.default_rng(seed), RowSets(), {}, {}
    for _ in range(150):
        page, new = int(rng.integers(-1, 2)), np.zeros(rng.choice([0, 3, 400]), ROW)
        new["key"], new["sums"] = rng.integers(1, 30, len(new)), rng.integers(0, 3, (len(new), 2))
        old = pages.pop(page, new[:0])
        if rng.random() < 0.9:
            pages[page] = rng.permutation(np.append(old[rng.random(len(old)) < rng.choice([0.2, 1])], new))
        save(store, saved.dump({page: pages.get(page)}))
        loaded = (restarted := RowSets()).load(store, ROW.names)
        assert {page: np.sort(rows).tobytes() for page, rows in loaded.items()} == {
            page: np.sort(rows).tobytes() for page, rows in pages.items() if len(rows)
        }
        assert restarted.dump(loaded) == {}
        saved = restarted if rng.random() < 0.2 else saved


@pytest.mark.slow
def test_small_changes_write_little_and_the_store_stays_near_the_size_of_the_table():
    rng, columns, store = np.random.default_rng(0), Columns(**dict.fromkeys("abcdefgh", 0)), {}
    columns.reserve(9_999)
    whole, written = save(store, columns.dump()), []
    for step in range(1, 2000):
        columns["a"][rng.integers(0, 10_000, 20)] = step
        written.append(save(store, columns.dump()))
    change = 20 * 8 * 8
    assert np.mean(written) < 6 * change and max(written) < 3 * incrementally_saved_tables._LARGEST
    assert (
        sum(map(len, store.values())) < 2.2 * whole
        and len(store) < 4 * whole / incrementally_saved_tables._LARGEST
    )


def test_arrays_keep_their_types_and_shapes_and_any_damage_is_an_error():
    arrays = {"rows": np.ones(3, ROW), "one": np.array(7), "none": np.empty((2, 0)), "turned": np.eye(2, 3).T}
    blob = pack(**arrays)
    for name, array in unpack(blob, *arrays).items():
        np.testing.assert_array_equal(array, arrays[name], strict=True)
        assert array.flags.writeable
    for at in range(len(blob)):
        for damaged in (blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]):
            with pytest.raises(StateError):
                unpack(damaged, *arrays)


@pytest.mark.parametrize("seed", range(3))
def test_recent_readings_come_back_after_additions_rewinds_and_restarts(seed):
    rng, readings, store, step = np.random.default_rng(seed), RecentReadings(6, 2), {}, 0
    for _ in range(100):
        series = np.sort(rng.integers(0, 5, rng.choice([1, 4, 40])))
        readings.reserve(series)
        starts, steps = run_starts(series), step + np.arange(len(series))
        chain, at = readings.chain(series[starts], starts, np.column_stack([rng.random(len(steps)), steps]))
        readings.keep(series[starts], chain, at[run_ends(starts)])
        step += len(steps)
        if rng.random() < 0.2:
            readings.rewind(series[:1], 1, np.array([step - rng.integers(20)]))
        if rng.random() < 0.1:
            readings.put(rng.integers(0, series[-1] + 1, 1), np.nan)
        if rng.random() < 0.7:
            save(store, readings.dump())
            (loaded := RecentReadings(6, 2)).load(store)
            loaded.reserve(len(readings.table) - 1)
            np.testing.assert_array_equal(loaded.table, readings.table)
            readings = loaded if rng.random() < 0.3 else readings


@pytest.mark.parametrize("seed", range(3))
def test_keyed_sums_agree_with_a_plain_table_across_restarts(seed):
    rng, sums, store, expected = np.random.default_rng(seed), KeyedSums(1), {}, np.zeros((3, 200))
    pages, keys = np.divmod(np.arange(600), 200)
    for _ in range(100):
        some, (one, other, _) = rng.integers(0, 600, rng.choice([1, 50])), rng.permutation(3).tolist()
        added = rng.integers(-1, 3, len(some)).astype(float)
        sums.add(pages[some], keys[some].astype(np.uint64), keys[some] % 7, added[:, None])
        np.add.at(expected, (pages[some], keys[some]), added)
        if (luck := rng.random()) < 0.1:
            sums.drop(np.array([one]))
            expected[:, one::7] = 0
        elif luck < 0.2 and one in sums.pages:
            sums.move(one, other)
            expected[other], expected[one] = expected[other] + expected[one], 0
        if rng.random() < 0.5:
            save(store, sums.dump())
            (loaded := KeyedSums(1)).load(store)
            sums = loaded if rng.random() < 0.5 else sums
        assert (sums.get(pages, keys.astype(np.uint64)).reshape(3, 200) == expected).all()


def test_a_component_of_one_part_is_saved_under_its_known_name_and_refuses_another():
    expiry = Expiry()
    expiry.changed = True
    parts = expiry.dump()
    assert [*parts] == ["all"] and expiry.dump() == {}
    with pytest.raises(StateError, match="unknown part"):
        Expiry().load(parts | {"other": b""})
