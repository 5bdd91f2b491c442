"""Small numerical functions that scipy also has.

`replay` needs them, and importing `scipy.special` or `scipy.optimize` would add several tenths of a second
to every run. The tests compare them with scipy's.
"""

import math

import numpy as np

from rules.core.frame import Floats

# A table of z, and of -log P(Z > z) for a standard normal Z.
_DEVIATES = np.linspace(0, 6, 601) ** 2
_MINUS_LOG_TAILS = np.array([-math.log(math.erfc(z / math.sqrt(2)) / 2) for z in _DEVIATES])


def logsumexp(logs: Floats) -> Floats:
    """log(sum(exp(logs))) along the last axis, without overflow. An empty sum gives minus infinity."""
    largest = np.max(logs, axis=-1, initial=-1e300, keepdims=True)
    with np.errstate(divide="ignore"):
        shifted = logs - largest
        total: Floats = np.log(np.exp(shifted, out=shifted).sum(axis=-1)) + largest[..., 0]
    return total


def expit(log_odds: Floats) -> Floats:
    """The probability that has these log odds."""
    probability: Floats = 1 / (1 + np.exp(-log_odds))
    return probability


def strictly_inside(rate: Floats) -> Floats:
    """Rates clipped to the open interval (0, 1), so that the logs of both p and 1 - p are finite."""
    return np.clip(rate, 1e-300, 1 - 1e-16)


def rel_entr(x: Floats, y: Floats) -> Floats:
    """One term of a relative entropy: x log(x / y), for x of at least 0 and y above 0. It is 0 where x is."""
    found: Floats = x * np.log(np.where(x > 0, x / y, 1))
    return found


def bernoulli_divergence(p: Floats, q: Floats) -> Floats:
    """The Kullback-Leibler divergence of a rate p from a rate q, which must lie strictly between 0 and 1.

    n times this is the log-likelihood ratio of p against q, for n events whose observed rate is p.
    """
    return rel_entr(p, q) + rel_entr(1 - p, 1 - q)


def half_squared_deviate(log_tail: Floats | float) -> Floats:
    """z²/2, where a standard normal value exceeds z with the probability exp(`log_tail`).

    That is the critical value of a one-sided log-likelihood ratio. It is read from a table, which covers a
    `log_tail` from about -650 to log(1/2). Outside that, it is the table's nearest end.
    """
    return np.asarray(np.interp(np.negative(log_tail), _MINUS_LOG_TAILS, _DEVIATES**2 / 2))


def isotonic(x: Floats, y: Floats) -> Floats:
    """The monotone least-squares fit of y to x, by pooling adjacent violators.

    It rises if y is positively correlated with the rank of x, and otherwise falls. The result has two rows,
    with a column for each pooled block: the block's mean x, and its mean y.

    `x` and `y` must be finite, of equal length and not empty. They need not be sorted.
    """
    levels, index, counts = np.unique(x, return_inverse=True, return_counts=True)
    rank = np.cumsum(counts)[index] - counts[index] / 2
    direction = 1 if (rank - rank.mean()) @ y >= 0 else -1  # a falling fit is a rising fit to -y
    blocks: list[tuple[float, float, float]] = []  # each holds a count, a sum of x and a sum of y
    for n, sum_x, sum_y in zip(counts, levels * counts, np.bincount(index, direction * y), strict=True):
        while blocks and blocks[-1][2] / blocks[-1][0] > sum_y / n:  # pool while the last mean is higher
            n, sum_x, sum_y = (a + b for a, b in zip(blocks.pop(), (n, sum_x, sum_y), strict=True))
        blocks.append((n, sum_x, sum_y))
    sizes, sums_x, sums_y = np.array(blocks).T
    return np.array([sums_x / sizes, direction * sums_y / sizes])
