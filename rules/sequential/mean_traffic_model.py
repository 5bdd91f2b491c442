"""The traffic model of the kinds that reduce to a test of one mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rules.core.frame import Floats
from rules.model.evidence import Context, Evidence, Folded, Rows
from rules.model.simulated_traffic import Draw, Traffic, TrafficModel
from rules.sequential.mean_evidence import MeanTest
from rules.stats.sufficient_statistics import Points
from rules.stats.unit_interval_scale import Scale

INDEPENDENT_EVENTS = {"bursts": "violate"}
"""The settings of a simulated constraint, whose events have no bursts to learn."""


def two_point_counts(
    n: Floats, mean: Floats, scale: Scale, sd: float | None, draw: Draw
) -> Iterator[tuple[Floats, Floats]]:
    """Split `n` events between two values in [0, 1], chosen to give this mean and standard deviation.

    Yields the counts and the value, first for the higher of the two.
    """
    mean = scale.clipped(mean)
    largest_sd = np.sqrt(mean * (1 - mean)) * (scale.high - scale.low)
    distance = 1.0 if sd is None else np.minimum(sd / np.maximum(largest_sd, 1e-300), 1)
    high_counts, low_value = draw(n, mean), mean * (1 - distance)
    yield high_counts, low_value + distance
    yield n - high_counts, low_value


class _RecordedMeanTest(MeanTest):
    def fold(self, rows: Rows) -> Folded:
        raise TypeError("a plan records points, and has no rows")


@dataclass(frozen=True)
class OneMean(TrafficModel):
    scale: Scale
    rate: bool = False
    """Whether the values are 0 or 1, so that their variance follows from their mean."""

    def at_its_easiest(self) -> TrafficModel:
        return self if self.rate else replace(self, sd=0.0)

    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        keys = {"at_least": self.limit.low, "at_most": self.limit.high, "equals": None, "unit": None}
        rule = self.rule.model_copy(update=keys | INDEPENDENT_EVENTS)
        evidence = _RecordedMeanTest(rule, context, self.sd is None, self.scale)
        for n, x in two_point_counts(traffic.n, traffic.value, self.scale, self.sd, draw):
            evidence.record(Points(traffic.run, traffic.time, traffic.tick, n, x, np.zeros(len(n), bool)))
        return evidence
