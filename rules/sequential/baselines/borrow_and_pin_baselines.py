"""Links a sequential test to its baselines, which it either owns or borrows from another test."""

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
    """Gives one test its baselines, and keeps an open incident on the version that it was proved against.

    `state` is the test's own state, by series.
    """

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
        """Add points to the archive. Each point's `accumulator` must be the number of an archive entry."""
        self.baselines.archive.buckets.enter(points, partial(sums, points, slice(None)))

    def entries(self, series: Ints, tick: Floats) -> Ints:
        """The archive entry that each look is compared with. An open incident keeps its pinned version."""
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
        """Unpin these series, drop the archive entries that are no longer needed, and return those entries.

        Call it after the test has cleared the series from its own state.
        """
        self._pinned.clear(series)
        self.baselines.forget_lookups()
        if self.borrowed:
            return np.empty(0, np.int64)
        obsolete = self.baselines.obsolete(np.flatnonzero(self._state["first"] < np.inf))
        self.baselines.archive.drop(obsolete)
        return obsolete

    def components(self) -> dict[str, object]:
        return {"baselines": UNUSED if self.borrowed else self.baselines.archive, "pinned": self._pinned}
