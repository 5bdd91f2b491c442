"""Finds candidate causes by a beam search: every condition alone, then within each of the most promising.

Each candidate has a prior weight, which is smaller for a pair and for a field with many conditions. The
weights sum to 1. They share out the chance of a wrong cause (Bonferroni), and their logs are taken off the
scores, so that a pair wins only if it is clearly better than each of its halves.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.rise_attribution import Rise, SegmentSums
from rules.analysis.causes.searched_rows import COUNT, DURING, SearchedRows
from rules.analysis.causes.segment_statistics import critical
from rules.core.frame import Floats, Ints, Mask

LOG_LEVEL = math.log(0.02)
"""The log of the chance that one search names a cause where there is none."""
_BEAM = 6  # the fields whose best condition is searched for a second one
# The log-likelihood ratio needed to show that a pair changed more than each of its conditions alone.
_CHANGED = 3.0
_PER_SCAN = 3  # candidates that are kept
_WIDEST_RANGE = 0.8  # the largest share of the events that a range may cover and still be a useful cause


class Candidate(NamedTuple):
    score: float
    conditions: tuple[int, ...]
    segment: SegmentSums
    """The sums of this candidate's segment alone."""


class Conditions:
    """All fields' conditions, numbered in one sequence."""

    def __init__(self, fields: Sequence[BinnedField], dependence: Sequence[tuple[float, float]]) -> None:
        self.fields = fields
        sizes = [len(field.first) for field in fields]
        self.owner = np.repeat(np.arange(len(fields)), sizes)
        self._starts = np.cumsum([0, *sizes])
        self.cost = np.concatenate([field.cost for field in fields]) + math.log(len(fields))
        self.dependence = np.array(dependence)[self.owner].T
        """Two rows: each condition's design effect on values, and on traffic."""
        self.is_range = np.array([field.edges is not None for field in fields])[self.owner]

    def locate(self, condition: int) -> tuple[BinnedField, int]:
        """The condition's field, and its index among that field's conditions."""
        index = self.owner[condition]
        return self.fields[index], int(condition - self._starts[index])

    def matches(self, conditions: Sequence[int], rows: Ints) -> Mask:
        each = [field.matches(own, rows) for field, own in map(self.locate, conditions)]
        found: Mask = np.all(each, axis=0)
        return found

    def sums(self, sample: SearchedRows) -> Floats:
        """The sums of the rows that meet each condition, from running sums over its field's bins."""
        parts = []
        for field in self.fields:
            running = np.zeros((3, 2, field.bins + 1))
            np.cumsum(sample.sums(field.codes, field.bins), axis=2, out=running[..., 1:])
            parts.append(running[..., field.end] - running[..., field.first])
        return np.concatenate(parts, axis=2)

    def best_of_each_field(self, score: Floats) -> Ints:
        return np.array([first + score[first:end].argmax() for first, end in pairwise(self._starts)])

    def prominent(self, score: Floats) -> Mask:
        """Mark every value of a text or bool, but only the best range of a number, since ranges overlap."""
        found = ~self.is_range
        found[self.best_of_each_field(score)] = True
        return found


class Beam:
    def __init__(self, conditions: Conditions, sample: SearchedRows, rise: Rise) -> None:
        self._conditions, self._sample, self._rise = conditions, sample, rise
        self._singles = conditions.sums(sample)
        self._dispersion = sample.dispersion(DURING)
        self._scanned: set[int] = set()

    def candidates(self) -> list[Candidate]:
        """The segments that pass `Rise.accepted`, the best first."""
        scores, found = self._scan(None)
        best = self._conditions.best_of_each_field(scores)
        parents = [*best[np.argsort(-scores[best])[:_BEAM]]]
        # Several values of one text field may each hold a cause, so also search within the three best
        # conditions overall, unless they are ranges.
        parents += [one for one in np.argsort(-scores)[:3] if not self._conditions.is_range[one]]
        found += self._within(parents)
        # Search again within each half of the best candidate. A range that was best alone may not be the best
        # one in combination with the other half.
        for _ in range(2):
            found += self._within(max(found, key=lambda one: one.score).conditions if found else ())
        return sorted(found, key=lambda one: -one.score)

    def _within(self, parents: Sequence[int]) -> Iterator[Candidate]:
        for parent in map(int, parents):
            if parent not in self._scanned and len(self._conditions.fields) > 1:
                self._scanned.add(parent)
                yield from self._scan(parent)[1]

    def _scan(self, parent: int | None) -> tuple[Floats, list[Candidate]]:
        """The score of every condition, alone or within the parent, and the best that are accepted."""
        conditions, rise, sample = self._conditions, self._rise, self._sample
        sums, cost, dependence = self._singles, conditions.cost, conditions.dependence
        # Dependent events overstate the evidence, so the penalty is multiplied by the design effect.
        penalty = cost * dependence[0]
        if parent is None:
            log_level, possible = LOG_LEVEL - math.log(2) - cost, np.ones(len(cost), bool)
        else:
            sample = sample.where(conditions.matches([parent], sample.rows))
            sums, possible = conditions.sums(sample), conditions.owner != conditions.owner[parent]
            # The evidence is also overstated if values vary more within the parent than among all rows.
            noisier = max(1.0, sample.dispersion(DURING) / self._dispersion)
            log_level, penalty = LOG_LEVEL - cost - cost[parent], penalty * noisier + penalty[parent]
            dependence = np.maximum(dependence, dependence[:, [parent]])
        narrow = sums[COUNT, DURING] <= _WIDEST_RANGE * sample.totals[COUNT, DURING]
        possible &= ~conditions.is_range | narrow
        prominence = np.where(possible, rise.prominence(sums, rise.totals) - penalty, -np.inf)
        prominent = conditions.prominent(prominence)
        segments = SegmentSums(sums, log_level, dependence[0], dependence[1], prominent)
        scores = np.where(possible, rise.score(segments), -np.inf)
        chosen = np.flatnonzero(scores >= critical(log_level) / 2)
        scores -= penalty
        if parent is not None:
            stands_out, changed = self._needs_both(sums[..., chosen], parent, chosen)
            segments.prominent[chosen] &= stands_out
            chosen = chosen[changed]
        if len(chosen):
            chosen = chosen[rise.accepted(segments.where(chosen))]
        parents = () if parent is None else (parent,)
        return scores, [
            Candidate(float(scores[one]), (*parents, int(one)), segments.where(np.array([one])))
            for one in chosen[np.argsort(-scores[chosen])[:_PER_SCAN]]
        ]

    def _needs_both(self, pairs: Floats, parent: int, others: Ints) -> tuple[Mask, Mask]:
        """Whether each pair stands out within both of its halves, and whether it has changed within both.

        A half is one of the pair's two conditions. A pair that fails the first test owes its score to one
        half alone. One that fails the second has only picked out events that were always worse.
        """
        rise, dependence = self._rise, self._conditions.dependence[0]
        needed = critical(math.log(0.2) - self._conditions.cost) * dependence
        stands_out, changed = np.ones((2, len(others)), bool)
        for half, added in (([parent], others), (others, [parent])):
            within, alone = self._singles[..., half], self._singles[..., added]
            stands_out &= rise.prominence(pairs, within) >= needed[added]
            changed &= rise.change_within(pairs, within, alone) >= _CHANGED
        return stands_out, changed
