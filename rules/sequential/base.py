"""The base class of every kind with confidence bounds: its state, and what `ChangeSearch` needs from it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask, marked
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Climb, Context, Evidence, Excursion, Proof, Rows, Tolerated
from rules.model.status_details import Details
from rules.sequential.batch_evaluation_points import BatchLooks
from rules.sequential.bursts.constraint_allowance import Allowance
from rules.sequential.incident_search import ChangeSearch
from rules.sequential.span_statistics import SpanStatistics
from rules.sequential.units.capped_evidence import Units
from rules.sequential.units.cluster_robust_evidence import ClusterMeans
from rules.sequential.units.hourly_cap import PointUnits
from rules.state import Columns, prefixed
from rules.stats.spans.alpha_allocation import MixedStarts, SingleSpan, Spans
from rules.stats.spans.evaluation_points import FirstBuckets, Looks, SeriesTicks
from rules.stats.spans.low_traffic_lookback import oldest_reported
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells, TimeBuckets
from rules.stats.sufficient_statistics import Points, accumulate, width

Sums: TypeAlias = Callable[[Points, Mask | slice, Ints, int], Floats]
"""A function that sums points into cells, and returns one row for each cell.

Its arguments are the points, the mask or slice that selected them from the original points, each point's cell
number, and the number of cells.
"""


class Finding(NamedTuple):
    """The result of `prove` for one look."""

    proof: Proof
    details: Details
    level: float | None = None
    """The estimate in the tested unit, if the proof reports it in another unit, as for a quantile."""


class SequentialTest(SpanStatistics, Evidence):
    """A series is violated once the sum of alpha x e-value over its spans reaches 1.

    A subclass adds points with `record`, and computes each span's evidence. In every method, `limit` is in
    the constraint's own unit, and has one entry for each look unless it says otherwise.

    `binary` says that all values are 0 or 1. A cell holds one set of sufficient statistics for each of the
    named `parts`, side by side, or else `columns` sums of the subclass's own design.
    """

    mixes_starts: ClassVar[bool] = False
    """Whether the test uses a mixture over start times: see `MixedStarts`."""
    extra_columns: ClassVar[int] = 0
    """How many sums of its own a subclass appends to each cell's sufficient statistics."""
    series_interact = False
    """Whether one series' incident can change what another is tested against."""
    extent = (-math.inf, math.inf)
    """The lowest and highest figure that is possible."""

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        columns: int = 0,
        parts: Sequence[str] = ("",),
    ) -> None:
        self.constraint, self.context = constraint, context
        self.limit = constraint.limit
        self.binary = binary
        self.min_span = (constraint.min_span or 0) * context.timed
        budget, sides = constraint.false_alarm, len(self.limit.sides)
        # A mixture over start times has no single length that could be compared with `min_span`.
        spans = MixedStarts if self.mixes_starts and not self.min_span else Spans
        self.spans = (
            spans(context.window, budget, sides, context.longest)
            if context.timed
            else SingleSpan(budget, sides)
        )
        self._part_names = parts
        columns = columns or width(binary) * len(parts) + self.extra_columns
        time_buckets = partial(TimeBuckets, self.spans, columns, moments=self.mixes_starts)
        self.time_buckets = time_buckets()
        """The sums of all events. Figures, `holds` and recovery always use these, even under `unit`."""
        self.units = (
            Units(constraint, context, partial(time_buckets, leader=self.time_buckets), parts)
            if constraint.unit
            else None
        )
        self._climbs: list[Climb] = []
        self._excursions: list[Excursion] = []
        self.state = Columns(
            first=np.inf,  # the bucket of the series' first event
            floor=-np.inf,  # the cutoff: evidence before this time is discarded
            side=0,  # the side of the open incident, or 0 if there is none
            opened=np.nan,  # the newest bucket when the incident opened
            opened_tick=np.nan,  # the tick at which it opened, which is earlier if a backfill proved it
            told=np.nan,  # the newest bucket when it was last reported
            estimate=np.nan,  # the estimate that was last reported
            doubted=0,  # 1 while the open incident has had no clean proof, or NEEDS_NEWER_EVENTS
        )

    @cached_property
    def allowance(self) -> Allowance:
        """The burst allowance. It is made on first use, since a subclass may first convert the limit."""
        parts = {side: self.part(side) for side in self.limit.sides}
        return Allowance(self, self.constraint, self.limit.sides, parts)

    @abstractmethod
    def violation_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """By look and span, log(alpha x e-value) against the null hypothesis that the limit is kept."""

    @abstractmethod
    def recovery_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """As `violation_evidence`, but against the null hypothesis that the limit is broken.

        Unusable values count as the worst possible, so that they cannot help to prove a recovery.
        """

    @abstractmethod
    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        """The proof for each look that shows a violation. `heaviest` is the index of its strongest span."""

    @abstractmethod
    def clean_evidence(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        """For each look, `violation_evidence` summed over spans, without the values that are out of range.

        With `missing`, each missing value also counts, at the end of the range that favours the model.
        """

    @abstractmethod
    def influence(self, points: Points, side: int) -> Floats:
        """The most that each point's event can add to a proof on this side, relative to the worst event."""

    @abstractmethod
    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        """One series' log evidence against the limit when only units, and not events, are independent.

        `means` returns the means by cluster for some accumulators and the name of a part.
        """

    @abstractmethod
    def show_figure(self, means: Floats, side: int) -> str:
        """One series' figure as text, from the scaled means of the accumulators that `compared` gives."""

    def part(self, side: int) -> str:
        """The name of the part of each cell that tests this side of the limit."""
        return ""

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """A cheap screen that rules out the steps at which no span from `since` on can give a proof.

        `limit` and `since` are indexed by series. The proof is of a violation, or with `recovery` of a
        recovery.
        """
        return np.ones(len(steps.series), bool)

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        """For each series, a cheap upper bound on the log e-value of a violation, in any span and tick.

        A subclass that overrides `violation_evidence` must see that the bound of its parent still holds.
        """
        return np.full(len(series), np.inf)

    def evidence_needed(self, series: Ints) -> Floats:
        """The log e-value that at least one span must reach before a series' sum over spans can reach 1."""
        needed: Floats = np.log(self.context.slot_cost(series)) - self.spans.log_total - 0.01  # for rounding
        return needed

    def accumulators(self, series: Ints) -> Ints:
        """All the accumulators that these series read."""
        return series

    def own_accumulators(self, series: Ints) -> Ints:
        """The accumulators of these series that no other series shares."""
        accumulators = self.accumulators(series)
        own: Ints = accumulators[self.owners(accumulators) >= 0]
        return own

    def newest(self, span_sums: SpanSums, steps: SeriesTicks) -> Floats:
        """The newest bucket in any accumulator of each step's series."""
        return span_sums.newest(*steps)

    def earliest(self, span_sums: SpanSums, steps: SeriesTicks, oldest: Floats) -> Floats:
        """The oldest start that may be tested at each step. A subclass may make it later than `oldest`."""
        return oldest

    def steps(self, new: Cells) -> SeriesTicks:
        """The steps at which these new cells call for an evaluation, in any order and possibly repeated."""
        owner = self.owners(new.accumulator)
        return SeriesTicks(owner, new.tick).where(owner >= 0)

    def components(self) -> dict[str, object]:
        components: dict[str, object] = {"state": self.state, "ledger": self.time_buckets}
        components |= prefixed("bursts", self.allowance.components())
        return components | (prefixed("units", self.units.components()) if self.units else {})

    def record(
        self, points: Points, units_of: Rows | PointUnits | None = None, part: str = ""
    ) -> dict[int, Points]:
        """Add the points' sufficient statistics to one part of the cells. See `enter` for the rest."""
        index, part_width = self._part_names.index(part), width(self.binary)
        padding = (0, 0), (part_width * index, part_width * (len(self._part_names) - 1 - index))

        def sums(kept: Points, _: Mask | slice, cell: Ints, cells: int) -> Floats:
            own = accumulate(kept, cell, cells, self.binary)
            return np.pad(own, padding) if len(self._part_names) > 1 else own

        return self.enter(points, units_of, sums, part)

    def enter(
        self,
        points: Points,
        units_of: Rows | PointUnits | None,
        sums: Sums,
        part: str = "",
        weight: Floats | float = 1,
    ) -> dict[int, Points]:
        """Add points to the time buckets, except those from before their series' cutoff.

        Returns the points for each side of the limit, with their counts after any thinning. `units_of` gives
        each point's unit, directly or through its row. `weight` is how many events a sampled label stands
        for.
        """

        def add_to(time_buckets: TimeBuckets, points: Points, chosen: Mask | None) -> None:
            some = slice(None) if chosen is None else marked(chosen)
            kept = points.where(some)
            time_buckets.enter(kept, partial(sums, kept, some))

        add_to(self.time_buckets, points, live := self.live(points))
        if self.units and (unit := self.constraint.unit):
            owners = PointUnits.of(units_of, unit) if isinstance(units_of, Rows) else units_of
            owners = owners or PointUnits.nobody(len(points.accumulator))
            live = np.ones(len(points.accumulator), bool) if live is None else live
            return self.units.add(points, owners, part, live, self.influence, add_to, weight)
        return dict.fromkeys(self.limit.sides, points)

    def live(self, points: Points) -> Mask | None:
        """Which points are not from before their series' cutoff, or None if that is all of them."""
        if len(points.accumulator):
            self.state.reserve(self.owners(np.flatnonzero(np.bincount(points.accumulator))))
            if points.time.min() < self.state["floor"].max(initial=-np.inf):
                return points.time >= self.cutoffs(points.accumulator)
        return None

    def window(self, series: Ints, now: float) -> tuple[Floats, Floats]:
        """Where each series' reported window starts, and the log alpha for its confidence bounds.

        Where events vary d times as much as independent ones would, the bounds need d times the evidence.
        """
        self.state.reserve(series)
        start = self.window_start(series, now)

        def sums(some: Ints, accumulators: Ints) -> Floats:
            return self.time_buckets.totals_by_slot(accumulators, start[some])

        dispersion = self.allowance.dispersion(SeriesTicks(series, np.full(len(series), now)), sums)
        return start, self.single_span_log_alpha(series, start) * dispersion

    def window_start(self, series: Ints, now: float) -> Floats:
        clock = now - self.context.lag
        oldest = oldest_reported(self.time_buckets, self.accumulators_by_series, series, clock)
        return np.maximum(oldest, self.state["floor"][series])

    def accumulators_by_series(self, series: Ints) -> Iterator[tuple[Ints, Ints]]:
        """As `compared`, with all the accumulators that each series reads."""
        return self.compared(series, next(iter(self.limit.sides)), False)

    def single_span_log_alpha(self, series: Ints, start: Floats) -> Floats:
        """For each series, the log alpha for confidence bounds from the one span that begins at `start`."""
        return self.spans.log_alpha(start) - np.log(self.context.slot_cost(series))

    def since(self, series: Ints, start: Floats, tick: Floats | None = None) -> Floats:
        """A span's start as it is reported, which is not before the series' first event."""
        first = self.state["first"][series] if tick is None else self.firsts.at(series, tick)
        return np.where(first < np.inf, np.maximum(start, first), start)

    def judge(self, now: float) -> list[Change]:
        climbs, self._climbs, self._excursions = self._climbs, [], []
        if self.context.maturity and self.context.maturity.revisit:
            self._revisit(self.state["first"] < np.inf, now)
        elif self.context.just_edited():
            self._revisit((self.state["first"] < np.inf) & (self.state["side"] == 0), now)
        if (new := self.time_buckets.take_new(now)) is None:
            return []
        thinned = self.units.take_new(now) if self.units else {}
        if self.context.timed and not self.context.simulated:
            self.allowance.learn(new, thinned)
        self._note_first_buckets(new)
        search = ChangeSearch(BatchLooks(self, new, np.array([climb.series for climb in climbs], np.int64)))
        changes = search.changes()
        self._excursions = search.excursions.all(climbs)
        self.time_buckets.settle(new, self.cutoffs)
        if self.units:
            self.units.settle(now, self.cutoffs)
        return changes

    def _revisit(self, series: Mask, now: float) -> None:
        """Force an evaluation of these series at this tick, by adding an empty cell to each accumulator."""
        accumulators = self.accumulators(np.flatnonzero(series))
        newest = self.time_buckets.newest(accumulators)
        zeros = np.zeros(len(accumulators))
        points = Points(accumulators, newest, zeros + now, zeros, zeros, zeros > 0).where(newest > -np.inf)

        def no_sums(points: Points, chosen: Mask | slice, cell: Ints, cells: int) -> Floats:
            return np.zeros((cells, self.time_buckets.width))

        self.enter(points, None, no_sums, self._part_names[0])

    def _note_first_buckets(self, new: Cells) -> None:
        owner = self.owners(new.accumulator)
        steps, bucket = SeriesTicks(owner, new.tick).where(owner >= 0), new.bucket[owner >= 0]
        self.firsts = FirstBuckets(self.state["first"].copy(), steps, bucket)
        np.minimum.at(self.state["first"], steps.series, bucket)

    def measure_climbs(self, climbs: list[Climb]) -> None:
        self._climbs = climbs

    def excursions(self) -> list[Excursion]:
        return self._excursions

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        return self.allowance.tolerated(series)

    def bursty(self, series: Ints, now: float) -> Mask:
        return self.allowance.bursty(SeriesTicks(series, np.full(len(series), now)))

    def settle(self, now: float) -> None:
        """Store the new events without judging them.

        A test that only supplies figures calls this in place of `judge`. It must have no `unit`.
        """
        if (new := self.time_buckets.take_new(now)) is not None:
            self.time_buckets.settle(new, self.cutoffs)

    def withdraw(self, series: int) -> None:
        self.state["side"][series] = 0

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))
        self.state["floor"][series] = now

    def hand_over(self, series: Ints, since: Floats) -> None:
        self.state["floor"][series] = since

    def forget(self, series: Ints) -> None:
        self.drop(self.own_accumulators(series))
        self.state.clear(series)
        self.allowance.forget(series)
        if self.units:
            self.units.forget(series)

    def drop(self, accumulators: Ints) -> None:
        """Discard these accumulators, whose numbers may then be used again."""
        self.time_buckets.drop(accumulators)
        for history in self.allowance.histories if len(accumulators) else ():
            history.retire(accumulators)
        if self.units:
            self.units.drop(accumulators)
