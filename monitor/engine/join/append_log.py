"""An append-only table whose rows are found by a hash and forgotten oldest first."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import Keys, conform, keys, stacked
from monitor.engine.join.hash_index import HashIndex
from rules.core.frame import STEP, Floats, Frame, Ints, numbers, where
from rules.state import Parts, check_names

SEGMENT_ROWS = 1 << 17
"""Segments merge until they have about this many rows, and are never written again after that."""


@dataclass
class _Segment:
    """Consecutive rows. `start` is the position of the first in the log."""

    start: int
    frame: Frame
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + len(self.frame)

    @property
    def name(self) -> str:
        return f"{self.start}-{self.end}"

    def value_range(self, column: str) -> tuple[float, float]:
        """The lowest and highest value of a column, cached."""
        if column not in self.ranges:
            values = numbers(self.frame, column)
            self.ranges[column] = values.min(), values.max()
        return self.ranges[column]


class AppendLog:
    """Rows in immutable segments, so that a checkpoint writes only the segments that are new.

    To change a row, add it again. `key` names the column of hashes; without one, rows can only be scanned.
    """

    def __init__(self, schema: pa.Schema, key: str | None) -> None:
        self.schema, self._key = schema, key
        self.empty = stacked([], schema)
        self._segments: list[_Segment] = []
        self._index = HashIndex()
        self._start = self._end = 0
        self._saved: set[str] = set()

    def __len__(self) -> int:
        return self._end - self._start

    def add(self, frame: Frame) -> None:
        if not len(frame):
            return
        frames, rows = [conform(frame, self.schema)], len(frame)
        if self._key:
            self._index.add(keys(frame, self._key), self._end)
        self._end += rows
        # Merge with the previous segment unless that is at least twice as long, to keep segments few.
        while self._segments and (last := len(self._segments[-1].frame)) < min(2 * rows, SEGMENT_ROWS):
            frames.insert(0, self._segments.pop().frame)
            rows += last
        self._segments.append(_Segment(self._end - rows, pa.concat_tables(frames).combine_chunks()))

    def newest(self, wanted: Keys) -> Frame:
        """The latest row for each of these distinct hashes, if it has one, in the order of the log."""
        found = self._index.newest(wanted)
        return self._rows(found[found >= 0])

    def every(self, wanted: Keys) -> Frame:
        """All rows with these distinct hashes, in the order of the log."""
        return self._rows(self._index.every(wanted))

    def values(self, wanted: Keys, column: str) -> Floats:
        """For each hash, the column's value in its latest row, or NaN if it has none."""
        found, values = self._index.newest(wanted), np.full(len(wanted), np.nan)
        if len(hits := np.flatnonzero(found >= 0)):
            hits = hits[np.argsort(found[hits])]
            values[hits] = numbers(self._rows(found[hits]), column)
        return values

    def between(self, column: str, low: float, high: float) -> Frame:
        """The rows whose value is above `low` and at most `high`."""
        frames = []
        for segment in self._segments if low < high else ():
            lowest, most = segment.value_range(column)
            if most > low and lowest <= high:
                frame = segment.frame.slice(max(0, self._start - segment.start))
                values = numbers(frame, column)
                frames.append(where(frame, (values > low) & (values <= high)))
        return stacked(frames, self.schema)

    def forget(self, column: str, before: float, spare: int = 0) -> None:
        """Drop the leading rows whose value is below `before`, but keep the last `spare` rows of the log."""
        start = self._start
        for segment in self._segments:
            lowest, most = segment.value_range(column)
            if most >= before:
                if lowest < before:
                    values = numbers(segment.frame, column)[start - segment.start :]
                    start += int(np.argmax(values >= before))
                break
            start = segment.end
        self._drop(min(start, self._end - spare))

    def cap(self, most: int) -> Frame:
        """Keep only the last `most` rows, and return those that were dropped."""
        if len(self) <= most:
            return self.empty
        dropped = self._rows(np.arange(self._start, self._end - most))
        self._drop(self._end - most)
        return dropped

    def dump(self) -> Parts:
        """The new and deleted segments. The position of the first live row is stored in a part's name."""
        segments = {segment.name: segment for segment in self._segments}
        names = segments.keys() | ({f"start/{self._start}"} if segments else set())
        parts: Parts = dict.fromkeys(self._saved - names)
        for name in names - self._saved:
            parts[name] = write_segment(segments[name].frame) if name in segments else b"-"
        self._saved = names
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        for name, blob in parts.items():
            if name.startswith("start/"):
                self._start = int(name.removeprefix("start/"))
            else:
                frame = read_segment(blob)
                check_names("column", _fixed_columns(frame.schema), _fixed_columns(self.schema))
                frame = conform(frame, self.schema)
                self._segments.append(_Segment(int(name.partition("-")[0]), frame))
        self._segments.sort(key=lambda segment: segment.start)
        self._end = self._segments[-1].end if self._segments else 0
        self._saved = set(parts)
        if self._key and self._segments:
            every = np.concatenate([keys(segment.frame, self._key) for segment in self._segments])
            self._index.add(every[self._start - self._segments[0].start :], self._start)

    def _rows(self, positions: Ints) -> Frame:
        if not len(positions):
            return self.empty
        positions = np.sort(positions)
        cuts = [0, *np.searchsorted(positions, [segment.end for segment in self._segments]).tolist()]
        pieces = zip(self._segments, cuts, cuts[1:], strict=False)
        frames = (
            segment.frame.take(positions[begin:end] - segment.start)
            for segment, begin, end in pieces
            if begin < end
        )
        return stacked(frames, self.schema)

    def _drop(self, start: int) -> None:
        """Forget the rows before a position. A segment is rewritten once most of it is forgotten."""
        if start <= self._start:
            return
        self._start = start
        self._index.forget(start)
        self._segments = [segment for segment in self._segments if segment.end > start]
        if self._segments and start - (first := self._segments[0]).start > first.end - start:
            self._segments[0] = _Segment(start, first.frame.take(np.arange(start, first.end) - first.start))


def _fixed_columns(schema: pa.Schema) -> list[str]:
    """The columns that no edit of the source adds or removes."""
    return [name for name in schema.names if name.startswith("@") and name != STEP]


def read_segment(blob: bytes) -> Frame:
    return pa.ipc.open_stream(blob).read_all()


def write_segment(frame: Frame) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, frame.schema, options=options) as writer:
        writer.write_table(frame)
    blob: bytes = sink.getvalue().to_pybytes()
    return blob
