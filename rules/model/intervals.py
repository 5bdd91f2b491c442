"""A constraint's figure over each interval of time alone, from sums that can be added up and taken back.

These figures are for reading. They have no bounds, and no verdict rests on them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import CHANCE, Floats, Ints, Mask, numbers
from rules.core.sorted_runs import run_sums
from rules.model.evidence import Rows


class Terms(NamedTuple):
    """What each row adds to its interval. A row is unusable if any of its terms is NaN."""

    n: Floats
    """How many events it stands for."""
    numerator: Floats
    denominator: Floats
    part: Ints | None = None
    """Rows are summed separately for each part of a series, such as a group or a bin of values."""


class IntervalFigure(NamedTuple):
    terms: Callable[[Rows], Terms]
    estimates: Callable[[Terms, Mask], Floats]
    """Each interval's figure. The sums are sorted by interval and part; the mask marks each one's first."""


def averaged(value: Floats, rows: Rows, size: Floats | None = None) -> Terms:
    """The terms of a mean. A label that was drawn with chance p weighs 1 / p."""
    n = np.ones(len(value)) if size is None else size
    weight = n / numbers(rows.frame, CHANCE) if CHANCE in rows.frame.column_names else n
    return Terms(n, weight * np.where(np.isinf(value), np.nan, value), weight)


def mean_of(value: Callable[[Rows], Floats]) -> IntervalFigure:
    return IntervalFigure(lambda rows: averaged(value(rows), rows), ratios)


def total_of(value: Callable[[Rows], Floats]) -> IntervalFigure:
    return mean_of(value)._replace(estimates=lambda sums, starts: run_sums(sums.numerator, starts))


def ratios(sums: Terms, starts: Mask) -> Floats:
    return run_sums(sums.numerator, starts) / run_sums(sums.denominator, starts)


def no_estimates(sums: Terms, starts: Mask) -> Floats:
    return np.full(int(starts.sum()), np.nan)
