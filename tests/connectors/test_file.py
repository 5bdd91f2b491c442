import gzip
import json
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectors.file import reader as file_reader
from connectors.file.settings import File
from connectors.source import SourceError


class Tail:
    """Reads as the daemon does, and as if it were restarted before every read."""

    def __init__(self, folder, path="*", **keys):
        keys = {"type": "file", "path": path, "start": "beginning", "fields": {"n": "number"}} | keys
        self.source, self.folder, self.cursor, self.seen = File.model_validate(keys), folder, None, []

    def read(self, later=0, batches=None):
        before = len(self.seen)
        for count, batch in enumerate(
            self.source.reader(self.folder).read(self.cursor, time.time() + later), 1
        ):
            self.cursor, self.last = json.loads(json.dumps(batch.cursor)), batch
            self.seen += batch.frame["n"].to_pylist()
            if count == batches:
                break
        return self.seen[before:]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def rows(*numbers):
    return "".join(f'{{"n": {n}}}\n' for n in numbers)


def compress(path, to):
    to.write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def test_a_growing_file_gives_each_row_once_and_a_half_written_line_waits(tmp_path):
    tail, log = Tail(tmp_path), tmp_path / "a.jsonl"
    append(log, rows(1) + '{"n": 2')
    assert (tail.read(), tail.read(), tail.read(later=3600)) == ([1], [], [])
    assert tail.last.details == {"files": 1, "half_written": str(log)}
    append(log, "3}")
    assert tail.read() == [23]
    append(log, "\n" + rows(4) + "oops\n")
    assert tail.read() == [4] and tail.last.reasons[0].startswith("a.jsonl, line 4: it is not valid JSON")


def test_a_csv_file_keeps_its_header_and_its_last_row_is_taken_once_it_has_been_left_alone(tmp_path):
    tail, log = Tail(tmp_path), tmp_path / "a.csv"
    for part, found in [("note;", []), ('n\n"two\n', []), ('lines";1\nx;2', [1]), ("3\nx;4", [23])]:
        append(log, part)
        assert tail.read() == found
    assert (tail.read(later=61), tail.read(later=99)) == ([4], [])


@pytest.mark.parametrize("pattern", ["a.log", "a.log*"])
@pytest.mark.parametrize("how", ["rename", "copy and truncate", "compress"])
def test_rows_written_just_before_a_rotation_are_neither_lost_nor_doubled(tmp_path, pattern, how):
    tail, log = Tail(tmp_path, pattern), tmp_path / "a.log"
    append(log, rows(1, 2))
    tail.read()
    append(log, rows(3))
    if how == "rename":
        log.rename(tmp_path / "a.log.1")
    elif how == "compress":
        compress(log, tmp_path / "a.log.1.gz")
    else:
        shutil.copy(log, tmp_path / "a.log.1")
    log.write_text(rows(4, 5, 6, 7))
    assert (sorted(tail.read()), tail.read(), tail.read(later=99)) == ([3, 4, 5, 6, 7], [], [])


@pytest.mark.parametrize(
    "names",
    [
        ["a.log.4.gz", "a.log.3.gz", "a.log.2.gz", "a.log.1"],
        [f"a.log.2026-03-0{day}" for day in range(1, 5)],
        [f"a-2026030{day}.log.gz" for day in range(1, 5)],
    ],
)
def test_a_log_that_is_rotated_three_times_between_two_reads_is_read_whole(tmp_path, names):
    def rotate(name):
        (compress if name.endswith(".gz") else Path.rename)(log, tmp_path / name)

    tail, log = Tail(tmp_path, "a.log"), tmp_path / "a.log"
    append(log, rows(0))
    rotate(names[0])
    append(log, rows(1))
    assert tail.read() == [1]
    for n, name in enumerate(names[1:], 2):
        append(log, rows(n))
        rotate(name)
    append(log, rows(5))
    append(tmp_path / "a.log.bak", rows(9))
    assert (sorted(tail.read()), tail.read(later=99), tail.read(later=99)) == ([2, 3, 4, 5], [], [])


def test_a_renamed_file_is_followed_until_its_writer_lets_go_and_is_then_forgotten(tmp_path):
    tail, log = Tail(tmp_path, "a.log"), tmp_path / "a.log"
    append(log, rows(1))
    tail.read()
    old = log.rename(tmp_path / "old")
    append(log, rows(1))
    assert tail.read() == [1]
    append(old, rows(2))
    assert (tail.read(), tail.read(later=99)) == ([2], [])
    assert list(tail.cursor["files"]) == [str(log)]


def test_a_truncated_file_is_read_from_its_start_and_one_saved_again_from_where_it_was(tmp_path):
    tail, log = Tail(tmp_path, "a.log"), tmp_path / "a.log"
    log.write_text(rows(1, 2))
    tail.read()
    log.write_text(rows(3))
    assert tail.read() == [3]
    (tmp_path / "new").write_text(rows(3, 4))
    (tmp_path / "new").replace(log)
    assert tail.read() == [4]


@pytest.mark.parametrize("suffix", ["gz", "parquet", "json"])
def test_a_whole_file_is_read_once_it_is_complete_and_only_its_new_rows_when_it_is_rewritten(
    tmp_path, suffix
):
    def write(*numbers):
        if suffix == "parquet":
            pq.write_table(pa.table({"n": numbers}), path)
        elif suffix == "json":
            path.write_text(json.dumps([{"n": n} for n in numbers], indent=1))
        else:
            path.write_bytes(gzip.compress(rows(*numbers).encode()))

    tail, path = Tail(tmp_path), tmp_path / f"a.{suffix}"
    write(1, 2)
    path.write_bytes(path.read_bytes()[:-9])
    assert tail.read() == []
    with pytest.raises(SourceError, match=path.name):
        tail.read(later=99)
    write(1, 2)
    assert (tail.read(), tail.read()) == ([1, 2], [])
    write(1, 2, 3)
    path.write_bytes(path.read_bytes()[:15])
    assert tail.read() == []
    write(1, 2, 3)
    assert tail.read() == [3]
    write(7, 8, 9, 10)
    assert tail.read() == [7, 8, 9, 10]


def test_each_checkpoint_of_a_trainer_adds_only_its_new_steps(tmp_path):
    tail = Tail(tmp_path, "**/trainer_state.json", step="step", start=None)
    for last, new in [(2, [1, 2]), (4, [3, 4]), (5, [5])]:
        (folder := tmp_path / f"checkpoint-{last}").mkdir()
        log = [{"step": n, "n": n} for n in range(1, last + 1)]
        (folder / "trainer_state.json").write_text(json.dumps({"log_history": log}, indent=2))
        shutil.rmtree(tmp_path / f"checkpoint-{last - 1}", ignore_errors=True)
        assert tail.read() == new


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({"start": None}, []),
        ({"start": None, "time": "n"}, [10, 20]),
        ({"start": "end", "time": "n"}, []),
        ({"start": "1970-01-01T00:00:15Z", "time": "n"}, [20]),
    ],
)
def test_a_source_without_times_starts_at_its_end_unless_told_otherwise(tmp_path, keys, first):
    tail = Tail(tmp_path, **keys)
    append(tmp_path / "a", rows(10, 20))
    assert tail.read() == first
    append(tmp_path / "a", rows(30))
    append(tmp_path / "b", rows(40))
    assert tail.read() == [30, 40]


def test_a_start_in_time_needs_times():
    source = File.model_validate({"type": "file", "path": "a", "start": "1d"})
    assert [problem.path for problem in source.problems()] == [("start",)]


def test_a_label_feed_starts_at_its_beginning(tmp_path):
    truth = {"fields": {"n": "number"}, "sampling": "random", "from": {"type": "file", "path": "labels.csv"}}
    tail = Tail(tmp_path, id="id", fields={}, truth=truth)
    tail.source = tail.source.labels()
    append(tmp_path / "labels.csv", "id,n\na,1\n")
    assert tail.read() == [1]


def test_no_file_is_a_failure_and_one_that_comes_later_is_news_and_one_that_comes_back_is_not(tmp_path):
    tail = Tail(tmp_path, "logs/*", start="end")
    with pytest.raises(SourceError, match="no file matches"):
        tail.read()
    (logs := tmp_path / "logs").mkdir()
    append(logs / "a", rows(1))
    assert tail.read() == [1]
    logs.rename(tmp_path / "away")
    with pytest.raises(SourceError, match="no file matches"):
        tail.read()
    (tmp_path / "away").rename(logs)
    assert tail.read() == []


def test_a_file_that_cannot_be_read_is_named_and_holds_up_no_other(tmp_path):
    tail = Tail(tmp_path)
    append(tmp_path / "a.csv", "x,y\n1,2\n")
    append(tmp_path / "b.csv", "n\n1\n")
    with pytest.raises(SourceError, match=r"a\.csv.*none of the declared fields"):
        tail.read()
    assert tail.seen == [1]


def test_a_link_to_the_current_file_does_not_double_it(tmp_path):
    append(tmp_path / "a.log", rows(1))
    (tmp_path / "current.log").symlink_to("a.log")
    assert Tail(tmp_path).read() == [1]


def test_a_probe_names_the_newest_file_or_what_is_wrong(tmp_path):
    reader = Tail(tmp_path).source.reader(tmp_path)
    with pytest.raises(SourceError, match="no file matches"):
        reader.probe()
    (tmp_path / "a").write_text('{"x": 1}\n')
    with pytest.raises(SourceError, match="its columns are 'x'"):
        reader.probe()
    (tmp_path / "a").write_text(rows(1))
    assert reader.probe() == "1 file; the newest is a"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_read_that_is_dropped_midway_goes_on_from_its_last_batch(tmp_path, monkeypatch, zipped):
    monkeypatch.setattr(file_reader, "CHUNK", 2**18)
    content = ("n,padding\n" + "".join(f"{n},{'x' * 20}\n" for n in range(100_000))).encode()
    (tmp_path / "a").write_bytes(gzip.compress(content, 1) if zipped else content)
    tail = Tail(tmp_path)
    assert 0 < len(tail.read(batches=1)) < 50_000
    while tail.read(batches=2):
        pass
    assert tail.seen == list(range(100_000))


@given(st.lists(st.sampled_from(["write", "write", "read", "rename", "copy", "compress"]), max_size=25))
def test_no_order_of_writing_rotating_and_reading_loses_or_doubles_a_row(actions):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tail, log, written = Tail(folder), folder / "a.log", []
        log.touch()
        for n, action in enumerate(actions):
            if action == "write":
                append(log, rows(n))
                written.append(n)
            elif action == "read":
                tail.read()
            elif action == "compress":
                for old in folder.glob("a.log.*[0-9]"):
                    compress(old, old.with_name(old.name + ".gz"))
            else:
                (shutil.copy if action == "copy" else shutil.move)(log, folder / f"a.log.{n}")
                log.write_text("")
        tail.read()
        assert sorted(tail.seen) == written
