"""Computes a constraint's figure for each interval of a chart, from sums that can be added and taken back.

These figures are only displayed, and no verdict rests on them. Their bounds are approximate 95% confidence
intervals, each for its own interval of independent events.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import CHANCE, Floats, Ints, Mask, numbers
from rules.core.sorted_runs import run_sums
from rules.model.evidence import Rows

Z = 1.96
"""The normal quantile of the bounds."""

Bounds = tuple[Floats, Floats]


class Terms(NamedTuple):
    """What each row adds to its interval. A row is unusable if any of its terms is NaN."""

    n: Floats
    """How many events it stands for."""
    numerator: Floats
    denominator: Floats
    squares: Floats
    """The weighted square of its value."""
    squared_weights: Floats
    part: Ints | None = None
    """Rows are summed separately for each part of a series, such as a group or a bin of values."""


def no_estimates(sums: Terms, starts: Mask) -> Floats:
    return np.full(int(starts.sum()), np.nan)


def no_bounds(sums: Terms, starts: Mask) -> Bounds:
    return no_estimates(sums, starts), no_estimates(sums, starts)


class IntervalFigure(NamedTuple):
    terms: Callable[[Rows], Terms]
    estimates: Callable[[Terms, Mask], Floats]
    """Computes each interval's figure.

    The sums are sorted by interval and part, and the mask marks the first row of each interval.
    """
    bounds: Callable[[Terms, Mask], Bounds] = no_bounds
    is_total: bool = False
    """Whether the figure grows with the interval's length, so that the limit does not apply to it."""
    of_one_group: bool = False
    """Whether it is one group's own figure, whereas the limit is on a comparison of groups."""
    enough_events: float = 100
    """With fewer in an interval its figure is mostly noise, so charts choose longer intervals."""


def averaged(value: Floats, rows: Rows, size: Floats | None = None) -> Terms:
    """The terms of a mean. A label that was drawn with chance p weighs 1 / p."""
    n = np.ones(len(value)) if size is None else size
    each = 1 / numbers(rows.frame, CHANCE) if CHANCE in rows.frame.column_names else 1.0
    weight, value = n * each, np.where(np.isinf(value), np.nan, value)
    return Terms(n, weight * value, weight, weight * np.minimum(value**2, 1e200), weight * each)


def mean_of(value: Callable[[Rows], Floats]) -> IntervalFigure:
    return IntervalFigure(lambda rows: averaged(value(rows), rows), ratios)


def total_of(value: Callable[[Rows], Floats]) -> IntervalFigure:
    return mean_of(value)._replace(
        estimates=lambda sums, starts: run_sums(sums.numerator, starts), is_total=True
    )


def ratios(sums: Terms, starts: Mask) -> Floats:
    return run_sums(sums.numerator, starts) / run_sums(sums.denominator, starts)


def mean_bounds(low: float, high: float, sums: Terms, starts: Mask) -> Bounds:
    """The Agresti-Coull interval, for values between `low` and `high` and Kish's effective sample size.

    It adds about two events at each end of the range, which allows for rare values that were not seen.
    Without an upper end it is the plain normal interval, and there is none while all values are equal.
    """
    mean, weight = ratios(sums, starts), run_sums(sums.denominator, starts)
    variance = np.maximum(run_sums(sums.squares, starts) / weight - mean**2, 0)
    n, added = weight**2 / run_sums(sums.squared_weights, starts), Z**2 / 2
    if np.isinf(high):
        margin = Z * np.sqrt(np.where(variance > 1e-12 * mean**2, variance, np.nan) / n)
        return np.maximum(mean - margin, low), mean + margin
    centre = (n * mean + added * (low + high)) / (n + 2 * added)
    deviations = n * (variance + (mean - centre) ** 2) + added * ((low - centre) ** 2 + (high - centre) ** 2)
    margin = Z * np.sqrt(deviations) / (n + 2 * added)
    return np.clip(centre - margin, low, high), np.clip(centre + margin, low, high)
