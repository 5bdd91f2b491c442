"""One evidence's link to its baselines, which it either keeps or borrows from another."""

from functools import partial
from typing import Self

import numpy as np

from rules.core.frame import Floats, Ints
from rules.sequential.base import Sums
from rules.sequential.baselines.archive import NO_ENTRY
from rules.sequential.baselines.choose_baseline_events import Baselines, FromPreviousVersion, FromReference
from rules.state import UNUSED, Columns
from rules.stats.sufficient_statistics import Points


class BaselineLink:
    """Also pins each open incident to its baseline. `state` is that of the sequential test."""

    def __init__(self, baselines: Baselines, state: Columns) -> None:
        self.baselines, self._state, self.borrowed = baselines, state, False
        self._pinned = Columns(entry=NO_ENTRY)

    @property
    def archives_events(self) -> bool:
        """Whether the series' own events must be kept, to serve as a baseline later."""
        return not (self.borrowed or isinstance(self.baselines, FromReference))

    def borrow(self, other: Self) -> None:
        self.baselines, self.borrowed = other.baselines, True

    def archive(self, points: Points, sums: Sums) -> None:
        """Keep points whose accumulators are entries."""
        self.baselines.archive.buckets.enter(points, partial(sums, points, slice(None)))

    def entries(self, series: Ints, tick: Floats) -> Ints:
        """The entry that each look is compared with. An open incident keeps the version that proved it."""
        self._state.reserve(series)
        violated = self._state["side"] != 0
        entries = self.baselines.entries(series, tick, np.flatnonzero(violated))
        if not isinstance(self.baselines, FromPreviousVersion):
            return entries
        self._pinned.reserve(series)
        return np.where(violated[series], self._pinned["entry"][series].astype(np.int64), entries)

    def pin(self, series: Ints, entries: Ints) -> None:
        self._pinned.reserve(series)
        self._pinned["entry"][series] = entries

    def forget(self, series: Ints) -> Ints:
        """Call it once the test has forgotten these series. Returns the entries that were dropped."""
        self._pinned.clear(series)
        self.baselines.forget_lookups()
        if self.borrowed:
            return np.empty(0, np.int64)
        obsolete = self.baselines.obsolete(np.flatnonzero(self._state["first"] < np.inf))
        self.baselines.archive.drop(obsolete)
        return obsolete

    def components(self) -> dict[str, object]:
        return {"baselines": UNUSED if self.borrowed else self.baselines.archive, "pinned": self._pinned}
