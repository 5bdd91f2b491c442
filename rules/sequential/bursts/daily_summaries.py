"""Daily summaries: for each accumulator and day, its totals, its dispersion and its largest bursts.

The figures do not depend on the limit, so a limit can be edited without losing what was learnt.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.core.quantities import DAY, MINUTE
from rules.core.sorted_runs import run_starts, run_sums, sort_order
from rules.stats.spans.time_buckets import Cells

BLOCK = 5 * MINUTE
"""Events are summed in blocks this long until their day is summarised."""
WIDTHS = (1, 4, 16, 72)
"""The time scales at which bursts are measured, in blocks: 5, 20 and 80 minutes, and 6 hours."""
_BLOCKS_PER_DAY = round(DAY / BLOCK)
_SCALES = (len(WIDTHS),)

# The values of `level`: how a day's mean compares with the limit.
WITHIN, BEYOND, FAR_BEYOND = range(3)

SUMMARY = np.dtype(
    [
        ("line", "i8"),  # the accumulator
        ("day", "i4"),  # of the events, counted from 1970 in UTC
        ("known", "i4"),  # the first day on which the summary may be used
        ("level", "i1"),
        ("n", "f8"),
        ("hits", "f8"),  # the sum of the values, which are scaled to [0, 1]
        ("variance", "f8"),  # of that sum, if the events are independent
        # The next four fields have an entry for each time scale. Each entry is a sum over the day's intervals
        # of that length. `squared_sizes` sums the square of each interval's number of events.
        ("squared_sizes", "f8", _SCALES),
        ("covariance", "f8", _SCALES),  # of different events within one interval
        ("covariance_noise", "f8", _SCALES),  # the variance of that, if the events are independent
        ("expected_spread", "f8", _SCALES),  # the squared deviations that independent events would give
        # By direction and time scale, the largest rise above the day's mean and the largest fall below it, in
        # events, minus what chance alone would give.
        ("burst", "f4", (2, *_SCALES)),
    ]
)
Summaries: TypeAlias = NDArray[np.void]

_SUMMED = ("n", "hits", "variance", "squared_sizes", "covariance", "covariance_noise", "expected_spread")
_HIGHEST = ("known", "level", "burst")


def day_of(tick: Floats) -> Ints:
    """The day whose events a tick judges. The tick at midnight belongs to the day that it ends."""
    return np.ceil(tick / DAY).astype(np.int64) - 1


def day_key(accumulator: Ints, day: Ints) -> Ints:
    """One integer that sorts by accumulator, then day."""
    key: Ints = (accumulator << 32) + day
    return key


def merge_blocks(blocks: Cells) -> Cells:
    """Add up the cells that share an accumulator, a tick and a block. The result is sorted by those three."""
    blocks = merge_neighbours(blocks)
    return merge_neighbours(blocks.where(sort_order(blocks.accumulator, blocks.tick, blocks.bucket)))


def merge_neighbours(blocks: Cells) -> Cells:
    """Add up adjacent cells that share an accumulator, a tick and a block. This needs no sort."""
    starts = run_starts(blocks.accumulator, blocks.tick, blocks.bucket)
    sums = run_sums(blocks.sums, starts)
    return Cells(blocks.accumulator[starts], blocks.bucket[starts], blocks.tick[starts], sums)


def summarise(blocks: Cells) -> Summaries:
    """One summary for each accumulator, day of arrival and day of the events.

    The columns of `blocks.sums` are those of `SpanStatistics.moments`.
    """
    blocks = merge_blocks(blocks._replace(tick=day_of(blocks.tick).astype(float)))
    blocks = blocks.where(blocks.sums[:, 0] > 1e-9)  # leave out blocks that only retract events
    if not len(blocks.accumulator):
        return np.empty(0, SUMMARY)
    day, block_of_day = np.divmod(np.floor(blocks.bucket / BLOCK).astype(np.int64), _BLOCKS_PER_DAY)
    firsts = run_starts(blocks.accumulator, blocks.tick, day)
    summary_of = np.cumsum(firsts) - 1
    n, hits, squares, squared_weights, weighted_hits = _all_moments(blocks.sums)

    rows = np.zeros(summary_of[-1] + 1, SUMMARY)
    rows["line"], rows["day"] = blocks.accumulator[firsts], day[firsts]
    rows["known"] = blocks.tick[firsts] + 1
    rows["n"], rows["hits"] = run_sums(n, firsts), run_sums(hits, firsts)
    mean = (rows["hits"] / rows["n"])[summary_of]
    deviation = hits - mean * n
    variance = np.maximum(squares - 2 * mean * weighted_hits + mean**2 * squared_weights, 0)
    rows["variance"] = run_sums(variance, firsts)

    # Positions are spaced so that no interval reaches from one summary's blocks into the next's.
    position = summary_of * 2 * _BLOCKS_PER_DAY + block_of_day
    columns = np.column_stack([n, squared_weights, deviation, variance])
    for scale, width in enumerate(WIDTHS):
        intervals = run_starts(position // width)
        _add_dispersion(rows, scale, summary_of[intervals], run_sums(columns, intervals))
        sums = _sliding_sums(deviation, position, width)
        chance = _largest_by_chance(rows, scale)
        for direction, signed in enumerate((sums, -sums)):
            largest = np.maximum.reduceat(signed, np.flatnonzero(firsts))
            rows["burst"][:, direction, scale] = np.maximum(largest - chance, 0)
    return rows


def combine(rows: Summaries, *keys: NDArray[Any]) -> Summaries:
    """Merge the summaries that have equal `keys`, and sort the result by the keys."""
    if not len(rows):
        return rows
    order = sort_order(*keys)
    rows, starts = rows.take(order), np.flatnonzero(run_starts(*(key[order] for key in keys)))
    if len(starts) == len(rows):
        return rows
    combined = rows[starts]
    for names, operation in ((_SUMMED, np.add), (_HIGHEST, np.maximum)):
        for name in names:
            combined[name] = operation.reduceat(rows[name], starts, axis=0)
    return combined


def mean_of(n: Floats, hits: Floats) -> Floats:
    """The mean `hits / n`, or NaN where there are no events."""
    return np.where(n > 1e-6, hits / np.maximum(n, 1e-6), np.nan)


def event_size(mean: Floats, variance: Floats) -> Floats:
    """How far one unusual value moves a sum: about 1 for a rate, and less for numbers that vary little."""
    size: Floats = variance / np.maximum(np.minimum(mean, 1 - mean), 1e-12)
    return size


def _all_moments(sums: Floats) -> tuple[Floats, ...]:
    """The five columns of `SpanStatistics.moments`, with any that were omitted derived from the others.

    For values of 0 or 1, the sum of squares equals the sum. Without sampling weights, every weight is 1.
    """
    n, hits, *rest = sums.T
    return (n, hits, *rest, *(hits, n, hits)[len(rest) :])


def _add_dispersion(rows: Summaries, scale: int, summary_of: Ints, intervals: Floats) -> None:
    """Fill in one time scale of the summaries, from each interval's sums and the index of its summary."""

    def total(values: Floats) -> Floats:
        return np.bincount(summary_of, values, len(rows)).astype(float)

    n, squared_weights, deviation, variance = intervals.T
    variance_per_event = rows["variance"] / np.maximum(total(squared_weights), 1e-12)
    usual_variance = variance_per_event[summary_of] * squared_weights
    share_in_pairs = np.maximum(1 - squared_weights / n**2, 0)
    rows["squared_sizes"][:, scale] = total(n**2)
    rows["covariance"][:, scale] = total(deviation**2 - variance)
    rows["covariance_noise"][:, scale] = total(2 * usual_variance**2 * share_in_pairs)
    # Deviations are from the day's own mean, which takes up part of each interval's variance.
    rows["expected_spread"][:, scale] = total(usual_variance * (1 - n / rows["n"][summary_of]))


def _sliding_sums(values: Floats, position: Ints, width: int) -> Floats:
    """For each block, the sum over the `width` positions that end with it."""
    totals = np.append(0, np.cumsum(values))
    sums: Floats = totals[1:] - totals[np.searchsorted(position, position - width + 1)]
    return sums


def _largest_by_chance(rows: Summaries, scale: int) -> Floats:
    """About the largest deviation of an interval that a week of independent events would show."""
    variance = rows["variance"] / rows["n"]
    size = rows["squared_sizes"][:, scale] / rows["n"]
    intervals = 7 * _BLOCKS_PER_DAY / WIDTHS[scale]
    normal_maximum = np.sqrt(2 * np.log(intervals) * size * variance)
    # The formula for the maximum of normal values overstates it by about a tenth at these counts.
    largest: Floats = 0.9 * (normal_maximum + event_size(rows["hits"] / rows["n"], variance))
    return largest
