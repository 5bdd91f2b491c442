"""The test of a series' spans against its burst allowance, for any kind with bounds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY
from rules.sequential.bursts.burst_duration_limit import lasting_bounds
from rules.sequential.bursts.daily_summaries import (
    BEYOND,
    FAR_BEYOND,
    Summaries,
    day_key,
    day_of,
    event_size,
    mean_of,
)
from rules.sequential.bursts.history import BurstHistory, Learnt
from rules.sequential.bursts.learnt_profile import (
    NOTICE,
    RECOVERY,
    TRAFFIC_PERIOD,
    VIOLATION,
    Profile,
    Tolerance,
    proof_excess,
)
from rules.sequential.span_statistics import SpanStatistics
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells


class _SpanMeans(NamedTuple):
    """The counts and means of a block of looks, all on one day, whose series have an allowance.

    `n` and `mean` have the axes (look, span, slot), and `usable` marks the spans that may be tested.
    """

    looks: Ints
    """The index of each of these looks among all the looks that the caller passed."""
    tick: Floats
    series: Ints
    accumulators: Ints
    limit: Floats
    learnt: Learnt
    usable: Mask
    n: Floats
    mean: Floats
    traffic: Floats
    """By look and slot, the events a second in the busiest span."""


class BurstGate:
    """Learns the burst allowance of one stream of events, and tests spans against it.

    `ends` maps each side that it tests to the limit on that side. If `applies` is false, the gate still
    learns, but gives no series an allowance.
    """

    def __init__(self, test: SpanStatistics, ends: dict[int, float], applies: bool) -> None:
        self._test, self._ends, self._applies = test, ends, applies
        self._any_side = next(iter(ends))  # all of its sides read the same accumulators and sums
        self.history = BurstHistory(self._grade)
        self._counts: WeakKeyDictionary[SpanSums, SpanSums] = WeakKeyDictionary()

    def learn(self, new: Cells) -> None:
        self.history.add(new._replace(sums=self._moments(new.sums)))

    def bursty(self, steps: SeriesTicks) -> Mask:
        """The steps whose series has an allowance."""
        bursty = np.zeros(len(steps.series), bool)
        for looks, _, _ in self._with_allowance(steps, self._any_side):
            bursty[looks] = True
        return bursty

    def violates(self, looks: Looks, side: int, limit: Floats) -> tuple[Mask, Mask]:
        """Returns two masks: the looks that exceed their allowance, and those that hold an unusual burst.

        A look whose series has no allowance counts as exceeding it.
        """
        violates, unusual = np.ones(len(limit), bool), np.zeros(len(limit), bool)
        for spans in self._spans(looks, side, limit):
            violates[spans.looks], unusual[spans.looks] = self._exceeds(spans, side)
        return violates, unusual

    def recovers(self, looks: Looks, side: int, limit: Floats) -> Mask:
        """The looks with a span further inside the limit than a usual lull goes, or with no allowance."""
        recovers = np.ones(len(limit), bool)
        for spans in self._spans(looks, side, limit, recovery=True):
            up, down = self._margins(spans, slice(None), spans.n, -side, RECOVERY)
            overshoot = self._test.overshoot(spans.mean + down, spans.mean - up, side, spans.limit[:, None])
            recovers[spans.looks] = (spans.usable & (overshoot < 0)).any(axis=1)
        return recovers

    def explains(self, looks: Looks, side: int, limit: Floats) -> Mask:
        """The looks that usual bursts explain: no burst is unusual, and the longest span keeps the limit."""
        explains = np.zeros(len(limit), bool)
        for spans in self._spans(looks, side, limit):
            longest = spans.usable.shape[1] - 1 - spans.usable[:, ::-1].argmax(axis=1)
            mean = spans.mean[np.arange(len(longest)), longest]
            within = spans.usable.any(axis=1) & (self._test.overshoot(mean, mean, side, spans.limit) < 0)
            violates, unusual = self._exceeds(spans, side)
            explains[spans.looks] = within & ~violates & ~unusual
        return explains

    def in_events(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """For each look, describe the span that has used the largest part of its allowance.

        The three columns are the span's count, its excess over the limit and its allowance, all in events.
        They are 0 for a look with no allowance.
        """
        found = np.zeros((len(limit), 3))
        for spans in self._spans(looks, side, limit):
            overshoot = partial(self._test.overshoot, side=side, limit=spans.limit[:, None])
            up, down = self._margins(spans, slice(None), spans.n, side, VIOLATION)
            excess = overshoot(spans.mean, spans.mean)
            allowance = excess - overshoot(spans.mean - up, spans.mean + down)
            used = np.where(spans.usable & (allowance > 0), excess / np.maximum(allowance, 1e-12), -np.inf)
            nearest = np.arange(len(used)), used.argmax(axis=1)
            n = spans.n[nearest].sum(axis=-1)
            n_per_group = n / np.maximum((spans.n[nearest] > 0).sum(axis=-1), 1)
            found[spans.looks] = np.column_stack(
                [n, excess[nearest] * n_per_group, allowance[nearest] * n_per_group]
            )
        return np.nan_to_num(found)

    def dispersion(self, steps: SeriesTicks, counts: Callable[[Ints, Ints], Floats]) -> Floats:
        """For each step, the highest design effect among its accumulators.

        `counts` maps the indexes of some steps, and their accumulators, to stored sums by step and slot.
        """
        dispersion = np.ones(len(steps.series))
        for looks, accumulators, learnt in self._with_allowance(steps, self._any_side):
            n, (own, borrows) = self._moments(counts(looks, accumulators))[..., 0], learnt.of(accumulators)
            each = np.maximum(own.dispersion_of(n), np.where(borrows, learnt.pooled.dispersion_of(n), 1))
            dispersion[looks] = np.where(n > 0, each, 1).max(axis=1)
        return dispersion

    def _moments(self, sums: Floats) -> Floats:
        return self._test.moments(sums, self._any_side)

    def _with_allowance(
        self, steps: SeriesTicks, side: int, recovery: bool = False
    ) -> Iterator[tuple[Ints, Ints, Learnt]]:
        """Yield the steps that have an allowance, in blocks that each lie within one day.

        A block holds indexes into `steps`, their accumulators by step and slot, and what was known that day.
        """
        days = day_of(steps.tick)
        for day in np.unique(days).tolist() if self._applies else ():
            if not (learnt := self.history.on(day)).any_bursty:
                continue
            that_day = np.flatnonzero(days == day)
            for part, accumulators in self._test.compared(steps.series[that_day], side, recovery):
                own, borrows = learnt.of(accumulators)
                if (bursty := ((own.bursty | borrows) & (accumulators >= 0)).any(axis=1)).any():
                    yield that_day[part[bursty]], accumulators[bursty], learnt

    def _spans(self, looks: Looks, side: int, limit: Floats, recovery: bool = False) -> Iterator[_SpanMeans]:
        """The counts and means of the looks that have an allowance, in blocks."""
        for some, accumulators, learnt in self._with_allowance(looks.steps, side, recovery):
            span_sums, series, tick, starts, log_alpha = looks.where(some)
            sums = self._counts_of(span_sums).sums_by_slot(accumulators, tick, starts)
            counts = self._test.span_counts(span_sums, accumulators, tick, starts, sums)
            n, hits = np.moveaxis(counts, -1, 0)
            usable, mean = log_alpha > -np.inf, mean_of(n, hits)
            end = span_sums.last_bucket(starts[:, 0], tick)
            seconds = np.maximum(end[:, None] - starts, TRAFFIC_PERIOD)
            traffic = (sums[..., 0] / seconds[..., None]).max(axis=1)
            yield _SpanMeans(some, tick, series, accumulators, limit[some], learnt, usable, n, mean, traffic)

    def _counts_of(self, span_sums: SpanSums) -> SpanSums:
        """The same spans with only two columns: the count, and the sum of the values."""
        if span_sums not in self._counts:
            kept, new = (
                c._replace(sums=self._moments(c.sums)[:, :2]) for c in (span_sums.kept, span_sums.new)
            )
            self._counts[span_sums] = span_sums.over(SpanSums(kept, new))
        return self._counts[span_sums]

    def _exceeds(self, spans: _SpanMeans, side: int) -> tuple[Mask, Mask]:
        """The looks that go beyond their allowance or last too long, and those that hold an unusual burst."""
        overshoot = self._test.overshoot(spans.mean, spans.mean, side, spans.limit[:, None])
        # Every allowance includes the excess that independent events need, which rules out most spans.
        least = self._least_margin(spans)
        most = spans.n.max(axis=-1, initial=0)  # retracted weights can leave a count just below 0
        look, span = np.nonzero(spans.usable & (overshoot * np.sqrt(most) > least[:, None]))
        n, mean = spans.n[look, span, None], spans.mean[look, span]

        def passes(tolerance: Tolerance) -> Mask:
            """The looks at which some span passes the limit by more than this tolerance allows."""
            up, down = (margin[:, 0] for margin in self._margins(spans, look, n, side, tolerance))
            beyond = self._test.overshoot(mean - up, mean + down, side, spans.limit[look]) > 0
            return np.bincount(look[beyond], minlength=len(spans.looks)) > 0

        return passes(VIOLATION) | self._persists(spans, side), passes(NOTICE)

    def _least_margin(self, spans: _SpanMeans) -> Floats:
        """For each look, a lower bound on any span's margin times the square root of its count."""
        own, borrows = spans.learnt.of(spans.accumulators)
        variance = np.maximum(own.variance, borrows * spans.learnt.pooled.variance)
        least = np.where(spans.accumulators >= 0, variance, np.inf).min(axis=1)
        return proof_excess(np.ones(1), least / 2, np.zeros(1))

    def _margins(
        self, spans: _SpanMeans, look: Ints | slice, n: Floats, side: int, tolerance: Tolerance
    ) -> tuple[Floats, Floats]:
        """The allowances for a rise and for a fall, divided by `n` so that they apply to a mean.

        `n` and both results have the axes (look, span, slot). An accumulator that borrows the pooled profile
        gets the larger of its own allowance and the pooled one.
        """
        own, borrows = spans.learnt.of(spans.accumulators[look, None])
        limit, count = spans.limit[look, None], min(spans.accumulators.shape[1], 2)

        def allowance(profile: Profile, direction: int) -> Floats:
            usual = np.broadcast_to(np.where(profile.days > 0, profile.mean, np.nan), borrows.shape)
            slack = np.fmax(-self._test.overshoot(usual, usual, side, limit), 0)[..., None] / count
            slack = np.minimum(slack, 1) * bool(tolerance.chance)
            return profile.allowance(n, spans.traffic[look, None], direction, tolerance, slack, count)

        def margin(direction: int) -> Floats:
            if count == 1 and direction != side:
                return np.zeros_like(n)
            events = allowance(own, direction)
            if borrows.any():
                events = np.maximum(events, borrows * allowance(spans.learnt.pooled, direction))
            return events / np.maximum(n, 1e-9)

        return margin(1), margin(-1)

    def _persists(self, spans: _SpanMeans, side: int) -> Mask:
        """The looks whose series has been beyond the limit for too long to call it a burst."""
        _, first, index = np.unique(spans.series, return_index=True, return_inverse=True)
        accumulators, learnt = spans.accumulators[first], spans.learnt
        days = learnt.recent_days(accumulators, self._test.cutoffs(np.maximum(accumulators, 0)))
        own, borrows = learnt.of(accumulators)
        change = np.maximum(own.daily_change, borrows * learnt.pooled.daily_change)
        persists = np.zeros(len(first), bool)
        timeless = self._test.timeless_counts(accumulators, spans.tick[first])
        for low, high in lasting_bounds(days, timeless, change):
            persists |= (self._test.overshoot(low, high, side, spans.limit[first]) > 0).all(axis=0)
        return persists[index]

    def _grade(self, rows: Summaries) -> None:
        """Set the `level` of new summaries by how their series' whole day compares with the limit."""
        keys, owner = day_key(rows["line"], rows["day"]), self._test.owners(rows["line"])
        owned = np.flatnonzero(owner >= 0)
        # `sample` picks one summary for each series and day. An empty summary stands for any that is missing.
        series_keys = day_key(owner[owned], rows["day"][owned])
        _, sample, series_day = np.unique(series_keys, return_index=True, return_inverse=True)
        levels, padded = np.zeros(len(sample), np.int8), np.append(rows, np.zeros(1, rows.dtype))
        for side, end in self._ends.items():
            for part, accumulators in self._test.compared(owner[owned[sample]], side, False):
                wanted = day_key(accumulators, rows["day"][owned[sample[part]], None])
                index = np.searchsorted(keys, wanted)
                days = padded[np.where(np.append(keys, 0)[index] == wanted, index, -1)]
                levels[part] = np.maximum(levels[part], self._levels(days, accumulators, side, np.array(end)))
        rows["level"][owned] = levels[series_day]

    def _levels(self, days: Summaries, accumulators: Ints, side: int, limit: Floats) -> Ints:
        """The `level` of each day, from summaries with the axes (day, slot).

        For a low rate, FAR_BEYOND means that the rate was over twice the limit, and beyond it by more than
        chance explains, either for six hours or for the whole day.
        """
        timeless = self._test.timeless_counts(accumulators, (days["day"].max(axis=1) + 1.0) * DAY)
        n = np.maximum(days["n"], 1e-9)
        mean = mean_of(days["n"] + timeless[..., 0], days["hits"] + timeless[..., 1])
        variance, six_hours = days["variance"] / n, np.maximum(days["squared_sizes"][..., -1] / n, 1e-9)
        size = event_size(days["hits"] / n, variance)

        def far_beyond(low: Floats, high: Floats, events: Floats) -> Mask:
            chance = proof_excess(events, variance, size) / events
            rise, fall = (np.maximum(_far(ends, variance), chance) for ends in (low, high))
            return self._test.overshoot(low - rise, high + fall, side, limit) > 0

        up, down = (days["burst"][..., direction, -1] / six_hours for direction in (0, 1))
        far = far_beyond(mean, mean, n) | far_beyond(mean + up, mean - down, six_hours)
        return np.where(far, FAR_BEYOND, BEYOND * (self._test.overshoot(mean, mean, side, limit) > 0))


def _far(mean: Floats, variance: Floats) -> Floats:
    """How far a mean must lie beyond the limit to be FAR_BEYOND.

    That is half its distance from the nearer of 0 and 1, or a quarter of one event's standard deviation if
    that is less.
    """
    far: Floats = np.minimum(np.minimum(mean, 1 - mean) / 2, np.sqrt(variance) / 4)
    return far
