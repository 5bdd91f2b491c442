"""How a sequential test turns its stored sums into the statistics of a span."""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.macro_average import ClassLayout
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import SUM, N, moments


class SpanStatistics:
    """A test overrides these if its cells have another layout, or if some of its values lie in no cell."""

    layout: ClassLayout | None = None
    """For a macro average: how each cell keeps its classes."""

    def moments(self, sums: Floats, side: int) -> Floats:
        """From stored sums, along the last axis: the count, and the sums of scaled values and of their
        squares.

        Values of 0 or 1 leave out the squares. With sampling weights, each square is multiplied by the
        squared weight, and two columns follow: the sums of the squared weights, alone and times the values.
        """
        return sums[..., [N, SUM]] if self.layout else moments(sums)

    def statistics(self, sums: Floats) -> Floats:
        """The sufficient statistics of a span, from its stored sums."""
        return self.layout.statistics(sums) if self.layout else sums

    def span_counts(
        self, span_sums: SpanSums, accumulators: Ints, tick: Floats, starts: Floats, counts: Floats
    ) -> Floats:
        """The count and the sum of the values that are tested, with the axes (look, span, slot, 2).

        `counts` has those of the first two `moments` of each span's own cells.
        """
        if self.layout:
            return self.span_stats(span_sums, accumulators, tick, starts)[..., [N, SUM]]
        counted: Floats = counts + self.timeless_counts(accumulators, tick)[:, None]
        return counted

    def span_stats(self, span_sums: SpanSums, accumulators: Ints, tick: Floats, starts: Floats) -> Floats:
        """The statistics of some looks, with the axes (look, span, slot, column)."""
        return self.completed(accumulators, span_sums.sums_by_slot(accumulators, tick, starts), tick, starts)

    def completed(self, accumulators: Ints, sums: Floats, tick: Floats, starts: Floats) -> Floats:
        """The result of `span_stats`, from the sums of the spans' own cells. A subclass may add others."""
        return self.statistics(sums)

    def timeless_counts(self, accumulators: Ints, tick: Floats) -> Floats:
        """Each accumulator's count and sum of the values that have no time, and so lie in every span."""
        return np.zeros((*accumulators.shape, 2))
