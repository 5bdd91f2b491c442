"""Computes the statistics that compare a segment with the other events, for many segments at once.

Values lie in [0, 1], and are treated as binomial with a dispersion (quasi-likelihood). Every statistic is a
log-likelihood ratio, which is 0 unless the segment differs in the bad direction.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rules.core.frame import Floats, Mask
from rules.stats.numerics import bernoulli_divergence, half_squared_deviate

TINY = 1e-12

Link = Callable[[Floats], Floats]
LINKS: tuple[Link, ...] = (
    lambda mean: mean,
    lambda mean: np.log(mean + TINY),
    lambda mean: -np.log1p(TINY - mean),
)
"""The ways in which a rise can be even: by the same amount, by the same factor, or by the same factor in the
share of good events."""


def log_odds(mean: Floats) -> Floats:
    return np.log(mean + TINY) - np.log1p(TINY - mean)


def ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.maximum(bottom, TINY)


def critical(log_level: Floats | float) -> Floats:
    """The critical value: the log-likelihood ratio that chance exceeds with probability exp(`log_level`)."""
    return half_squared_deviate(log_level)


def excess(bad: Floats, weight: Floats, all_bad: Floats, all_weight: Floats, expected: Floats) -> Floats:
    """The evidence that the segment's mean is above `expected`, given the mean of all events."""
    others = all_weight - weight
    mean, rest = ratio(bad, weight), ratio(all_bad - bad, others)
    found = weight * _divergence(mean, expected)
    found += others * _divergence(rest, ratio(all_bad - weight * expected, others))
    return np.where(mean > expected, found, 0.0)


def above_rest(bad: Floats, weight: Floats, all_bad: Floats, all_weight: Floats) -> Floats:
    """The evidence that the segment's mean is above that of the other events."""
    return excess(bad, weight, all_bad, all_weight, ratio(all_bad, all_weight))


def _divergence(mean: Floats, expected: Floats) -> Floats:
    return bernoulli_divergence(np.clip(mean, 0, 1), np.clip(expected, TINY, 1 - TINY))


def limits(mean: Floats, n: Floats, z: Floats | float) -> tuple[Floats, Floats]:
    """Confidence limits for a mean of n coin flips: the wider of Wilson's and the arcsine's, on each side."""
    mean, n = np.clip(mean, 0, 1), np.maximum(n, TINY)
    centre = (mean * n + z**2 / 2) / (n + z**2)
    reach = z * np.sqrt(mean * (1 - mean) * n + z**2 / 4) / (n + z**2)
    angle, turn = np.arcsin(np.sqrt(mean)), z / (2 * np.sqrt(n))
    low, high = (np.sin(np.clip(angle + side * turn, 0, np.pi / 2)) ** 2 for side in (-1, 1))
    return np.clip(np.minimum(centre - reach, low), 0, 1), np.clip(np.maximum(centre + reach, high), 0, 1)


def rose_more(
    own: Floats, own_n: Floats, rest: Floats, rest_n: Floats, z: Floats | float, links: Sequence[Link] = LINKS
) -> Mask:
    """For each link, whether the segment's mean rose more than the rest's did. Rows are periods.

    The four means' limits are combined by the method of variance estimates recovery (Zou and Donner, 2008).
    """
    (own_low, own_high), (rest_low, rest_high) = limits(own, own_n, z), limits(rest, rest_n, z)
    means = np.clip([own[1], rest[0], own[0], rest[1]], 0, 1)
    worst = np.array([own_low[1], rest_low[0], own_high[0], rest_high[1]])
    found = []
    for link in links:
        linked = link(means)
        margin = np.sqrt(np.sum((linked - link(worst)) ** 2, axis=0))
        found.append(linked[0] + linked[1] - linked[2] - linked[3] > margin)
    return np.array(found)
