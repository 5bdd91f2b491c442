"""When an incident opens, worsens and closes, for any kind that can weigh evidence over spans."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np

from rules.constraint import Bounded
from rules.doubts import Doubt
from rules.evidence import Change, Context, Evidence, Proof, Rows
from rules.frame import Floats, Ints, Mask
from rules.state import Columns, Parts, dump_all, load_all, prefixed
from rules.stats.arrays import log_sum, run_starts
from rules.stats.books import Book
from rules.stats.ledger import Cells, Ledger
from rules.stats.spans import Sample, Spans, Tapered
from rules.stats.steps import AT_ONCE, Firsts, Looks, Steps, first_hits
from rules.stats.tally import Points, width
from rules.stats.timeline import Past, Timeline
from rules.stats.units import Units

_MARGIN = 20.0  # the most log wealth that a flow may be asked for, which about doubles that of a proof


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

        def book(flow: bool) -> Book:
            ledger = Ledger(self.spans, columns or width(binary) * len(parts), moments=self.tapers)
            units = partial(Units, constraint.unit, context, self.spans, flow) if constraint.unit else None
            return Book(ledger, binary, parts, units)

        # The first gives every figure. Under `unit`, its flow must bear out each change.
        self._books = [book(False), book(True)] if constraint.unit and context.timed else [book(False)]
        self.ledger = self._books[0].ledger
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

    def doubts(self, looks: Looks, side: int, limit: Floats) -> dict[Doubt, Mask]:
        """For each reason, the looks whose proof it applies to. Every look's sum has passed 1.

        A subclass adds its own reasons. While an incident has no clean proof, this is asked again at each
        step at which the sum passes, and the first clean proof is reported.
        """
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
        holders = {"state": self.state} | self._books[0].holders()
        for flow in self._books[1:]:
            holders |= prefixed("flow", flow.holders())
        return holders

    def record(self, points: Points, rows: Rows | None = None, part: str = "") -> Points:
        """Add points to one part of the ledger, except those from before their series' floor.

        With `rows`, each point is a row's, and `unit` applies. Returns the points as they then count.
        """
        counted, *_ = [book.record(points, rows, part, self.live) for book in self._books]
        return counted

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
        news = self._take_new(now)
        changes = self._changes(news) if len(news) == len(self._books) else []
        for ledger, new in news.items():
            ledger.settle(new, self.floors)
        return changes

    def _take_new(self, now: float) -> dict[Ledger, Cells]:
        return {book.ledger: new for book in self._books if (new := book.ledger.take_new(now)) is not None}

    def _changes(self, news: dict[Ledger, Cells]) -> list[Change]:
        new = news[self.ledger]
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
        timelines = [Timeline(ledger.kept(lines), cells, ledger) for ledger, cells in news.items()]
        changes: list[Change] = []
        # Each round finds every series' next change; only those that had one go round again.
        while len(steps.series) and (found := self._next_changes(timelines, steps)):
            changes += found
            done = np.full(len(self.state), np.inf)
            done[[change.series for change in found]] = [change.at for change in found]
            steps = steps.where(steps.tick > done[steps.series])
        return changes

    def settle(self, now: float) -> None:
        """In place of `judge`, for figures that are only read."""
        for ledger, new in self._take_new(now).items():
            ledger.settle(new, self.floors)

    def rearm(self, series: int, now: float) -> None:
        self.forget(np.array([series]))
        self.state["floor"][series] = now

    def forget(self, series: Ints) -> None:
        lines = self.lines(series)
        self.drop(lines[self.owners(lines) >= 0])
        self.state.clear(series)

    def drop(self, lines: Ints) -> None:
        """These lines are gone, and their numbers may be used again."""
        for book in self._books:
            book.drop(lines)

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

    def _next_changes(self, timelines: list[Timeline], steps: Steps) -> list[Change]:
        """Find the first change of each series, and apply it. There is a timeline for each book."""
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
            recovery: bool = False,
            past: bool = False,
            clean: bool = False,
        ) -> None:
            some = steps.where(mine & (steps.tick < first[steps.series]))
            if not len(some.series):
                return
            # A flow's cells come in the order of their time, which is far cheaper, so it is asked first.
            some = some.where(self.possible(timelines[-1], some, side, limit, since, recovery))
            weigh = self._recovery if recovery else self._violation
            seen = [Past(timeline, self.spans) if past else timeline for timeline in timelines]
            test = partial(self._passes, seen, since, partial(weigh, side, limit))
            hits = first_hits(some, partial(self._clean, test, seen[0], since, side) if clean else test)
            first[hits.series] = hits.tick
            apply = self._close if recovery else self._report
            found.append((hits, lambda won: apply(self._looks(seen[0], won, since), side, limit)))

        for side in self.limit.sides:
            search(side_of == 0, side, self._end(side), floor)
        for side in (1, -1):
            search(side_of == side, side, self._end(side), since_open, recovery=True)
            # History that came after newer events may itself show that the violation in it has ended.
            history = (side_of == side) & (steps.tick < self.state["opened"][steps.series])
            search(history, side, self._end(side), self.state["opened_tick"], recovery=True, past=True)
            worst = side * np.maximum(side * self.state["estimate"], side * self._end(side))
            search(side_of == side, side, worst, since_told)
        doubted = self.state["doubted"][steps.series] > 0
        for side in self.limit.sides:
            search((side_of == side) & doubted, side, self._end(side), floor, clean=True)
        changes = []
        for hits, apply in found:
            won = np.flatnonzero(hits.tick == first[hits.series])
            for start in range(0, len(won), AT_ONCE):
                changes += apply(hits.where(won[start : start + AT_ONCE]))
        return changes

    def _passes(
        self, timelines: list[Timeline], since: Floats, weigh: Callable[[Looks], Floats], steps: Steps
    ) -> Mask:
        """A flow that is poorer than the hours shows that their newest means mislead. Its own short spans
        then vary more than a fair game's, so it must pass by as much as it is poorer."""
        last = weigh(self._looks(timelines[-1], steps, since))
        passed = last >= 0
        if len(timelines) > 1 and passed.any():
            flow, hours = last[passed], weigh(self._looks(timelines[0], steps.where(passed), since))
            passed[passed] = (hours >= 0) & (flow >= np.minimum(hours - flow, _MARGIN))
        return passed

    def _clean(
        self, proved: Callable[[Steps], Mask], timeline: Timeline, since: Floats, side: int, steps: Steps
    ) -> Mask:
        """The steps at which a violation is proved, and no doubt applies."""
        passed = proved(steps)
        if passed.any():
            doubts = self._doubts(self._looks(timeline, steps.where(passed), since), side)
            passed[passed] = ~np.any(list(doubts.values()), axis=0)
        return passed

    def _doubts(self, looks: Looks, side: int) -> dict[Doubt, Mask]:
        return self.doubts(looks, side, self._end(side)[looks.series])

    def _violation(self, side: int, limit: Floats, looks: Looks) -> Floats:
        """The log of the sum that proves a violation."""
        return log_sum(self.against(looks, side, limit[looks.series]))

    def _recovery(self, side: int, limit: Floats, looks: Looks) -> Floats:
        """The same for recovery. It is void if anything since its heaviest span proves a relapse."""
        weights = self.within(looks, side, limit[looks.series])
        wealth = log_sum(weights)
        if (passed := wealth >= 0).any():
            newer = looks.starts >= _pick(looks.starts, weights.argmax(axis=1))[:, None]
            log_share = np.where(newer & passed[:, None], looks.log_share, -np.inf)
            since = looks._replace(timeline=looks.timeline.whole, log_share=log_share)
            wealth[self._violation(side, limit, since) >= 0] = -np.inf
        return wealth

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
