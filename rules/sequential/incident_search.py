"""The search, over one batch of new events, for the ticks at which incidents open, worsen and close."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Mask
from rules.core.quantities import DAY
from rules.core.sorted_runs import run_ends, run_starts
from rules.model.evidence import Change
from rules.sequential.apply_incident_transitions import IncidentChanges
from rules.sequential.batch_evaluation_points import BatchLooks
from rules.sequential.bursts.daily_summaries import day_of
from rules.sequential.early_warning_excursions import Excursions
from rules.sequential.incident_conditions import BACKFILL_AGE, NEEDS_NEWER_EVENTS, IncidentConditions, Test
from rules.stats.spans.early_ending_span_sums import BackfillSpanSums, PastSpanSums
from rules.stats.spans.evaluation_points import AT_ONCE, Looks, SeriesTicks, first_hits
from rules.stats.spans.span_sum_queries import SpanSums


class _Hits(NamedTuple):
    """Each series' first step that passed one test, and the function that applies the resulting change.

    The function is called only for the steps that turn out to be their series' earliest hit in any test.
    """

    steps: SeriesTicks
    apply: Callable[[SeriesTicks], list[Change]]


class _TestToRun(NamedTuple):
    """One test, and the steps to try it at. `limit` and `since` are indexed by series."""

    among: Mask
    side: int
    limit: Floats
    since: Floats
    """The oldest start of a span that may be used."""
    test: Test
    apply: Callable[[Looks, int, Floats], list[Change]]
    past: type[PastSpanSums] | None = None
    """The sums to use if spans end at their tick, and not at the newest event."""


class ChangeSearch:
    """Finds the changes in a batch that may cover many ticks.

    It works in rounds. Each round finds every series' next change and applies it.
    """

    def __init__(self, batch: BatchLooks) -> None:
        self._batch, self._evidence, self._state = batch, batch.evidence, batch.evidence.state
        self._tests = IncidentConditions(batch)
        self._incidents = IncidentChanges(batch, self._tests)
        self.excursions = Excursions(batch, self._tests)

    def changes(self) -> list[Change]:
        """All the changes that the batch brings. They are applied to the state as they are found."""
        steps, changes = self._batch.steps, []
        if self._evidence.context.simulated:
            first = self._first_hits(steps)[0].tolist()
            return [Change(series, "opened", at) for series, at in enumerate(first) if at < np.inf]
        while len(steps.series):
            found, done = self._next_changes(steps)
            changes += found
            steps = steps.where(steps.tick > done[steps.series])
        is_last = run_ends(run_starts(self._batch.steps.series))
        self.excursions.note_tolerated(self._batch.steps.where(is_last))
        return changes

    def _next_changes(self, steps: SeriesTicks) -> tuple[list[Change], Floats]:
        """Each series' first change, and for each series the tick up to which it has now been judged."""
        first, found = self._first_hits(steps)
        # From the next day on, an incident changes the burst allowance that the other series learn. So this
        # round ends with the day of the first change, and later ticks are searched again.
        horizon = np.inf
        learning = self._evidence.constraint.bursts == "tolerate"
        if learning and first.min() < np.inf and steps.series[0] != steps.series[-1]:
            horizon = float(day_of(first.min()) + 1) * DAY
        if self._evidence.series_interact:
            horizon = float(first.min())
        done = np.minimum(first, horizon)
        self.excursions.note_bursts(first, horizon)
        changes = []
        for hits, apply in found:
            earliest = np.flatnonzero(hits.tick == done[hits.series])
            for start in range(0, len(earliest), AT_ONCE):
                changes += apply(hits.where(earliest[start : start + AT_ONCE]))
        return changes, done

    def _first_hits(self, steps: SeriesTicks) -> tuple[Floats, list[_Hits]]:
        """The tick of each series' earliest hit, or infinity, and the hits of each test."""
        first = np.full(len(self._state), np.inf)
        self._tests.unusual = {side: [] for side in self._evidence.limit.sides}
        return first, [hits for search in self._searches(steps) for hits in self._run(search, steps, first)]

    def _searches(self, steps: SeriesTicks) -> Iterator[_TestToRun]:
        """Yield the tests that apply to each step, given its series' state.

        If two tests pass at the same tick, the one that is yielded first takes effect.
        """
        evidence, state, tests, incidents = self._evidence, self._state, self._tests, self._incidents
        sides, end, cutoff = evidence.limit.sides, self._batch.limit_end, self._batch.cutoff()
        open_side = state["side"][steps.series]
        for side in sides:
            yield _TestToRun(open_side == 0, side, end(side), cutoff, tests.opens, incidents.report)
        if evidence.context.timed and not evidence.context.simulated:
            behind = evidence.newest(self._batch.span_sums, steps) - steps.tick
            backfill, test = (open_side == 0) & (behind > BACKFILL_AGE), tests.opens_in_backfill
            for side in sides:
                yield _TestToRun(backfill, side, end(side), cutoff, test, incidents.report, BackfillSpanSums)
        if evidence.units:
            hourly = (open_side == 0) & evidence.units.hourly(steps)
            for side in sides:
                yield _TestToRun(hourly, side, end(side), cutoff, tests.lasts_across_units, incidents.report)
        since_opened, since_reported = (state[name] + evidence.spans.finest for name in ("opened", "told"))
        for side in (1, -1):
            if not (is_open := open_side == side).any():
                continue
            recovery = _TestToRun(is_open, side, end(side), since_opened, tests.recovered, incidents.close)
            yield recovery
            # History that arrived after newer events may itself show that the violation in it has ended.
            history = is_open & (steps.tick < state["opened"][steps.series])
            yield recovery._replace(among=history, since=state["opened_tick"], past=PastSpanSums)
            # An incident is worse once newer events prove that its last reported estimate is exceeded.
            worst = side * np.maximum(side * state["estimate"], side * end(side))
            yield _TestToRun(is_open, side, worst, since_reported, tests.proved, incidents.report)
            if side in sides:
                doubted = is_open & (state["doubted"][steps.series] > 0)
                since = np.where(state["doubted"] == NEEDS_NEWER_EVENTS, since_opened, cutoff)
                yield _TestToRun(doubted, side, end(side), since, tests.clean, incidents.report)
                cold_start = is_open & tests.opened_cold(steps, side)
                yield _TestToRun(cold_start, side, end(side), cutoff, tests.usual, incidents.dismiss)

    def _run(self, search: _TestToRun, steps: SeriesTicks, first: Floats) -> Iterator[_Hits]:
        """Find each series' first hit before its tick in `first`, and move `first` back to that hit."""
        among, side, limit, since, test, apply, past = search
        steps = steps.where(among & (steps.tick < first[steps.series]))
        if not len(steps.series):
            return
        batch, tests, maturity = self._batch, self._tests, self._evidence.context.maturity

        def hits_in(sums: SpanSums, chosen: Mask, test: Test) -> SeriesTicks:
            untried = steps.where(chosen & (steps.tick < first[steps.series]))
            return first_hits(untried, lambda at: test(side, limit[at.series], batch.looks(sums, at, since)))

        def found(sums: SpanSums, chosen: Mask) -> _Hits:
            hits = hits_in(sums, chosen, test)
            first[hits.series] = hits.tick
            return _Hits(hits, lambda earliest: apply(batch.looks(sums, earliest, since), side, limit))

        # While the delay of labels may depend on their value, only matured spans are tested.
        waiting = maturity.wait(steps.tick) > 0 if maturity else np.zeros(len(steps.tick), bool)
        # The screen bounds only the spans that reach the newest event.
        possible = np.ones_like(waiting) if past else tests.worth_testing(steps, side, limit, since, test)
        sums = past(batch.span_sums, self._evidence.spans) if past else batch.span_sums
        yield found(sums, possible & ~waiting)
        if maturity and waiting.any() and not past:
            yield found(batch.matured, waiting)
            # Report it if the immature labels would have proved what the matured ones do not yet.
            if test == tests.opens and len(hits_in(sums, possible & waiting, tests.proved).series):
                maturity.withhold()
