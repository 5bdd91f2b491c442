"""The alert rules that guardband's detection delay is compared with, on a stream of 0s and 1s."""

import numpy as np

LIMIT, HEALTHY, PER_MINUTE = 0.02, 0.015, 20
MONTH = 30 * 1440  # minutes
BUDGET = 0.01

# Long window, short window (minutes) and burn rate of the usual multi-window SLO alerts.
BURN_RATES = ((60, 5, 14.4), (360, 30, 6), (4320, 360, 1))


def bad_events(rng, rate, events):
    """The positions of the bad ones among so many events."""
    positions = np.cumsum(rng.geometric(rate, int(events * rate * 1.1) + 200)) - 1
    return positions[positions < events]


def cusum(positions, rate):
    """The CUSUM of the likelihood ratio of `rate` to the limit, just after each bad event."""
    up, down = np.log(rate / LIMIT), np.log((1 - rate) / (1 - LIMIT))
    before = np.arange(len(positions))
    walk = (positions - before) * down + before * up
    return walk + up - np.minimum(np.minimum.accumulate(walk), 0)


def in_window(per_minute, minutes):
    """The bad events in the last so many minutes, at the end of each minute."""
    total = np.cumsum(per_minute)
    total[minutes:] -= total[:-minutes].copy()
    return total


def by_minute(positions, minutes):
    return np.bincount(positions // PER_MINUTE, minlength=minutes)


def threshold_rule(per_minute):
    return in_window(per_minute, 60) > LIMIT * 60 * PER_MINUTE


def z_test_rule(per_minute):
    n = 60 * PER_MINUTE
    return in_window(per_minute, 60) > LIMIT * n + 2.326 * np.sqrt(n * LIMIT * (1 - LIMIT))


def burn_rate_rule(per_minute):
    def burning(minutes, rate):
        return in_window(per_minute, minutes) > rate * LIMIT * minutes * PER_MINUTE

    return np.any([burning(long, rate) & burning(short, rate) for long, short, rate in BURN_RATES], axis=0)


def tune(rng, months, rates, windows):
    """The thresholds that 1% of months at the limit pass: for each rate's CUSUM, and for each window."""
    peaks = []
    for _ in range(months):
        positions = bad_events(rng, LIMIT, MONTH * PER_MINUTE)
        counts = by_minute(positions, MONTH)
        peaks.append(
            [cusum(positions, rate).max() for rate in rates] + [in_window(counts, w).max() for w in windows]
        )
    levels = np.quantile(peaks, 1 - BUDGET, axis=0, method="higher")
    return dict(zip(rates, levels, strict=False)), dict(zip(windows, levels[len(rates) :], strict=True))
