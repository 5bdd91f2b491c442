"""E-values and confidence sequences for the mean of values in [0, 1], by betting.

The null hypothesis is that the true mean is at most m (side +1) or at least m (side -1). For a betting
fraction k with the side's sign, the product of (1 + kx) / (1 + km) over the values x is a test
supermartingale under the null. By Ville's inequality it ever reaches 1 / alpha with probability at most
alpha, however often it is looked at. A weighted average over a grid of fractions keeps that property. The
means that have not been rejected form a confidence sequence.

*Evidence* here is log(alpha x e-value), so that evidence of 0 or more rejects the null.

See Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting", Journal of
the Royal Statistical Society B 86(1). Their factor 1 + lambda (x - m) is ours with lambda = k / (1 + km).
"""

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.stats.numerics import logsumexp
from rules.stats.sufficient_statistics import (
    FRACTIONS,
    GRID_SIZE,
    LOG_ODDS,
    SUM,
    N,
    log_payoffs,
    log_payoffs_by_fraction,
)

# The log of each betting fraction's weight in the average.
LOG_UNIFORM_WEIGHTS = np.full(GRID_SIZE, -np.log(GRID_SIZE))
# Most regressions multiply the odds by 1.1 to 20, so for detecting them those fractions weigh four times as
# much as the others.
_PREFERENCE = np.where((LOG_ODDS[1] > np.log(1.1)) & (LOG_ODDS[1] < np.log(20)), 4, 1)
LOG_REGRESSION_WEIGHTS = np.log(_PREFERENCE / _PREFERENCE.sum())


def log_e_values(stats: Floats, side: int, null_mean: Floats | float) -> Floats:
    """The log e-value of each betting fraction k, which becomes the last axis.

    For n values x and the null mean m, it is the sum of log(1 + kx), minus n log(1 + km). `null_mean`
    broadcasts against the leading axes of `stats`.
    """
    cost_per_event = np.log1p(np.multiply.outer(null_mean, FRACTIONS[side]))
    return log_payoffs(stats, side) - stats[..., N, None] * cost_per_event


def cell_log_e_values(stats: Floats, side: int, null_means: Floats, accumulator: Ints) -> Floats:
    """As `log_e_values`, but of shape (fraction, cell), which is the faster layout for many cells.

    `stats` and `accumulator` have one entry for each cell, and `null_means` is indexed by accumulator.
    """
    cost_per_event = np.log1p(np.multiply.outer(FRACTIONS[side], null_means))
    logs: Floats = cost_per_event.take(accumulator, axis=1)
    logs *= -stats[:, N]
    logs += log_payoffs_by_fraction(stats, side)
    return logs


def beyond_null(stats: Floats, log_alpha: Floats, side: int, null_mean: Floats) -> Mask:
    """The spans that have some alpha, and whose sample mean lies beyond the null mean on this side.

    No other span has an e-value above 1. The axes are those of `span_evidence`.
    """
    excess = side * (stats[..., SUM] - null_mean[:, None] * stats[..., N])
    found: Mask = (excess > 0) & (log_alpha > -np.inf)
    return found


def span_evidence(
    stats: Floats, log_alpha: Floats, side: int, null_mean: Floats, log_weights: Floats
) -> Floats:
    """log(alpha x e-value) by look and span, with the e-value averaged over the betting fractions.

    The axes are (look, span, column) for `stats`, (look, span) for `log_alpha`, (look,) for `null_mean` and
    (fraction,) for `log_weights`. To save work, spans that are not `beyond_null` get minus infinity.
    """
    look, span = np.nonzero(beyond_null(stats, log_alpha, side, null_mean))
    logs = cell_log_e_values(stats[look, span], side, null_mean, look)
    logs += log_weights[:, None]
    evidence = np.full(log_alpha.shape, -np.inf)
    evidence[look, span] = log_alpha[look, span] + logsumexp(logs.T)
    return evidence


def furthest_rejected(
    stats: Floats, log_alpha: Floats, side: int, null_mean: Floats, log_weights: Floats
) -> Floats:
    """For each look, the furthest mean on this side that all spans together still reject.

    For side +1 that is a lower confidence bound. The axes are those of `span_evidence`, and `null_mean` must
    be rejected. The result is the mean at which the evidence, summed over spans and fractions, falls to 0.
    That sum is convex in the mean, so Newton's method from `null_mean` never overshoots.

    There must be at least one look.
    """
    fractions, n = FRACTIONS[side], stats[..., N, None]
    weighted_payoffs = log_payoffs(stats, side) + log_alpha[..., None] + log_weights  # look, span, fraction
    mean, active = null_mean.copy(), np.arange(len(null_mean))
    for _ in range(50):
        expected_payoff = 1 + mean[active, None, None] * fractions
        terms = weighted_payoffs[active] - n[active] * np.log(expected_payoff)
        evidence = logsumexp(terms.reshape(len(active), -1))
        # The derivative of a log-sum-exp is the average of its terms' derivatives, weighted by their shares.
        term_weights = np.exp(terms - evidence[:, None, None])
        minus_slope = (term_weights * n[active] * fractions / expected_payoff).sum(axis=(1, 2))
        mean[active] += evidence / minus_slope
        active = active[evidence > 1e-6]
        if not len(active):
            break
    return mean


def confidence_bound(stats: Floats, log_alpha: Floats, side: int) -> Floats:
    """The upper (side +1) or lower (side -1) confidence bound on the mean, from one span.

    `log_alpha` and the result have the leading axes of `stats`. An upper bound comes from betting that the
    mean is lower. Each fraction k gets an equal part of alpha. Its e-value just rejects the mean m for which
    log payoff - n log(1 + km) equals the log threshold. The tightest of those means is the bound.
    """
    log_threshold = -log_alpha[..., None] - LOG_UNIFORM_WEIGHTS
    n = np.maximum(stats[..., N, None], 1e-300)
    with np.errstate(over="ignore"):
        by_fraction = np.expm1((log_payoffs(stats, -side) - log_threshold) / n) / FRACTIONS[-side]
    tightest: Floats = np.clip(by_fraction.min(axis=-1) if side > 0 else by_fraction.max(axis=-1), 0, 1)
    return tightest


def events_to_reject(stats: Floats, log_alpha: Floats, side: int, null_mean: Floats | float) -> Floats:
    """How many events in all would reject the null, if later events are like those in `stats`.

    Each betting fraction's log e-value is taken to go on growing at its average rate so far, and the first to
    reach its threshold decides. The result is infinite if none is growing. The axes are those of
    `confidence_bound`, but here `side` is that of the bet: +1 to show that the mean is above `null_mean`.
    """
    log_threshold = -log_alpha[..., None] - LOG_UNIFORM_WEIGHTS
    with np.errstate(divide="ignore", invalid="ignore"):
        growth_per_event = log_e_values(stats, side, null_mean) / stats[..., N, None]
        by_fraction = np.where(growth_per_event > 1e-15, log_threshold / growth_per_event, np.inf)
    fewest: Floats = np.min(by_fraction, axis=-1)
    return fewest
