"""The points in time at which series are evaluated. One batch of events can cover many of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import previous, run_first, run_starts, running_max, sort_order
from rules.stats.spans.span_sum_queries import SpanSums

AT_ONCE = 2048  # the most looks that are evaluated together, which bounds memory
_WORTH_A_CALL = 128  # for fewer looks, most of a test's time is overhead
_WORTH_SCREENING = 4  # steps for each series; fewer are cheaper to test than to screen


class SeriesTicks(NamedTuple):
    """*Steps*: pairs of a series and a tick at which to evaluate it, usually sorted by both."""

    series: Ints
    tick: Floats

    def where(self, chosen: Mask | Ints) -> "SeriesTicks":
        return SeriesTicks(self.series[chosen], self.tick[chosen])

    @property
    def sort_keys(self) -> NDArray[np.complex128]:
        """One number for each step, which sorts by series and then by tick.

        NumPy orders complex numbers by their real and then their imaginary part.
        """
        return self.series + 1j * self.tick

    @property
    def too_few_to_screen(self) -> bool:
        """Whether testing all these sorted steps costs less than first ruling some out with a CUSUM."""
        return len(self.series) < _WORTH_SCREENING * int(run_starts(self.series).sum())


class Looks(NamedTuple):
    """Steps together with the spans to test at each.

    `series` and `tick` have one entry for each look. `starts` and `log_alpha` have the axes (look, span). A
    span that may not be tested has a log alpha of minus infinity.
    """

    span_sums: SpanSums
    series: Ints
    tick: Floats
    starts: Floats
    log_alpha: Floats

    @property
    def steps(self) -> SeriesTicks:
        return SeriesTicks(self.series, self.tick)

    def start_of(self, span: Ints) -> Floats:
        """The start of one span of each look, given its index."""
        start: Floats = self.starts[np.arange(len(span)), span]
        return start

    def where(self, chosen: Mask | Ints) -> "Looks":
        """Only the chosen looks, over the same sums."""
        return Looks._make([self.span_sums, *(column[chosen] for column in self[1:])])


class FirstBuckets:
    """The bucket of each series' first event, as it was known at each tick. A late label can move it back."""

    def __init__(self, before: Floats, steps: SeriesTicks, bucket: Floats) -> None:
        """`before` is the first bucket so far, by series. `steps` and `bucket` describe the new cells."""
        self._before = before
        # Only a cell that is older than its series' first bucket can change anything.
        earlier = np.flatnonzero(bucket < before[steps.series])
        order = earlier[sort_order(*steps.where(earlier))]
        # Nor can one that is no older than the cell before it. The running minimum handles the rest.
        order = order[bucket[order] < previous(bucket[order], run_starts(steps.series[order]), np.inf)]
        changes = steps.where(order)
        oldest_so_far = -running_max(-bucket[order], run_starts(changes.series))
        self._keys = changes.sort_keys
        # A search that finds no earlier key gives the index -1, so these end with an entry for no series.
        self._series, self._first = np.append(changes.series, -1), np.append(oldest_so_far, np.inf)

    def at(self, series: Ints, tick: Floats) -> Floats:
        """The first bucket of each series as of its tick, or infinity if it had no event yet.

        It comes from the last new cell that had moved it back by that tick. If there is none, it is the first
        bucket from before the new cells.
        """
        last = np.searchsorted(self._keys, SeriesTicks(series, tick).sort_keys, side="right") - 1
        return np.where(self._series[last] == series, self._first[last], self._before[series])


def first_hits(steps: SeriesTicks, test: Callable[[SeriesTicks], Mask]) -> SeriesTicks:
    """For each series, the first of its steps that passes `test`, if any does.

    `steps` must be sorted by series and then by tick. All series are searched together, in rounds. Each round
    tests the next few steps of every series that has no hit yet, so little work is done beyond a series'
    first hit. The result is not sorted by series.
    """
    rank = np.arange(len(steps.series)) - run_first(run_starts(steps.series))  # within its series, from 0
    untested, ranks_done = np.arange(len(rank)), 0
    hits = [np.empty(0, np.int64)]
    while len(untested):
        # Take up to 16 steps of each series to make the call worthwhile, but at least a quarter as many as
        # have been tested, so that a long search needs few rounds.
        series_left = int(np.count_nonzero(rank[untested] == ranks_done))
        ranks_done += max(min(math.ceil(_WORTH_A_CALL / series_left), 16), ranks_done // 4)
        block = untested[rank[untested] < ranks_done]
        chunks = np.array_split(block, len(block) // AT_ONCE + 1)
        passed = block[np.concatenate([test(steps.where(chunk)) for chunk in chunks])]
        hits.append(passed[run_starts(steps.series[passed])])  # the first of each series
        has_hit = np.isin(steps.series[untested], steps.series[passed])
        untested = untested[(rank[untested] >= ranks_done) & ~has_hit]
    return steps.where(np.concatenate(hits))
