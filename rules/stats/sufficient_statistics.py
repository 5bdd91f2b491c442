"""Tallies: the sums from which wealth and bounds follow, for values scaled to [0, 1].

A bet k multiplies wealth by (1 + kx) / (1 + km) at each value x. If the true mean is not beyond m on the
bet's side, wealth ever reaches 1/a with chance at most a. Tallies add and subtract, and know no limit.

A tally is the last axis of an array: the five columns below, then the sum of log(1 + kx) for each bet. For
values that are 0 or 1, and for counts, those sums follow from SUM and are left out.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.stats.numerics import logsumexp

N, SUM, NULLS, BEYOND, BEYOND_SUM = range(5)
COUNTS = 5

BETS = 16
# Log odds ratios, for side +1 (the mean is higher) and -1 (it is lower). Stored tallies depend on them.
ODDS = {side: side * 0.01 * 1.6 ** np.arange(BETS) for side in (1, -1)}
STAKES = {side: np.expm1(odds) for side, odds in ODDS.items()}
# The log of each bet's part of a span's share.
LOG_PARTS = np.full(BETS, -np.log(BETS))
# The same for catching regressions. Most regressions multiply the odds by 1.1 to 20, so those bets get
# four times as much as the others.
_FAVOURED = np.where((ODDS[1] > np.log(1.1)) & (ODDS[1] < np.log(20)), 4, 1)
LOG_FAVOURED = np.log(_FAVOURED / _FAVOURED.sum())
_LOGS = {1: slice(COUNTS, COUNTS + BETS), -1: slice(COUNTS + BETS, COUNTS + 2 * BETS)}


class Points(NamedTuple):
    """Scaled values on their way into tallies."""

    line: Ints
    """Which tally: a series, or one group of a series."""
    time: Floats
    tick: Floats
    n: Floats
    """How many events each stands for; negative to take them back."""
    x: Floats
    """Their mean, within [0, 1]; NaN where it is unusable."""
    beyond: Mask
    """Where a value was out of range, and has been moved to the range's end."""

    def where(self, chosen: Mask | Ints) -> "Points":
        return Points._make(column[chosen] for column in self)


def width(binary: bool) -> int:
    return COUNTS if binary else COUNTS + 2 * BETS


def tally(points: Points, cell: Ints, cells: int, binary: bool) -> Floats:
    """One tally for each cell, of the points in it."""
    sums = np.zeros((cells, width(binary)))
    n, x, null = points.n, points.x, np.isnan(points.x)
    if null.any():
        sums[:, NULLS] = np.bincount(cell[null], n[null], cells)
        n, x = np.where(null, 0, n), np.where(null, 0, x)
    sums[:, N] = np.bincount(cell, n, cells)
    sums[:, SUM] = np.bincount(cell, n * x, cells)
    if (beyond := points.beyond).any():
        sums[:, BEYOND] = np.bincount(cell[beyond], n[beyond], cells)
        sums[:, BEYOND_SUM] = np.bincount(cell[beyond], (n * x)[beyond], cells)
    if not binary:
        some = x > 0
        cell, n, x = cell[some], n[some], x[some]
        for column, stake in enumerate((*STAKES[1], *STAKES[-1]), COUNTS):
            sums[:, column] = np.bincount(cell, n * np.log1p(stake * x), cells)
    return sums


def logs(tallies: Floats, side: int) -> Floats:
    """The sum of log(1 + kx) for each bet of one side."""
    return tallies[..., SUM, None] * ODDS[side] if tallies.shape[-1] == COUNTS else tallies[..., _LOGS[side]]


def events(tallies: Floats) -> Floats:
    """How many events each tally holds, with or without a usable value."""
    count: Floats = tallies[..., N] + tallies[..., NULLS]
    return count


def moments(tallies: Floats) -> Floats:
    """The count and the sum, and then the sum of squares unless the values are 0 or 1.

    kx - log(1 + kx) is about (kx)^2 / 2 - (kx)^3 / 3, and the smallest bets of both sides cancel the cubes.
    """
    if tallies.shape[-1] == COUNTS:
        return tallies[..., [N, SUM]]
    up, down = STAKES[1][0], STAKES[-1][0]
    rest_up, rest_down = (
        (STAKES[side][0] * tallies[..., SUM] - logs(tallies, side)[..., 0]) / STAKES[side][0] ** 2
        for side in (1, -1)
    )
    squares = 2 * (up * rest_down - down * rest_up) / (up - down)
    return np.stack([tallies[..., N], tallies[..., SUM], squares], axis=-1)


def _plus(tallies: Floats, n: Floats, ones: Floats) -> Floats:
    changed = tallies.copy()
    changed[..., N] += n
    changed[..., SUM] += ones
    if tallies.shape[-1] > COUNTS:
        for side, columns in _LOGS.items():
            changed[..., columns] += ones[..., None] * ODDS[side]
    return changed


def in_range(tallies: Floats) -> Floats:
    """The tallies without their out-of-range values."""
    return _plus(tallies, -tallies[..., BEYOND], -tallies[..., BEYOND_SUM])


def at_worst(tallies: Floats, side: int) -> Floats:
    """The tallies with every unusable or out-of-range value at this side's end of the range."""
    unusable = tallies[..., NULLS] + tallies[..., BEYOND]
    return _plus(in_range(tallies), unusable, unusable * (side > 0)) if unusable.any() else tallies


def cautious(tallies: Floats, side: int, missing: bool) -> Floats:
    """The tallies in range, for a proof on this side. With `missing`, unusable values count against it."""
    nulls = tallies[..., NULLS]
    return _plus(in_range(tallies), nulls, nulls * (side < 0)) if missing else in_range(tallies)


def log_wealth(tallies: Floats, side: int, mean: Floats | float) -> Floats:
    """Each bet's wealth against the claim that the true mean is not beyond `mean` on this side."""
    return logs(tallies, side) - tallies[..., N, None] * np.log1p(np.multiply.outer(mean, STAKES[side]))


def ahead(tallies: Floats, log_share: Floats, side: int, mean: Floats) -> Mask:
    """The usable spans whose own mean is beyond their look's `mean`. All others have lost money."""
    found: Mask = (side * (tallies[..., SUM] - mean[:, None] * tallies[..., N]) > 0) & (log_share > -np.inf)
    return found


def weigh(tallies: Floats, log_share: Floats, side: int, mean: Floats, parts: Floats) -> Floats:
    """For each look and span that is `ahead`, the log of share times wealth over all bets."""
    look, span = np.nonzero(ahead(tallies, log_share, side, mean))
    weights = np.full(log_share.shape, -np.inf)
    weights[look, span] = log_share[look, span] + logsumexp(
        log_wealth(tallies[look, span], side, mean[look]) + parts
    )
    return weights


def furthest_rejected(tallies: Floats, log_share: Floats, side: int, mean: Floats, parts: Floats) -> Floats:
    """For each look, the furthest mean on this side that the sum over spans and bets still rejects.

    `mean` must be rejected. The sum's log is convex in it, so Newton's steps never pass the answer.
    """
    fixed = logs(tallies, side) + log_share[..., None] + parts
    n, mean, moving = tallies[..., N, None], mean.copy(), np.arange(len(mean))
    for _ in range(50):
        growth = 1 + mean[moving, None, None] * STAKES[side]
        terms = fixed[moving] - n[moving] * np.log(growth)
        total = logsumexp(terms.reshape(len(moving), -1))
        slope = (np.exp(terms - total[:, None, None]) * n[moving] * STAKES[side] / growth).sum(axis=(1, 2))
        mean[moving] += total / slope
        moving = moving[total > 1e-6]
        if not len(moving):
            break
    return mean


def bound(tallies: Floats, log_share: Floats, side: int) -> Floats:
    """The upper (side +1) or lower (-1) confidence bound that one span gives at this share."""
    threshold = -log_share[..., None] - LOG_PARTS
    n = np.maximum(tallies[..., N, None], 1e-300)
    with np.errstate(over="ignore"):
        ends = np.expm1((logs(tallies, -side) - threshold) / n) / STAKES[-side]
    best: Floats = np.clip(ends.min(axis=-1) if side > 0 else ends.max(axis=-1), 0, 1)
    return best


def events_to_reject(tallies: Floats, log_share: Floats, side: int, mean: Floats | float) -> Floats:
    """How many events like those tallied it takes in all to reject `mean`; infinite if none would do."""
    with np.errstate(divide="ignore", invalid="ignore"):
        growth = log_wealth(tallies, side, mean) / tallies[..., N, None]
        events: Floats = np.where(growth > 1e-15, (-log_share[..., None] - LOG_PARTS) / growth, np.inf)
    fewest: Floats = np.min(events, axis=-1)
    return fewest
