"""Sums over spans that end before a series' newest event.

Each is a difference of two ordinary spans: the one from its start on, minus the one from its end on. None is
mixed over start times.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints
from rules.stats.spans.alpha_allocation import Spans
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import time_key


class TruncatedSpanSums(SpanSums, ABC):
    """The cells of `whole`, in spans that stop where a subclass's `_ends` says."""

    def __init__(self, whole: SpanSums, spans: Spans) -> None:
        super().__init__(whole.kept, whole.new)
        self._whole, self._spans = whole, spans
        self._others: dict[SpanSums, SpanSums] = {}

    @abstractmethod
    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        """For each look, the first bucket that its spans leave out."""

    def _truncate(self, other: SpanSums) -> SpanSums:
        """A new object of this class, with the same settings, for the cells of `other`."""
        return type(self)(other, self._spans)

    def over(self, other: SpanSums) -> SpanSums:
        """The cells of `other`, truncated in the same way. The result is cached."""
        if other is self._whole:
            return self
        if other not in self._others:
            self._others[other] = self._truncate(other)
        return self._others[other]

    @cached_property
    def counts(self) -> SpanSums:
        """The same truncated spans over only the first few columns."""
        return self.over(self._whole.counts)

    def sums(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """As in `SpanSums`, without the cells from each look's end on. A span that starts later is empty."""
        ends = self._ends(accumulators, ticks)[:, None]
        from_start: Floats = self._whole.sums(accumulators, ticks, np.minimum(starts, ends))
        return from_start - self._whole.sums(accumulators, ticks, ends)

    def _stored_bucket(self, accumulators: Ints, ticks: Floats, time: Floats) -> Floats:
        """The start of the merged bucket that holds each `time`, as of its tick.

        A merged bucket cannot be split, so a span must hold all of it or none of it. Buckets are merged by
        their age at the newest event, and a `time` after that event has age 0.
        """
        return self._spans.merged(time, np.maximum(self.newest(accumulators, ticks), time))


class MaturedSpanSums(TruncatedSpanSums):
    """Spans that hold only the events that are at least `wait(tick)` seconds old.

    If bad outcomes are labelled sooner than good ones, the labels of more recent events are a biased sample.
    """

    def __init__(self, whole: SpanSums, spans: Spans, wait: Callable[[Floats], Floats]) -> None:
        super().__init__(whole, spans)
        self._wait = wait

    def _truncate(self, other: SpanSums) -> SpanSums:
        return MaturedSpanSums(other, self._spans, self._wait)

    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        """A merged bucket that holds any event which is too young is left out whole."""
        return self._stored_bucket(accumulators, ticks, np.maximum(ticks - self._wait(ticks), 0))


class PastSpanSums(TruncatedSpanSums):
    """Spans that end at their tick, for history that arrived after newer events."""

    @property
    def whole(self) -> SpanSums:
        """The same cells, with spans that reach the newest event."""
        return self._whole

    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        """The merged bucket that holds the tick is left out, since it may reach beyond the tick."""
        return self._stored_bucket(accumulators, ticks, ticks)

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """The time before which each look's events lie."""
        return self._ends(accumulators, ticks)


class BackfillSpanSums(PastSpanSums):
    """Past spans that include the bucket of their tick, so that the end of a backfill is tested too."""

    def last_bucket(self, newest: Floats, ticks: Floats) -> Floats:
        """For measuring its length, a span ends at its tick, or at the newest bucket if that is older."""
        return np.minimum(newest, ticks)

    def _ends(self, accumulators: Ints, ticks: Floats) -> Floats:
        """The bucket after that of the tick."""
        return self._spans.bucket(ticks) + self._spans.finest

    def until(self, accumulators: Ints, ticks: Floats, starts: Floats) -> Floats:
        """The end of the tick's bucket, unless the merged bucket that holds the tick has settled events.

        Their exact times are lost, so they may lie anywhere before the next live start.
        """
        bucket = time_key(accumulators, self._stored_bucket(accumulators, ticks, ticks))
        has_settled = np.isin(bucket, time_key(self.kept.accumulator, self.kept.bucket))
        next_start = np.where(starts > ticks[:, None], starts, starts[:, :1]).min(axis=1)
        return np.maximum(self._ends(accumulators, ticks), np.where(has_settled, next_start, -np.inf))
