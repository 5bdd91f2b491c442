"""Evidence on how far one mean, the top, lies above another, the bottom.

Upward bets on the top and downward bets on the bottom multiply, since they are on different events. The claim
names no single pair of means, so its wealth is the least over all the pairs that it allows.
"""

import math
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.stats import sufficient_statistics
from rules.stats.scale import Scale
from rules.stats.sufficient_statistics import SUM, N

# The part of each side's money that is never bet. Without it a large group would lose without end on means
# far from its own, and those would pass for the most plausible.
_IDLE = 0.15
_LOG_IDLE, _LOG_STAKED = math.log(_IDLE), math.log(1 - _IDLE)
_FAR = math.log(1e9)  # a ratio beyond this is infinite
# Ways to split the evidence between two groups, closest where a bound moves fastest.
_SPLITS = np.sin(np.linspace(0, np.pi / 2, 25)[1:]) ** 2


class Contrast(NamedTuple):
    """How two scaled means are compared. Their distance is their difference, or the log of their ratio."""

    scale: Scale
    ratio: bool

    def distance(self, top: Floats, bottom: Floats) -> Floats:
        if not self.ratio:
            return top - bottom
        top, bottom = (np.log(np.maximum(self.scale.grow(x), 1e-200)) for x in (top, bottom))
        return np.clip(top - bottom, -_FAR, _FAR)

    def from_figure(self, figure: Floats) -> Floats:
        if self.ratio:
            return np.clip(np.log(np.maximum(figure, 1e-200)), -_FAR, _FAR)
        return np.clip(figure / (self.scale.high - self.scale.low), -1, 1)

    def figure(self, distance: Floats) -> Floats:
        if self.ratio:
            return np.where(distance >= _FAR, np.inf, np.where(distance <= -_FAR, 0, np.exp(distance)))
        return distance * (self.scale.high - self.scale.low) + 0.0

    def line(self, distance: Floats) -> tuple[Floats, Floats]:
        """The slope and offset that give the top's mean at this distance from the bottom's."""
        if not self.ratio:
            return np.ones_like(distance), distance
        return np.exp(distance), np.expm1(distance) * self.scale.low / (self.scale.high - self.scale.low)

    def around(self, centre: Floats, distance: Floats) -> tuple[Floats, Floats]:
        """A top and a bottom mean in [0, 1], at least this far apart, on either side of a centre."""
        slope, offset = self.line(distance)
        bottom = np.clip((2 * centre - offset) / (1 + slope), *_allowed(slope, offset))
        return np.clip(slope * bottom + offset, 0, 1), bottom

    def wealth(self, top: Floats, bottom: Floats, distance: Floats, enough: Floats) -> Floats:
        """For each pair of tallies, the log wealth against a distance of at most `distance`.

        It is convex in the bottom's mean, so tangents on both sides of the least value cross below it. That
        crossing is returned, and never overstates the evidence. Wealth below `enough` is given as none.
        """
        slope, offset = self.line(distance)
        logs = [
            sufficient_statistics.logs(t, side) + sufficient_statistics.LOG_PARTS + _LOG_STAKED
            for t, side in ((top, 1), (bottom, -1))
        ]

        def tangent(at: Floats) -> Floats:
            a, da = _mixture(logs[0][go], top[go, N], 1, np.clip(slope[go] * at + offset[go], 0, 1))
            b, db = _mixture(logs[1][go], bottom[go, N], -1, at)
            return np.array([at, a + b, slope[go] * da + db])

        least, go = np.full(len(top), -np.inf), np.arange(len(top))
        low, high = _allowed(slope, offset)
        likeliest = (slope * (top[:, SUM] - offset * top[:, N]) + bottom[:, SUM]) / (
            slope**2 * top[:, N] + bottom[:, N]
        )
        first = tangent(np.clip(likeliest, low, high))
        go = np.flatnonzero(first[1] >= enough)
        first, rising = first[:, go], first[2, go] > 0
        end = tangent(np.where(rising, low[go], high[go]))
        left, right = np.where(rising, end, first), np.where(rising, first, end)
        for _ in range(80):
            best = np.minimum(left[1], right[1])
            between = (left[2] < 0) & (right[2] > 0)
            width = right[0] - left[0]
            step = (left[1] - right[1] + right[2] * width) / np.where(between, right[2] - left[2], 1)
            step = np.clip(step, 0, width)
            crossing = np.where(between, np.minimum(left[1] + left[2] * step, best), best)
            least[go] = np.where(best >= enough[go], crossing, -np.inf)
            unsettled = (best >= enough[go]) & (best - crossing > 0.01 + 1e-3 * np.abs(best))
            if not unsettled.any():
                break
            go, left, right = go[unsettled], left[:, unsettled], right[:, unsettled]
            new = tangent(left[0] + step[unsettled])
            left, right = np.where(new[2] > 0, left, new), np.where(new[2] > 0, new, right)
        return least

    def growth_needed(self, top: Floats, bottom: Floats, distance: Floats, log_share: Floats) -> Floats:
        """By what factor the tallies must grow to reject this distance; infinite if none would do."""
        factor = np.full(len(top), np.inf)
        go = np.flatnonzero(
            (np.minimum(top[:, N], bottom[:, N]) > 0) & (self.distance(mean(top), mean(bottom)) > distance)
        )
        # With this many events, only the best bets matter and their parts do not.
        many = 1e8 / np.minimum(top[go, N], bottom[go, N])[:, None]
        rate = self.wealth(top[go] * many, bottom[go] * many, distance[go], np.zeros(len(go))) / many[:, 0]
        wanted = -log_share[go] - 2 * (_LOG_STAKED + sufficient_statistics.LOG_PARTS.mean()) - 1
        factor[go] = np.where(rate > 0, wanted / np.maximum(rate, 1e-300), np.inf)
        return factor

    def least(self, top: Floats, bottom: Floats) -> Floats:
        """A lower confidence bound on the distance, from the top's lower `reaches` and the bottom's upper."""
        least: Floats = self.distance(top, bottom[..., ::-1]).min(axis=-1)
        return least


def mean(tallies: Floats) -> Floats:
    return np.clip(tallies[..., SUM] / np.maximum(tallies[..., N], 1e-9), 0, 1)


def best_bet(groups: Floats, side: int, at: Floats) -> Floats:
    """For each row of groups' tallies, no less than the log wealth of any bet of any group against `at`."""
    means, at = mean(groups), np.clip(at, 1e-300, 1 - 1e-16)
    row, seat = np.nonzero((side * (means - at[:, None]) > 0) & (groups[..., N] > 0))
    if groups.shape[-1] > sufficient_statistics.COUNTS:
        won = sufficient_statistics.log_wealth(groups[row, seat], side, at[row]).max(axis=-1)
    else:  # the likelihood ratio, which is the best of all stakes
        x, m = np.clip(means[row, seat], 1e-300, 1 - 1e-16), at[row]
        won = groups[row, seat, N] * (x * np.log(x / m) + (1 - x) * np.log((1 - x) / (1 - m)))
    best = np.zeros(len(groups))
    np.maximum.at(best, row, won)
    return best


def reaches(tallies: Floats, log_share: Floats, side: int) -> Floats:
    """A group's bound on one side, for each way to split a span's threshold between it and another group.

    Each split is rounded against both groups, so the few that are tried cover all the others.
    """
    wealth = _LOG_IDLE + _SPLITS * (-log_share[..., None] - 2 * _LOG_IDLE)
    ends = [
        sufficient_statistics.bound(tallies, _LOG_STAKED - wealth[..., i], side) for i in range(len(_SPLITS))
    ]
    return np.where(tallies[..., N, None] > 1e-9, np.stack(ends, axis=-1), float(side > 0))


def _allowed(slope: Floats, offset: Floats) -> tuple[Floats, Floats]:
    """The bottom's means at which the top's lies in [0, 1] too."""
    return np.clip(-offset / slope, 0, 1), np.clip((1 - offset) / slope, 0, 1)


def _mixture(logs: Floats, n: Floats, side: int, at: Floats) -> tuple[Floats, Floats]:
    """The log wealth of one side's bets together against a mean, and its slope there."""
    growth = 1 + at[:, None] * sufficient_statistics.STAKES[side]
    terms = logs - n[:, None] * np.log(growth)
    top = terms.max(axis=1, initial=_LOG_IDLE)
    parts = np.exp(terms - top[:, None])
    total = parts.sum(axis=1) + np.exp(_LOG_IDLE - top)
    return top + np.log(total), -n * ((parts / growth) @ sufficient_statistics.STAKES[side]) / total
