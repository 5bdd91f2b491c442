"""Computes the gap among the groups for each interval of a chart."""

import numpy as np
import xxhash

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.kinds.gap.evidence import group_names
from rules.model.interval_history import Bounds, IntervalFigure, Terms
from rules.spec.source_schema import Field


def gap_figure(means: IntervalFigure, fields: dict[str, Field], ratio: bool) -> IntervalFigure:
    """`means` gives one group's figure. An interval with only one group has no gap."""

    def gap(smallest: Floats, largest: Floats, starts: Mask) -> Floats:
        """Each interval's gap between the minimum of `smallest` and the maximum of `largest`."""
        first = np.flatnonzero(starts)
        low, high = np.minimum.reduceat(smallest, first), np.maximum.reduceat(largest, first)
        gaps = np.minimum(low / high, 1) if ratio else np.maximum(high - low, 0)
        return np.where(np.diff(first, append=len(starts)) > 1, gaps, np.nan)

    def estimates(sums: Terms, starts: Mask) -> Floats:
        by_group = means.estimates(sums, np.ones(len(starts), bool))
        return gap(by_group, by_group, starts)

    def bounds(sums: Terms, starts: Mask) -> Bounds:
        lower, upper = means.bounds(sums, np.ones(len(starts), bool))
        nearest, furthest = gap(upper, lower, starts), gap(lower, upper, starts)
        return (furthest, nearest) if ratio else (nearest, furthest)

    return IntervalFigure(
        lambda rows: means.terms(rows)._replace(part=_parts(rows.frame, fields)),
        estimates,
        bounds,
        enough_events=1_000,
    )


def _parts(frame: Frame, fields: dict[str, Field]) -> Ints:
    """A number for each row's group that is the same in every batch."""
    codes, names = group_names(frame, fields)
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names], np.int64)[codes]
