"""Chooses the events that wait for a label, when there is no room for all of them.

Forgetting the oldest would lose just those whose labels are due. Instead a random share is admitted on
arrival, before any label is known, and waits for its full time.
"""

import math

import numpy as np

from monitor.engine.join.columns import Keys
from rules.core.frame import Mask
from rules.core.hashing import mixed
from rules.state import Parts, check_names, pack_json, unpack_json

PERIODS = 64
"""Arrivals are counted in this many periods of the time for which an event is held."""
FULL = 0.9
"""All events are admitted until those of that time would take this share of the room."""


class Admission:
    """`held_for` is how many seconds an admitted event takes up room."""

    def __init__(self, held_for: float) -> None:
        self._length = held_for / PERIODS
        self._offered: dict[int, int] = {}
        self._changed = False
        self.sampling = False
        """Set when an event was refused."""

    def admitted(self, ids: Keys, now: float, held: int, capacity: int) -> Mask:
        """Mark the new events that may wait, given that `held` rows do so already."""
        timed = math.isfinite(self._length)
        period = int(now // self._length) if timed else 0
        self._offered = {at: count for at, count in self._offered.items() if 0 <= period - at < PERIODS}
        before = max(sum(self._offered.values()), held)
        self._offered[period], self._changed = self._offered.get(period, 0) + len(ids), True
        certain = max(0, int(FULL * capacity) - before)
        admitted = np.arange(len(ids)) < certain
        if certain < len(ids):
            elapsed = period - min(self._offered) + 1 if timed else PERIODS
            expected = (before + len(ids)) * PERIODS / elapsed
            # Offering only the free room to each stretch of `held_for` makes the sample level off at half.
            share = max(capacity - held - certain, capacity / 100) / expected
            admitted |= (mixed(ids, 4) >> np.uint64(11)) / 2.0**53 < share
            self.sampling |= not admitted.all()
        return admitted

    def dump(self) -> Parts:
        changed, self._changed = self._changed, False
        return {"offered": pack_json(length=self._length, counts=[*self._offered.items()])} if changed else {}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["offered"])
        if parts and (saved := unpack_json(parts["offered"], "length", "counts"))["length"] == self._length:
            self._offered = dict(saved["counts"])
