"""Computes the quantile for each interval of a chart, from bins of values that are about 4% wide."""

import numpy as np

from rules.core.frame import Floats, Mask
from rules.core.sorted_runs import run_sums
from rules.model.interval_history import Bounds, Terms, Z
from rules.stats.spans.log_histogram import HUGE, bin_of

# A chart's bin merges this many of the status histogram's, since every interval stores its own bins.
_COARSER = 4
_BIN_WIDTH = 0.04  # as a share of its values


def binned(low: Floats, high: Floats, n: Floats) -> Terms:
    """The chart's terms for `n` values between `low` and `high`, which differ only for histogram buckets.

    The numerator sums the lower ends and the denominator the upper ones. An open bucket has just one end.
    """
    part = bin_of(np.clip(np.nan_to_num(high), -HUGE, HUGE)) // _COARSER
    low, high = np.where(np.isinf(low), high, low), np.where(np.isinf(high), low, high)
    return Terms(n, n * np.clip(low, -HUGE, HUGE), n * np.clip(high, -HUGE, HUGE), 0 * n, n, part)


def quantiles(q: float | Floats, sums: Terms, starts: Mask) -> Floats:
    """The mean value of the bin that holds the quantile. Within a histogram's bucket it is interpolated."""
    totals, running = run_sums(sums.n, starts), np.cumsum(sums.n)
    ranks = np.cumsum(totals) - (1 - q) * totals
    last = np.append(np.flatnonzero(starts)[1:], len(starts)) - 1
    at = np.clip(np.searchsorted(running, ranks - 1e-6), np.flatnonzero(starts), last)
    low, high = sums.numerator[at] / sums.n[at], sums.denominator[at] / sums.n[at]
    figures: Floats = high - (high - low) * (running[at] - ranks) / sums.n[at]
    return np.where(np.abs(figures) < HUGE / 2, figures, np.nan)


def quantile_bounds(q: float, sums: Terms, starts: Mask) -> Bounds:
    """Bounds from order statistics. With few events, the bound on the side of the tail is NaN."""
    n = run_sums(sums.n, starts)
    margin = Z * np.sqrt(q * (1 - q) / n) + 1 / n
    lower, upper = (
        np.where((level > 0) & (level < 1), quantiles(np.clip(level, 0, 1), sums, starts), np.nan)
        for level in (q - margin, q + margin)
    )
    return lower - _BIN_WIDTH * np.abs(lower), upper + _BIN_WIDTH * np.abs(upper)
