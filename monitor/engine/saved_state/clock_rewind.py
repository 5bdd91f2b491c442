"""Rewrites a source's saved state after the clock has been set back, so that nothing lies in the future.

It works on stored names, so components need no code for it. A new column that holds a time needs only its
name here, and a test looks for times that were missed.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor.engine.join.columns import (
    ARRIVAL,
    DUE,
    FIRST_SEEN,
    KEY,
    UNTIL,
    event_keys,
    keys,
)
from monitor.engine.join.log.segment import (
    ROWS,
    SUMMARY,
    SealedSegment,
    Storage,
    read_segment,
    sealed_parts,
    write_segment,
)
from monitor.engine.join.timelines_to_rows import CLOSES, LEASED
from rules.core.frame import (
    ENTERED,
    ID,
    KNOWN,
    LABEL_TIME,
    TIME,
    Floats,
    Frame,
    numbers,
    with_columns,
    written,
)
from rules.core.quantities import DAY, HOUR
from rules.spec.source_schema import Schema
from rules.state import Parts, pack
from rules.state.blobs import holds_arrays, unpack_unchecked
from rules.state.checkpoint_manifests import Checkpoint

# The stored names that hold times. If one holds a count elsewhere, that is harmless, since only values
# beyond the present time are changed.
_SECONDS = {
    "added", "at", "began", "bucket", "clock", "collected_since", "crowded_at", "edited_at", "ends",
    "first", "floor", "forgotten", "heard", "labelled", "last", "newest", "now", "opened", "opened_at",
    "opened_tick", "origin", "passed", "reach", "resolved", "seen", "since", "start", "tick", "time",
    "told", "until", "wrong_at",
}  # fmt: skip
_DAYS = {"day", "noticed_day", "today"}
_JOIN_SECONDS = {ARRIVAL, FIRST_SEEN, CLOSES, DUE, ENTERED, KNOWN, LABEL_TIME, LEASED, TIME, UNTIL}


class Rewind(NamedTuple):
    """The clock showed `was`, and now shows the earlier time `now`."""

    was: float
    now: float

    def times(self, times: Any) -> Floats:
        """Compress times between `now` and `was` into the last second, keeping their order.

        A deadline beyond `was` stays as far in the future as it was.
        """
        start = self.now - 1
        between = start + (times - start) / (self.was - start)
        moved: Floats = np.where(times > self.was, times - (self.was - self.now), np.minimum(times, between))
        return np.where(times > start, moved, times)

    def time(self, time: float) -> float:
        return float(self.times(np.float64(time)))

    def parts(
        self, stored: Mapping[str, bytes], schema: Schema, fetch: Callable[[str], bytes]
    ) -> Iterator[Parts]:
        """The parts of one source that must be rewritten or deleted, a few at a time.

        They must be in the current format. `fetch` reads the rows of a sealed segment.
        """
        checkpoint = Checkpoint()
        parts = checkpoint.open(stored, schema, {})
        names = [
            name.removesuffix(ROWS) for name in parts if name.startswith("join/") and name.endswith(ROWS)
        ]
        sealed = [
            SealedSegment(name, parts.pop(name + SUMMARY), parts.pop(name + ROWS), Storage(fetch))
            for name in names
        ]
        new_keys = _NewKeys(self, parts, sealed)
        for segment in sealed:  # Each gets a new digest, so that no file of the cache is used again.
            summary, rows = sealed_parts(self._frame(segment.uncached(), new_keys), segment.digest)
            yield {segment.name + SUMMARY: summary, segment.name + ROWS: rows}
        rewound = {self._name(name): self._part(name, blob, new_keys) for name, blob in parts.items()}
        changed: Parts = {name: blob for name, blob in rewound.items() if blob != parts.get(name)}
        yield checkpoint.seal(changed | dict.fromkeys(parts.keys() - rewound.keys()))

    def _name(self, name: str) -> str:
        """A part that counts the rows of a period is named after its start."""
        return re.sub(r"(?<=/)\d+\.\d+$", lambda start: repr(self.time(float(start[0]))), name)

    def _part(self, name: str, blob: bytes, new_keys: "_NewKeys") -> bytes:
        if holds_arrays(blob):
            return pack(**{key: self._array(name, key, one) for key, one in unpack_unchecked(blob).items()})
        if _is_segment(name, blob):
            return write_segment(self._frame(read_segment(blob), new_keys))
        try:
            value = json.loads(blob)
        except ValueError:  # raw bytes, which hold no times
            return blob
        return blob if (rewound := self._json("", value)) == value else json.dumps(rewound).encode()

    def _frame(self, frame: Frame, new_keys: "_NewKeys") -> Frame:
        times = {
            name: pa.array(self.times(numbers(frame, name)), mask=~written(frame, name))
            for name in frame.column_names
            if name.partition(".")[0] in _JOIN_SECONDS
        }
        return new_keys.applied(with_columns(frame, times))

    def _array(self, part: str, name: str, array: NDArray[Any]) -> NDArray[Any]:
        if array.dtype.names:
            for column in array.dtype.names:
                array[column] = self._array(part, column, array[column])
        elif name in _DAYS:
            array = np.minimum(array, int(self.now // DAY))
        elif name in _SECONDS and array.dtype == float:
            return self.times(array)
        elif part.endswith("/floors/all"):  # rows of ticks, times and floors
            array[:2] = self.times(array[:2])
        elif "/evidence/history/" in part and name == "values":  # a multiplier's readings, with their times
            array[:, 3] = self.times(array[:, 3])
        elif part.endswith("/auditor/pace") and name == "marks":  # times, except for one hour and one count
            array = self.times(array)
            array[2] = min(array[2], self.now // HOUR)
        return array

    def _json(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._json(name, item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._json(key, item) for item in value]
        return self.time(value) if key in _SECONDS and isinstance(value, float) else value


class _NewKeys:
    """An event's KEY in the join is a hash of its id and its FIRST_SEEN, so it changes with that time."""

    def __init__(self, rewind: Rewind, parts: Mapping[str, bytes], sealed: list[SealedSegment]) -> None:
        logs = "join/seen/", "join/seen_waiting/"
        frames = [
            read_segment(blob)
            for name, blob in parts.items()
            if name.startswith(logs) and _is_segment(name, blob)
        ]
        frames += [
            segment.uncached()
            for segment in sealed
            if segment.name.startswith(logs) and segment.may_have(FIRST_SEEN, rewind.now - 1, np.inf)
        ]
        old, new = [np.zeros(0, np.uint64)], [np.zeros(0, np.uint64)]
        for seen in frames:  # One at a time, so that the ids and times are not all copied at once.
            ids, first_seen = keys(seen, ID), numbers(seen, FIRST_SEEN)
            old.append(event_keys(ids, first_seen))
            new.append(event_keys(ids, rewind.times(first_seen)))
        order = np.argsort(np.concatenate(old))
        self._old, self._new = np.concatenate(old)[order], np.concatenate(new)[order]

    def applied(self, frame: Frame) -> Frame:
        if KEY not in frame.column_names or frame[KEY].null_count or not len(self._old):
            return frame
        found = keys(frame, KEY)
        at = np.minimum(np.searchsorted(self._old, found), len(self._old) - 1)
        return with_columns(frame, {KEY: pa.array(np.where(self._old[at] == found, self._new[at], found))})


def _is_segment(name: str, blob: bytes) -> bool:
    """Whether this is a segment of one of the join's logs, which are Arrow streams."""
    return name.startswith("join/") and blob.startswith(b"\xff\xff\xff\xff")
