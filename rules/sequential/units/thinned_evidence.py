"""`unit`: the state that limits what one unit adds to a proof. Figures and `holds` never use it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import HOUR
from rules.core.sorted_runs import run_ends, run_starts
from rules.model.constraint import Bounded
from rules.model.evidence import Context
from rules.sequential.units.cluster_test import Clusters
from rules.sequential.units.thinning import Owners, Thinning
from rules.state import UNUSED, Columns, prefixed
from rules.stats.evaluation_points import Steps
from rules.stats.span_sums import Timeline
from rules.stats.sufficient_statistics import Points
from rules.stats.time_buckets import Cells, Ledger

Enter: TypeAlias = Callable[[Ledger, Points, Mask], None]
"""Adds the chosen points to a ledger."""

_SIDES = {1: "high", -1: "low"}


class Units:
    """For each side of the limit, a ledger of the events that remain after thinning.

    An event that is left out is entered with a count of zero, so these ledgers have the main one's buckets,
    and a look at one is a look at the others. Events with no unit count one by one, and are also kept apart.
    """

    def __init__(
        self, constraint: Bounded, context: Context, ledger: Callable[[], Ledger], parts: Sequence[str]
    ) -> None:
        sides, self._lag = constraint.limit.sides, context.lag
        self.thinned = {side: ledger() for side in sides}
        self._anonymous = ledger()
        self._thinning = {side: {part: Thinning(context.correctable) for part in parts} for side in sides}
        self.clusters = {part: Clusters(context.window, context.timed) for part in parts}
        self._looked = Columns(hour=np.nan)  # the hour of each series' last step
        self._new: dict[Ledger, Cells] = {}
        self._timelines: dict[tuple[int, bool], Timeline] = {}
        self._lines, self._hourly = np.empty(0, np.int64), np.empty(0, complex)

    def add(
        self,
        points: Points,
        owners: Owners,
        part: str,
        live: Mask,
        influence: Callable[[Points, int], Floats],
        enter: Enter,
        weight: Floats | float,
    ) -> dict[int, Points]:
        """Returns the points as they count on each side. `weight` is how many events a label stands for."""
        counted = {}
        for side, ledger in self.thinned.items():
            weights = self._thinning[side][part].weights(points, owners, influence(points, side))
            counted[side] = points._replace(n=points.n * weights)
            enter(ledger, counted[side], live)
        enter(self._anonymous, points, live & (owners.units[:, 0] == 0))
        self.clusters[part].add(points._replace(n=points.n * weight), owners, live)
        return counted

    def take_new(self, now: float) -> dict[int, Cells]:
        """Returns each side's new thinned cells."""
        ledgers = (*self.thinned.values(), self._anonymous)
        self._new = {ledger: new for ledger in ledgers if (new := ledger.take_new(now)) is not None}
        for clusters in self.clusters.values():
            clusters.take_new(now)
        return {side: self._new[ledger] for side, ledger in self.thinned.items()}

    def prepare(self, steps: Steps, lines: Ints) -> None:
        """Get ready to judge these steps, which read these lines."""
        self._lines = lines
        self._looked.reserve(steps.series)
        hour, firsts = steps.tick // HOUR, run_starts(steps.series)
        before = np.where(firsts, self._looked["hour"][steps.series], np.roll(hour, 1))
        self._hourly = (steps.series + 1j * steps.tick)[hour != before]
        self._looked["hour"][steps.series[firsts]] = hour[run_ends(firsts)]

    def hourly(self, steps: Steps) -> Mask:
        """The steps that are their series' first in an hour."""
        return np.isin(steps.series + 1j * steps.tick, self._hourly)

    def timeline(self, side: int, anonymous: bool = True) -> Timeline:
        """The thinned events, with or without those that have no unit."""
        if (side, anonymous) not in self._timelines:
            ledger = self.thinned[side]
            new = self._new[ledger]
            if not anonymous:
                ledger = ledger.less(self._anonymous, self._lines)
                if (theirs := self._new.get(self._anonymous)) is not None:
                    new = Cells.join([new, theirs._replace(sums=-theirs.sums)])
            self._timelines[side, anonymous] = Timeline(ledger.kept(self._lines), new, ledger)
        return self._timelines[side, anonymous]

    def settle(self, now: float, floors: Callable[[Ints], Floats]) -> None:
        for ledger, new in self._new.items():
            ledger.settle(new, floors)
        self._new, self._timelines = {}, {}
        for clusters in self.clusters.values():
            clusters.settle(now - self._lag)
        for thinning in self._thinnings():
            thinning.settle(now)

    def drop(self, lines: Ints) -> None:
        holders: list[Ledger | Clusters | Thinning] = [*self.thinned.values(), self._anonymous]
        holders += self.clusters.values()
        holders += self._thinnings()
        for holder in holders:
            holder.drop(lines)

    def forget(self, series: Ints) -> None:
        self._looked.clear(series)

    def holders(self) -> dict[str, object]:
        holders: dict[str, object] = {"anonymous": self._anonymous, "looked": self._looked}
        for index, clusters in enumerate(self.clusters.values()):
            holders |= prefixed(f"clusters/{index}", clusters.holders())
        for side, name in _SIDES.items():
            if side not in self.thinned:
                holders[name] = UNUSED  # an edit may have removed this side of the limit
                continue
            holders[f"{name}/ledger"] = self.thinned[side]
            for index, thinning in enumerate(self._thinning[side].values()):
                holders[f"{name}/thinning/{index}"] = thinning
        return holders

    def _thinnings(self) -> list[Thinning]:
        return [thinning for parts in self._thinning.values() for thinning in parts.values()]
