"""Spans that leave out the newest events, for labels whose delay depends on their value.

If bad outcomes are labelled sooner than good ones, the labels of recent events are a biased sample.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.alpha_allocation import Spans
from rules.stats.span_sums import SpanSums


class MaturedSpanSums(SpanSums):
    """Spans that hold only the events that are at least `wait(tick)` seconds old.

    They are not mixed over start times.
    """

    def __init__(self, span_sums: SpanSums, spans: Spans, wait: Callable[[Floats], Floats]) -> None:
        super().__init__(span_sums.kept, span_sums.new)
        self._spans, self._wait = spans, wait
        self._others: dict[SpanSums, SpanSums] = {}

    def over(self, other: SpanSums) -> SpanSums:
        """The cells of `other`, with their newest events left out in the same way."""
        if other.new is self.new:
            return self
        if other not in self._others:
            self._others[other] = MaturedSpanSums(other, self._spans, self._wait)
        return self._others[other]

    @cached_property
    def counts(self) -> SpanSums:
        return self.over(super().counts)

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        # Subtract the span that starts at the cut. A merged bucket that straddles the cut is left out whole.
        cut = np.maximum(ticks - self._wait(ticks), 0)
        ends = self._spans.merged(cut, np.maximum(self.newest(accumulators, ticks), cut))[:, None]
        sums: Floats = super().sums(accumulators, ticks, np.minimum(starts, ends))
        return sums - super().sums(accumulators, ticks, ends)
