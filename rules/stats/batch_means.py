"""The variance of a mean of autocorrelated readings, by the method of batch means.

See Schmeiser (1982), "Batch size effects in the analysis of simulation output", Operations Research 30(3).
"""

import numpy as np

from rules.core.frame import Floats

_FEWEST_PAIRS = 8  # of batches, for a second estimate from their means
_RANDOM_WALK = 2.5
"""With n batches, a correlation of 1 - _RANDOM_WALK / n acts like a random walk, the worst case."""


def long_run_variance(batches: Floats) -> Floats:
    """For each series, the v such that a mean of k consecutive batches has a variance of about v / k.

    `batches` holds batch means, with the axes (series, batch) and an even number of batches. Fast noise can
    hide slow noise, so the estimate is repeated on pairs of batches, and the larger result is returned.

    There must be at least four batches, in order of time.
    """
    variance = _autoregressive(batches)
    if batches.shape[1] < 2 * _FEWEST_PAIRS:
        return variance
    pair_means = (batches[:, ::2] + batches[:, 1::2]) / 2
    return np.maximum(variance, 2 * _autoregressive(pair_means))  # k batches make only k / 2 pairs


def _autoregressive(batches: Floats) -> Floats:
    """The long-run variance of each row, from an AR(1) model of its residuals around a linear trend.

    With the lag-one correlation r, that is the variance of the innovations over (1 - r)². The trend is
    removed first, so that a steady rise does not count as noise.
    """
    n = batches.shape[1]
    time = np.arange(n) - (n - 1) / 2
    centred = batches - batches.mean(axis=1, keepdims=True)
    trend = np.einsum("ij,j->i", centred, time) / (time @ time)  # each row's least-squares slope
    residuals = centred - np.outer(trend, time)
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", residuals, residuals)
        lag1 = np.nan_to_num(np.einsum("ij,ij->i", residuals[:, 1:], residuals[:, :-1]) / squares)
        # The residuals' variance, with two degrees of freedom spent on the trend, times 1 - r².
        innovations = squares / (n - 2) * (1 - np.maximum(lag1, 0) ** 2)
        # The sample correlation of detrended values is too low by about (2 + 4r) / n.
        correlation = np.clip(lag1 + (2 + 4 * lag1) / n, 0, 1 - _RANDOM_WALK / n)
        variance: Floats = innovations / (1 - correlation) ** 2
    return variance
