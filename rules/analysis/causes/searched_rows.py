"""Holds the baseline's and the incident's rows for a search, and sums them by a field's bins."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rules.core.frame import Floats, Ints, Mask

COUNT, WEIGHT, BAD = range(3)
"""The first axis of an array of sums: events, their weight, and their weighted values."""
BEFORE, DURING = range(2)
"""Its second axis. Any third runs over bins or segments."""


@dataclass(frozen=True)
class SearchedRows:
    """The baseline's rows and then the incident's, each in the order of time."""

    rows: Ints
    """Each row's position in the arrays of a `BinnedField`."""
    split: int
    """The number of leading rows that belong to the baseline."""
    value: Floats
    """Each row's outcome. For the search it is scaled to [0, 1]."""
    weight: Floats
    count: Floats
    """How many events each row stands for."""

    def period(self, which: int) -> slice:
        return slice(self.split, None) if which == DURING else slice(self.split)

    def where(self, kept: Mask) -> "SearchedRows":
        at = np.flatnonzero(kept)
        split = int(np.searchsorted(at, self.split))
        return SearchedRows(self.rows[at], split, self.value[at], self.weight[at], self.count[at])

    @cached_property
    def bad(self) -> Floats:
        return self.weight * self.value

    @cached_property
    def totals(self) -> Floats:
        columns = self.count, self.weight, self.bad
        return np.array([[column[self.period(p)].sum() for p in (BEFORE, DURING)] for column in columns])

    @cached_property
    def _unweighted(self) -> bool:
        return bool((self.weight == 1).all() and (self.count == 1).all())

    @cached_property
    def _nonzero(self) -> Ints:
        return np.flatnonzero(self.value)

    def sums(self, codes: Ints, bins: int) -> Floats:
        """The sums of each bin, given a field's bin for every position."""
        cell = codes[self.rows].astype(np.intp)
        cell[self.split :] += bins
        count = np.bincount(cell, None if self._unweighted else self.count, 2 * bins)
        weight = count if self._unweighted else np.bincount(cell, self.weight, 2 * bins)
        bad = np.bincount(cell[self._nonzero], self.bad[self._nonzero], 2 * bins)
        return np.array([count, weight, bad], float).reshape(3, 2, bins)

    def dispersion(self, which: int) -> float:
        """What a period's weight is divided by, to give the number of coin flips that are as informative.

        It is 1 for plain events that are true or false. Unequal weights raise it, and values that vary little
        lower it.
        """
        weight, value = self.weight[self.period(which)], self.value[self.period(which)]
        if not len(weight):
            return 1.0
        mean = self.totals[BAD, which] / self.totals[WEIGHT, which]
        spread = np.sum((weight * (value - mean)) ** 2) / max(weight.sum() * mean * (1 - mean), 1e-300)
        if spread > 1e-12:
            return float(spread)
        # Values that are all the same say nothing about their spread.
        return float((weight**2 / self.count[self.period(which)]).sum() / weight.sum())
