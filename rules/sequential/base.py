"""The base of every kind with bounds: its state, and what it must provide for the search for changes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.model.constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Change, Climb, Context, Evidence, Excursion, Proof, Rows, Tolerated
from rules.sequential.bursts.allowance import Allowance
from rules.sequential.change_search import ChangeSearch
from rules.sequential.units.cluster_test import ClusterMeans
from rules.sequential.units.thinned_evidence import Units
from rules.sequential.units.thinning import Owners
from rules.state import Columns, Parts, dump_all, load_all, prefixed
from rules.stats.alpha_allocation import MixedStarts, SingleSpan, Spans
from rules.stats.evaluation_points import Firsts, Looks, SeriesTicks
from rules.stats.lookback import oldest_reported
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import Points, moments, tally, width
from rules.stats.time_buckets import Cells, TimeBuckets

Sums: TypeAlias = Callable[[Points, Mask | slice, Ints, int], Floats]
"""The sums of some cells. It gets the chosen points, which those are, each one's cell, and how many cells."""


class Finding(NamedTuple):
    """What `prove` makes of one look."""

    proof: Proof
    details: Details
    level: float | None = None
    """The estimate in the unit of the limit that is tested, if the proof's is another."""


class SequentialTest(Evidence):
    """A series is violated once the sum of share times wealth over its spans passes 1.

    A subclass adds points with `record` and weighs spans. Limits are in the constraint's own unit, and side
    +1 is the limit's high end.
    """

    tapers: ClassVar[bool] = False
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
        # A tapered span has no one length to hold to `min_span`.
        spans = MixedStarts if self.tapers and not self.min_span else Spans
        self.spans = (
            spans(context.window, budget, sides, context.longest)
            if context.timed
            else SingleSpan(budget, sides)
        )
        self._part_names = parts
        time_buckets = partial(
            TimeBuckets, self.spans, columns or width(binary) * len(parts), moments=self.tapers
        )
        self.time_buckets = time_buckets()
        """All events. Every figure, `holds` and recovery rest on it."""
        self.units = (
            Units(constraint, context, partial(time_buckets, leader=self.time_buckets), parts)
            if constraint.unit
            else None
        )
        self._climbs: list[Climb] = []
        self._excursions: list[Excursion] = []
        self.state = Columns(
            first=np.inf,  # the bucket of the series' first event
            floor=-np.inf,  # evidence before this is gone
            side=0,  # of the open incident, if any
            opened=np.nan,  # the newest bucket when that opened
            opened_tick=np.nan,  # and that tick, which is older if history proved it
            told=np.nan,  # the newest bucket when it was last reported,
            estimate=np.nan,  # and the estimate then
            doubted=0,  # whether the open incident has yet to get a clean proof
        )

    @cached_property
    def allowance(self) -> Allowance:
        """Made on first use, since a subclass may first put its limit in another unit."""
        thinned = self.units.thinned if self.units else {}
        parts = {side: self.part(side) for side in self.limit.sides}
        return Allowance(self, self.constraint, self.limit.sides, parts, thinned.keys())

    @abstractmethod
    def against(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """For each look and span, log(share x wealth) against the claim that the limit is kept."""

    @abstractmethod
    def within(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """The same against the claim that it is broken, with unusable values at their worst."""

    @abstractmethod
    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        """The proof of each look, whose sum has passed 1. `heaviest` is the span that weighs most."""

    @abstractmethod
    def cautious(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        """For each look, the log of the sum of `against` without the values that are out of range.

        With `missing`, each missing value also counts, at the end of the range that speaks for the model.
        """

    @abstractmethod
    def influence(self, points: Points, side: int) -> Floats:
        """The most that one event of each point adds to a proof on this side, as a share of a worst event."""

    @abstractmethod
    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        """The log evidence against the limit when units are the independent things.

        `means` gives the clustered means of some lines, in one part of the ledger.
        """

    @abstractmethod
    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        """How far beyond the limit a series lies at least, if each line's scaled mean is in this range.

        The last axis holds the lines that `compared` gives. A line with no events has NaN.
        """

    @abstractmethod
    def show_figure(self, means: Floats, side: int) -> str:
        """One series' figure for people, from the scaled means of the lines that `compared` gives."""

    def compared(self, series: Ints, side: int, recovery: bool) -> Iterator[tuple[Ints, Ints]]:
        """Indexes into `series`, in blocks, with the lines whose means decide each one's verdict."""
        yield np.arange(len(series)), series[:, None]

    def moments(self, sums: Floats, side: int) -> Floats:
        """From the ledger's sums: the events, and the sum of their scaled values and then of their squares.

        Values of 0 or 1 leave out the squares. Weighted events multiply each square by the squared weight,
        and add the sums of the squared weights, alone and times the values.
        """
        return moments(sums)

    def timeless_counts(self, lines: Ints) -> Floats:
        """For each line, the events that have no time and so lie in every span, and their values' sum."""
        return np.zeros((*lines.shape, 2))

    def part(self, side: int) -> str:
        """The part of the ledger that tests one side of the limit."""
        return ""

    def possible(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """A cheap test that rules out steps at which no span from `since` on can bring the sum to 1.

        `limit` and `since` are indexed by series. The sum is that of `within` under `recovery`.
        """
        return np.ones(len(steps.series), bool)

    def owners(self, lines: Ints) -> Ints:
        """The series of each line; -1 where several share it."""
        return lines

    def lines(self, series: Ints) -> Ints:
        """All the lines that these series read."""
        return series

    def own_lines(self, series: Ints) -> Ints:
        """Those of their lines that no other series shares."""
        lines = self.lines(series)
        own: Ints = lines[self.owners(lines) >= 0]
        return own

    def newest(self, span_sums: SpanSums, steps: SeriesTicks) -> Floats:
        """The newest bucket in any line of each step's series."""
        return span_sums.newest(*steps)

    def earliest(self, span_sums: SpanSums, steps: SeriesTicks, oldest: Floats) -> Floats:
        """The oldest start that may be tested at each step, given that of the window."""
        return oldest

    def steps(self, new: Cells) -> SeriesTicks:
        """When each series must be judged, in any order and with repeats."""
        owner = self.owners(new.line)
        return SeriesTicks(owner, new.tick).where(owner >= 0)

    def components(self) -> dict[str, object]:
        """Everything with a `dump` and a `load`, by name."""
        components: dict[str, object] = {"state": self.state, "ledger": self.time_buckets}
        components |= prefixed("bursts", self.allowance.components())
        return components | (prefixed("units", self.units.components()) if self.units else {})

    def record(self, points: Points, whose: Rows | Owners | None = None, part: str = "") -> dict[int, Points]:
        """Add points to one part of the ledger. A cell holds one tally for each part, side by side."""
        before, each = self._part_names.index(part), width(self.binary)
        around = (0, 0), (each * before, each * (len(self._part_names) - 1 - before))

        def sums(kept: Points, _: Mask | slice, cell: Ints, cells: int) -> Floats:
            own = tally(kept, cell, cells, self.binary)
            return np.pad(own, around) if len(self._part_names) > 1 else own

        return self.enter(points, whose, sums, part)

    def enter(
        self,
        points: Points,
        whose: Rows | Owners | None,
        sums: Sums,
        part: str = "",
        weight: Floats | float = 1,
    ) -> dict[int, Points]:
        """Add points, except those from before their series' floor. Returns them as each side tests them.

        `whose` tells each point's unit: its row does. `weight` is how many events a sampled label stands for.
        """

        def enter(time_buckets: TimeBuckets, points: Points, chosen: Mask | None) -> None:
            some = slice(None) if chosen is None or chosen.all() else chosen
            kept = Points._make(column[some] for column in points)
            time_buckets.enter(kept, partial(sums, kept, some))

        enter(self.time_buckets, points, live := self.live(points))
        if self.units and (unit := self.constraint.unit):
            owners = Owners.of(whose, unit) if isinstance(whose, Rows) else whose
            owners = owners or Owners.nobody(len(points.line))
            live = np.ones(len(points.line), bool) if live is None else live
            return self.units.add(points, owners, part, live, self.influence, enter, weight)
        return dict.fromkeys(self.limit.sides, points)

    def live(self, points: Points) -> Mask | None:
        """The points that are not from before their series' floor; None if that is all of them."""
        if len(points.line):
            self.state.reserve(self.owners(np.flatnonzero(np.bincount(points.line))))
            if points.time.min() < self.state["floor"].max(initial=-np.inf):
                return points.time >= self.floors(points.line)
        return None

    def window(self, series: Ints, now: float) -> tuple[Floats, Floats]:
        """Where each series' window starts, and the log share that gives that span's bounds.

        Where events vary d times as much as independent ones would, the bounds need d times the evidence.
        """
        self.state.reserve(series)
        start = self.window_start(series, now)

        def sums(some: Ints, lines: Ints) -> Floats:
            totals = self.time_buckets.totals(lines.ravel(), start[some].repeat(lines.shape[1]))
            return totals.reshape(*lines.shape, -1)

        dispersion = self.allowance.dispersion(SeriesTicks(series, np.full(len(series), now)), sums)
        return start, self.alone(series, start) * dispersion

    def window_start(self, series: Ints, now: float) -> Floats:
        oldest = oldest_reported(self.time_buckets, self.lines_by_series, series, now - self.context.lag)
        return np.maximum(oldest, self.state["floor"][series])

    def lines_by_series(self, series: Ints) -> Iterator[tuple[Ints, Ints]]:
        """As `compared`, with all the lines that each series reads."""
        return self.compared(series, next(iter(self.limit.sides)), False)

    def alone(self, series: Ints, start: Floats) -> Floats:
        """The log share of one span for each series, for bounds of its own."""
        return self.spans.log_share(start) - np.log(self.context.slot_cost(series))

    def since(self, series: Ints, start: Floats, tick: Floats | None = None) -> Floats:
        """A span's start as people should hear it: not before the series began."""
        first = self.state["first"][series] if tick is None else self.firsts.at(series, tick)
        return np.where(first < np.inf, np.maximum(start, first), start)

    def judge(self, now: float) -> list[Change]:
        climbs, self._climbs, self._excursions = self._climbs, [], []
        if self.context.maturity and self.context.maturity.revisit:
            self._revisit(now)
        if (new := self.time_buckets.take_new(now)) is None:
            return []
        thinned = self.units.take_new(now) if self.units else {}
        if self.context.timed:
            self.allowance.learn(new, thinned)
        self._note_firsts(new)
        search = ChangeSearch(self, new)
        changes = search.changes()
        self._excursions = search.excursions(climbs)
        self.time_buckets.settle(new, self.floors)
        if self.units:
            self.units.settle(now, self.floors)
        return changes

    def _revisit(self, now: float) -> None:
        """Have every series judged at this tick, by adding an empty cell to each of its lines."""
        lines = self.lines(np.flatnonzero(self.state["first"] < np.inf))
        newest = self.time_buckets.newest(lines)
        zeros = np.zeros(len(lines))
        points = Points(lines, newest, zeros + now, zeros, zeros, zeros > 0).where(newest > -np.inf)
        self.enter(
            points, None, lambda *chosen: np.zeros((chosen[-1], self.time_buckets.width)), self._part_names[0]
        )

    def _note_firsts(self, new: Cells) -> None:
        owner = self.owners(new.line)
        owned = np.flatnonzero(owner >= 0)
        self.firsts = Firsts(
            self.state["first"].copy(), SeriesTicks(owner, new.tick).where(owned), new.bucket[owned]
        )
        np.minimum.at(self.state["first"], owner[owned], new.bucket[owned])

    def measure_climbs(self, climbs: list[Climb]) -> None:
        self._climbs = climbs

    def excursions(self) -> list[Excursion]:
        return self._excursions

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        return self.allowance.tolerated(series)

    def bursty(self, series: Ints, now: float) -> Mask:
        return self.allowance.bursty(SeriesTicks(series, np.full(len(series), now)))

    def settle(self, now: float) -> None:
        """In place of `judge`, for figures that are only read, and so have no `unit`."""
        if (new := self.time_buckets.take_new(now)) is not None:
            self.time_buckets.settle(new, self.floors)

    def withdraw(self, series: int) -> None:
        self.state["side"][series] = 0

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))
        self.state["floor"][series] = now

    def forget(self, series: Ints) -> None:
        self.drop(self.own_lines(series))
        self.state.clear(series)
        self.allowance.forget(series)
        if self.units:
            self.units.forget(series)

    def drop(self, lines: Ints) -> None:
        """These lines are gone, and their numbers may be used again."""
        self.time_buckets.drop(lines)
        self.allowance.retire(lines)
        if self.units:
            self.units.drop(lines)

    def dump(self) -> Parts:
        return dump_all(**self.components())

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, **self.components())

    def floors(self, lines: Ints) -> Floats:
        floors: Floats = np.append(self.state["floor"], -np.inf)[self.owners(lines)]
        return floors
