"""Maps a sequential test's series to their accumulators, and its stored sums to the statistics of spans."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from rules.core.frame import Floats, Ints
from rules.state import Columns
from rules.stats.macro_average import ClassLayout
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.sufficient_statistics import SUM, N, moments, width


class SpanStatistics(ABC):
    """The part of a `SequentialTest` that the burst allowance needs.

    By default a series is one accumulator. A test overrides these methods if it compares several, if its
    cells have another layout, or if some of its values lie in no cell.
    """

    binary: bool
    state: Columns
    layout: ClassLayout | None = None
    """For a macro average: how each cell keeps its classes."""

    def owners(self, accumulators: Ints) -> Ints:
        """The series of each accumulator, or -1 where several series share it."""
        return accumulators

    def cutoffs(self, accumulators: Ints) -> Floats:
        """For each accumulator, the time before which its evidence is discarded."""
        floors: Floats = np.append(self.state["floor"], -np.inf)[self.owners(accumulators)]
        return floors

    def compared(self, series: Ints, side: int, recovery: bool) -> Iterator[tuple[Ints, Ints]]:
        """The accumulators whose means decide each series' verdict, in blocks.

        Each block has indexes into `series`, and their accumulators with the axes (series, slot).
        """
        yield np.arange(len(series)), series[:, None]

    @abstractmethod
    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        """The smallest excess over the limit that is possible if each scaled mean is from `low` to `high`.

        It is negative if the series may be within the limit. The last axis of `low` and `high` holds the
        accumulators that `compared` gives. An accumulator with no events has NaN.
        """

    def moments(self, sums: Floats, side: int) -> Floats:
        """From stored sums, along the last axis: the count, the sum of scaled values and that of squares.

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

        `counts` has the same for each span's own cells, from their first two `moments`.
        """
        if self.layout:
            return self.span_stats(span_sums, accumulators, tick, starts)[..., [N, SUM]]
        counted: Floats = counts + self.timeless_counts(accumulators, tick)[:, None]
        return counted

    def span_stats(self, span_sums: SpanSums, accumulators: Ints, tick: Floats, starts: Floats) -> Floats:
        """The statistics of some looks, with the axes (look, span, slot, column)."""
        return self.completed(accumulators, span_sums.sums_by_slot(accumulators, tick, starts), tick, starts)

    def completed(self, accumulators: Ints, sums: Floats, tick: Floats, starts: Floats) -> Floats:
        """The result of `span_stats`, from the sums of the spans' own cells.

        A subclass adds the values that lie in no cell, such as a baseline's.
        """
        return self.with_timeless(accumulators[:, None], self.statistics(sums))

    def with_timeless(self, accumulators: Ints, stats: Floats) -> Floats:
        """A hook to add the statistics of values that have no time, and so lie in every span."""
        return stats

    def timeless_counts(self, accumulators: Ints, tick: Floats) -> Floats:
        """Each accumulator's count and sum of the values that have no time."""
        empty = np.zeros((*accumulators.shape, width(self.binary)))
        return self.with_timeless(accumulators, empty)[..., [N, SUM]]
