"""An append-only table whose rows are found by a hash and forgotten oldest first."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.columns import KEPT_AT, is_in, keys, last_of_each, stacked
from monitor.engine.join.log.disk_index import DiskIndex
from monitor.engine.join.log.hash_index import HashIndex
from monitor.engine.join.log.segment import MemorySegment, Segment, Storage
from monitor.engine.join.log.segment_list import SegmentList
from rules.core.frame import LABEL_TIME, STEP, Floats, Frame, numbers, where
from rules.core.hashing import Keys
from rules.state import Parts

MAX_DROPPED = 1 << 19
"""The most sealed rows that one call of `cap` drops, since it reads them into memory."""


class AppendLog:
    """Rows in immutable segments, of which only the newest are in memory.

    To change a row, add it again. `key` names the column of hashes; without one, rows can only be scanned.
    """

    def __init__(self, schema: pa.Schema, key: str | None) -> None:
        self.schema, self._key = schema, key or ""
        self._index = HashIndex()
        self._start = 0
        self._saved: str | None = None
        self.attach(Storage())
        self.empty = self.segments.empty

    def attach(self, storage: Storage) -> None:
        """Say where sealed segments are read from, before any other call."""
        self.segments = SegmentList(self.schema, storage)
        self._disk_index = DiskIndex(self._key, storage.cache)

    def __len__(self) -> int:
        return self.segments.end - self._start

    def cache_files(self) -> list[str]:
        return [*self._disk_index.files, *(segment.file for segment in self.segments.sealed)]

    def add(self, frame: Frame) -> None:
        if not len(frame):
            return
        if self._key:
            self._index.add(keys(frame, self._key), self.segments.end)
        self.segments.add(frame)

    def newest(self, wanted: Keys) -> Frame:
        """The latest row for each of these distinct hashes, if it has one, in the order of the log."""
        found = self._index.newest(wanted)
        recent = self.segments.rows(np.sort(found[found >= 0]))
        if not self.segments.sealed:
            return recent
        return stacked([last_of_each(self._sealed_rows(wanted[found < 0]), self._key), recent], self.schema)

    def every(self, wanted: Keys) -> Frame:
        """All rows with these distinct hashes, in the order of the log."""
        recent = self.segments.rows(np.sort(self._index.every(wanted)))
        return stacked([self._sealed_rows(wanted), recent], self.schema) if self.segments.sealed else recent

    def values(self, wanted: Keys, column: str) -> Floats:
        """For each hash, the column's value in its latest row, or NaN if it has none."""
        found, values = self._index.newest(wanted), np.full(len(wanted), np.nan)
        if len(hits := np.flatnonzero(found >= 0)):
            hits = hits[np.argsort(found[hits])]
            values[hits] = numbers(self.segments.rows(found[hits], [column]), column)
        if self.segments.sealed and len(rows := self._sealed_rows(rest := wanted[found < 0], column)):
            rows = last_of_each(rows, self._key)
            values[found < 0] = rows[column].take(pc.index_in(pa.array(rest), rows[self._key])).to_numpy()
        return values

    def between(self, column: str, low: float, high: float, only: str | None = None) -> Frame:
        """The rows whose value is above `low` and at most `high`, with all columns or `only` one."""
        frames, schema = [], pa.schema([self.schema.field(only)]) if only else self.schema
        for segment in self._scanned(column, low, high):
            frame = segment.frame().slice(max(0, self._start - segment.start))
            values = numbers(frame, column)
            frames.append(where(frame.select([only]) if only else frame, (values > low) & (values <= high)))
            segment.note_scan(column, values, high)
        return stacked(frames, schema)

    def reach(self, column: str, low: float, high: float, rows: int) -> float:
        """Lower `high` until `between` would return at most about `rows` rows from sealed segments.

        Returns the new upper bound.
        """
        lowest = np.zeros(0)
        for segment in self.segments.sealed:
            if low < high and segment.may_have(column, low, high):
                values = segment.values(column)
                lowest = np.concatenate([lowest, values[(values > low) & (values <= high)]])
                if len(lowest) > rows:
                    lowest = np.partition(lowest, rows - 1)[:rows]
                    high = float(lowest[-1])
        return high

    def forget(self, column: str, before: float, spare: int = 0) -> None:
        """Drop the leading rows whose value is below `before`, but keep the last `spare` rows of the log."""
        start = self._start
        for segment in self.segments:
            lowest, most = segment.value_range(column)
            if most >= before:
                if lowest < before:
                    start += int(np.argmax(segment.values(column)[start - segment.start :] >= before))
                break
            start = segment.end
        self._drop(min(start, self.segments.end - spare))

    def cap(self, most: int) -> Frame:
        """Drop the oldest rows beyond `most`, and return them.

        If the log has sealed segments, one call drops at most `MAX_DROPPED` rows.
        """
        if len(self) <= most:
            return self.empty
        excess = min(len(self) - most, MAX_DROPPED if self.segments.sealed else math.inf)
        dropped = self.segments.rows(np.arange(self._start, self._start + int(excess)))
        self._drop(self._start + len(dropped))
        return dropped

    def dump(self) -> Parts:
        """The new and deleted segments. The position of the first live row is stored in a part's name."""
        unsealed = {segment.start: segment for segment in self.segments.in_memory}
        parts = self.segments.dump()
        if self._key and len(unsealed) > len(self.segments.in_memory):
            for segment in self.segments.sealed[len(self.segments.in_memory) - len(unsealed) :]:
                self._disk_index.add(segment, keys(unsealed[segment.start].frame(), self._key))
            self._index_memory()
        self._disk_index.write_again()
        if (marker := f"start/{self._start}" if len(self) else None) != self._saved:
            parts |= {name: blob for name, blob in ((self._saved, None), (marker, b"-")) if name}
            self._saved = marker
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        if marker := next((name for name in parts if name.startswith("start/")), None):
            self._start, self._saved = int(marker.removeprefix("start/")), marker
        segments = {name: parts[name] for name in parts.keys() - {marker}}
        self.segments.load(segments, optional=(STEP, KEPT_AT, LABEL_TIME))
        if self._key:
            self._disk_index.open(self.segments.sealed)
            self._index_memory()

    def _index_memory(self) -> None:
        self._index = HashIndex()
        if segments := self.segments.in_memory:
            start = max(self._start, segments[0].start)
            every = np.concatenate([keys(segment.frame(), self._key) for segment in segments])
            self._index.add(every[start - segments[0].start :], start)

    def _scanned(self, column: str, low: float, high: float) -> Iterator[Segment]:
        return (segment for segment in self.segments if low < high and segment.may_have(column, low, high))

    def _sealed_rows(self, wanted: Keys, column: str | None = None) -> Frame:
        """All rows of sealed segments that have these hashes. With a column, only that and the hash."""
        positions = self._disk_index.candidates(wanted, self._start)
        rows = self.segments.rows(positions, [self._key, column] if column else None)
        return where(rows, is_in(keys(rows, self._key), wanted)) if len(rows) else rows

    def _drop(self, start: int) -> None:
        """Forget the rows before a position. A segment in memory is rewritten once most of it is gone."""
        if start <= self._start:
            return
        self._start = start
        self._index.forget(start)
        self._disk_index.forget(start)
        self.segments.remove([segment for segment in self.segments if segment.end <= start])
        in_memory = self.segments.in_memory
        if in_memory and start - (first := in_memory[0]).start > first.end - start:
            rest = first.frame().take(np.arange(start, first.end) - first.start)
            in_memory[0] = MemorySegment(start, rest, closed=False)
