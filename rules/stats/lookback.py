"""How far back each series looks: its window, or further while that holds few events.

A span that starts before the window counts while none of the series' lines has more than `ENOUGH` events in
it. That depends on counts and never on values, so the span's bounds stay valid.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.alpha_allocation import ENOUGH, Spans
from rules.stats.evaluation_points import SeriesTicks
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import events
from rules.stats.time_buckets import TimeBuckets

Blocks: TypeAlias = Callable[[Ints], Iterator[tuple[Ints, Ints]]]
"""Given some series: indexes into them, in blocks, with each one's lines."""


def oldest_tested(
    spans: Spans,
    span_sums: SpanSums,
    blocks: Blocks,
    steps: SeriesTicks,
    clock: Floats,
    newest: Floats,
    first: Floats,
) -> Floats:
    """The oldest start that counts at each step. `newest` and `first` are its series' buckets."""
    oldest = spans.oldest(clock)
    older = np.flatnonzero(spans.extends & (first < oldest) & (newest >= oldest))
    for part, lines in blocks(steps.series[older]) if len(older) else ():
        some = older[part]
        slow = _most_events(span_sums, lines, steps.tick[some], oldest[some, None])[:, 0] <= ENOUGH
        if slow.any():
            some, starts = some[slow], spans.starts(newest[some[slow]], extended=True)
            counts = _most_events(span_sums.counts, lines[slow], steps.tick[some], starts)
            usable = (counts <= ENOUGH) & (starts >= spans.furthest(clock[some])[:, None])
            oldest[some] = np.minimum(oldest[some], np.where(usable, starts, np.inf).min(axis=1))
    return oldest


def oldest_reported(time_buckets: TimeBuckets, blocks: Blocks, series: Ints, clock: float) -> Floats:
    """Where each series' figures start. The ledger must be settled."""
    spans = time_buckets.spans
    oldest = np.full(len(series), spans.oldest(clock))
    for some, lines in blocks(series) if spans.extends and len(series) else ():
        newest, first = time_buckets.newest(lines).max(axis=1), time_buckets.first(lines).min(axis=1)
        if not (older := (first < oldest[some]) & (newest >= oldest[some])).any():
            continue
        some, now = some[older], np.maximum(newest[older], clock)
        starts = spans.starts(spans.bucket(now), extended=True)
        lowest = np.maximum(spans.merged(first[older], now), spans.furthest(clock))
        usable = (starts >= lowest[:, None]) & (
            starts > time_buckets.too_full(lines[older]).max(axis=1)[:, None]
        )
        oldest[some] = np.minimum(oldest[some], np.where(usable, starts, np.inf).min(axis=1))
    return oldest


def _most_events(span_sums: SpanSums, lines: Ints, ticks: Floats, starts: Floats) -> Floats:
    """For each row of lines and each of its starts, the events of the busiest line."""
    seats = lines.shape[1]
    sums = span_sums.sums(lines.ravel(), ticks.repeat(seats), starts.repeat(seats, axis=0))
    most: Floats = events(sums).reshape(*lines.shape, -1).max(axis=1)
    return most
