"""The noise in a mean of dependent readings, by the method of batch means."""

import numpy as np

from rules.core.frame import Floats

_FEWEST_PAIRS = 8
_WALK = 2.5
"""With n batches, a correlation of 1 - _WALK / n gives about the error of a random walk, the worst case."""


def long_run_variance(batches: Floats) -> Floats:
    """For each row of batch means, the v for which a mean of k neighbours has a variance of v / k.

    A row's length must be even. Quick noise can hide slow noise, so pairs of batches are tried too.
    """
    variance = _autoregressive(batches)
    if batches.shape[1] < 2 * _FEWEST_PAIRS:
        return variance
    return np.maximum(variance, 2 * _autoregressive((batches[:, ::2] + batches[:, 1::2]) / 2))


def _autoregressive(batches: Floats) -> Floats:
    """The noise is what a straight line leaves over, and its dependence is modelled as AR(1)."""
    n = batches.shape[1]
    time = np.arange(n) - (n - 1) / 2
    centred = batches - batches.mean(axis=1, keepdims=True)
    noise = centred - np.outer(np.einsum("ij,j->i", centred, time) / (time @ time), time)
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", noise, noise)
        sampled = np.nan_to_num(np.einsum("ij,ij->i", noise[:, 1:], noise[:, :-1]) / squares)
        innovations = squares / (n - 2) * (1 - np.maximum(sampled, 0) ** 2)
        # The sample correlation of detrended values is too low by about (2 + 4r) / n.
        correlation = np.clip(sampled + (2 + 4 * sampled) / n, 0, 1 - _WALK / n)
        variance: Floats = innovations / (1 - correlation) ** 2
    return variance
