"""The segments of one log: how rows are added, read by position, sealed and saved."""

from collections.abc import Collection, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import conform, stacked, taken
from monitor.engine.join.log.segment import (
    ROWS,
    SUMMARY,
    MemorySegment,
    SealedSegment,
    Segment,
    SpilledSegment,
    Storage,
    read_segment,
    sealed_name,
    sealed_parts,
    write_segment,
)
from rules.core.frame import Frame, Ints, Mask
from rules.state import Parts, check_names
from rules.state.checkpoint_manifests import SEALED
from rules.state.errors import reading

SEGMENT_ROWS = 1 << 17
"""Segments merge until they have about this many rows. The next `dump` seals them."""
SEGMENT_BYTES = 24 * 2**20
"""A segment also stops merging at this size in memory, which limits those with long text or many fields."""
UNCOMPRESSED_BYTES = 256 * 2**20
"""Compression takes longer than writing, so a replay compresses its segments only past this size."""


class SegmentList:
    """Sealed segments, followed by a few in memory. A checkpoint writes only those that are new."""

    def __init__(self, schema: pa.Schema, storage: Storage) -> None:
        self.schema, self.storage = schema, storage
        self.empty = stacked([], schema)
        self.sealed: list[SealedSegment] = []
        self.in_memory: list[MemorySegment] = []
        self.end = 0
        """The position of the next row."""
        self._saved: set[str] = set()
        self._saved_sealed: set[str] = set()

    def __iter__(self) -> Iterator[Segment]:
        yield from self.sealed
        yield from self.in_memory

    def add(self, frame: Frame) -> None:
        frames, rows = [conform(frame, self.schema)], len(frame)
        self.end += rows
        # Merge with the previous segment unless that is at least twice as long, to keep segments few.
        while self._can_extend(self.end - rows) and len(self.in_memory[-1]) < 2 * rows:
            frames.insert(0, self.in_memory.pop().frame())
            rows += len(frames[0])
        self._append(frames, closed=rows >= SEGMENT_ROWS)
        self.in_memory[-1].closed |= self.in_memory[-1].size >= SEGMENT_BYTES

    def close(self) -> None:
        """Merge the segments that could still grow into one that cannot."""
        frames: list[Frame] = []
        while self._can_extend(self.end - sum(map(len, frames))):
            frames.insert(0, self.in_memory.pop().frame())
        if frames:
            self._append(frames, closed=True)

    def spill(self) -> None:
        """Move the rows that are in memory to temporary files, once they are enough to be worth it."""
        unspilled = sum(len(one) for one in self.in_memory if not isinstance(one, SpilledSegment))
        if unspilled >= SEGMENT_ROWS // 4:
            self.close()
            compressed = sum(one.size for one in self.in_memory) > UNCOMPRESSED_BYTES
            self.in_memory = [
                one if isinstance(one, SpilledSegment) else SpilledSegment(one, compressed)
                for one in self.in_memory
            ]

    def remove(self, segments: Collection[Segment]) -> None:
        gone = {segment.start for segment in segments}
        self.sealed = [segment for segment in self.sealed if segment.start not in gone]
        self.in_memory = [segment for segment in self.in_memory if segment.start not in gone]

    def overwrite(self, segment: Segment, frame: Frame) -> Parts:
        """Replace a segment's rows with the same number of new rows.

        Commit the returned parts together with those of the next `dump`.
        """
        if isinstance(segment, SealedSegment):
            summary, blob = sealed_parts(frame, segment.digest)
            self.sealed[self.sealed.index(segment)] = SealedSegment(segment.name, summary, blob, self.storage)
            return {segment.name + SUMMARY: summary, segment.name + ROWS: blob}
        assert isinstance(segment, MemorySegment)
        self.in_memory[self.in_memory.index(segment)] = MemorySegment(segment.start, frame, segment.closed)
        return {segment.name: write_segment(frame)} if segment.name in self._saved else {}

    def has(self, positions: Ints) -> Mask:
        """Mark the positions whose segment was not removed."""
        edges = [edge for segment in self for edge in (segment.start, segment.end)]
        inside: Mask = np.searchsorted(edges, positions, "right") % 2 == 1
        return inside

    def rows(self, positions: Ints, columns: Collection[str] | None = None) -> Frame:
        """The rows at these sorted positions."""
        schema = self.schema if columns is None else pa.schema(map(self.schema.field, columns))
        if not len(positions):
            return stacked([], schema)
        segments = list(self)
        cuts = [0, *np.searchsorted(positions, [segment.end for segment in segments]).tolist()]
        frames = (
            _taken(segment.frame(columns), positions[begin:end] - segment.start, columns)
            for segment, (begin, end) in zip(segments, pairwise(cuts), strict=True)
            if begin < end
        )
        return stacked(frames, schema)

    def copy(self) -> "SegmentList":
        """A list to read from, which later changes do not affect."""
        other = SegmentList(self.schema, self.storage)
        other.sealed, other.in_memory, other.end = list(self.sealed), list(self.in_memory), self.end
        return other

    def dump(self) -> Parts:
        """Seal the closed segments, and return the parts that are new or deleted."""
        parts: Parts = {}
        while any(segment.closed for segment in self.in_memory):
            parts |= self._seal(self.in_memory.pop(0))
        sealed = {segment.name for segment in self.sealed}
        parts |= {name + ending: None for name in self._saved_sealed - sealed for ending in (SUMMARY, ROWS)}
        in_memory = {segment.name: segment for segment in self.in_memory}
        parts |= dict.fromkeys(self._saved - in_memory.keys())
        parts |= {name: write_segment(in_memory[name].frame()) for name in in_memory.keys() - self._saved}
        self._saved, self._saved_sealed = set(in_memory), sealed
        return parts

    def load(self, parts: dict[str, bytes], optional: Collection[str]) -> None:
        """`optional` names those of the join's own columns that a saved segment may have or lack."""

        def required(schema: pa.Schema) -> list[str]:
            own = (name for name in schema.names if name.startswith("@"))
            return [name for name in own if name.partition(".")[0] not in optional]

        for name, blob in parts.items():
            with reading(name):
                if not name.startswith(f"{SEALED}/"):
                    frame = read_segment(blob)
                    check_names("column", required(frame.schema), required(self.schema))
                    start, closed = int(name.partition("-")[0]), len(frame) >= SEGMENT_ROWS
                    self.in_memory.append(MemorySegment(start, conform(frame, self.schema), closed))
                    self._saved.add(name)
                elif not name.endswith(ROWS):
                    name = name.removesuffix(SUMMARY)
                    self.sealed.append(SealedSegment(name, blob, parts[name + ROWS], self.storage))
                    self._saved_sealed.add(name)
        for segments in (self.sealed, self.in_memory):
            segments.sort(key=lambda segment: segment.start)
        self.end = max((segment.end for segment in self), default=0)

    def _can_extend(self, position: int) -> bool:
        return bool(self.in_memory) and not self.in_memory[-1].closed and self.in_memory[-1].end == position

    def _append(self, frames: list[Frame], closed: bool) -> None:
        frame = pa.concat_tables(frames).combine_chunks()
        start, pieces = self.end - len(frame), max(1, len(frame) // SEGMENT_ROWS)
        for begin, end in pairwise(len(frame) * piece // pieces for piece in range(pieces + 1)):
            self.in_memory.append(MemorySegment(start + begin, frame[begin:end], closed))

    def _seal(self, segment: MemorySegment) -> Parts:
        name = sealed_name(segment.start, segment.end)
        summary, blob = sealed_parts(segment.frame(), name + (self.sealed[-1].digest if self.sealed else ""))
        self.sealed.append(SealedSegment(name, summary, blob, self.storage))
        return {name + SUMMARY: summary, name + ROWS: blob}


def _taken(frame: Frame, rows: Ints, columns: Collection[str] | None) -> Frame:
    if columns is not None:
        frame = frame.select([name for name in frame.column_names if name in columns])
    return taken(frame, rows)
