"""Segments: consecutive rows of a log that never change, in memory, in a temporary file or in the store."""

import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from monitor.engine.join.columns import empty_columns
from monitor.engine.join.log.disk_cache import UNPACKED, DiskCache
from rules.core.frame import TIME, Floats, Frame, numbers, with_columns
from rules.state import pack_json, unpack_json
from rules.state.checkpoint_manifests import SEALED

ROWS = ".arrow"
"""The suffix of the part that holds a sealed segment's rows.

The store does not read these parts when a source loads. They are fetched when they are needed.
"""
SUMMARY = ".json"
"""The suffix of the part that describes a sealed segment."""

_NO_VALUES = math.inf, -math.inf
_GROUP_ROWS = 1 << 24  # The sealed segments of this many rows share a manifest.


@dataclass(frozen=True)
class Storage:
    """Where sealed segments are read from. Without `fetch`, they stay in memory, compressed."""

    fetch: Callable[[str], bytes] | None = None
    """Reads a committed part by its name."""
    cache: DiskCache = field(default_factory=DiskCache)

    def under(self, prefix: str) -> "Storage":
        fetch = self.fetch
        return Storage(fetch and (lambda name: fetch(f"{prefix}/{name}")), self.cache)


class Segment(ABC):
    start: int
    """The position of its first row in the log."""
    end: int
    closed: bool
    """Whether it may no longer be merged with later rows."""

    def __len__(self) -> int:
        return self.end - self.start

    @cached_property
    def size(self) -> int:
        """The bytes that it takes where it is kept. A segment that is not in memory sets this itself."""
        return int(self.frame().nbytes)

    @abstractmethod
    def frame(self, columns: Collection[str] | None = None) -> Frame:
        """The segment's rows, with at least these columns.

        A column may be absent if it is all null, or was declared after the segment was written.
        """

    @abstractmethod
    def value_range(self, column: str) -> tuple[float, float]:
        """The lowest and highest number in one of the join's own columns."""

    def uncached(self, columns: Collection[str] | None = None) -> Frame:
        """As `frame`, for a single reading that must not fill the cache."""
        return self.frame(columns)

    def values(self, column: str) -> Floats:
        return numbers(self.frame([column]), column)

    def may_have(self, column: str, low: float, high: float) -> bool:
        """False if no value is above `low` and at most `high`."""
        lowest, highest = self.value_range(column)
        return highest > low and lowest <= high

    def note_scan(self, column: str, values: Floats, high: float) -> None:  # noqa: B027 - it is optional
        """Record the gap between `high` and the next larger value, so that scans within it are skipped.

        This is an optional optimisation. The next scan usually starts at `high`.
        """


class MemorySegment(Segment):
    def __init__(self, start: int, frame: Frame, closed: bool) -> None:
        self.start, self.end, self.closed = start, start + len(frame), closed
        self.name = f"{self.start}-{self.end}"
        self._frame = frame
        self._ranges: dict[str, tuple[float, float]] = {}

    def frame(self, columns: Collection[str] | None = None) -> Frame:
        return self._frame

    def value_range(self, column: str) -> tuple[float, float]:
        if column not in self._ranges:
            self._ranges[column] = _value_range(numbers(self._frame, column))
        return self._ranges[column]


class SpilledSegment(MemorySegment):
    """A replay's closed segment, in a temporary file. Without room, it stays in memory, compressed."""

    def __init__(self, segment: MemorySegment, compressed: bool) -> None:
        frame = _without_nulls(segment.frame())
        super().__init__(segment.start, frame, closed=True)
        self._ranges = _own_ranges(frame)
        self._like_time = [name for name in self._ranges if name != TIME and frame[name].equals(frame[TIME])]
        frame, self._frame = frame.drop_columns(self._like_time), None
        try:
            with tempfile.NamedTemporaryFile() as file:
                _write(file, frame, "lz4" if compressed else None)
                file.flush()
                with pa.memory_map(file.name) as mapped:
                    self._packed = mapped.read_buffer()
        except OSError:
            self._packed = _stream(frame, "lz4")
        self.size = len(self._packed)

    def frame(self, columns: Collection[str] | None = None) -> Frame:
        frame = read_segment(self._packed, columns and [TIME, *columns])
        return with_columns(frame, dict.fromkeys(self._like_time, frame[TIME]))

    def value_range(self, column: str) -> tuple[float, float]:
        return self._ranges.get(column, _NO_VALUES)


class SealedSegment(Segment):
    """A segment whose rows are left in the store. `blob` holds them only if they cannot be fetched."""

    closed = True

    def __init__(self, name: str, summary: bytes, blob: bytes, storage: Storage) -> None:
        self.name, self._blob, self._storage = name, b"" if storage.fetch else blob, storage
        self.start, self.end = map(int, name.rpartition("/")[2].split("-"))
        found = unpack_json(summary, "ranges", "size", "plain_size", "digest")
        self._ranges, self.size = found["ranges"], found["size"]
        self.plain_size: int = found["plain_size"]
        """Its bytes without compression, as in the cache."""
        self.digest: str = found["digest"]
        """Identifies its rows and those of all segments before it."""
        self.file = self.digest + UNPACKED
        self._gaps: dict[str, tuple[float, float]] = {}

    def frame(self, columns: Collection[str] | None = None) -> Frame:
        cache = self._storage.cache
        if (mapped := cache.read(self.file)) is not None:
            with suppress(pa.ArrowException, OSError):
                if len(frame := read_segment(mapped)) == len(self):
                    return frame
        if not cache.has_room(self.plain_size):
            return self.uncached(columns)
        frame = self.uncached()
        cache.write(self.file, (message.serialize() for message in (frame.schema, *frame.to_batches())))
        return frame

    def uncached(self, columns: Collection[str] | None = None) -> Frame:
        # The few rows that are taken from each segment split the memory that it leaves free, so that
        # glibc cannot reuse it for the next one. Unless it is released, the process grows with every read.
        pa.default_memory_pool().release_unused()
        fetch = self._storage.fetch
        return read_segment(fetch(self.name + ROWS) if fetch else self._blob, columns)

    def value_range(self, column: str) -> tuple[float, float]:
        lowest, highest = self._ranges.get(column, _NO_VALUES)
        return lowest, highest

    def may_have(self, column: str, low: float, high: float) -> bool:
        after, before = self._gaps.get(column, _NO_VALUES)
        return super().may_have(column, low, high) and not (after <= low and high < before)

    def note_scan(self, column: str, values: Floats, high: float) -> None:
        # One late event widens the range by days. Without this, the segment would be read at every tick.
        self._gaps[column] = high, float(values.min(initial=math.inf, where=values > high))


def sealed_name(start: int, end: int) -> str:
    return f"{SEALED}/{start // _GROUP_ROWS}/{start}-{end}"


def sealed_parts(frame: Frame, salt: str) -> tuple[bytes, bytes]:
    """The summary and the rows of a sealed segment. `salt` goes into its digest."""
    frame = _without_nulls(frame)
    blob = write_segment(frame, "zstd")
    summary = pack_json(
        ranges=_own_ranges(frame),
        size=len(blob),
        plain_size=frame.nbytes,
        digest=xxh3_128_hexdigest((salt + xxh3_128_hexdigest(blob)).encode()),
    )
    return summary, blob


def read_segment(blob: bytes | pa.Buffer, columns: Collection[str] | None = None) -> Frame:
    names = pa.ipc.open_stream(blob).schema.names if columns else ()
    wanted = [at for at, name in enumerate(names) if name in (columns or ())]
    options = pa.ipc.IpcReadOptions(included_fields=wanted or None, use_threads=False)
    return pa.ipc.open_stream(blob, options=options).read_all()


def write_segment(frame: Frame, compression: str | None = "lz4") -> bytes:
    """The rows as an Arrow stream. The default suits rows that are soon rewritten, as it favours speed."""
    blob: bytes = _stream(frame, compression).to_pybytes()
    return blob


def _stream(frame: Frame, compression: str | None) -> pa.Buffer:
    _write(sink := pa.BufferOutputStream(), frame, compression)
    return sink.getvalue()


def _write(sink: IO[bytes] | pa.NativeFile, frame: Frame, compression: str | None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, frame.schema, options=options) as writer:
        writer.write_table(frame)


def _without_nulls(frame: Frame) -> Frame:
    # Arrow's `drop_columns` takes time that is quadratic in the number of columns.
    empty = set(empty_columns(frame))
    return frame.select([name for name in frame.column_names if name not in empty])


def _own_ranges(frame: Frame) -> dict[str, tuple[float, float]]:
    own = [one.name for one in frame.schema if one.name.startswith("@") and one.type == pa.float64()]
    return {name: _value_range(numbers(frame, name)) for name in own}


def _value_range(values: Floats) -> tuple[float, float]:
    return float(np.fmin.reduce(values, initial=math.inf)), float(np.fmax.reduce(values, initial=-math.inf))
