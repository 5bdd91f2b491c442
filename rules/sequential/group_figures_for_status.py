"""The readings of a group test: the distance between groups over the window, and each group's own figures."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from rules.core.frame import Floats, Ints
from rules.model.evidence import Reading
from rules.model.status_details import Details
from rules.sequential.group_evidence import NO_ACCUMULATOR, GroupTest
from rules.sequential.holds_and_events_needed import SideCheck, decide, more_events, whole_events
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, N, at_worst, events
from rules.stats.two_sample import mean, split_bounds
from rules.wording.unusable_values import unusable_details


class GroupReading(NamedTuple):
    """One series' reading, and by slot each group's accumulator, count, mean and count of unusable values."""

    reading: Reading
    accumulators: list[int]
    n: list[int]
    means: list[float]
    unusable: list[int]

    def with_details(self, **details: Unpack[Details]) -> Reading:
        """The reading with more details. Its warning about unusable values stays last in the summary."""
        own = self.reading.details
        if "summary" in details and "summary" in own:
            own = own | {"summary": f"{details['summary']} {own['summary']}"}
        return replace(self.reading, details=details | own)


def read_groups(test: GroupTest, series: Ints, now: float) -> list[GroupReading]:
    """The reading of each series over its window."""
    found: dict[int, GroupReading] = {}
    start, log_alpha = test.window(series, now)
    for part, accumulators in test.blocks(series):
        sums = test.time_buckets.totals_by_slot(accumulators, start[part])[:, None]
        latest = np.full(len(part), np.inf)
        stats = test.completed(accumulators, sums, latest, test.spans.bucket(start[part, None]))[:, 0]
        since = test.since(series[part], start[part])
        readings = _block(test, accumulators, stats, log_alpha[part], since)
        found.update(zip(part.tolist(), readings, strict=True))
    return [found[index] for index in range(len(series))]


class _Extremes(NamedTuple):
    """For each series, the distance between its groups, and which groups lie furthest apart.

    A pair is two arrays with one entry for each series: the slot of the top group, and that of the bottom
    one.
    """

    figures: Floats
    """The estimate, the lower bound and the upper bound, in the unit that users see."""
    observed: dict[int, tuple[Ints, Ints]]
    """For each side of the limit, the pair whose sample means are furthest apart."""
    possible: dict[int, tuple[Ints, Ints]]
    """For each side, the pair that the bounds allow to be furthest apart."""


def _block(
    test: GroupTest, accumulators: Ints, stats: Floats, log_alpha: Floats, since: Floats
) -> Iterator[GroupReading]:
    """The readings of one block of series. `stats` has the axes (series, slot, column)."""
    # Use the smallest alpha of any pair for all pairs.
    last_slot = np.maximum(((events(stats) > 0.5) * np.arange(stats.shape[1])).max(axis=1), 1)
    log_alpha = log_alpha - np.log(test.pair_cost(last_slot, (accumulators != NO_ACCUMULATOR).sum(axis=1)))
    worst = {side: at_worst(stats, side) for side in (1, -1)}
    extremes = _extremes(test, stats, worst, log_alpha)
    comparable = (stats[..., N] > 0.5).sum(axis=1) >= 2
    counts = stats[..., :COUNTS].sum(axis=1)
    can_hold = comparable & (counts[:, BEYOND] < 0.5)
    sides, (_, lower, upper) = test.limit.sides, extremes.figures
    kept = {side: upper <= end if side > 0 else lower >= end for side, end in sides.items()}
    # The growth that is needed is costly to compute, and matters only where a series does not hold.
    undecided = np.flatnonzero(comparable & ~(can_hold & np.all(list(kept.values()), axis=0)))

    def events_needed(tops: Floats, bottoms: Floats, pair: tuple[Ints, Ints], distance: Floats) -> Floats:
        top, bottom = tops[undecided, pair[0][undecided]], bottoms[undecided, pair[1][undecided]]
        growth = np.full(len(stats), np.inf)
        growth[undecided] = test.contrast.growth_needed(top, bottom, distance, log_alpha[undecided])
        return more_events(growth, counts[:, N])

    checks = []
    for side, end in sides.items():
        distance = test.distance(np.full(len(undecided), end), side)
        pairs = extremes.possible[side], extremes.observed[side]
        # To prove that a pair is within the limit, its two groups swap roles.
        to_hold = np.maximum(*(events_needed(worst[-1], worst[1], pair[::-1], -distance) for pair in pairs))
        to_violate = events_needed(stats, stats, extremes.observed[side], distance)
        checks.append(SideCheck(kept[side], to_hold, to_violate))
    holds, needs = decide(checks, can_hold)
    columns = (counts, holds, np.where(comparable, extremes.figures, np.nan).T, since, needs)
    n, unusable = (np.rint(stats[..., column]).astype(int) for column in (N, NULLS))
    groups = (accumulators, n, test.group_figures(stats), unusable)
    for row in zip(*(column.tolist() for column in (*columns, *groups)), strict=True):
        yield GroupReading(_reading(test.range_cause, *row[:5]), *row[5:])


def _extremes(test: GroupTest, stats: Floats, worst: dict[int, Floats], log_alpha: Floats) -> _Extremes:
    contrast, means = test.contrast, mean(stats)
    series, slots = np.arange(len(stats)), np.arange(stats.shape[1])
    lows, highs = (split_bounds(worst[side], log_alpha[:, None], side) for side in (-1, 1))
    # By series, top slot and bottom slot: a lower bound on the distance.
    least = np.stack([contrast.lower_bound(lows[:, [slot]], highs) for slot in slots], axis=1)
    if test.signed:
        top, bottom = np.zeros_like(series), np.ones_like(series)
        lower, upper = least[:, 0, 1], -least[:, 1, 0]
        sign = 1
        observed = possible = {1: (top, bottom), -1: (bottom, top)}
    else:
        present, usable = events(stats) > 0.5, stats[..., N] > 0.5
        is_pair = present[:, :, None] & present[:, None] & (slots[:, None] != slots)
        top, bottom = np.where(usable, means, -1).argmax(axis=1), np.where(usable, means, 2).argmin(axis=1)
        most = np.where(is_pair, -least.swapaxes(1, 2), -np.inf).reshape(len(stats), -1)
        lower, upper = np.where(is_pair, least, 0).max(axis=(1, 2), initial=0), most.max(axis=1)
        (sign,) = test.limit.sides  # -1 for a ratio, which is shown as bottom over top
        observed, possible = {sign: (top, bottom)}, {sign: np.divmod(most.argmax(axis=1), len(slots))}
    estimate = contrast.distance(means[series, top], means[series, bottom])
    figures = contrast.figure(sign * np.array([estimate, *(lower, upper)[::sign]]))
    return _Extremes(figures, observed, possible)


def _reading(
    range_cause: str, counts: list[float], holds: bool, figures: list[float], since: float, needs: float
) -> Reading:
    details = unusable_details(counts, range_cause)
    if not holds:
        details["needs"] = whole_events(needs)
    estimate, lower, upper = (figure if math.isfinite(figure) else None for figure in figures)
    return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)
