"""The distance between two distributions, from their counts by bin, and its confidence bounds.

Both distances are the largest difference in the share of some set of values. For the Kolmogorov-Smirnov
distance the sets are "up to x", with missing values below all others. For total variation they are all sets
of categories. So a lower bound on any one set's difference is a lower bound on the distance, and the sets
share the alpha. An upper bound needs no such sharing, since only the one set that truly differs most matters.

Each bound is for samples of a fixed size, and allows for the error of both. It uses the inequalities of
Hoeffding and of Bernstein; see Boucheron, Lugosi and Massart (2013), "Concentration inequalities", chapter 2.
`level` is always minus the log of the chance that a bound may fail.
"""

import math
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.kinds.drift.bins import NAMED, Bins

# The union bound over sets of categories counts only the subsets of the first 4, 8, ... or 128 bins, taking
# the smallest of these that contains the set. So a field with few categories gets a tighter bound.
_LEADING = 2 ** np.arange(2, 8)
_LOG_FACTORIALS = np.array([math.lgamma(count + 1) for count in range(_LEADING[-1] + 1)])
# Adding log(1 / s) to a level gives that bound the share s of the alpha. For a numeric field, four fifths go
# to the bounds at the bin edges, and a tenth to each side of the rank test.
_FOR_EDGES, _FOR_RANKS = math.log(5 / 4), math.log(10)
# Of a bound's alpha, four fifths go to the difference, and a twentieth to each of four bounds on variances.
_FOR_DIFFERENCE, _FOR_VARIANCE = math.log(5 / 4), math.log(20)


class SamplePairs(NamedTuple):
    """Pairs of samples. `now` and `then` hold shares by pair and bin, which are cumulative for a number."""

    bins: Bins
    now: Floats
    then: Floats
    n: Floats
    m: Floats
    """`n` is the size of each current sample (`now`), and `m` is that of its baseline (`then`)."""

    def where(self, chosen: Mask | Ints) -> "SamplePairs":
        return SamplePairs(self.bins, self.now[chosen], self.then[chosen], self.n[chosen], self.m[chosen])

    def distance(self) -> Floats:
        apart = self.now - self.then
        np.abs(apart, out=apart)
        found: Floats = np.minimum(apart.max(axis=1) if self.bins.ordered else apart.sum(axis=1) / 2, 1)
        return found

    def widest(self) -> Floats:
        """The largest distance that the unbinned values could have, since coarse bins hide differences."""
        coarse = self.bins.coarse
        if not self.bins.ordered:
            hidden: Floats = np.minimum(self.now[:, coarse], self.then[:, coarse]).sum(axis=1)
            return self.distance() + hidden
        within = np.maximum(self.now[:, 1:] - self.then[:, :-1], self.then[:, 1:] - self.now[:, :-1])
        widest: Floats = np.maximum(self.distance(), within[:, coarse[1:]].max(axis=1))
        return widest

    def upper(self, level: Floats | float) -> Floats:
        upper: Floats = np.minimum(self.widest() + self.any_margin(level), 1)
        return upper

    def any_margin(self, level: Floats | float) -> Floats:
        """A margin of error that is valid for the set of values that truly differs most, whichever it is.

        Every set of categories either contains a given category or excludes it. So if one category holds a
        majority, no set's share has a larger variance than that category's, and its margin covers all sets.
        Otherwise the worst case, a share of one half, is assumed.
        """
        if self.bins.ordered:
            return hoeffding(self.n, self.m, level)
        p, q = (np.maximum(shares[:, : NAMED + 1].max(axis=1), 0.5) for shares in (self.now, self.then))
        return margin(p, self.n, q, self.m, level)

    def lower(self, level: Floats) -> tuple[Floats, Floats]:
        """A lower bound on the distance, and the difference in the share of the set that gives it."""
        p, q, cost = self._thresholds() if self.bins.ordered else self._category_sets()
        difference = np.abs(p - q)
        bounds = difference - margin(p, self.n[:, None], q, self.m[:, None], level[:, None] + cost)
        if self.bins.ordered:
            bounds = np.column_stack([bounds, self._by_ranks(level + _FOR_RANKS)])
            difference = np.column_stack([difference, difference[:, 0]])
        else:  # allow one event per category, since the one that created its bin is not a random draw
            bounds -= ((self.then > 0).sum(axis=1) / self.m)[:, None]
        best = np.arange(len(bounds)), bounds.argmax(axis=1)
        return np.maximum(bounds[best], 0), difference[best]

    def _by_ranks(self, level: Floats) -> Floats:
        """A lower bound from the Mann-Whitney statistic, which shows a small shift soonest.

        If the distributions are equal, the statistic is sub-Gaussian with its usual variance. Against a large
        baseline, a distance of d shifts its tail by at most d. The bound is halved to allow for a small one.
        """
        middle = (self.then[:, 1:] + self.then[:, :-1]) / 2
        statistic = (np.diff(self.now, axis=1) * middle).sum(axis=1) + self.now[:, 0] * self.then[:, 0] / 2
        variance = (self.n + self.m + 1) / (12 * self.n * self.m)
        bound: Floats = (np.abs(statistic - 0.5) - np.sqrt(2 * level * variance) - 1 / self.m) / 2
        return bound

    def _thresholds(self) -> tuple[Floats, Floats, Floats | float]:
        """Choose two edges for each pair: where the difference is largest, and where its z-score is.

        Returns the cumulative shares of `now` and of `then` at those edges, by pair and edge, and the amount
        to add to the level for the union bound over all edges and both directions.
        """
        apart, middle = np.abs(self.now - self.then), (self.now + self.then) / 2
        spread = np.sqrt(np.abs(middle * (1 - middle)) + 20 / self.n[:, None])
        edges = np.column_stack([apart.argmax(axis=1), (apart / spread).argmax(axis=1)])
        p, q = (np.take_along_axis(shares, edges, axis=1) for shares in (self.now, self.then))
        return p, q, math.log(2 * self.bins.width) + _FOR_EDGES

    def _category_sets(self) -> tuple[Floats, Floats, Floats | float]:
        """Like `_thresholds`, but for sets of categories.

        Categories are ranked by the z-score of their change. The candidate sets are the 1, 2, 3, ... that
        rose most, and the 1, 2, 3, ... that fell most.
        """
        surely = (self.now - self.then) / np.sqrt(np.abs(self.now + self.then) + 1 / self.n[:, None])
        orders = np.argsort(np.stack([-surely, surely], axis=1), axis=2, kind="stable")
        p, q = (
            np.take_along_axis(shares[:, None], orders, axis=2).cumsum(axis=2).reshape(len(surely), -1)
            for shares in (self.now, self.then)
        )
        leading = _LEADING[np.searchsorted(_LEADING, np.maximum.accumulate(orders, axis=2) + 1)]
        size = np.arange(1, surely.shape[1] + 1)
        choices = _LOG_FACTORIALS[leading] - _LOG_FACTORIALS[size] - _LOG_FACTORIALS[leading - size]
        return p, q, (choices + np.log(2 * len(_LEADING) * leading)).reshape(len(surely), -1)


def set_counts(bins: Bins, counts: Floats) -> Floats:
    """Prepare counts by bin for `SamplePairs`: cumulative for a numeric field, else only the used bins."""
    return counts.cumsum(axis=-1) if bins.ordered else counts[..., : bins.used]


def hoeffding(n: Floats, m: Floats, level: Floats | float) -> Floats:
    """How far chance can move the difference of two shares in one direction, whatever the shares are."""
    error: Floats = np.sqrt(level / 2 * (1 / n + 1 / m))
    return error


def events_needed(headroom: float, m: float, level: float) -> float:
    """The `n` at which `hoeffding` equals `headroom`. It is infinite if the other sample alone needs more."""
    inverse = 2 * max(headroom, 0) ** 2 / level - 1 / m
    return 1 / inverse if inverse > 0 else math.inf


def margin(p: Floats, n: Floats, q: Floats, m: Floats, level: Floats | float) -> Floats:
    """As `hoeffding`, but narrower where the observed shares `p` and `q` are near 0 or 1."""
    variance = _variance(p, n, level + _FOR_VARIANCE) / n + _variance(q, m, level + _FOR_VARIANCE) / m
    level = level + _FOR_DIFFERENCE
    bernstein = np.sqrt(2 * level * variance) + level / (3 * np.minimum(n, m))
    narrowest: Floats = np.minimum(bernstein, hoeffding(n, m, level))
    return narrowest


def _variance(share: Floats, n: Floats, level: Floats | float) -> Floats:
    """An upper bound on one event's variance, from Chernoff's bound on the share of its rarer outcome."""
    rarer, step = np.maximum(np.minimum(share, 1 - share), 0), level / (2 * n)
    highest = np.minimum((np.sqrt(step) + np.sqrt(rarer + step)) ** 2, 0.5)
    variance: Floats = highest * (1 - highest)
    return variance
