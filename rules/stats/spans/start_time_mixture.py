"""Averages the sufficient statistics over all the start times that one live start stands for.

A log e-value is linear in the statistics. So by Jensen's inequality, the e-value of the averaged statistics
is a lower bound on the average e-value, which is what `MixedStarts` allocates alpha to.
"""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.spans.alpha_allocation import MixedStarts
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells

# A span's mixed log e-value is capped at this much above the log e-value of all its events. The events that
# a proof reports then support it, and the mixture need not be computed for spans that are far from a proof.
SLACK = 3.0
_EXACT = 2.0**50  # a double holds every eighth of a second up to this


class StartTimeMixture:
    """Span sums in which each event is weighted by the share of the mixed start times that precede it.

    Only in a span's oldest bucket is that share below 1. There it rises linearly with the event's time, so
    the weighted sum follows from the bucket's first moment in time. `moments` holds that for each of the
    kept cells of `span_sums`, as `TimeBuckets.moments` returns it.
    """

    def __init__(self, spans: MixedStarts, span_sums: SpanSums, moments: Floats) -> None:
        """Prepare a second set of span sums, in which each event is weighted by its time."""
        self._span_sums, self._spans = span_sums, spans
        kept, new = span_sums.kept, span_sums.new
        self._origin = min(kept.bucket.min(initial=np.inf), new.bucket.min())  # times are counted from it
        # Cumulative sums of times multiplied by counts can need more than a double's 53 bits.
        elapsed = max(kept.bucket.max(initial=-np.inf), new.bucket.max()) - self._origin + spans.longest
        sums = np.concatenate([kept.sums, new.sums])
        exact = (sums == sums.round()).all() and np.abs(sums).sum(axis=0).max() * elapsed < _EXACT
        self._dtype = np.float64 if exact else np.longdouble
        self._moments = SpanSums(self._by_time(kept, moments), self._by_time(new, 0.0))

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """As `SpanSums.sums`, but averaged over the start times that each live start stands for.

        `starts` must hold all live starts, newest first.
        """
        whole = self._span_sums.sums(accumulators, ticks, starts)
        # A span's oldest bucket is what it holds beyond the next newer span.
        oldest = np.diff(whole, axis=1, prepend=0)
        oldest_moment = np.diff(self._moments.sums(accumulators, ticks, starts), axis=1, prepend=0)
        # An event at time t has the weight (t - start + finest) / width.
        weighted = oldest_moment - (starts - self._origin - self._spans.finest)[..., None] * oldest
        averaged: Floats = whole - oldest + (weighted / self._spans.widths(starts)[..., None]).astype(float)
        return averaged

    def _by_time(self, cells: Cells, moments: Floats | float) -> Cells:
        """The cells with each sum multiplied by its time since the origin.

        `moments` holds the same sums weighted by the time since each bucket's own start, which is added.
        """
        return cells._replace(
            sums=moments + (cells.bucket - self._origin)[:, None].astype(self._dtype) * cells.sums
        )
