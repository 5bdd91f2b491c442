"""How far back each series looks: over its window, or further while it has few events.

A span that starts before the window is tested only while none of the series' accumulators has more than
`MAX_EXTENDED_EVENTS` events in it. That depends on counts and never on values, so the span's bounds stay
valid.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.stats.spans.alpha_allocation import MAX_EXTENDED_EVENTS, Spans
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import TimeBuckets
from rules.stats.sufficient_statistics import events

SplitSeries: TypeAlias = Callable[[Ints], Iterator[tuple[Ints, Ints]]]
"""Splits an array of series into blocks that bound memory.

Each block is a pair: indexes into that array, and those series' accumulators by series and slot.
"""


def oldest_tested(
    spans: Spans,
    span_sums: SpanSums,
    blocks: SplitSeries,
    steps: SeriesTicks,
    clock: Floats,
    newest: Floats,
    first: Floats,
) -> Floats:
    """For each step, the oldest start of a span that may be tested.

    The arrays have one entry for each step: `clock` is its time, and `newest` and `first` are the buckets of
    its series' newest and first events. Only a series with events both before and in the window can look
    further back. It then gets the oldest live start whose span has few enough events.
    """
    oldest = spans.oldest(clock)
    may_extend = np.flatnonzero(spans.extends & (first < oldest) & (newest >= oldest))
    for block, accumulators in blocks(steps.series[may_extend]) if len(may_extend) else ():
        some = may_extend[block]
        # Most series have too many events in the window alone, which one span is enough to show.
        is_slow = _within_event_cap(span_sums, accumulators, steps.tick[some], oldest[some, None])[:, 0]
        if is_slow.any():
            slow = some[is_slow]
            starts = spans.starts(newest[slow], extended=True)
            usable = _within_event_cap(span_sums.counts, accumulators[is_slow], steps.tick[slow], starts)
            usable &= starts >= spans.furthest(clock[slow])[:, None]
            oldest[slow] = np.minimum(oldest[slow], np.where(usable, starts, np.inf).min(axis=1))
    return oldest


def oldest_reported(time_buckets: TimeBuckets, blocks: SplitSeries, series: Ints, clock: float) -> Floats:
    """For each series, the start of the span that its reported figures cover at the time `clock`.

    It applies the rule of `oldest_tested` to settled cells only, so `time_buckets` must hold no new ones.
    """
    spans = time_buckets.spans
    oldest = np.full(len(series), spans.oldest(clock))
    # `some` holds indexes into `series`. Without extended spans, every series keeps the window's start.
    for some, accumulators in blocks(series) if spans.extends and len(series) else ():
        newest = time_buckets.newest(accumulators).max(axis=1)
        first = time_buckets.first(accumulators).min(axis=1)
        if not (may_extend := (first < oldest[some]) & (newest >= oldest[some])).any():
            continue
        some, now = some[may_extend], np.maximum(newest[may_extend], clock)
        starts = spans.starts(spans.bucket(now), extended=True)
        # Go back no further than the shortest span that holds the first event. A longer one adds no events.
        lowest = np.maximum(spans.merged(first[may_extend], now), spans.furthest(clock))
        # Nor as far as the newest start at which one of the series' accumulators has too many events.
        too_full = time_buckets.too_full(accumulators[may_extend]).max(axis=1)
        usable = (starts >= lowest[:, None]) & (starts > too_full[:, None])
        oldest[some] = np.minimum(oldest[some], np.where(usable, starts, np.inf).min(axis=1))
    return oldest


def _within_event_cap(span_sums: SpanSums, accumulators: Ints, ticks: Floats, starts: Floats) -> Mask:
    """By step and span, whether no accumulator has more than `MAX_EXTENDED_EVENTS` events in the span.

    `accumulators` has the axes (step, slot), and `starts` the axes (step, span).
    """
    counts = events(span_sums.sums_by_slot(accumulators, ticks, starts))
    few: Mask = counts.max(axis=-1) <= MAX_EXTENDED_EVENTS
    return few
