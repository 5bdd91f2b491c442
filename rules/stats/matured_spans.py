"""Spans that leave out the newest events, for labels whose delay depends on what they say."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.alpha_allocation import Spans
from rules.stats.span_sums import SpanSums


class Matured(SpanSums):
    """At each tick, spans hold only the events that are older than `wait` gives. They are not tapered."""

    def __init__(self, span_sums: SpanSums, spans: Spans, wait: Callable[[Floats], Floats]) -> None:
        super().__init__(span_sums.kept, span_sums.new)
        self._spans, self._wait = spans, wait
        self._others: dict[SpanSums, SpanSums] = {}

    def over(self, other: SpanSums) -> SpanSums:
        if other.new is self.new:
            return self
        if other not in self._others:
            self._others[other] = Matured(other, self._spans, self._wait)
        return self._others[other]

    @cached_property
    def counts(self) -> SpanSums:
        return self.over(super().counts)

    def sums(self, lines: Ints, ticks: Floats, starts: Floats) -> Floats:
        # A merged bucket that reaches past the cut is left out whole.
        cut = np.maximum(ticks - self._wait(ticks), 0)
        ends = self._spans.merged(cut, np.maximum(self.newest(lines, ticks), cut))[:, None]
        sums: Floats = super().sums(lines, ticks, np.minimum(starts, ends))
        return sums - super().sums(lines, ticks, ends)
