"""The evidence of `metric`, where it differs from that of a plain mean."""

from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.kinds.mean import MeanEvidence
from rules.model.bounded import Bounded
from rules.model.comparison import Compared
from rules.model.evidence import Change, Context, Folded, Reading, Rows
from rules.sequential.base import Finding
from rules.sequential.baselines.compared_mean import ComparedMean
from rules.sequential.mean_inputs import MeanInputs, as_points, some_rows
from rules.sequential.mean_test import MeanTest
from rules.sequential.named_metric import NamedMetric
from rules.sequential.weighted_mean_test import WeightedMeanTest
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.scale import Scale
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import SUM, N
from rules.stats.time_buckets import TimeBuckets

_CAP = 1000  # an error with no range is tested as at most this many times the limit, or its square as that
COMPARED_CAP = 100
"""The same against a baseline. It is lower, since the baseline's upper bound grows with the cap."""
_NEEDS_RANGE = (
    "This can be proved too high, but `holds` needs `range: [0, largest]`, since one unseen error could be "
    "of any size."
)


def _without_upper_bounds(findings: list[Finding]) -> list[Finding]:
    return [found._replace(proof=replace(found.proof, upper=None)) for found in findings]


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
    """A metric of labels that were drawn with unequal chances."""

    def __init__(self, constraint: Bounded, context: Context, metric: NamedMetric, scale: Scale) -> None:
        self._metric, self._inputs = metric, MeanInputs(metric, scale, context)
        super().__init__(
            constraint, context, metric.is_rate, scale, lambda rows: self._inputs.weighed(rows)[0]
        )

    def fold(self, rows: Rows) -> Folded:
        x, weight = self._inputs.weighed(rows)
        folded = super().fold(some_rows(replace(rows, sign=rows.sign * weight), weight > 0))
        return Folded(~np.isnan(x), self.offending(x) & (weight > 0), folded.excess)

    def read(self, series: Ints, now: float) -> list[Reading]:
        return _explained(super().read(series, now), self._metric)


class MacroEvidence(MetricEvidence):
    """A macro average is no sum over events, so it has no mixture over start times and no cheap screen."""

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


class UnboundedError(MeanTest):
    """An error with no range. Capping it can only weaken a proof that it is too high, and it never holds."""

    def __init__(self, constraint: Bounded, context: Context, metric: NamedMetric) -> None:
        unit = metric.error_scale(constraint.limit.sides[1])
        super().__init__(constraint, context, False, metric.error_scale(float(unit.unscaled(np.array(_CAP)))))
        self._inputs = MeanInputs(metric, self.scale, context)
        self._over_cap = TimeBuckets(self.spans, 1, leader=self.time_buckets)

    def fold(self, rows: Rows) -> Folded:
        x = self._inputs.weighed(rows)[0]
        counted = self.record(points := as_points(rows, rows.series, np.minimum(x, 1)), rows)
        over = np.fmax(np.minimum(x, 1e200) - 1, 0) * rows.sign
        self._over_cap.enter(
            points, lambda cell, cells: np.bincount(cell, over, cells).astype(float)[:, None]
        )
        return Folded(~np.isnan(x), self.offending(x), self.excess(counted))

    def judge(self, now: float) -> list[Change]:
        changes = super().judge(now)
        if new := self._over_cap.take_new(now):
            self._over_cap.settle(new, self.cutoffs)
        return changes

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        return _without_upper_bounds(super().prove(looks, side, limit, heaviest))

    def read(self, series: Ints, now: float) -> list[Reading]:
        start = self.window(series, now)[0]
        stats, over = self.time_buckets.totals(series, start), self._over_cap.totals(series, start)[:, 0]
        estimates = self.scale.unscaled((stats[:, SUM] + over) / np.maximum(stats[:, N], 1e-9))
        return list(map(self._unbounded, super().read(series, now), estimates.tolist()))

    def _unbounded(self, reading: Reading, estimate: float) -> Reading:
        if not reading.n:
            return reading
        details = reading.details.copy()
        if estimate <= self.limit.sides[1]:
            details["needs"], details["summary"] = None, _NEEDS_RANGE
        return replace(reading, holds=False, estimate=estimate, upper=None, details=details)

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self._over_cap.drop(accumulators)

    def components(self) -> dict[str, object]:
        return super().components() | {"over_cap": self._over_cap}


class ComparedUnboundedError(ComparedMean):
    """An error with no range, against its baseline. Both sides are capped alike, and it never holds."""

    def __init__(self, constraint: Compared, context: Context, metric: NamedMetric, scale: Scale) -> None:
        super().__init__(constraint, context, metric, scale, str(metric))
        cap = f"{show_number(scale.high)}, which is {COMPARED_CAP} times the limit"
        self.range_cause = f"errors count as only {cap}, for want of a `range`"

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        return _without_upper_bounds(super().prove(looks, side, limit, heaviest))

    def read(self, series: Ints, now: float) -> list[Reading]:
        return list(map(self._unbounded, super().read(series, now)))

    def _unbounded(self, reading: Reading) -> Reading:
        if reading.estimate is None:  # A first version holds, as it has no baseline.
            return reading
        details = reading.details.copy()
        if reading.estimate <= self.limit.sides[1]:
            details["needs"], details["summary"] = None, f"{details['summary']} {_NEEDS_RANGE}"
        return replace(reading, holds=False, upper=None, details=details)
