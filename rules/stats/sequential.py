"""When an incident opens, worsens and closes, for any kind that can weigh evidence over spans."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from rules.constraint import Bounded
from rules.doubts import Doubt
from rules.evidence import Change, Context, Evidence, Proof, Rows
from rules.frame import Floats, Ints, Mask
from rules.state import Columns, Parts, dump_all, load_all, prefixed
from rules.stats.arrays import log_sum, run_starts
from rules.stats.clusters import ClusterMeans
from rules.stats.ledger import Cells, Ledger
from rules.stats.spans import Sample, Spans, Tapered
from rules.stats.steps import AT_ONCE, Firsts, Looks, Steps, first_hits
from rules.stats.tally import Points, tally, width
from rules.stats.thinning import Owners
from rules.stats.timeline import Past, Timeline
from rules.stats.units import Units

Sums: TypeAlias = Callable[[Points, Mask | slice, Ints, int], Floats]
"""The sums of some cells. It gets the chosen points, which those are, each one's cell, and how many cells."""


class Finding(NamedTuple):
    """What `prove` makes of one look."""

    proof: Proof
    details: dict[str, object]
    level: float | None = None
    """The estimate in the unit of the limit that is tested, if the proof's is another."""


class Sequential(Evidence):
    """A series is violated once the sum of share times wealth over its spans passes 1.

    A subclass adds points with `record` and weighs spans. Limits are in the constraint's own unit, and side
    +1 is the limit's high end.
    """

    tapers: ClassVar[bool] = False

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        columns: int = 0,
        parts: Sequence[str] = ("",),
    ) -> None:
        self.context = context
        self.limit = constraint.limit
        self.binary = binary
        self.min_span = (constraint.min_span or 0) * context.timed
        budget, sides = constraint.false_alarm, len(self.limit.sides)
        # A tapered span has no one length to hold to `min_span`.
        spans = Tapered if self.tapers and not self.min_span else Spans
        self.spans = spans(context.window, budget, sides) if context.timed else Sample(budget, sides)
        self._budget, self._unit, self._part_names = budget, constraint.unit, parts
        ledger = partial(Ledger, self.spans, columns or width(binary) * len(parts), moments=self.tapers)
        self.ledger = ledger()
        """All events. Every figure, `holds` and recovery rest on it."""
        self.units = Units(constraint, context, ledger, parts) if constraint.unit else None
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

    def tested(self, looks: Looks, side: int) -> Looks:
        """The same looks at the events that must prove a violation: the thinned ones, under `unit`."""
        if self.units and side in self.units.thinned:
            return looks._replace(timeline=self.units.timeline(side))
        return looks

    def doubts(self, looks: Looks, side: int, limit: Floats) -> dict[Doubt, Mask]:
        """For each reason, the looks whose proof it applies to. Every look's sum has passed 1.

        A subclass adds its own reasons. While an incident has no clean proof, this is asked again at each
        step at which the sum passes, and the first clean proof is reported.
        """
        if not self.units:
            return self._doubts_of_values(looks, side, limit)
        tested, lasting = self.tested(looks, side), ~self._proved(side, limit, looks)
        own, thinned = (self._doubts_of_values(some, side, limit) for some in (looks, tested))
        doubts = {doubt: own[doubt] | (thinned[doubt] & ~lasting) for doubt in own}
        if side in self.units.thinned:
            tested = looks._replace(timeline=self.units.timeline(side, anonymous=False))
        unnamed = log_sum(self.against(tested, side, limit)) < 0
        return doubts | {Doubt.FEW_UNITS: lasting, Doubt.MISSING_UNITS: unnamed & ~lasting}

    def _doubts_of_values(self, looks: Looks, side: int, limit: Floats) -> dict[Doubt, Mask]:
        out_of_range = self.cautious(looks, side, limit, missing=False) < 0
        missing = self.cautious(looks, side, limit, missing=True) < 0
        return {Doubt.OUT_OF_RANGE: out_of_range, Doubt.MISSING_VALUES: missing & ~out_of_range}

    def possible(
        self, timeline: Timeline, steps: Steps, side: int, limit: Floats, since: Floats, recovery: bool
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

    def newest(self, timeline: Timeline, steps: Steps) -> Floats:
        """The newest bucket in any line of each step's series."""
        return timeline.newest(*steps)

    def earliest(self, timeline: Timeline, steps: Steps, oldest: Floats) -> Floats:
        """The oldest start that may be tested at each step, given that of the window."""
        return oldest

    def steps(self, new: Cells) -> Steps:
        """When each series must be judged, in any order and with repeats."""
        owner = self.owners(new.line)
        return Steps(owner, new.tick).where(owner >= 0)

    def holders(self) -> dict[str, object]:
        """Everything with a `dump` and a `load`, by name."""
        holders: dict[str, object] = {"state": self.state, "ledger": self.ledger}
        return holders | (prefixed("units", self.units.holders()) if self.units else {})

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

        def enter(ledger: Ledger, points: Points, chosen: Mask | None) -> None:
            some = slice(None) if chosen is None or chosen.all() else chosen
            kept = Points._make(column[some] for column in points)
            ledger.enter(kept, partial(sums, kept, some))

        enter(self.ledger, points, live := self.live(points))
        if self.units and self._unit:
            owners = Owners.of(whose, self._unit) if isinstance(whose, Rows) else whose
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
        """Where each series' window starts, and that span's log share."""
        self.state.reserve(series)
        start = np.maximum(self.spans.oldest(now - self.context.lag), self.state["floor"][series])
        return start, self.alone(series, start)

    def alone(self, series: Ints, start: Floats) -> Floats:
        """The log share of one span for each series, for bounds of its own."""
        return self.spans.log_share(start) - np.log(self.context.seat_cost(series))

    def since(self, series: Ints, start: Floats, tick: Floats | None = None) -> Floats:
        """A span's start as people should hear it: not before the series began."""
        first = self.state["first"][series] if tick is None else self._firsts.at(series, tick)
        return np.where(first < np.inf, np.maximum(start, first), start)

    def judge(self, now: float) -> list[Change]:
        if (new := self.ledger.take_new(now)) is None:
            return []
        if self.units:
            self.units.take_new(now)
        changes = self._changes(new)
        self.ledger.settle(new, self.floors)
        if self.units:
            self.units.settle(now, self.floors)
        return changes

    def _changes(self, new: Cells) -> list[Change]:
        owner = self.owners(new.line)
        owned = np.flatnonzero(owner >= 0)
        self._firsts = Firsts(
            self.state["first"].copy(), Steps(owner, new.tick).where(owned), new.bucket[owned]
        )
        np.minimum.at(self.state["first"], owner[owned], new.bucket[owned])
        steps = self.steps(new)
        steps = steps.where(np.lexsort((steps.tick, steps.series)))
        steps = steps.where(run_starts(*steps))
        lines = self.lines(steps.series[run_starts(steps.series)])
        timeline = Timeline(self.ledger.kept(lines), new, self.ledger)
        if self.units:
            self.units.prepare(steps, lines)
        changes: list[Change] = []
        # Each round finds every series' next change; only those that had one go round again.
        while len(steps.series) and (found := self._next_changes(timeline, steps)):
            changes += found
            done = np.full(len(self.state), np.inf)
            done[[change.series for change in found]] = [change.at for change in found]
            steps = steps.where(steps.tick > done[steps.series])
        return changes

    def settle(self, now: float) -> None:
        """In place of `judge`, for figures that are only read, and so have no `unit`."""
        if (new := self.ledger.take_new(now)) is not None:
            self.ledger.settle(new, self.floors)

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))
        self.state["floor"][series] = now

    def forget(self, series: Ints) -> None:
        lines = self.lines(series)
        self.drop(lines[self.owners(lines) >= 0])
        self.state.clear(series)
        if self.units:
            self.units.forget(series)

    def drop(self, lines: Ints) -> None:
        """These lines are gone, and their numbers may be used again."""
        self.ledger.drop(lines)
        if self.units:
            self.units.drop(lines)

    def dump(self) -> Parts:
        return dump_all(**self.holders())

    def load(self, parts: dict[str, bytes]) -> None:
        load_all(parts, **self.holders())

    def floors(self, lines: Ints) -> Floats:
        floors: Floats = np.append(self.state["floor"], -np.inf)[self.owners(lines)]
        return floors

    def _end(self, side: int) -> Floats:
        """One end of the limit, for every series. An edit may have removed that of an open incident."""
        return np.full(len(self.state), self.limit.sides.get(side, side * np.inf))

    def _looks(self, timeline: Timeline, steps: Steps, since: Floats) -> Looks:
        newest = self.newest(timeline, steps)
        starts = self.spans.starts(newest)
        oldest = self.spans.oldest(np.maximum(newest, steps.tick - self.context.lag))
        usable = starts >= np.maximum(self.earliest(timeline, steps, oldest), since[steps.series])[:, None]
        if self.min_span:
            usable &= newest[:, None] - np.maximum(starts, self._firsts.at(*steps)[:, None]) >= self.min_span
        log_share = self.spans.log_shares(starts) - np.log(self.context.seat_cost(steps.series))[:, None]
        return Looks(timeline, *steps, starts, np.where(usable, log_share, -np.inf))

    def _next_changes(self, timeline: Timeline, steps: Steps) -> list[Change]:
        """Find the first change of each series, and apply it."""
        side_of = self.state["side"][steps.series]
        floor = self.spans.bucket(self.state["floor"])
        since_open, since_told = (self.state[name] + self.spans.finest for name in ("opened", "told"))
        first = np.full(len(self.state), np.inf)
        found: list[tuple[Steps, Callable[[Steps], list[Change]]]] = []

        def search(
            mine: Mask,
            side: int,
            limit: Floats,
            since: Floats,
            test: Callable[[int, Floats, Looks], Mask],
            past: bool = False,
        ) -> None:
            some = steps.where(mine & (steps.tick < first[steps.series]))
            if not len(some.series):
                return
            recovery = test == self._recovered
            # Under `unit` the thinned events rule out far more steps than all events do.
            thinned = self.units and side in self.units.thinned and test in (self._proved, self._clean)
            screen = self.units.timeline(side) if self.units and thinned else timeline
            some = some.where(self.possible(screen, some, side, limit, since, recovery))
            seen = Past(timeline, self.spans) if past else timeline
            hits = first_hits(some, lambda at: test(side, limit[at.series], self._looks(seen, at, since)))
            first[hits.series] = hits.tick
            apply = self._close if recovery else self._report
            found.append((hits, lambda won: apply(self._looks(seen, won, since), side, limit)))

        for side in self.limit.sides:
            search(side_of == 0, side, self._end(side), floor, self._proved)
        if self.units:
            hourly = (side_of == 0) & self.units.hourly(steps)
            for side in self.limit.sides:
                search(hourly, side, self._end(side), floor, self._lasts_across_units)
        for side in (1, -1):
            search(side_of == side, side, self._end(side), since_open, self._recovered)
            # History that came after newer events may itself show that the violation in it has ended.
            history = (side_of == side) & (steps.tick < self.state["opened"][steps.series])
            search(history, side, self._end(side), self.state["opened_tick"], self._recovered, past=True)
            worst = side * np.maximum(side * self.state["estimate"], side * self._end(side))
            search(side_of == side, side, worst, since_told, self._proved)
        doubted = self.state["doubted"][steps.series] > 0
        for side in self.limit.sides:
            search((side_of == side) & doubted, side, self._end(side), floor, self._clean)
        changes = []
        for hits, apply in found:
            won = np.flatnonzero(hits.tick == first[hits.series])
            for start in range(0, len(won), AT_ONCE):
                changes += apply(hits.where(won[start : start + AT_ONCE]))
        return changes

    def _proved(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved. `limit` has an entry for each look.

        The log e-value of the tested events must pass. Under `unit`, so must that of all events.
        """
        passed = self._violation(side, limit, self.tested(looks, side)) >= 0
        if self.units and passed.any():
            passed &= self._violation(side, limit, looks) >= 0
        return passed

    def _lasts_across_units(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The second route to an incident under `unit`, for harm that thinning hides. It is never clean.

        All events prove the violation, and so does the test of `clusters` over a day or more.
        """
        assert self.units
        passed = self._violation(side, limit, looks) >= 0
        clusters, first = self.units.clusters, self._firsts.at(looks.series, looks.tick)
        test = clusters[self._part_names[0]]
        threshold = test.threshold(self._budget, len(self.limit.sides))
        needed = threshold + np.log(self.context.seat_cost(looks.series))
        for look in np.flatnonzero(passed).tolist():
            series, tick = int(looks.series[look]), float(looks.tick[look])
            starts = test.starts(
                tick - self.context.lag, first[look], self.state["floor"][series], self.min_span
            )

            def means(lines: Ints, part: str, tick: float = tick, starts: Floats = starts) -> ClusterMeans:
                return clusters[part].means(lines, tick, starts)

            passed[look] = len(starts) > 0 and self.across_units(series, side, means) >= needed[look]
        return passed

    def _clean(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks at which a violation is proved, and no doubt applies."""
        passed = self._proved(side, limit, looks)
        if passed.any():
            passed[passed] = ~np.any(list(self._doubts(looks.where(passed), side).values()), axis=0)
        return passed

    def _doubts(self, looks: Looks, side: int) -> dict[Doubt, Mask]:
        return self.doubts(looks, side, self._end(side)[looks.series])

    def _violation(self, side: int, limit: Floats, looks: Looks) -> Floats:
        """The log of the sum that proves a violation."""
        return log_sum(self.against(looks, side, limit))

    def _recovered(self, side: int, limit: Floats, looks: Looks) -> Mask:
        """The looks that prove recovery. It is void if anything since its heaviest span proves a relapse."""
        weights = self.within(looks, side, limit)
        wealth = log_sum(weights)
        if (passed := wealth >= 0).any():
            newer = looks.starts >= _pick(looks.starts, weights.argmax(axis=1))[:, None]
            log_share = np.where(newer & passed[:, None], looks.log_share, -np.inf)
            since = looks._replace(timeline=looks.timeline.whole, log_share=log_share)
            wealth[self._violation(side, limit, since) >= 0] = -np.inf
        return wealth >= 0

    def _report(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        series = looks.series
        heaviest = self.against(looks, side, limit[series]).argmax(axis=1)
        findings = self.prove(looks, side, limit[series], heaviest)
        since = self.since(
            series, np.maximum(_pick(looks.starts, heaviest), self.state["floor"][series]), looks.tick
        )
        opening = self.state["side"][series] == 0
        newest = self.newest(looks.timeline, Steps(series, looks.tick))
        # One clean proof is enough, so a later one cannot bring doubts back.
        unsettled = opening | (self.state["doubted"][series] > 0)
        reasons = {doubt: applies & unsettled for doubt, applies in self._doubts(looks, side).items()}
        doubts = [frozenset(d for d in reasons if reasons[d][look]) for look in range(len(series))]
        self.state["doubted"][series] = list(map(bool, doubts))
        self.state["side"][series] = side
        self.state["opened"][series[opening]] = newest[opening]
        self.state["opened_tick"][series[opening]] = looks.tick[opening]
        self.state["told"][series] = newest
        self.state["estimate"][series] = [f.proof.estimate if f.level is None else f.level for f in findings]
        return [
            Change(
                one,
                "opened" if new else "worse",
                at,
                proof.estimate,
                replace(proof, since=start),
                None,
                doubted,
                details,
            )
            for one, new, at, start, doubted, (proof, details, _) in zip(
                series.tolist(), opening, looks.tick.tolist(), since.tolist(), doubts, findings, strict=True
            )
        ]

    def _close(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        # Older spans go, so that neither old evidence nor its late labels can open it again.
        heaviest = self.within(looks, side, limit[looks.series]).argmax(axis=1)
        self.state["floor"][looks.series] = _pick(looks.starts, heaviest)
        self.state["side"][looks.series] = 0
        return [
            Change(one, "closed", at)
            for one, at in zip(looks.series.tolist(), looks.tick.tolist(), strict=True)
        ]


def _pick(table: Floats, column: Ints) -> Floats:
    picked: Floats = table[np.arange(len(table)), column]
    return picked
