"""The average tally over all the starts that one live start stands for."""

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.alpha_allocation import MixedStarts
from rules.stats.span_sums import SpanSums
from rules.stats.time_buckets import Cells, TimeBuckets

# A tapered span's log wealth is held to this much above that of all its events. The events that a proof
# reports then bear it out, and spans that are far from a proof need no tapering.
SLACK = 3.0


class StartTimeMixture:
    """An event counts for the starts at or before it. So in a span's oldest bucket its weight rises from
    next to nothing to 1 with its time, and the bucket's first moment gives the weighted sum."""

    def __init__(self, spans: MixedStarts, time_buckets: TimeBuckets, span_sums: SpanSums) -> None:
        self._span_sums, self._spans = span_sums, spans
        kept, new = span_sums.kept, span_sums.new
        self._origin = min(kept.bucket.min(initial=np.inf), new.bucket.min())
        self._moments = SpanSums(
            self._by_time(kept, time_buckets.moments(kept.line)), self._by_time(new, 0.0)
        )

    def sums(self, lines: Ints, ticks: Floats, starts: Floats) -> Floats:
        whole = self._span_sums.sums(lines, ticks, starts)
        oldest, moment = (
            np.diff(sums, axis=1, prepend=0) for sums in (whole, self._moments.sums(lines, ticks, starts))
        )
        counted = moment - (starts - self._origin - self._spans.finest)[..., None] * oldest
        tapered: Floats = whole - oldest + (counted / self._spans.widths(starts)[..., None]).astype(float)
        return tapered

    def _by_time(self, cells: Cells, moments: Floats | float) -> Cells:
        # Running totals of times by counts can outgrow a double's 53 bits.
        return cells._replace(
            sums=moments + (cells.bucket - self._origin)[:, None].astype(np.longdouble) * cells.sums
        )
