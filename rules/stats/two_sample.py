"""A two-sample e-value: evidence on how far one group's mean, the top, lies above another's, the bottom.

The e-process of `e_values` that bets upward on the top is multiplied by the one that bets downward on the
bottom, which is valid because they see different events. The null hypothesis, that the means are at most some
distance apart, is composite. Its e-value is therefore the minimum of that product over all the pairs of means
that it allows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.e_values import LOG_UNIFORM_WEIGHTS, confidence_bound, log_e_values
from rules.stats.numerics import bernoulli_divergence, strictly_inside
from rules.stats.sufficient_statistics import COUNTS, FRACTIONS, SUM, N, log_payoffs
from rules.stats.unit_interval_scale import Scale

# The weight of the betting fraction 0, whose e-value is always 1, in each group's average. Without it, a
# large group's e-value would fall towards 0 at means far from its own, and the minimum would be found there.
_NO_BET = 0.15
_LOG_NO_BET, _LOG_BET = math.log(_NO_BET), math.log(1 - _NO_BET)
_MAX_LOG_RATIO = math.log(1e9)  # a larger ratio is treated as infinite
# The parts of the rejection threshold that one of two groups may supply. They are spaced most closely near 0
# and 1, where a bound changes fastest.
_SPLITS = np.sin(np.linspace(0, np.pi / 2, 25)[1:]) ** 2
# The rows of an array of tangents: the bottom group's mean, and the log e-value and its slope there.
_AT, _VALUE, _SLOPE = range(3)


class Contrast(NamedTuple):
    """How two means on [0, 1] are compared.

    Their *distance* is their difference, or with `ratio` the log of their ratio in the original unit. The
    *figure* is what users see: the difference or the ratio, in the original unit.
    """

    scale: Scale
    ratio: bool

    def distance(self, top: Floats, bottom: Floats) -> Floats:
        """The difference or the log ratio of scaled means, element by element."""
        if not self.ratio:
            return top - bottom
        log_top, log_bottom = (np.log(np.maximum(self.scale.unscaled(x), 1e-200)) for x in (top, bottom))
        log_ratio: Floats = np.clip(log_top - log_bottom, -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        return log_ratio

    def from_figure(self, figure: Floats) -> Floats:
        """Convert a difference or a ratio in the original unit, such as a limit, to a distance."""
        if self.ratio:
            return np.clip(np.log(np.maximum(figure, 1e-200)), -_MAX_LOG_RATIO, _MAX_LOG_RATIO)
        return np.clip(figure / (self.scale.high - self.scale.low), -1, 1)

    def figure(self, distance: Floats) -> Floats:
        """The inverse of `from_figure`. A log ratio that was clipped becomes a ratio of 0 or infinity."""
        if self.ratio:
            ratio = np.where(distance <= -_MAX_LOG_RATIO, 0, np.exp(distance))
            return np.where(distance >= _MAX_LOG_RATIO, np.inf, ratio)
        return distance * (self.scale.high - self.scale.low) + 0.0  # adding 0.0 turns -0.0 into 0.0

    def linear_form(self, distance: Floats, bottom: Floats | None = None) -> tuple[Floats, Floats]:
        """The slope and offset for which means at this distance satisfy top = slope x bottom + offset.

        Where those means lie on a curve, a subclass gives its tangent at `bottom`.
        """
        if not self.ratio:
            return np.ones_like(distance), distance
        # With the ratio r, solve low + width x top = r (low + width x bottom) for top.
        return np.exp(distance), np.expm1(distance) * self.scale.low / (self.scale.high - self.scale.low)

    def around(self, centre: Floats, distance: Floats) -> tuple[Floats, Floats]:
        """A top and a bottom mean at this distance, with their midpoint as near `centre` as [0, 1] allows."""
        slope, offset = self.linear_form(distance)
        # Solve (top + bottom) / 2 = centre, where top = slope x bottom + offset.
        bottom = np.clip((2 * centre - offset) / (1 + slope), *_bottom_range(slope, offset))
        return np.clip(slope * bottom + offset, 0, 1), bottom

    def log_e_value(self, top: Floats, bottom: Floats, distance: Floats, negligible: Floats) -> Floats:
        """For each pair of groups, the log e-value against "their means are at most `distance` apart".

        `top` and `bottom` are statistics of shape (pair, column), and the rest have one entry for each pair.
        To save work, a result below `negligible` may be returned as minus infinity.

        The minimum lies where the means are exactly `distance` apart, so it is a search over the bottom mean.

        In each pair, at least one of the two groups must have values.
        """
        slope, offset = self.linear_form(distance)
        top_payoffs, bottom_payoffs = weighted_payoffs(top, 1), weighted_payoffs(bottom, -1)

        def tangent(pairs: Ints, bottom_mean: Floats) -> Floats:
            """The log of the product of both groups' e-values, and its slope, at these bottom means."""
            top_mean = np.clip(slope[pairs] * bottom_mean + offset[pairs], 0, 1)
            up, up_slope = averaged_e_value(top_payoffs[pairs], top[pairs, N], 1, top_mean)
            down, down_slope = averaged_e_value(bottom_payoffs[pairs], bottom[pairs, N], -1, bottom_mean)
            return np.array([bottom_mean, up + down, slope[pairs] * up_slope + down_slope])

        # Start from the least-squares fit of the bottom mean under the null.
        pooled_sum = slope * (top[:, SUM] - offset * top[:, N]) + bottom[:, SUM]
        guess = pooled_sum / (slope**2 * top[:, N] + bottom[:, N])
        return _convex_minimum(tangent, guess, *_bottom_range(slope, offset), negligible)

    def growth_needed(self, top: Floats, bottom: Floats, distance: Floats, log_alpha: Floats) -> Floats:
        """By what factor both groups must grow, with events like those so far, to reject this distance.

        It is infinite if no growth would do. The axes are those of `log_e_value`.
        """
        smaller = np.minimum(top[:, N], bottom[:, N])
        apart = np.flatnonzero((smaller > 0) & (self.distance(mean(top), mean(bottom)) > distance))
        # Measure the growth rate on a huge sample, where the weights of the fractions no longer matter.
        boost = 1e8 / smaller[apart, None]
        boosted = top[apart] * boost, bottom[apart] * boost
        # `rate` is then the log e-value that each further copy of the present sample adds.
        rate = self.log_e_value(*boosted, distance[apart], np.zeros(len(apart))) / boost[:, 0]
        # On a real sample, each group's best fraction must also make up for its own weight in the average.
        # Its neighbours on the grid add a little, which the last term allows for.
        log_threshold = -log_alpha[apart] - 2 * (_LOG_BET + LOG_UNIFORM_WEIGHTS.mean()) - 1
        factor = np.full(len(top), np.inf)
        factor[apart] = np.where(rate > 0, log_threshold / np.maximum(rate, 1e-300), np.inf)
        return factor

    def lower_bound(self, top_lower: Floats, bottom_upper: Floats) -> Floats:
        """A lower confidence bound on the distance, from each group's `split_bounds` along the last axis.

        If the top group supplies a small part of the rejection threshold, the bottom one must supply a large
        part, so the splits are paired in reverse order. Each pairing gives a distance, and the bound is the
        least of them.
        """
        least: Floats = self.distance(top_lower, bottom_upper[..., ::-1]).min(axis=-1)
        return least

    def own_error(self, stats: Floats, log_alpha: Floats) -> Floats:
        """The uncertainty that this group adds to a difference, however large the other group grows.

        That is the larger distance from its mean to its two bounds, in the original unit. The bounds are
        those of the last split, in which this group supplies the whole rejection threshold.
        """
        ends = (split_bounds(stats, log_alpha, side)[..., -1] for side in (1, -1))
        return self.figure(np.maximum(*(np.abs(self.distance(end, mean(stats))) for end in ends)))


def mean(stats: Floats) -> Floats:
    """The sample mean on [0, 1], or 0 where there are no values."""
    return np.clip(stats[..., SUM] / np.maximum(stats[..., N], 1e-9), 0, 1)


def max_log_e_value(groups: Floats, side: int, null_mean: Floats) -> Floats:
    """For each row, a cheap upper bound on the log e-value of any of its groups, at any betting fraction.

    `groups` holds statistics with the axes (row, group, column), and `null_mean` has one entry for each row.
    Only a group whose mean lies beyond the null mean on this side can have a log e-value above 0.
    """
    means, null_mean = mean(groups), strictly_inside(null_mean)
    row, group = np.nonzero((side * (means - null_mean[:, None]) > 0) & (groups[..., N] > 0))
    if groups.shape[-1] > COUNTS:
        by_group = log_e_values(groups[row, group], side, null_mean[row]).max(axis=-1)
    else:  # for values of 0 or 1, no fraction beats the maximised likelihood ratio
        rate = strictly_inside(means[row, group])
        by_group = groups[row, group, N] * bernoulli_divergence(rate, null_mean[row])
    highest = np.zeros(len(groups))
    np.maximum.at(highest, row, by_group)
    return highest


def split_bounds(stats: Floats, log_alpha: Floats, side: int) -> Floats:
    """One group's upper (side +1) or lower (-1) confidence bounds, with a new last axis for `_SPLITS`.

    Two groups reject a pair of means when their log e-values add up to -log_alpha. Each bound assumes that
    this group supplies one part of that. `_SPLITS` leaves out 0, so two groups' parts that are paired in
    reverse order add up to a little over 1, and cover every split between those that are tried. An upper
    bound comes from betting that the mean is lower. A group with no values gets the end of the range.

    `log_alpha` broadcasts against the leading axes of `stats`.
    """
    # A group's log e-value is never below `_LOG_NO_BET`, so only the rest of the threshold is split.
    log_thresholds = _LOG_NO_BET + _SPLITS * (-log_alpha[..., None] - 2 * _LOG_NO_BET)
    # Reaching a threshold is a one-sample test at alpha = 1 / threshold, times the weight of all the bets.
    bounds = [confidence_bound(stats, _LOG_BET - log_thresholds[..., i], side) for i in range(len(_SPLITS))]
    return np.where(stats[..., N, None] > 1e-9, np.stack(bounds, axis=-1), float(side > 0))


def _bottom_range(slope: Floats, offset: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest bottom mean for which the top mean, slope x bottom + offset, is in [0, 1]."""
    return np.clip(-offset / slope, 0, 1), np.clip((1 - offset) / slope, 0, 1)


def weighted_payoffs(stats: Floats, side: int) -> Floats:
    """By row and fraction, the log payoff plus the log weight of the fraction; for `averaged_e_value`."""
    payoffs: Floats = log_payoffs(stats, side) + LOG_UNIFORM_WEIGHTS + _LOG_BET
    return payoffs


def averaged_e_value(payoffs: Floats, n: Floats, side: int, null_mean: Floats) -> tuple[Floats, Floats]:
    """For each row, a group's log e-value averaged over fractions, and its derivative in the null mean.

    `payoffs` is the result of `weighted_payoffs`, and `n` is each row's count. The average includes the
    fraction 0, which adds the constant `_NO_BET`.
    """
    expected_payoff = 1 + null_mean[:, None] * FRACTIONS[side]
    terms = payoffs - n[:, None] * np.log(expected_payoff)
    largest = terms.max(axis=1, initial=_LOG_NO_BET)  # factored out, so that nothing overflows
    scaled = np.exp(terms - largest[:, None])
    total = scaled.sum(axis=1) + np.exp(_LOG_NO_BET - largest)
    # A term's derivative in the null mean m is -n k / (1 + km). They are averaged by their shares of the sum.
    derivative = -n * ((scaled / expected_payoff) @ FRACTIONS[side]) / total
    return largest + np.log(total), derivative


def _convex_minimum(
    tangent: Callable[[Ints, Floats], Floats], guess: Floats, low: Floats, high: Floats, negligible: Floats
) -> Floats:
    """A close lower bound on the minimum of each of many convex functions, between `low` and `high`.

    `tangent(functions, at)` gives the rows `_AT`, `_VALUE` and `_SLOPE` for the chosen functions. Tangents on
    either side of a minimum cross below it, so their crossing never overstates it, and is where the next
    tangent is taken. A function with a value below `negligible` gets minus infinity.
    """
    minimum = np.full(len(guess), -np.inf)
    # Bracket each minimum between the guess and the end of the range that lies downhill from it.
    first = tangent(np.arange(len(guess)), np.clip(guess, low, high))
    active = np.flatnonzero(first[_VALUE] >= negligible)
    first, rising = first[:, active], first[_SLOPE, active] > 0
    end = tangent(active, np.where(rising, low[active], high[active]))
    left, right = np.where(rising, end, first), np.where(rising, first, end)
    for _ in range(80):
        lowest_seen = np.minimum(left[_VALUE], right[_VALUE])
        bracketed = (left[_SLOPE] < 0) & (right[_SLOPE] > 0)
        width = right[_AT] - left[_AT]
        # The two tangents cross `step` to the right of `left`. Unless they slope towards each other, the
        # minimum lies at an end.
        gap_at_left = left[_VALUE] - right[_VALUE] + right[_SLOPE] * width
        step = np.clip(gap_at_left / np.where(bracketed, right[_SLOPE] - left[_SLOPE], 1), 0, width)
        at_crossing = left[_VALUE] + left[_SLOPE] * step
        lower_bound = np.where(bracketed, np.minimum(at_crossing, lowest_seen), lowest_seen)
        matters = lowest_seen >= negligible[active]
        minimum[active] = np.where(matters, lower_bound, -np.inf)
        # The minimum lies between `lower_bound` and `lowest_seen`. Narrow the bracket until they are close.
        inexact = matters & (lowest_seen - lower_bound > 0.01 + 1e-3 * np.abs(lowest_seen))
        if not inexact.any():
            break
        active, left, right = active[inexact], left[:, inexact], right[:, inexact]
        new = tangent(active, left[_AT] + step[inexact])
        left, right = np.where(new[_SLOPE] > 0, left, new), np.where(new[_SLOPE] > 0, new, right)
    return minimum
