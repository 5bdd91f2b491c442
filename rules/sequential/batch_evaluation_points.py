"""The looks that one batch of new events calls for: which series are evaluated when, and over which spans."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts, sort_order
from rules.stats.numerics import logsumexp
from rules.stats.spans.alpha_allocation import Spans
from rules.stats.spans.early_ending_span_sums import MaturedSpanSums
from rules.stats.spans.evaluation_points import AT_ONCE, Looks, SeriesTicks
from rules.stats.spans.low_traffic_lookback import oldest_tested
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells

if TYPE_CHECKING:
    from rules.sequential.base import SequentialTest

_FEW_SERIES = 16  # so few are cheaper to test than to screen
_MOST_STEPS = 64  # for each series; over more, the bound of `ceiling` is too loose to be of use


class BatchLooks:
    """The steps of one batch, sorted by series and tick, and the sums that they read.

    Series that clearly cannot change are left out of `steps`, and their sums are not read, unless they are
    among the `wanted`.
    """

    def __init__(self, evidence: "SequentialTest", new: Cells, wanted: Ints) -> None:
        self.evidence, self._state, self._units = evidence, evidence.state, evidence.units
        steps = evidence.steps(new)
        steps = steps.where(sort_order(*steps))
        steps = steps.where(run_starts(*steps))
        starts = run_starts(steps.series)
        self.series = steps.series[starts]
        """All the series that have a step, even if it is left out."""
        tested = self._may_change(steps, new, wanted)
        self.steps = steps.where(tested[np.cumsum(starts) - 1])
        self._new, self._accumulators = new, evidence.accumulators(self.series[tested])
        if self._units:
            self._units.prepare(steps, self._accumulators)

    @cached_property
    def span_sums(self) -> SpanSums:
        """The sums of all events. They are made on first use, since often no series can change."""
        stored, accumulators = self.evidence.time_buckets, self._accumulators
        return SpanSums(stored.kept(accumulators), self._new, partial(stored.moments, accumulators))

    def _may_change(self, steps: SeriesTicks, new: Cells, wanted: Ints) -> Mask:
        """Which of `series` are wanted, have an incident, or may reach a proof."""
        evidence, series, maturity = self.evidence, self.series, self.evidence.context.maturity
        # The bound does not cover the spans that are tested while labels are immature.
        immature = maturity and maturity.wait(steps.tick).any()
        if len(series) <= _FEW_SERIES or len(steps.series) > _MOST_STEPS * len(series) or immature:
            return np.ones(len(series), bool)
        provable = evidence.ceiling(series, new) >= evidence.evidence_needed(series)
        may_change: Mask = provable | (self._state["side"][series] != 0) | np.isin(series, wanted)
        return may_change

    def looks(self, span_sums: SpanSums, steps: SeriesTicks, since: Floats) -> Looks:
        """The steps with their spans and alphas. `since`, by series, is the oldest start that may be used."""
        evidence, spans = self.evidence, self.evidence.spans
        newest = evidence.newest(span_sums, steps)
        clock, first = np.maximum(newest, steps.tick - evidence.context.lag), evidence.firsts.at(*steps)
        oldest = oldest_tested(
            spans, self.span_sums, evidence.accumulators_by_series, steps, clock, newest, first
        )
        starts = spans.starts(newest, extended=bool((oldest < spans.oldest(clock)).any()))
        earliest = np.maximum(evidence.earliest(span_sums, steps, oldest), since[steps.series])
        usable = starts >= earliest[:, None]
        if evidence.min_span:
            end = span_sums.last_bucket(newest, steps.tick)
            length = end[:, None] - np.maximum(starts, first[:, None])
            usable &= length >= evidence.min_span
        # Matured spans are not mixed over start times, so they get the plain allocation.
        matured = isinstance(span_sums, MaturedSpanSums)
        span_alphas = Spans.log_alphas(spans, starts) if matured else spans.log_alphas(starts)
        log_alpha = span_alphas - np.log(evidence.context.slot_cost(steps.series))[:, None]
        return Looks(span_sums, *steps, starts, np.where(usable, log_alpha, -np.inf))

    def in_blocks(self, steps: SeriesTicks) -> Iterator[Looks]:
        """The looks of these steps over all events since the cutoff, in blocks that bound memory."""
        for start in range(0, len(steps.series), AT_ONCE):
            block = np.arange(start, min(start + AT_ONCE, len(steps.series)))
            yield self.looks(self.span_sums, steps.where(block), self.cutoff())

    @cached_property
    def matured(self) -> SpanSums:
        """The sums that are tested in place of all labels, while a label's delay may depend on its value."""
        assert self.evidence.context.maturity
        return MaturedSpanSums(self.span_sums, self.evidence.spans, self.evidence.context.maturity.wait)

    def tested(self, looks: Looks, side: int) -> Looks:
        """The same looks, over the events that must prove a violation. Under `unit`, those are thinned."""
        return looks._replace(span_sums=looks.span_sums.over(self.tested_sums(side)))

    def tested_sums(self, side: int) -> SpanSums:
        """The sums of the events that must prove a violation on this side."""
        return self._units.span_sums(side) if self._units and side in self._units.thinned else self.span_sums

    def accumulator_sums(self, steps: SeriesTicks, start: Floats, some: Ints, accumulators: Ints) -> Floats:
        """For the steps `some`, each accumulator's sums from the step's `start` on, by step and slot."""
        return self.span_sums.sums_by_slot(accumulators, steps.tick[some], start[some, None])[:, 0]

    def log_evidence(self, side: int, limit: Floats, looks: Looks) -> Floats:
        """For each look, the log of the sum of alpha x e-value over spans. A violation needs 0 or more."""
        return logsumexp(self.evidence.violation_evidence(looks, side, limit))

    def cutoff(self) -> Floats:
        """For every series, the bucket before which its evidence is discarded."""
        return self.evidence.spans.bucket(self._state["floor"])

    def limit_end(self, side: int) -> Floats:
        """The limit on this side, repeated for every series.

        It is infinite if the limit has no such side, as when an edit removed the side of an open incident.
        """
        return np.full(len(self._state), self.evidence.limit.sides.get(side, side * np.inf))
