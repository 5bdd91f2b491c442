"""The sufficient statistics of the betting test in `e_values`, for values that are scaled to [0, 1].

They are sums over events, so they can be added across time buckets and subtracted when an event is corrected.
They do not depend on the limit, so editing a limit keeps the evidence.

An array called `stats` has any leading axes, and these columns along its last:

    N            the number of usable values
    SUM          their sum
    NULLS        the number of missing or unreadable values, which are not in N
    BEYOND       the number of values that were out of range; they are in N, clipped to the range
    BEYOND_SUM   the sum of those clipped values
    the rest     the sum of log(1 + kx) over the values x, for each betting fraction k of each side

For values that are 0 or 1, and for counts, the last sums follow from SUM and are not stored.
For other values, a test may append sums of its own, which the functions here leave as they are.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask

N, SUM, NULLS, BEYOND, BEYOND_SUM = range(5)
COUNTS = 5  # the number of columns that every array of statistics has

# The grid of betting fractions k for each side. Each is the best bet if the true odds are those of the null
# mean times 1 + k. Saved state holds sums over this grid, so it must not change.
GRID_SIZE = 16
LOG_ODDS = {side: side * 0.01 * 1.6 ** np.arange(GRID_SIZE) for side in (1, -1)}
FRACTIONS = {side: np.expm1(log_odds) for side, log_odds in LOG_ODDS.items()}
_PAYOFF_COLUMNS = {
    1: slice(COUNTS, COUNTS + GRID_SIZE),
    -1: slice(COUNTS + GRID_SIZE, COUNTS + 2 * GRID_SIZE),
}


class Points(NamedTuple):
    """Scaled observations that are about to be summed. Each array has one entry for each point."""

    accumulator: Ints
    time: Floats
    tick: Floats
    n: Floats
    """How many events the point stands for. It is negative to retract them."""
    x: Floats
    """The mean of those events, in [0, 1], or NaN if it is unusable."""
    beyond: Mask
    """Whether the value was out of range, and has been clipped."""

    def where(self, chosen: Mask | Ints | slice) -> "Points":
        return Points._make(column[chosen] for column in self)


def width(binary: bool) -> int:
    """The number of columns in the statistics. `binary` says that all values are 0 or 1."""
    return COUNTS if binary else COUNTS + 2 * GRID_SIZE


def accumulate(points: Points, cell: Ints, cells: int, binary: bool) -> Floats:
    """Sum the points into statistics of shape (cells, width). `cell` gives each point's row in the result."""
    stats = np.zeros((cells, width(binary)))
    n, x, null = points.n, points.x, np.isnan(points.x)
    if null.any():
        stats[:, NULLS] = np.bincount(cell[null], n[null], cells)
        n, x = np.where(null, 0, n), np.where(null, 0, x)
    stats[:, N] = np.bincount(cell, n, cells)
    stats[:, SUM] = np.bincount(cell, n * x, cells)
    if (beyond := points.beyond).any():
        stats[:, BEYOND] = np.bincount(cell[beyond], n[beyond], cells)
        stats[:, BEYOND_SUM] = np.bincount(cell[beyond], (n * x)[beyond], cells)
    if not binary:
        positive = x > 0  # a zero adds log(1) = 0
        cell, n, x = cell[positive], n[positive], x[positive]
        for column, fraction in enumerate((*FRACTIONS[1], *FRACTIONS[-1]), COUNTS):
            stats[:, column] = np.bincount(cell, n * np.log1p(fraction * x), cells)
    return stats


def log_payoffs(stats: Floats, side: int) -> Floats:
    """The sum of log(1 + kx) over the values. The last axis becomes this side's betting fractions k."""
    if stats.shape[-1] == COUNTS:  # each 1 adds log(1 + k), and each 0 adds nothing
        return stats[..., SUM, None] * LOG_ODDS[side]
    return stats[..., _PAYOFF_COLUMNS[side]]


def log_payoffs_by_fraction(stats: Floats, side: int) -> Floats:
    """The transpose of `log_payoffs` for a table of statistics, with the axes (fraction, row)."""
    if stats.shape[-1] == COUNTS:
        return np.multiply.outer(LOG_ODDS[side], stats[:, SUM])
    return log_payoffs(stats, side).T


def events(stats: Floats) -> Floats:
    """The number of events, with or without a usable value."""
    count: Floats = stats[..., N] + stats[..., NULLS]
    return count


def moments(stats: Floats) -> Floats:
    """Along the last axis: the count, the sum and, unless the values are 0 or 1, the sum of squares.

    The sum of squares is not stored, so it is approximated. For a small k, (kx - log(1 + kx)) / k^2 is about
    x^2 / 2 - k x^3 / 3. Combining that for the smallest fraction of each side cancels the cubic term.
    """
    if stats.shape[-1] == COUNTS:
        return stats[..., [N, SUM]]
    k_up, k_down = FRACTIONS[1][0], FRACTIONS[-1][0]
    remainder_up = (k_up * stats[..., SUM] - log_payoffs(stats, 1)[..., 0]) / k_up**2
    remainder_down = (k_down * stats[..., SUM] - log_payoffs(stats, -1)[..., 0]) / k_down**2
    squares = 2 * (k_up * remainder_down - k_down * remainder_up) / (k_up - k_down)
    return np.stack([stats[..., N], stats[..., SUM], squares], axis=-1)


def in_range(stats: Floats) -> Floats:
    """The statistics without the values that were out of range. Those were clipped, so each is 0 or 1."""
    return _add_binary(stats, n=-stats[..., BEYOND], ones=-stats[..., BEYOND_SUM])


def at_worst(stats: Floats, side: int) -> Floats:
    """The statistics with each missing or out-of-range value counted as 1 (side +1) or as 0 (side -1).

    That is the worst case for showing that this side of a limit is kept.
    """
    unusable = stats[..., NULLS] + stats[..., BEYOND]
    return _add_binary(in_range(stats), n=unusable, ones=unusable * (side > 0)) if unusable.any() else stats


def for_clean_proof(stats: Floats, side: int, missing: bool) -> Floats:
    """The statistics for a proof of a violation on this side that does not rely on bad values.

    Values that were out of range are removed. With `missing`, each missing value is also counted, at the end
    of the range that weakens the proof: as 0 on side +1, and as 1 on side -1.
    """
    nulls = stats[..., NULLS]
    return _add_binary(in_range(stats), n=nulls, ones=nulls * (side < 0)) if missing else in_range(stats)


def _add_binary(stats: Floats, n: Floats, ones: Floats) -> Floats:
    """A copy with `n` more values, of which `ones` are 1 and the rest 0. Negative counts remove values."""
    changed = stats.copy()
    changed[..., N] += n
    changed[..., SUM] += ones
    if stats.shape[-1] > COUNTS:  # each 1 adds log(1 + k) to the log payoffs, and each 0 adds nothing
        for side, columns in _PAYOFF_COLUMNS.items():
            changed[..., columns] += ones[..., None] * LOG_ODDS[side]
    return changed
