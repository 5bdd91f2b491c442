"""The gap among the groups of each interval of time."""

import numpy as np
import xxhash

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.kinds.gap.evidence import group_names
from rules.model.intervals import IntervalFigure, Terms
from rules.spec.schema import Field


def gap_figure(means: IntervalFigure, fields: dict[str, Field], ratio: bool) -> IntervalFigure:
    """`means` gives one group's figure. An interval with only one group has no gap."""

    def gaps(sums: Terms, starts: Mask) -> Floats:
        by_group, first = means.estimates(sums, np.ones(len(starts), bool)), np.flatnonzero(starts)
        low, high = np.minimum.reduceat(by_group, first), np.maximum.reduceat(by_group, first)
        return np.where(np.diff(first, append=len(starts)) > 1, low / high if ratio else high - low, np.nan)

    return IntervalFigure(lambda rows: means.terms(rows)._replace(part=_parts(rows.frame, fields)), gaps)


def _parts(frame: Frame, fields: dict[str, Field]) -> Ints:
    """A number for each row's group that is the same in every batch."""
    codes, names = group_names(frame, fields)
    return np.array([xxhash.xxh3_64_intdigest(name.encode()) >> 1 for name in names], np.int64)[codes]
