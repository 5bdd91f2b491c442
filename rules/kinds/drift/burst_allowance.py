"""Learns the burst allowance of each field of a `drift` constraint.

`rules.sequential.bursts` learns from rates and not from distributions, so each field is reduced to eight
rates. Its bins are put into eight groups, and a rate is the share of events in one group or, for a numeric
field, in that group or below. A reference with timestamps is learnt from too, which can end the cold start at
once.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import DAY, HOUR
from rules.core.sorted_runs import run_starts
from rules.kinds.drift.baselines import NONE
from rules.kinds.drift.bins import Bins
from rules.kinds.drift.count_history import BLOCK_EVENTS, BinnedRows, Blocks, Layout
from rules.kinds.drift.distance import SamplePairs, margin
from rules.sequential.bursts.daily_summaries import (
    BEYOND,
    BLOCK,
    FAR_BEYOND,
    SUMMARY,
    Summaries,
    day_of,
    summarise,
)
from rules.sequential.bursts.history import WARM_DAYS, BurstHistory
from rules.sequential.bursts.learn_from_days import learn
from rules.sequential.bursts.learnt_profile import DAYS, Profile, Tolerance
from rules.state import Columns, Composite, Parts, check_names, pack, unpack_rows
from rules.stats.spans.time_buckets import Cells

RATES = 8
_CLEARLY = np.array(4.5)  # the level at which a day lies beyond a limit: about three standard errors


class Bursts(NamedTuple):
    """What is known of one series' bursts on one day."""

    profile: Profile | None
    """The profiles of the series' and its baseline's rates that are bursty, or None if no rate is.

    A rate is bursty if it varies more than it would with independent events.
    """
    warm: bool

    def widened(self, samples: SamplePairs) -> SamplePairs:
        """The samples with `n` and `m` replaced by effective sample sizes, which widens their bounds."""
        if self.profile is None:
            return samples
        n, m = (
            size / self.profile.dispersion_of(size[:, None]).max(axis=1) for size in (samples.n, samples.m)
        )
        return samples._replace(n=n, m=m)

    def allowance(self, n: Floats, traffic: Floats, tolerance: Tolerance, slack: float) -> Floats:
        """By how much the distance of a span of `n` events may pass the limit."""
        if self.profile is None:
            return np.zeros(len(n))
        slacks = np.full(len(self.profile.mean), slack)
        events = [
            self.profile.allowance(n[:, None], traffic[:, None], way, tolerance, slacks, 1) for way in (1, -1)
        ]
        most: Floats = np.max(events, axis=(0, 2)) / n
        return most


class FieldBursts(Composite):
    """Learns how bursty each series (one field of one slice) is, from the history of its rates.

    Series s owns the `RATES` consecutive accumulators that start at `s * RATES`.
    """

    def __init__(self, limit: float, applies: bool) -> None:
        self._limit, self._applies = limit, applies
        self.history = BurstHistory(self._grade)
        self.of_reference = ReferenceBursts()
        self._baselines = Columns(rate=np.nan, events=0)
        self._new: list[Cells] = []

    def note(self, slot: int, bins: list[Bins], blocks: Blocks, looks: Ints, then: Floats | None) -> None:
        """Queue for `learn` the blocks that end at these looks. `then` is the baseline's counts, if any."""
        tick, began = blocks.marks["tick"][looks], blocks.marks["since"][looks - 1]
        bucket = np.minimum(began, tick) // BLOCK * BLOCK
        firsts = run_starts(bucket, day_of(tick))
        counts = np.diff(blocks.counts[np.append(looks[firsts] - 1, looks[-1])], axis=0)
        rates, first = _rates(bins, counts), slot * len(bins) * RATES
        self._new.append(_cells(first, bucket[firsts], tick[firsts], rates))
        if then is not None:
            (rates,), own = _rates(bins, then[None]), first + np.arange(len(bins) * RATES)
            self._baselines.reserve(own)
            self._baselines["events"][own] = rates[:, 0]
            self._baselines["rate"][own] = rates[:, 1] / np.maximum(rates[:, 0], 1)

    def learn(self) -> None:
        """Learn from what was noted. Call it once for all slots, before their looks are tested."""
        if self._new:
            self.history.add(Cells.join(self._new))
            self._new = []

    def on(self, day: int, series: int, burst_source: int, in_reference: bool) -> Bursts:
        """What has been learnt by this day about the bursts of a series and of its baseline.

        `burst_source` is the baseline's series number, or `NONE`. If `in_reference` is true, that number
        refers to a series of the reference and not to a live one.
        """
        if not self._applies:
            return Bursts(None, True)
        learnt = self.history.on(day)
        profiles = [learnt.of(rates_of(series))[0]]
        if burst_source != NONE:
            rates = rates_of(burst_source)
            profiles.append(self.of_reference.of(rates) if in_reference else learnt.of(rates)[0])
        both = Profile._make(np.concatenate(columns) for columns in zip(*profiles, strict=True))
        bursty = both.take(np.flatnonzero(both.bursty)) if both.bursty.any() else None
        return Bursts(bursty, bool(both.days.max() >= WARM_DAYS))

    def forget(self, series: Ints) -> None:
        self.history.retire(rates_of(series))
        self._baselines.clear(rates_of(series))

    def _grade(self, rows: Summaries) -> None:
        """Set each daily summary's `level` by how far its rate lies from the baseline's.

        After a margin for chance is subtracted, a difference above the limit is `BEYOND`, and one above twice
        the limit is `FAR_BEYOND`.
        """
        self._baselines.reserve(rows["line"])
        then, m = (self._baselines[name][rows["line"]] for name in ("rate", "events"))
        rate = rows["hits"] / rows["n"]
        apart = np.abs(rate - then) - margin(rate, rows["n"], then, np.maximum(m, 1), _CLEARLY)
        rows["level"] = np.where(apart > 2 * self._limit, FAR_BEYOND, BEYOND * (apart > self._limit))

    def components(self) -> dict[str, object]:
        return {"history": self.history, "baselines": self._baselines}


class ReferenceBursts:
    """The burst profiles learnt from the reference's last days. A slice's number serves as its slot."""

    def __init__(self) -> None:
        self._keep(np.empty(0, SUMMARY))
        self._changed = False

    def learn(self, bins: list[Bins], layout: Layout, slices: list[BinnedRows]) -> None:
        """Learn the profiles from the reference's slices. The rows of each must be sorted by time."""
        found = [np.empty(0, SUMMARY)]
        for number, rows in enumerate(slices):
            if rows.time[0] == rows.time[-1]:
                continue
            recent = rows.where(slice(np.searchsorted(rows.time, (rows.time[-1] // DAY - DAYS) * DAY), None))
            time = recent.time
            # Intervals are about as long as the blocks of the events that will be compared with these.
            step = np.clip((time[-1] - time[0]) * BLOCK_EVENTS / len(time) // BLOCK * BLOCK, BLOCK, HOUR)
            firsts = run_starts(time // step)
            interval, bucket = np.cumsum(firsts) - 1, time[firsts] // BLOCK * BLOCK
            rates = _rates(bins, layout.counted(recent, interval, len(bucket)))
            found.append(summarise(_cells(number * len(bins) * RATES, bucket, bucket + 1, rates)))
        self._keep(np.concatenate(found))
        self._changed = True

    def of(self, accumulators: Ints) -> Profile:
        """The profiles of these accumulators. An unknown one gets the empty profile, which is stored last."""
        index = np.searchsorted(self._accumulators, accumulators)
        known = np.append(self._accumulators, -1)[index] == accumulators
        return self._profiles.take(np.where(known, index, -1))

    def _keep(self, days: Summaries) -> None:
        self._days = days
        self._accumulators, self._profiles = learn(days)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, False
        return {"days": pack(rows=self._days)} if changed else {}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["days"])
        if parts:
            self._keep(unpack_rows(parts["days"], SUMMARY))


def rates_of(series: Ints | int) -> Ints:
    """The accumulators of these series' rates."""
    return np.add.outer(np.multiply(series, RATES), np.arange(RATES)).ravel()


def _rates(bins: list[Bins], counts: Floats) -> Floats:
    """Turn counts by row and bin into an array by row and rate, whose last axis is (events, hits)."""
    found, start = [], 0
    for one in bins:
        own, start = counts[:, start : start + one.width], start + one.width
        found.append(own @ _members(one.width, one.ordered))
    hits = np.hstack(found)
    events = counts[:, : bins[0].width].sum(axis=1, keepdims=True)
    return np.stack([np.broadcast_to(events, hits.shape), hits], axis=-1)


@cache
def _members(width: int, ordered: bool) -> Floats:
    """A matrix by bin and rate, with 1 where the bin counts towards the rate.

    For a numeric field the rates are cumulative, and the first one counts only the missing values.
    """
    index, rate = np.arange(width)[:, None], np.arange(RATES)
    members: Floats = (index <= rate * width // RATES if ordered else index % RATES == rate).astype(float)
    return members


def _cells(first: int, bucket: Floats, tick: Floats, rates: Floats) -> Cells:
    """Convert the result of `_rates` to cells, whose accumulators are numbered from `first`."""
    rows, count = rates.shape[:2]
    accumulator = first + np.arange(count).repeat(rows)
    sums = rates.swapaxes(0, 1).reshape(-1, 2)
    return Cells(accumulator, np.tile(bucket, count), np.tile(tick, count), sums)
