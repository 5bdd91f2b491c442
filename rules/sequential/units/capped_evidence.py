"""The state that a constraint with `unit` keeps to limit what one unit adds to a proof.

Figures and `holds` never use it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import HOUR
from rules.core.sorted_runs import run_ends, run_starts
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context
from rules.sequential.units.cluster_robust_evidence import ClusterMeans, Clusters
from rules.sequential.units.hourly_cap import PointUnits, Thinning
from rules.state import UNUSED, Columns
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells, TimeBuckets
from rules.stats.sufficient_statistics import Points

Enter: TypeAlias = Callable[[TimeBuckets, Points, Mask], None]
"""Adds the chosen points to the given time buckets."""

_SIDES = {1: "high", -1: "low"}


class Units:
    """For each side of the limit, the time buckets of the events that remain after thinning.

    An event that is left out is entered with a count of zero. These therefore have the same buckets as the
    sums of all events, and the same looks apply to both. Events with no unit are not thinned, and are also
    summed separately.
    """

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        time_buckets: Callable[[], TimeBuckets],
        parts: Sequence[str],
    ) -> None:
        sides, self._lag = constraint.limit.sides, context.lag
        self.thinned = {side: time_buckets() for side in sides}
        self._anonymous = time_buckets()
        self._thinning = {side: {part: Thinning(context.correctable) for part in parts} for side in sides}
        self.clusters = {part: Clusters(context.window, context.timed) for part in parts}
        self._last_step = Columns(hour=np.nan)  # the hour of each series' last step
        self._new: dict[TimeBuckets, Cells] = {}
        self._span_sums: dict[tuple[int, bool], SpanSums] = {}
        self._accumulators, self._hourly = np.empty(0, np.int64), np.empty(0, complex)

    def add(
        self,
        points: Points,
        owners: PointUnits,
        part: str,
        live: Mask,
        influence: Callable[[Points, int], Floats],
        enter: Enter,
        weight: Floats | float,
    ) -> dict[int, Points]:
        """Thin and add the `live` points. Returns the points with the counts that each side gave them.

        `weight` is how many events a sampled label stands for.
        """
        counted = {}
        for side, time_buckets in self.thinned.items():
            weights = self._thinning[side][part].weights(points, owners, influence(points, side))
            counted[side] = points._replace(n=points.n * weights)
            enter(time_buckets, counted[side], live)
        enter(self._anonymous, points, live & (owners.units[:, 0] == 0))
        self.clusters[part].add(points._replace(n=points.n * weight), owners, live)
        return counted

    def take_new(self, now: float) -> dict[int, Cells]:
        """Take the queued cells for judging, and return each side's new thinned cells."""
        all_buckets = (*self.thinned.values(), self._anonymous)
        self._new = {buckets: new for buckets in all_buckets if (new := buckets.take_new(now)) is not None}
        for clusters in self.clusters.values():
            clusters.take_new(now)
        return {side: self._new[time_buckets] for side, time_buckets in self.thinned.items()}

    def prepare(self, steps: SeriesTicks, accumulators: Ints) -> None:
        """Note the accumulators that a batch reads, and find its `hourly` steps. Call it before judging.

        `steps` must be sorted by series and then by tick.
        """
        self._accumulators = accumulators
        self._last_step.reserve(steps.series)
        hour, firsts = steps.tick // HOUR, run_starts(steps.series)
        before = np.where(firsts, self._last_step["hour"][steps.series], np.roll(hour, 1))
        self._hourly = steps.sort_keys[hour != before]
        self._last_step["hour"][steps.series[firsts]] = hour[run_ends(firsts)]

    def hourly(self, steps: SeriesTicks) -> Mask:
        """The steps that are their series' first in an hour."""
        return np.isin(steps.sort_keys, self._hourly)

    def span_sums(self, side: int, anonymous: bool = True) -> SpanSums:
        """The thinned events, with or without those that have no unit."""
        if (side, anonymous) not in self._span_sums:
            thinned, accumulators = self.thinned[side], self._accumulators
            kept, new = thinned.kept(accumulators), self._new[thinned]
            moments: Callable[[], Floats] = partial(thinned.moments, accumulators)
            if not anonymous:
                kept = Cells.join([kept, self._anonymous.kept(accumulators).negated()])
                if self._anonymous in self._new:
                    new = Cells.join([new, self._new[self._anonymous].negated()])
                moments = partial(np.concatenate, [moments(), -self._anonymous.moments(accumulators)])
            self._span_sums[side, anonymous] = SpanSums(kept, new, moments)
        return self._span_sums[side, anonymous]

    def cluster_means(self, tick: float, starts: Floats, accumulators: Ints, part: str) -> ClusterMeans:
        return self.clusters[part].means(accumulators, tick, starts)

    def settle(self, now: float, floors: Callable[[Ints], Floats]) -> None:
        for time_buckets, new in self._new.items():
            time_buckets.settle(new, floors)
        self._new, self._span_sums = {}, {}
        for clusters in self.clusters.values():
            clusters.settle(now - self._lag)
        for thinning in self._thinnings():
            thinning.settle(now)

    def drop(self, accumulators: Ints) -> None:
        for time_buckets in (*self.thinned.values(), self._anonymous):
            time_buckets.drop(accumulators)
        for clusters in self.clusters.values():
            clusters.sums.drop(accumulators)
        for thinning in self._thinnings():
            thinning.drop(accumulators)

    def forget(self, series: Ints) -> None:
        self._last_step.clear(series)

    def components(self) -> dict[str, object]:
        components: dict[str, object] = {"anonymous": self._anonymous, "looked": self._last_step}
        for index, clusters in enumerate(self.clusters.values()):
            components[f"clusters/{index}/sums"] = clusters.sums
        for side, name in _SIDES.items():
            if side not in self.thinned:
                components[name] = UNUSED  # an edit may have removed this side of the limit
                continue
            components[f"{name}/ledger"] = self.thinned[side]
            for index, thinning in enumerate(self._thinning[side].values()):
                components[f"{name}/thinning/{index}"] = thinning
        return components

    def _thinnings(self) -> list[Thinning]:
        return [thinning for parts in self._thinning.values() for thinning in parts.values()]
