"""A macro average: the plain mean of several classes' rates, as the sufficient statistics of one mean.

Each class's events are weighted down until the class counts as much as the smallest. The weighted mean is
then the macro average exactly, and at any one time its e-value has an expectation of at most 1 under the
null. The weights change as events come, so Ville's inequality does not cover looking again and again, and
that is checked by simulation.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.stats.sufficient_statistics import COUNTS, SUM, N


class ClassLayout(NamedTuple):
    """The columns of a macro average's sums: the statistics of all classes pooled, then hits, then counts.

    A class's *hits* and *count* are the numerator and the denominator of its rate.
    """

    classes: int
    shared: int = 1
    """The number of classes in whose count one event appears.

    In a false positive rate that is every class but the event's own. In other metrics it is 1.
    """

    @property
    def width(self) -> int:
        return COUNTS + 2 * self.classes

    def counts(self, sums: Floats) -> Floats:
        """The number of events of each class, along the last axis."""
        return sums[..., COUNTS + self.classes :]

    def rates(self, sums: Floats) -> Floats:
        """Each class's hits over its count, along the last axis. With no events, 0, as in scikit-learn."""
        hits, counts = sums[..., COUNTS : COUNTS + self.classes], self.counts(sums)
        return np.where(counts > 1e-6, hits / np.maximum(counts, 1e-6), 0)

    def average(self, sums: Floats) -> Floats:
        """The macro average: the unweighted mean of the classes' rates."""
        average: Floats = self.rates(sums).mean(axis=-1)
        return average

    def statistics(self, sums: Floats) -> Floats:
        """The sufficient statistics of the macro average, from a span's stored sums.

        Each class is weighted down to the count of the smallest class. The result therefore has a count of 0
        while any class has no events.
        """
        stats = sums[..., :COUNTS].copy()
        stats[..., N] = np.maximum(self.counts(sums).min(axis=-1), 0) * self.classes / self.shared
        stats[..., SUM] = stats[..., N] * self.average(sums)
        return stats
