"""Keeps the sums that serve as baselines, by slice and time. They outlive their series."""

from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.state import Columns, Composite, Records
from rules.stats.spans.alpha_allocation import Spans
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells, TimeBuckets

NO_ENTRY = -1
LONG_AGO = -(2.0**36)

Key = tuple[str, ...]


class EvenSpans(Spans):
    """Buckets of one width, which never merge and are kept for `window` seconds."""

    def __init__(self, width: float, window: float) -> None:
        self.finest, self.window, self.longest, self.extends = width, window, window, False

    def merged(self, bucket: Floats, newest: Floats) -> Floats:
        return bucket

    def coarse(self, bucket: Floats) -> Floats:
        return bucket

    def oldest(self, clock: Floats | float) -> Floats:
        return self.bucket(np.asarray(clock) - self.window)


class Archive(Composite):
    """Stores sums by slice and time. Each slice has a numbered *entry*, its accumulator in `buckets`.

    Between `open` and `close`, `sums` can be queried as of any tick that the new cells cover.
    """

    def __init__(self, spans: Spans, width: int) -> None:
        self.spans, self.buckets = spans, TimeBuckets(spans, width)
        self.entries: dict[Key, int] = {}
        self.revision = 0
        """It rises whenever `entries` changes."""
        self._keys, self._times = Records(), Columns(began=np.inf)
        self._new: Cells | None = None

    def entry(self, key: Key) -> int:
        """The entry of a slice, which is made if it is new."""
        if key not in self.entries:
            count = len(self._keys)
            entry = count if count not in self._keys else min(set(range(count)) - self._keys.keys())
            self.entries[key], self._keys[entry] = entry, key
            self.revision += 1
        return self.entries[key]

    def key(self, entry: int) -> Key:
        return tuple(self._keys[entry])

    def began(self, entries: Ints) -> Floats:
        """The first bucket that each entry ever had, or infinity."""
        self._times.reserve(entries)
        began: Floats = np.append(self._times["began"], np.inf)[entries]
        return began

    @cached_property
    def sums(self) -> SpanSums:
        # `SpanSums` treats settled cells as arriving at the first tick of its new cells. An empty cell with a
        # very early tick therefore makes them visible at every tick.
        zeros = np.zeros((1, self.buckets.width))
        first = Cells(np.array([NO_ENTRY - 1]), np.zeros(1), np.array([LONG_AGO]), zeros)
        kept = self.buckets.kept(np.array(sorted(self._keys), np.int64))
        return SpanSums(kept, Cells.join([first, self._new]) if self._new else first)

    def open(self, now: float) -> None:
        if new := self.buckets.take_new(now):
            self._times.reserve(new.accumulator)
            np.minimum.at(self._times["began"], new.accumulator, new.bucket)
            self._replace_new(new)

    def close(self) -> None:
        if self._new:
            self.buckets.settle(self._new, lambda entries: np.full(len(entries), -np.inf))
            self._replace_new(None)

    def settle(self, now: float) -> None:
        self.open(now)
        self.close()

    def drop(self, entries: Ints) -> None:
        if len(entries):
            for entry in entries.tolist():
                del self.entries[self.key(entry)]
            self._keys.remove(entries.tolist())
            self.revision += 1
            self._times.clear(entries)
            self.buckets.drop(entries)
            self._replace_new(self._new)

    def _replace_new(self, new: Cells | None) -> None:
        self._new = new
        vars(self).pop("sums", None)

    def components(self) -> dict[str, object]:
        return {"keys": self._keys, "times": self._times, "ledger": self.buckets}

    def load(self, parts: dict[str, bytes]) -> None:
        super().load(parts)
        self.entries = {tuple(key): entry for entry, key in self._keys.items()}
        self.revision += 1
