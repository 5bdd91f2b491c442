"""The evidence of `metric`, where it differs from that of a plain mean."""

from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.kinds.mean import MeanEvidence
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context, Folded, Reading, Rows
from rules.sequential.mean_inputs import MeanInputs
from rules.sequential.named_metric import NamedMetric
from rules.sequential.weighted_mean_evidence import WeightedMeanTest
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.sufficient_statistics import SUM, N
from rules.stats.unit_interval_scale import Scale


def _explained(readings: list[Reading], metric: NamedMetric) -> list[Reading]:
    """Say why a series with events has no figure."""
    summary = f"No usable event in the window is {metric.counts_only}."
    return [
        replace(one, details={"summary": summary, **one.details}) if metric.counts_only and not one.n else one
        for one in readings
    ]


class MetricEvidence(MeanEvidence):
    def __init__(self, constraint: Bounded, context: Context, metric: NamedMetric, scale: Scale) -> None:
        super().__init__(constraint, context, metric, scale)
        self.metric = metric

    def read(self, series: Ints, now: float) -> list[Reading]:
        return _explained(super().read(series, now), self.metric)


class WeightedMetric(WeightedMeanTest):
    """A metric of labels that were sampled with unequal probabilities."""

    def __init__(self, constraint: Bounded, context: Context, metric: NamedMetric, scale: Scale) -> None:
        self._metric, self._inputs = metric, MeanInputs(metric, scale, context)
        super().__init__(
            constraint, context, metric.is_rate, scale, lambda rows: self._inputs.weighed(rows)[0]
        )

    def fold(self, rows: Rows) -> Folded:
        x, weight = self._inputs.weighed(rows)
        folded = super().fold(replace(rows, sign=rows.sign * weight).subset(weight > 0))
        return Folded(~np.isnan(x), self.offending(x) & (weight > 0), folded.excess)

    def read(self, series: Ints, now: float) -> list[Reading]:
        return _explained(super().read(series, now), self._metric)


class MacroEvidence(MetricEvidence):
    """The evidence of a macro average.

    It is not a sum over events, so it can use neither the mixture over start times nor the cheap screening of
    steps in `worth_testing`.
    """

    mixes_starts = False

    def fold(self, rows: Rows) -> Folded:
        return super().fold(rows)._replace(excess=())

    def side_stats(self, sums: Floats, side: int, recovery: bool) -> Floats:
        return super().side_stats(self.statistics(sums), side, recovery)

    def moments(self, sums: Floats, side: int) -> Floats:
        """Bursts are learnt from all classes pooled."""
        return sums[..., [N, SUM]]

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        return np.ones(len(steps.series), bool)

    def read(self, series: Ints, now: float) -> list[Reading]:
        sums = self.time_buckets.totals(series, self.window(series, now)[0])
        return list(map(self._with_classes, super().read(series, now), sums))

    def _with_classes(self, reading: Reading, sums: Floats) -> Reading:
        assert self.layout
        counts, n, details = self.layout.counts(sums), round(sums[N]), reading.details.copy()
        rates = zip(self.metric.classes, counts.tolist(), self.layout.rates(sums).tolist(), strict=True)
        details["groups"] = {
            name: {"n": round(count), "estimate": rate if count > 0.25 else None}
            for name, count, rate in rates
        }
        if n and counts.min() < 0.25:
            absent = self.metric.classes[int(counts.argmin())]
            details["summary"] = f"Class {absent} has no events that count, so no bounds can be given."
        elif needs := details.get("needs"):
            details["needs"] = round(needs * n / reading.n)
        return replace(
            reading, n=n, estimate=float(self.layout.average(sums)) if n else None, details=details
        )
