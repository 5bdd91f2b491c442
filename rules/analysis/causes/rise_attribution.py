"""Decides which segments account for a rise in a mean, or for a change in a total.

Arrays of sums are laid out as in `searched_rows.py`, with a last axis over segments.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rules.analysis.causes.searched_rows import BAD, BEFORE, COUNT, DURING, WEIGHT, SearchedRows
from rules.analysis.causes.segment_statistics import (
    TINY,
    above_rest,
    critical,
    excess,
    limits,
    ratio,
    rose_more,
)
from rules.core.frame import Floats, Ints, Mask
from rules.model.incident_causes import Shift

FEWEST_EVENTS = 20
"""A segment needs this many events, and so does the rest."""
SMALLEST_SHARE = 0.15
"""The part of the rise that a cause must account for."""
_STEEPER = 2.0  # a cause must have risen at least this many times as much as the rest
_CONFIRM = 3.2  # the z with which the baseline confirms a segment that was chosen without it
_CONFIRM_ORDINARY = 2.4  # the same, for one that looks like the rest in the baseline
_LEAP = 20.0  # a segment that has surely risen by this factor was not always bad
GROWTH = 1.5  # the factor by which a segment's odds among all events must grow


class SegmentSums(NamedTuple):
    sums: Floats
    log_level: Floats
    """The log of the chance with which each may be named wrongly. These allow for the whole search."""
    value_effect: Floats
    traffic_effect: Floats
    """`value_effect` is the design effect of each segment's values, and this is that of its traffic share."""
    prominent: Mask
    """Marks the segments that no overlapping segment beats in `prominence`. There are few of them, so one is
    seldom confirmed by chance.
    """

    def where(self, chosen: Ints) -> "SegmentSums":
        return SegmentSums._make(column[..., chosen] for column in self)


class Rise(ABC):
    """How segments are scored against one kind of rise.

    `sample` has the rows that earlier causes have left, and `whole` the totals of all rows.
    """

    def __init__(self, sample: SearchedRows, whole: Floats) -> None:
        self.totals, self.whole = sample.totals[..., None], whole[..., None]

    @abstractmethod
    def prominence(self, sums: Floats, among: Floats) -> Floats:
        """The evidence that each segment differs from the other events of `among`."""

    def change_within(self, pairs: Floats, half: Floats, added: Floats) -> Floats:
        """The evidence that each pair of conditions changed more than one of them, `half`, did alone.

        `added` holds the sums of the other condition, whose usual effect a subclass may allow for.
        """
        return self.prominence(pairs, half)

    @abstractmethod
    def score(self, segments: SegmentSums) -> Floats:
        """The evidence by which causes are ranked."""

    @abstractmethod
    def accepted(self, segments: SegmentSums) -> Mask:
        """The segments that pass every test of a cause."""

    @abstractmethod
    def share(self, sums: Floats) -> Floats:
        """Each segment's part of the whole rise."""

    @abstractmethod
    def change(self, sums: Floats) -> Shift | None:
        """How one segment changed, such as `new`, `more` or `worse`; None if there is no baseline."""

    @abstractmethod
    def left(self) -> float:
        """The part of the whole rise that lies in the sample."""

    def large_enough(self, sums: Floats, period: int = DURING) -> Mask:
        count = sums[COUNT, period]
        enough: Mask = np.minimum(count, self.totals[COUNT, period] - count) >= FEWEST_EVENTS
        return enough


class MeanRise(Rise):
    """A rise in a mean. Without a baseline, it is measured from `floor`."""

    def __init__(self, sample: SearchedRows, whole: Floats, floor: float) -> None:
        super().__init__(sample, whole)
        self._floor, self._compared = floor, whole[WEIGHT, BEFORE] > 0
        self._dispersion = np.array([[sample.dispersion(period)] for period in (BEFORE, DURING)])
        good = sample.weight - sample.bad
        # The weight of a typical good event. Dividing by it turns a sum of weights into a count.
        self._typical_weight = good @ good / max(good.sum(), TINY) or 1.0

    def prominence(self, sums: Floats, among: Floats) -> Floats:
        found = above_rest(sums[BAD, DURING], sums[WEIGHT, DURING], among[BAD, DURING], among[WEIGHT, DURING])
        return found / float(self._dispersion[DURING, 0])

    def change_within(self, pairs: Floats, half: Floats, added: Floats) -> Floats:
        usual = np.stack(np.broadcast_arrays(added[:, BEFORE], pairs[:, DURING]), axis=1)
        among = np.stack(np.broadcast_arrays(self.totals[:, BEFORE], half[:, DURING]), axis=1)
        return np.maximum(self._above_even(usual, among), self._growth(pairs, half))

    def score(self, segments: SegmentSums) -> Floats:
        """The evidence that a segment's mean is higher than an even rise in all traffic would make it.

        A segment whose share of the traffic has grown is compared with the other events instead.
        """
        found, grown = self._above_even(segments.sums, self.totals), self._grown(segments)
        found[grown] = self.prominence(segments.sums[..., grown], self.totals)
        return found

    def accepted(self, segments: SegmentSums) -> Mask:
        sums, level = segments.sums, critical(segments.log_level)
        own, rest = _means(sums, self.totals)
        significant = self.prominence(sums, self.totals) >= level * segments.value_effect
        stands_out = segments.prominent & significant
        matters: Mask = self.large_enough(sums) & ((share := self.share(sums)) >= SMALLEST_SHARE)
        if not self._compared:
            matters &= stands_out & (own[DURING] - self._floor >= _STEEPER * (rest[DURING] - self._floor))
            return matters
        scale = self._dispersion * segments.value_effect
        own_n, rest_n = sums[WEIGHT] / scale, (self.totals - sums)[WEIGHT] / scale
        # If the rest has not risen, no common factor can explain the segment's rise.
        rest_low, rest_high = limits(rest, rest_n, 1.0)
        alone = (share >= 0.75) & (rest_low[DURING] <= rest_high[BEFORE])

        def beyond_even(z: Floats | float) -> Mask:
            """Whether the segment rose more than the rest: under all `LINKS`, or by amount if `alone`."""
            by_link = rose_more(own, own_n, rest, rest_n, z)
            return np.where(alone, by_link[0], by_link.all(axis=0))

        # A small baseline can make an always-bad segment look ordinary, so a second sign is required.
        leapt = own[DURING] >= _LEAP * limits(own, own_n, _CONFIRM_ORDINARY)[1][BEFORE]
        ordinary = self._was_ordinary(own, own_n, rest) & (alone | leapt | beyond_even(_CONFIRM_ORDINARY))
        worse = stands_out & (ordinary | beyond_even(_CONFIRM))
        worse |= beyond_even(np.sqrt(2 * level))
        worse &= own[DURING] - own[BEFORE] >= _STEEPER * np.maximum(rest[DURING] - rest[BEFORE], 0)
        matters &= worse | (stands_out & self._grown(segments))
        return matters

    def share(self, sums: Floats) -> Floats:
        """Each segment's share of the rise, leaving out what the other events' own worsening adds."""
        (own, rest), traffic = _means(sums, self.totals), ratio(sums[WEIGHT], self.whole[WEIGHT])
        start = rest[BEFORE] if self._compared else self._floor
        part = traffic[DURING] * (own[DURING] - start) - traffic[BEFORE] * (own[BEFORE] - start)
        return ratio(part, self._rise(self.whole))

    def change(self, sums: Floats) -> Shift | None:
        if not self._compared:
            return None
        if not sums[COUNT, BEFORE, 0]:
            return "new"
        (own, rest), traffic = _means(sums, self.totals), ratio(sums[WEIGHT], self.totals[WEIGHT])
        worsening = traffic[DURING] * (own[DURING] - own[BEFORE] - rest[DURING] + rest[BEFORE])
        # What the mean would have risen by if only the segment's share of the events had changed.
        by_mix = np.maximum(traffic[DURING] - traffic[BEFORE], 0) * (own[BEFORE] - rest[BEFORE])
        return "more" if by_mix[0] > worsening[0] else "worse"

    def left(self) -> float:
        part = self._rise(self.totals) * ratio(self.totals, self.whole)[WEIGHT, DURING]
        return float(ratio(part, self._rise(self.whole))[0])

    def _rise(self, totals: Floats) -> Floats:
        mean = ratio(totals[BAD], totals[WEIGHT])
        rise: Floats = mean[DURING] - (mean[BEFORE] if self._compared else self._floor)
        return rise

    def _grown(self, segments: SegmentSums) -> Mask:
        """Whether a segment has a clearly larger share of the events, and that adds much to the rise."""
        sums = segments.sums
        (own, rest), traffic = _means(sums, self.totals), ratio(sums[WEIGHT], self.totals[WEIGHT])
        added = (traffic[DURING] - traffic[BEFORE]) * (own[DURING] - rest[DURING])
        grown: Mask = self._compared & (added >= SMALLEST_SHARE * self._rise(self.whole))
        needed = critical(segments.log_level[grown]) * segments.traffic_effect[grown]
        grown[grown] = self._growth(sums[..., grown], self.totals) >= needed
        return grown

    def _growth(self, sums: Floats, among: Floats) -> Floats:
        """The evidence that a segment has a much larger share of the good events than before.

        A field that follows from the outcome, such as a judge's score, grows only through the bad events.
        """
        good, all_good = sums[WEIGHT] - sums[BAD], among[WEIGHT] - among[BAD]
        odds = ratio(good, all_good - good)
        found = above_rest(good[DURING], good.sum(axis=0), all_good[DURING], all_good.sum(axis=0))
        return np.where(odds[DURING] >= GROWTH * odds[BEFORE], found / self._typical_weight, 0)

    def _above_even(self, sums: Floats, among: Floats) -> Floats:
        """The evidence that a segment's mean is above the highest that an even rise would give it.

        Its difference from the rest in the baseline is shrunk to 0 unless it is over two standard errors.
        """
        (own, rest), mean = _means(sums, among), ratio(among[BAD], among[WEIGHT])
        traffic, apart = ratio(sums[WEIGHT], among[WEIGHT]), own[BEFORE] - rest[BEFORE]
        spread = np.maximum(own[BEFORE] * (1 - own[BEFORE]), mean[BEFORE] * (1 - mean[BEFORE]))
        variance = ratio(self._dispersion[BEFORE] * spread, sums[WEIGHT, BEFORE] * (1 - traffic[BEFORE]))
        apart *= np.maximum(1 - ratio(4 * variance, apart**2), 0)
        usual = mean[BEFORE] + (1 - traffic[BEFORE]) * apart
        mixed = usual - (1 - traffic[DURING]) * apart  # the baseline's mean under the incident's traffic
        by_factor = mean[DURING] * ratio(usual + TINY, mixed + TINY)
        by_good = 1 - (1 - mean[DURING]) * ratio(1 - usual + TINY, 1 - mixed + TINY)
        even = np.maximum(mean[DURING] + usual - mixed, np.maximum(by_factor, by_good))
        found = excess(
            sums[BAD, DURING], sums[WEIGHT, DURING], among[BAD, DURING], among[WEIGHT, DURING], even
        )
        return found / float(self._dispersion[DURING, 0])

    @staticmethod
    def _was_ordinary(own: Floats, own_n: Floats, rest: Floats) -> Mask:
        """Whether the segment's baseline mean fits "like the rest" better than "as far above it as now".

        For counts, the two hypotheses fit equally well at the logarithmic mean of their rates.
        """
        usual = rest[BEFORE] + TINY
        implied = np.minimum(usual * ratio(own[DURING], rest[DURING]), usual + own[DURING] - rest[DURING])
        implied = np.maximum(implied, 1.001 * usual)
        ordinary: Mask = own[BEFORE] <= (implied - usual) / np.log(implied / usual)
        ordinary &= limits(own, own_n, 1.5)[0][BEFORE] <= usual
        return ordinary


def _means(sums: Floats, among: Floats) -> tuple[Floats, Floats]:
    """The means of each segment and of the rest, by period. A side with no events gets the overall mean."""
    usual = ratio(among[BAD], among[WEIGHT])
    own, rest = (
        np.where(one[COUNT] > 0.5, ratio(one[BAD], one[WEIGHT]), usual) for one in (sums, among - sums)
    )
    return own, rest


class SumChange(Rise):
    """A change in a total. A cause is a segment whose sum has changed, by more events or larger amounts.

    `length` is the incident's duration over the baseline's. With a `side` of -1, the total has fallen.
    """

    def __init__(self, sample: SearchedRows, whole: Floats, length: float, side: int) -> None:
        super().__init__(sample, whole)
        self._length, self._side = length, side
        self._larger = DURING if side > 0 else BEFORE
        self._typical_weight = sample.bad @ sample.bad / max(sample.bad.sum(), TINY) or math.inf

    def prominence(self, sums: Floats, among: Floats) -> Floats:
        own, others = sums[BAD], among[BAD]
        found = above_rest(own[self._larger], own.sum(axis=0), others[self._larger], others.sum(axis=0))
        return found / float(self._typical_weight)

    def score(self, segments: SegmentSums) -> Floats:
        return self.prominence(segments.sums, self.totals)

    def accepted(self, segments: SegmentSums) -> Mask:
        sums, rest = segments.sums, self.totals - segments.sums
        found = self.score(segments) >= critical(segments.log_level) * segments.traffic_effect
        found &= self.large_enough(sums, self._larger) & (self.share(sums) >= SMALLEST_SHARE)
        # A cause must have changed `_STEEPER` times as much as the rest, relative both to its usual number of
        # events and to its usual sum.
        own_change, rest_change = self._moved(sums), self._moved(rest)
        for usual in (WEIGHT, BAD):
            found &= own_change * rest[usual, BEFORE] >= _STEEPER * rest_change * sums[usual, BEFORE]
        found &= self._net(sums) >= SMALLEST_SHARE * self._moved(self.whole)
        return found

    def share(self, sums: Floats) -> Floats:
        return ratio(self._moved(sums), self._moved(self.whole))

    def change(self, sums: Floats) -> Shift:
        weight, mean = sums[WEIGHT, :, 0], ratio(sums[BAD], sums[WEIGHT])[:, 0]
        if not weight[BEFORE]:
            return "new"
        by_number = self._side * (weight[DURING] - self._length * weight[BEFORE]) * mean[BEFORE]
        return "worse" if 2 * by_number < self._moved(sums)[0] else "more" if self._side > 0 else "fewer"

    def left(self) -> float:
        return float(self.share(self.totals)[0])

    def _net(self, sums: Floats) -> Floats:
        """A segment's net effect on the total, leaving out traffic that merely moved to it from the rest."""
        rest = self.totals - sums
        usual = ratio(rest[BAD], rest[WEIGHT])
        events = np.minimum(self._moved(sums, WEIGHT), np.maximum(self._moved(self.totals, WEIGHT), 0))
        net: Floats = events * usual[self._larger] + self._moved(sums - sums[WEIGHT] * usual)
        return net

    def _moved(self, sums: Floats, column: int = BAD) -> Floats:
        """How far a sum has moved in the bad direction from what the baseline gives in as much time."""
        moved: Floats = self._side * (sums[column, DURING] - self._length * sums[column, BEFORE])
        return moved
