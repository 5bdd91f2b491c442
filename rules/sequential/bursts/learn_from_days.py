"""Learns each accumulator's burst profile from its healthy days. `learnt_profile` defines the terms."""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_ends, run_starts
from rules.sequential.bursts.daily_summaries import Summaries
from rules.sequential.bursts.learnt_profile import (
    DAYS,
    RUNS,
    TRAFFIC_SCALE,
    Profile,
    burst_growth,
    share_of_clumps,
)

_FEW_DAYS = 2
_MOST_FROM_ONE_DAY = 3.0  # standard errors, so that no single day can show an accumulator to be bursty
_SIGNIFICANT = 3.0  # standard errors of the dispersion within days
_SIGNIFICANT_BETWEEN_DAYS = 4.0  # this statistic is skewed, so it needs more
_OUTLIER = 1.5  # the worst day counts for at most this many times the second worst


def learn(rows: Summaries) -> tuple[Ints, Profile]:
    """Returns the accumulators and their profiles. `rows` must be sorted by accumulator and day.

    An extra, empty profile comes last, so that the index -1 can stand for an unknown accumulator.
    """
    ends = np.flatnonzero(run_ends(run_starts(rows["line"]))) + 1
    lengths = np.append(np.diff(ends, prepend=0), 0)
    # Most accumulators may have only a day or two. They get a narrower table, so that less of it is padding.
    widths = np.minimum(np.where(lengths > _FEW_DAYS, DAYS, _FEW_DAYS + RUNS[-1]), max(lengths.max(), 2))
    padded, parts = np.append(rows, np.zeros(1, rows.dtype)), []
    for width in np.unique(widths):
        some, age = np.flatnonzero(widths == width)[:, None], np.arange(width)
        index = np.where(age < lengths[some], np.append(ends, 0)[some] - 1 - age, -1)
        parts.append(_profiles(padded.take(index)))
    joined = Profile._make(map(np.concatenate, zip(*parts, strict=True)))
    return rows["line"][ends - 1], joined.take(np.argsort(np.argsort(widths, kind="stable")))


def _profiles(days: Summaries) -> Profile:
    """Compute one profile from each row of `days`, which has the axes (accumulator, day).

    Each row has its newest day first, and is padded at the end with empty summaries.
    """
    count, events = (days["n"] > 0).sum(axis=1), days["n"].sum(axis=1)
    divisor = np.maximum(events, 1e-12)
    variance = days["variance"].sum(axis=1) / divisor
    squared_sizes = np.column_stack([days["squared_sizes"].sum(axis=1), (days["n"] ** 2).sum(axis=1)])
    sizes = squared_sizes / divisor[:, None]  # of the interval in which the average event lies
    within, bursty = _dispersion_within_days(days, count)
    between = _between_days(days, variance)
    any_bursts = bursty[:, -1] | between.significant
    # The dispersion between days is a poor estimate when days are few, so the dispersion at 20 minutes is
    # used as its minimum. That scale is short enough to be little inflated by a daily cycle, which cancels
    # over a whole day.
    usual, every_day = (
        np.where(any_bursts, np.maximum(dispersion, within[:, 1]), 1)
        for dispersion in (between.usual_dispersion, between.dispersion)
    )

    bursts = days["burst"].astype(float) * bursty[:, None, None]
    bursts *= burst_growth(share_of_clumps(within)[:, None], _since_grown(days, sizes)[..., None])[:, :, None]
    ranked = -np.sort(-bursts, axis=1)
    worst = np.minimum(ranked[:, 0], _OUTLIER * ranked[:, 1])
    typical = np.minimum(ranked[np.arange(len(days)), count // 2], worst)
    mean = days["hits"].sum(axis=1) / divisor
    run_rises, run_sizes = _largest_runs(days["hits"] - mean[:, None] * days["n"], days["n"])
    return Profile(
        days=count.astype(float),
        events=events,
        bursty=any_bursts,
        mean=mean,
        variance=variance,
        sizes=np.maximum(sizes, 1e-9),
        dispersion=np.column_stack([within, usual]),
        day_dispersion=every_day,
        daily_change=between.deviation,
        typical=typical,
        worst=worst,
        largest=ranked[:, 0],
        run_rises=run_rises * any_bursts[:, None, None],
        run_sizes=run_sizes,
    )


def _since_grown(days: Summaries, sizes: Floats) -> Floats:
    """By accumulator and day, the factor by which the usual traffic exceeds that day's, and at least 1.

    The caller uses it to scale old bursts up when traffic has grown. A day that was quieter than the median
    day gets the median day's factor, so that one clump on a very quiet day is not magnified.
    """
    traffic = days["squared_sizes"][..., TRAFFIC_SCALE] / np.maximum(days["n"], 1e-12)
    median = -np.sort(-traffic, axis=1)[np.arange(len(days)), (days["n"] > 0).sum(axis=1) // 2]
    grown: Floats = sizes[:, TRAFFIC_SCALE, None] / np.maximum(np.maximum(traffic, median[:, None]), 1e-9)
    return np.maximum(grown, 1)


def _largest_runs(deviation: Floats, n: Floats) -> tuple[Floats, Floats]:
    """Find the runs of consecutive days that deviate most from the mean, for each length in `RUNS`.

    The arguments have the axes (accumulator, day). Returns each run's total deviation and its number of
    events, both with the axes (accumulator, direction, run length).
    """
    totals = np.pad(np.cumsum([deviation, n], axis=-1), ((0, 0), (0, 0), (1, 0)))
    ends = np.arange(1, totals.shape[-1])
    sums, sizes = totals[..., None, ends] - totals[..., np.maximum(ends - np.array(RUNS)[:, None], 0)]
    signed = np.stack([sums, -sums], axis=1)
    largest = signed.argmax(axis=-1, keepdims=True)
    return signed.max(axis=-1), np.take_along_axis(sizes[:, None], largest, axis=-1)[..., 0]


def _cautious_sum(by_age: Floats) -> Floats:
    """Sum a test statistic over days, while limiting what the newest day can add.

    Axis 1 of `by_age` is the day, newest first. The newest day is capped at the highest earlier value, or at
    0 if that is higher. That day may hold the start of a regression. If it alone could make the accumulator
    count as bursty, the resulting allowance would delay the proof.
    """
    newest, earlier = by_age[:, 0], by_age[:, 1:]
    total: Floats = np.minimum(newest, earlier.max(axis=1, initial=0)) + earlier.sum(axis=1)
    return total


def _dispersion_within_days(days: Summaries, count: Ints) -> tuple[Floats, Mask]:
    """Returns the dispersion by accumulator and time scale, and a mask of where it shows bursts.

    A time scale shows bursts if the dispersion is significantly above 1 there or at any shorter scale.
    Elsewhere the dispersion is returned as 1. `count` is each accumulator's number of days.
    """
    z_scores = days["covariance"] / np.sqrt(np.maximum(days["covariance_noise"], 1e-12))
    z_scores = np.clip(z_scores, -_MOST_FROM_ONE_DAY, _MOST_FROM_ONE_DAY)
    combined = _cautious_sum(z_scores) / np.sqrt(np.maximum(count, 1))[:, None]
    bursty = np.logical_or.accumulate(combined > _SIGNIFICANT, axis=1)
    spread = np.sort(days["covariance"] + days["variance"][..., None], axis=1)
    spread[:, -1] = np.minimum(spread[:, -1], _OUTLIER**2 * spread[:, -2])
    expected = days["expected_spread"].sum(axis=1)
    # Where all of a day's events share one interval, that time scale gives no information.
    measured = bursty & (expected > 0.1 * days["variance"].sum(axis=1)[:, None])
    return np.where(measured, np.maximum(spread.sum(axis=1) / np.maximum(expected, 1e-12), 1), 1), bursty


class _BetweenDays(NamedTuple):
    """How much days differ, from the changes between successive ones (von Neumann, 1941)."""

    dispersion: Floats
    significant: Mask
    usual_dispersion: Floats
    """The dispersion with the two largest changes capped at the third, to ignore a shift or one odd day."""
    deviation: Floats
    """The standard deviation of a day's mean, from the mean absolute change."""


def _between_days(days: Summaries, variance: Floats) -> _BetweenDays:
    n = np.maximum(days["n"], 1e-12)
    paired = (days["n"][:, 1:] > 0) & (days["n"][:, :-1] > 0)
    pairs = paired.sum(axis=1)
    change = np.diff(days["hits"] / n, axis=1) * paired
    weight = paired / (1 / n[:, 1:] + 1 / n[:, :-1])
    # Among independent events, each of these is the square of a standard normal value.
    by_age = change**2 * weight / np.maximum(variance, 1e-12)[:, None]
    squares = np.sort(by_age, axis=1)
    third_largest = squares[:, -3:][:, :1] * (pairs > 2)[:, None]
    dispersion = squares.sum(axis=1) / np.maximum(pairs, 1)
    margin = _SIGNIFICANT_BETWEEN_DAYS * np.sqrt(3 / np.maximum(pairs, 1))
    # The mean absolute difference of two normal values is 2 / sqrt(pi) standard deviations.
    mean_change = (np.abs(change) * weight).sum(axis=1) / np.maximum(weight.sum(axis=1), 1e-12)
    return _BetweenDays(
        dispersion,
        significant=(pairs > 2) & (_cautious_sum(by_age) / np.maximum(pairs, 1) > 1 + margin),
        usual_dispersion=np.minimum(squares, third_largest).sum(axis=1) / np.maximum(pairs, 1),
        deviation=mean_change * np.sqrt(np.pi) / 2,
    )
