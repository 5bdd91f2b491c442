"""How far back each series looks: over its window, or further while it has few events.

A span that starts before the window is tested only while none of the series' accumulators has more than
`MAX_EXTENDED_EVENTS` events in it. That depends on counts and never on values, so the span's bounds stay
valid.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.alpha_allocation import MAX_EXTENDED_EVENTS, Spans
from rules.stats.evaluation_points import SeriesTicks
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import events
from rules.stats.time_buckets import TimeBuckets

SplitSeries: TypeAlias = Callable[[Ints], Iterator[tuple[Ints, Ints]]]
"""Splits series into blocks. Each has indexes into the series, and their accumulators by series and slot."""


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
    further back.
    """
    oldest = spans.oldest(clock)
    may_extend = np.flatnonzero(spans.extends & (first < oldest) & (newest >= oldest))
    for part, accumulators in blocks(steps.series[may_extend]) if len(may_extend) else ():
        some = may_extend[part]
        slow = (
            _most_events(span_sums, accumulators, steps.tick[some], oldest[some, None])[:, 0]
            <= MAX_EXTENDED_EVENTS
        )
        if slow.any():
            some, starts = some[slow], spans.starts(newest[some[slow]], extended=True)
            counts = _most_events(span_sums.counts, accumulators[slow], steps.tick[some], starts)
            usable = (counts <= MAX_EXTENDED_EVENTS) & (starts >= spans.furthest(clock[some])[:, None])
            oldest[some] = np.minimum(oldest[some], np.where(usable, starts, np.inf).min(axis=1))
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
        usable = (starts >= lowest[:, None]) & (
            starts > time_buckets.too_full(accumulators[may_extend]).max(axis=1)[:, None]
        )
        oldest[some] = np.minimum(oldest[some], np.where(usable, starts, np.inf).min(axis=1))
    return oldest


def _most_events(span_sums: SpanSums, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
    """By step and span, the number of events in the step's busiest accumulator.

    `accumulators` has the axes (step, slot), `ticks` (step,) and `starts` (step, span).
    """
    slots = accumulators.shape[1]
    sums = span_sums.sums(accumulators.ravel(), ticks.repeat(slots), starts.repeat(slots, axis=0))
    most: Floats = events(sums).reshape(*accumulators.shape, -1).max(axis=1)
    return most
