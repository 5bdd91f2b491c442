"""Keeps a source's reference: the rows of its file, or those that arrive for its period."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import empty_columns, keys, last_of_each, stacked
from monitor.engine.join.kept.fields import KeptFields, labelled_name
from monitor.engine.join.kept.reader import KeptReader
from monitor.model.feeds_and_deliveries import Joined, by_feed, sorted_by
from rules.core.frame import CHANCE, FLOOR, ID, SIGN, TIME, Frame, numbers, where, with_columns
from rules.core.hashing import mixed
from rules.model.compared_constraint import WHOLE_PERIOD
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema
from rules.state import Parts, dump_all, load_all, pack_json, unpack_json

MAX_ROWS = 1_000_000
"""A larger reference is sampled at random."""

_DRAW = "@draw"  # uniform from 0 to 1, and the same for a row and its corrections
_SALT = 20


class _Sample:
    """Signed rows, of which a random share is kept that fits in `MAX_ROWS`.

    The rows are held in chunks, each at most half the size of the one before, so that a tick usually rewrites
    only a small chunk. Once saved, a chunk stays in memory in its Parquet encoding.
    """

    def __init__(self, schema: pa.Schema, storable: Callable[[Frame], Frame]) -> None:
        self._storable = storable
        self._schema = schema
        self._chunks: list[tuple[int, Frame | bytes]] = []
        self._saved = 0  # how many chunks the store has
        self.offered, self.share = 0, 1.0

    def add(self, frame: Frame) -> None:
        count, names = len(frame), frame.column_names
        numbered = np.arange(self.offered, self.offered + count, dtype=np.uint64)
        ids = keys(frame, ID) if ID in names else mixed(numbered)
        defaults = {SIGN: 1.0, TIME: 0.0, CHANCE: 1.0, FLOOR: 1.0}
        columns = {name: np.full(count, value) for name, value in defaults.items() if name not in names}
        frame = with_columns(frame, columns | {ID: ids, _DRAW: mixed(ids, _SALT) / 2.0**64})
        self.offered += count
        frames = [where(frame, numbers(frame, _DRAW) <= self.share)]
        total = len(frames[0]) + sum(rows for rows, _ in self._chunks)
        while self._chunks and (total > MAX_ROWS or self._chunks[-1][0] < 2 * sum(map(len, frames))):
            frames.insert(0, _decoded(self._chunks.pop()[1]))
        frame = stacked(frames, self._schema)
        if total > MAX_ROWS:
            self.share *= 0.9 * MAX_ROWS / total
            frame = where(frame, numbers(frame, _DRAW) <= self.share)
        self._chunks.append((len(frame), frame))

    def clear(self) -> None:
        self._chunks, self.share = [], 1.0

    def store_again(self) -> None:
        """Have the next `dump` write all rows anew, with only what may be stored now."""
        self._chunks = [(rows, stacked([_decoded(chunk)], self._schema)) for rows, chunk in self._chunks]

    def rows(self) -> Frame:
        """The rows that stand once corrections are applied, in the order of time."""
        frame = stacked((_decoded(chunk) for _, chunk in self._chunks), self._schema)
        if (numbers(frame, SIGN) < 0).any():
            newest = last_of_each(frame, ID)
            frame = where(newest, numbers(newest, SIGN) > 0)
        return sorted_by(frame, TIME)

    def dump(self) -> Parts:
        parts: Parts = dict.fromkeys(map(str, range(len(self._chunks), self._saved)))
        for index, (rows, chunk) in enumerate(self._chunks):
            if not isinstance(chunk, bytes):
                parts[str(index)] = blob = _encoded(self._storable(chunk))
                self._chunks[index] = rows, blob
        self._saved = len(self._chunks)
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        blobs = [parts[str(index)] for index in range(len(parts))]
        self._chunks = [(_opened(blob).metadata.num_rows, blob) for blob in blobs]
        self._saved = len(blobs)


def _encoded(frame: Frame) -> bytes:
    from pyarrow import parquet

    parquet.write_table(frame, sink := io.BytesIO(), compression="zstd")
    return sink.getvalue()


def _decoded(chunk: Frame | bytes) -> Frame:
    return _opened(chunk).read() if isinstance(chunk, bytes) else chunk


def _opened(blob: bytes) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(pa.BufferReader(blob))


def needed_in_reference(rule: Constraint, source: Schema) -> frozenset[str]:
    """The fields that a constraint reads in its reference."""
    assumed = {field for truth in source.feeds.values() for field in truth.otherwise}
    return rule.columns(source).intersection(source.all_fields) - {source.version, *assumed}


def blocking_fields(rule: Constraint, source: Schema, absent: Iterable[str]) -> list[str]:
    """The `absent` fields that a constraint needs in its reference. Empty if it can do without them."""
    lacking = needed_in_reference(rule, source).intersection(absent)
    return [] if rule.can_do_without(lacking, source) else sorted(lacking)


class StoredReference:
    """A source's reference.

    Only the replica that holds the lease loads it. The others do not need it, because each constraint saves
    what it derives from the reference.
    """

    def __init__(self, source: Schema, constraints: Sequence[Constraint]) -> None:
        self._source, self._setting = source, source.reference
        self._period = source.reference.period(source.timezone) if source.reference else None
        self._kept_fields = KeptFields(source, constraints)
        self._readers = {rule.name: rule for rule in constraints if rule.uses_reference}
        self._read = {name for rule in self._readers.values() for name in rule.columns(source)}
        self._needed = {name for rule in self._readers.values() for name in needed_in_reference(rule, source)}
        schema = self._kept_fields.schema(source.all_fields, ID, TIME, SIGN, CHANCE, FLOOR, _DRAW)
        names = "events", *map(labelled_name, self._kept_fields.by_feed)
        self._samples = {name: _Sample(schema, self._storable) for name in names}
        # The fields that were declared when the first rows were stored.
        self._declared: dict[str, list[str | None]] | None = None
        # The fields that are empty in the file, or incomplete in the kept events.
        self._empty: list[str] = []
        self._saved, self._deleted = b"", Parts()
        self.error: str | None = None
        """Why its file could not be read."""
        self.files_read: list[int] | None = None
        """The times at which the reference's files last changed, as of the last attempt to read them."""

    @property
    def wants_file(self) -> bool:
        """Whether the file has yet to be read, or was read without a field that is now declared or needed."""
        stored = self._declared
        complete = stored is not None and all(stored.get(k) == v for k, v in self._fields().items())
        return bool(self._setting and self._setting.file) and (not complete or bool(self._absent()))

    def lacking(self, constraint: str) -> list[str]:
        """The fields without which a constraint cannot use this reference."""
        absent = self._absent()
        return blocking_fields(self._readers[constraint], self._source, absent) if absent else []

    def _absent(self) -> set[str]:
        """The needed fields that were not stored whole, or were stored as another type.

        They would read as missing values, and so as a change.
        """
        if self._declared is None:
            return set()
        stored = {name: declared[0] for name, declared in self._declared.items() if name not in self._empty}
        fields = self._source.all_fields
        return {name for name in self._needed if stored.get(name) != fields[name].type}

    def store_file(self, frame: Frame) -> None:
        self._samples["events"].clear()
        self._samples["events"].add(frame)
        self._declared, self.error = self._fields(), None
        self._empty = empty_columns(frame)

    def begin_with(self, kept: Callable[[], KeptReader]) -> None:
        """Fill a newly configured reference period with those of its events that are still kept."""
        if self._period and not self._saved:
            for feed in (None, *self._kept_fields.by_feed):
                reader = replace(kept(), feed=feed or "")
                for frame in reader.batches(*self._period, labelled=feed is not None):
                    self._add(feed, frame)
                    incomplete = reader.incomplete_fields(numbers(frame, TIME).min())
                    self._empty = sorted(incomplete.union(self._empty))

    def collect(self, joined: Joined) -> None:
        """Keep the rows whose events lie in the period."""
        if not self._period:
            return
        for feed, (frame,) in by_feed([joined]).items():
            time = numbers(frame, TIME)
            if (inside := (time >= self._period[0]) & (time < self._period[1])).any():
                self._add(feed, where(frame, inside))

    def revision(self, feed: str | None) -> int:
        """A number that is 0 while the reference has no rows, and grows when a period gets more rows."""
        offered = self._sample(feed).offered
        return offered if self._period else min(offered, 1)

    def rows(self, feed: str | None) -> Frame:
        sample = self._sample(feed)
        rows = sample.rows()
        rows = with_columns(rows, {name: pa.nulls(len(rows), rows[name].type) for name in self._absent()})
        is_whole = self._period and sample.share == 1
        return with_columns(rows, {WHOLE_PERIOD: pa.nulls(len(rows))}) if is_whole else rows

    def dump(self) -> Parts:
        parts, self._deleted = self._deleted | dump_all(**self._samples), {}
        counts = {name: [sample.offered, sample.share] for name, sample in self._samples.items()}
        hidden, fields = self._hidden(), self._declared
        fields = fields and {name: declared for name, declared in fields.items() if name not in hidden}
        state = pack_json(setting=self._key(), fields=fields, empty=self._empty, counts=counts)
        if self._setting and state != self._saved:
            parts["state"] = self._saved = state
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        """Resume. What was stored for another file or period is deleted."""
        if not parts:
            return
        state = unpack_json(parts["state"], "setting", "fields", "empty", "counts")
        if state["setting"] != self._key():
            self._deleted = dict.fromkeys(parts)
            return
        self._saved, self._declared, self._empty = parts["state"], state["fields"], state["empty"]
        removed = tuple(f"{name}/" for name in state["counts"].keys() - self._samples.keys())
        self._deleted = dict.fromkeys(name for name in parts if name.startswith(removed))
        load_all({name: parts[name] for name in parts.keys() - {"state", *self._deleted}}, **self._samples)
        for name, sample in self._samples.items():
            sample.offered, sample.share = state["counts"].get(name, (0, 1.0))
            if self._kept_fields.left_out.intersection(self._declared or ()):
                sample.store_again()

    def _add(self, feed: str | None, frame: Frame) -> None:
        self._sample(feed).add(frame)
        if self._declared is None:
            self._declared = self._fields()

    def _sample(self, feed: str | None) -> _Sample:
        """The labelled rows of a `Schema.feed`, or with None the events. A file's rows serve for all."""
        return self._samples[labelled_name(feed) if feed is not None and self._period else "events"]

    def _hidden(self) -> frozenset[str]:
        return self._kept_fields.left_out | (self._kept_fields.hashed - self._read)

    def _storable(self, frame: Frame) -> Frame:
        """Blank the values that may not be stored.

        The rules are those of the kept events, except that fields which a constraint compares with the
        reference are stored in full unless they have `keep: false`.
        """
        compared = {name: frame[name] for name in self._read - self._hidden()}
        return with_columns(self._kept_fields.stored(frame), compared).select(frame.column_names)

    def _key(self) -> list[str | None] | None:
        setting = self._setting
        return [setting.file, setting.labels, setting.from_, setting.to] if setting else None

    def _fields(self) -> dict[str, list[str | None]]:
        unused = self._hidden() - self._read
        return {
            name: [one.type, one.from_] for name, one in self._source.all_fields.items() if name not in unused
        }
