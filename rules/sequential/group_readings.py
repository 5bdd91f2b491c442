"""The figures of compared groups over their window."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np

from rules.core.frame import Floats, Ints
from rules.model.details import Details
from rules.model.evidence import Reading
from rules.sequential.group_test import NO_LINE, GroupTest
from rules.sequential.mean_test import unusable_details
from rules.stats import sufficient_statistics
from rules.stats.sufficient_statistics import BEYOND, NULLS, N
from rules.stats.two_sample import Contrast, mean, reaches


class Spread(NamedTuple):
    """One series' reading, and by seat each group's line, count and mean."""

    reading: Reading
    lines: list[int]
    n: list[int]
    means: list[float]
    unusable: list[int]

    def told(self, **details: Unpack[Details]) -> Reading:
        """The reading with more details. A warning about unusable values stays the last word."""
        own = self.reading.details
        if "summary" in details and "summary" in own:
            own = own | {"summary": f"{details['summary']} {own['summary']}"}
        return replace(self.reading, details=details | own)


def spreads(evidence: GroupTest, series: Ints, now: float) -> list[Spread]:
    found: dict[int, Spread] = {}
    start, log_share = evidence.window(series, now)
    for part, lines in evidence.blocks(series):
        totals = evidence.time_buckets.totals(lines.ravel(), start[part].repeat(lines.shape[1]))
        tallies = evidence.fixed(lines, totals.reshape(*lines.shape, -1))
        since = evidence.since(series[part], start[part])
        found.update(
            zip(part.tolist(), _block(evidence, lines, tallies, log_share[part], since), strict=True)
        )
    return [found[index] for index in range(len(series))]


def _block(
    evidence: GroupTest, lines: Ints, tallies: Floats, log_share: Floats, since: Floats
) -> Iterator[Spread]:
    contrast, sides = evidence.contrast, evidence.limit.sides
    every, seats = np.arange(len(lines)), np.arange(lines.shape[1])
    there = tallies[..., N] + tallies[..., NULLS] > 0.5
    seen = tallies[..., N] > 0.5
    # Every pair is read at the price of the dearest.
    dearest = np.maximum((there * seats).max(axis=1), 1)
    log_share = log_share - np.log(evidence.pair_cost(dearest, (lines != NO_LINE).sum(axis=1)))
    worst = {side: sufficient_statistics.at_worst(tallies, side) for side in (1, -1)}
    ends = {side: reaches(worst[side], log_share[:, None], side) for side in (1, -1)}
    # For each ordered pair, the least that the first can lie above the second.
    least = _all_pairs(contrast, ends[-1], ends[1])
    means = mean(tallies)
    if evidence.signed:
        top, bottom = np.zeros_like(every), np.ones_like(every)
        near, far = least[:, 0, 1], -least[:, 1, 0]
        turn, extreme = 1, {1: (top, bottom), -1: (bottom, top)}
        unsure = extreme
    else:
        pairs = there[:, :, None] & there[:, None] & (seats[:, None] != seats)
        top, bottom = np.where(seen, means, -1).argmax(axis=1), np.where(seen, means, 2).argmin(axis=1)
        widest = np.where(pairs, -least.swapaxes(1, 2), -np.inf).reshape(len(lines), -1)
        near, far = np.where(pairs, least, 0).max(axis=(1, 2), initial=0), widest.max(axis=1)
        (turn,) = sides
        extreme, unsure = {turn: (top, bottom)}, {turn: np.divmod(widest.argmax(axis=1), len(seats))}
    comparable = seen.sum(axis=1) >= 2
    sound = tallies[..., BEYOND].sum(axis=1) < 0.5
    estimate = contrast.distance(means[every, top], means[every, bottom])
    figures = contrast.figure(turn * np.array([estimate, *(near, far)[::turn]]))
    holds, to_hold, to_violate = comparable & sound, np.ones(len(lines)), np.full(len(lines), np.inf)
    for side, end in sides.items():
        holds &= side * figures[2 if side > 0 else 1] <= side * end
    go = np.flatnonzero(comparable & ~holds)
    for side, end in sides.items():
        distance = evidence.distance(np.full(len(go), end), side)
        for pair in (unsure, extreme):
            high, low = (seat[go] for seat in pair[side])
            factor = contrast.growth_needed(worst[-1][go, low], worst[1][go, high], -distance, log_share[go])
            to_hold[go] = np.maximum(to_hold[go], factor)
        high, low = (seat[go] for seat in extreme[side])
        factor = contrast.growth_needed(tallies[go, high], tallies[go, low], distance, log_share[go])
        to_violate[go] = np.minimum(to_violate[go], factor)
    growth = np.minimum(np.where(sound & comparable, to_hold, np.inf), to_violate)
    counts = tallies[..., : sufficient_statistics.COUNTS].sum(axis=1)
    columns = (counts, holds, np.where(comparable, figures, np.nan).T, since, growth)
    n, unusable = (np.rint(tallies[..., column]).astype(int) for column in (N, NULLS))
    groups = (lines, n, contrast.scale.grow(means), unusable)
    for row in zip(*(column.tolist() for column in (*columns, *groups)), strict=True):
        yield Spread(_reading(evidence.range_cause, *row[:5]), *row[5:])


def _all_pairs(contrast: Contrast, lows: Floats, highs: Floats) -> Floats:
    return np.stack([contrast.least(lows[:, [seat]], highs) for seat in range(lows.shape[1])], axis=1)


def _reading(
    range_cause: str, counts: list[float], holds: bool, figures: list[float], since: float, growth: float
) -> Reading:
    details = unusable_details(counts, range_cause)
    if not holds:
        details["needs"] = max(1, math.ceil((growth - 1) * counts[N])) if growth < math.inf else None
    estimate, lower, upper = (figure if math.isfinite(figure) else None for figure in figures)
    return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)
