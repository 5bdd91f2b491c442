"""When an excess has lasted too long to be a burst. It is then a violation whatever the allowance.

This also bounds what the allowance can learn: a regression that comes and goes may pass for bursts at first,
but not once it has held the average of several weeks beyond the limit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.sequential.bursts.daily_summaries import mean_of

_IN_A_ROW = {3: 2.0, 6: 0.5}
"""Maps k to s: an excess has lasted if k days in a row are each s standard deviations beyond the limit."""
_ON_AVERAGE = {14: 3.0, 28: 1.5}
"""Maps k to s: an excess has lasted if the mean of k days is s standard errors beyond the limit.

Each k is a whole number of weeks, so that a weekly cycle cancels.
"""
_WEEK = 7

RECENT_DAYS = max(*_IN_A_ROW, *_ON_AVERAGE)


class RecentDays(NamedTuple):
    """Daily sums with the axes (age, series, slot), newest first. A missing day has no events."""

    n: Floats
    hits: Floats
    variance: Floats


def lasting_bounds(
    days: RecentDays, timeless: Floats, daily_change: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield lower and upper bounds on the recent means, once for each rule in `_IN_A_ROW` and `_ON_AVERAGE`.

    The bounds have the axes (period, series, slot), where a period is one day or the average of many. An
    excess has lasted if, for any one rule, the bounds of all its periods lie beyond the limit. `timeless`
    holds the count and the sum of the values that have no time, such as a baseline's.
    """

    def mean(n: Floats, hits: Floats) -> Floats:
        return mean_of(n + timeless[..., 0], hits + timeless[..., 1])

    for count, deviations in _IN_A_ROW.items():
        n, hits, variance = (column[:count] for column in days)
        each, error = mean(n, hits), np.sqrt(variance) / np.maximum(n, 1e-9)
        # Cap the margin for variation between days, so that a rate of 1.5 times its limit always clears it.
        clear = np.minimum(each, 1 - each) / 3
        margin = np.maximum(np.minimum(deviations * daily_change, clear), deviations * error)
        margin /= np.sqrt(min(n.shape[-1], 2))
        yield each - margin, each + margin
    for count, errors in _ON_AVERAGE.items():
        complete = RecentDays._make(column[:count] * (days.n[count - 1] > 0) for column in days)
        overall = mean(complete.n.sum(axis=0), complete.hits.sum(axis=0))[None]
        margin = errors * _standard_error(complete)
        yield overall - margin, overall + margin


def _standard_error(days: RecentDays) -> Floats:
    """The standard error of the mean over all the days, estimated from how much the days differ.

    To discount a weekly cycle, it uses the differences between days a week apart if they give a smaller
    result. It is never below the standard error of independent events.
    """
    count, events = len(days.n), np.maximum(days.n.sum(axis=0), 1e-9)
    residual = days.hits - days.n * days.hits.sum(axis=0) / events
    between_days = count * residual.var(axis=0, ddof=1)
    between_weeks = count * ((residual[_WEEK:] - residual[:-_WEEK]) ** 2).mean(axis=0) / 2
    variance = np.maximum(np.minimum(between_days, between_weeks), days.variance.sum(axis=0))
    error: Floats = np.sqrt(variance) / events
    return error
