"""Finds the looks at which one field's incident opens, worsens and closes."""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY
from rules.kinds.drift.burst_allowance import Bursts
from rules.kinds.drift.distance import SamplePairs, hoeffding
from rules.model.evidence import Change, Proof
from rules.model.proof_doubts import Doubt, doubt_if
from rules.model.status_details import Details
from rules.sequential.bursts.daily_summaries import day_of
from rules.sequential.bursts.learnt_profile import RECOVERY, VIOLATION
from rules.state import Columns
from rules.wording.closing_reasons import USUAL_BURST


def new_state() -> Columns:
    """The saved state of each series."""
    return Columns(
        floor=-np.inf,  # no span may begin before this time
        opened_tick=np.inf,  # of the open incident, if there is one
        opened_mark=0,  # the look at which it opened
        told_mark=0,  # the look at which it was last reported
        estimate=0,  # the estimate that was last reported
        doubted=0,  # whether the incident rests only on proofs from the cold start
        gone=0,  # whether the series was forgotten, and has had no rows since
    )


def least_margin(n: Floats, m: Floats, level: Floats) -> Floats:
    """A cheap lower limit on the margin between a distance and its lower confidence bound.

    It rules out most spans without computing their bounds.
    """
    margin: Floats = np.minimum(hoeffding(n, m, level), 1.5 * level / n)
    return margin


class TestedSpans(NamedTuple):
    """Spans of one slice, in the order of their looks. `start` and `end` are the indexes of marks."""

    start: Ints
    end: Ints
    since: Floats
    tick: Floats
    level: Floats
    """Minus the log of each span's alpha."""
    traffic: Floats
    """Events a second."""


class _SpanChange(NamedTuple):
    span: int
    event: Literal["opened", "worse", "closed"]
    why: str = ""


class FieldSearch:
    """Searches one field's new spans, in order, for the changes in its incident.

    Both callbacks take a span's index. `bursts` returns what was known of the bursts at that span's look, and
    `describe` returns the details for its proof.
    """

    def __init__(
        self,
        series: int,
        state: Columns,
        limit: float,
        spans: TestedSpans,
        samples: SamplePairs,
        bursts: Callable[[int], Bursts],
        describe: Callable[[int], Details],
    ) -> None:
        self._series, self._state, self._limit = series, state, limit
        self._spans, self._samples, self._bursts, self._describe = spans, samples, bursts, describe
        self._distance = samples.distance()
        self._lower_at_most = self._distance - least_margin(samples.n, samples.m, spans.level)

    def changes(self) -> Iterator[Change]:
        """Yield the changes in order. The series' state is updated before each one is yielded."""
        spans, done = self._spans, -1
        while found := self._next((spans.end > done) & (spans.since >= self._own("floor"))):
            done = spans.end[found.span]
            yield self._close(found) if found.event == "closed" else self._report(found)

    def _own(self, name: str) -> float:
        return float(self._state[name][self._series])

    def _next(self, among: Mask) -> _SpanChange | None:
        """The earliest change that any of these spans brings."""
        spans = self._spans
        if self._own("opened_tick") == np.inf:
            return self._first_proof(among, self._limit, "opened")
        reported = max(self._own("estimate"), self._limit)
        found = [
            self._first_recovery(among & (spans.start >= self._own("opened_mark"))),
            self._first_proof(among & (spans.start >= self._own("told_mark")), reported, "worse"),
        ]
        if self._own("doubted"):
            warm = np.zeros(len(among), bool)
            for some, bursts in self._by_day(np.flatnonzero(among)):
                warm[some] = bursts.warm
            found += [self._first_proof(warm, self._limit, "worse"), self._first_usual(warm)]
        return min(filter(None, found), key=lambda one: spans.end[one.span], default=None)

    def _by_day(self, some: Ints) -> Iterator[tuple[Ints, Bursts]]:
        days = day_of(self._spans.tick[some])
        for day in np.unique(days).tolist():
            yield (part := some[days == day]), self._bursts(int(part[0]))

    def _first_proof(
        self, among: Mask, limit: float, event: Literal["opened", "worse"]
    ) -> _SpanChange | None:
        """The strongest span of the first look that proves a distance beyond the limit and its allowance."""
        spans, samples = self._spans, self._samples
        if not len(some := np.flatnonzero(among & (self._lower_at_most > limit))):
            return None
        independent, _ = samples.where(some).lower(spans.level[some])
        for part, bursts in self._by_day(some[independent > limit]):
            lower, difference = bursts.widened(samples.where(part)).lower(spans.level[part])
            allowance = bursts.allowance(samples.n[part], spans.traffic[part], VIOLATION, limit)
            if len(passed := np.flatnonzero((lower > limit) & (difference - allowance > limit))):
                passed = passed[spans.end[part[passed]] == spans.end[part[passed[0]]]]
                return _SpanChange(int(part[passed[lower[passed].argmax()]]), event)
        return None

    def _first_recovery(self, among: Mask) -> _SpanChange | None:
        """The first span that is proved within the limit, with no newer span that is proved beyond it."""
        spans, samples = self._spans, self._samples
        some = np.flatnonzero(among & (self._distance < self._limit))
        for part, bursts in self._by_day(some[samples.where(some).upper(spans.level[some]) <= self._limit]):
            upper = bursts.widened(samples.where(part)).upper(spans.level[part])
            lull = bursts.allowance(samples.n[part], spans.traffic[part], RECOVERY, 0)
            for span in part[np.maximum(upper, self._distance[part] + lull) <= self._limit].tolist():
                newer = (spans.end == spans.end[span]) & (spans.start > spans.start[span])
                if not self._first_proof(newer, self._limit, "worse"):
                    return _SpanChange(span, "closed", "recovered")
        return None

    def _first_usual(self, among: Mask) -> _SpanChange | None:
        """The first span which shows that an incident from the cold start was only a usual burst.

        The field must be bursty and the span's distance within the limit. The span must also begin before the
        incident opened, or be at least three days long.
        """
        spans = self._spans
        whole = (spans.since < self._own("opened_tick")) | (spans.tick - spans.since >= 3 * DAY)
        for part, bursts in self._by_day(np.flatnonzero(among & whole & (self._distance <= self._limit))):
            if bursts.profile is not None:
                return _SpanChange(int(part[0]), "closed", USUAL_BURST)
        return None

    def _report(self, found: _SpanChange) -> Change:
        span, state, series = found.span, self._state, self._series
        at, end, bursts = float(self._spans.tick[span]), self._spans.end[span], self._bursts(span)
        if found.event == "opened":
            state["opened_tick"][series], state["opened_mark"][series], state["doubted"][series] = at, end, 1
        state["doubted"][series] *= not bursts.warm
        state["told_mark"][series] = end
        state["estimate"][series] = estimate = float(self._distance[span])
        samples, level = bursts.widened(self._samples.where(np.array([span]))), self._spans.level[[span]]
        lower, upper = float(samples.lower(level)[0][0]), float(samples.upper(level)[0])
        proof = Proof(float(self._spans.since[span]), round(self._samples.n[span]), estimate, lower, upper)
        doubts = doubt_if(Doubt.COLD_START, state["doubted"][series])
        return Change(series, found.event, at, estimate, proof, None, doubts, self._describe(span))

    def _close(self, found: _SpanChange) -> Change:
        self._state["opened_tick"][self._series] = np.inf
        if found.why != USUAL_BURST:  # the spans from before a recovery must not open it again
            self._state["floor"][self._series] = self._spans.since[found.span]
        return Change(self._series, "closed", float(self._spans.tick[found.span]), why=found.why)
