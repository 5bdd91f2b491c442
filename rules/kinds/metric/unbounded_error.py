"""Tests an MAE or RMSE that has no `range`. Errors are capped for the test only, and it never holds."""

from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.model.bounded_constraint import Bounded
from rules.model.compared_constraint import BASELINE, NOW, Compared
from rules.model.evidence import Context, Folded, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding, Sums
from rules.sequential.baselines.compared_mean import ComparedMean
from rules.sequential.mean_evidence import MeanTest
from rules.sequential.mean_inputs import MeanInputs, Measured, as_points
from rules.sequential.named_metric import NamedMetric
from rules.stats.spans.evaluation_points import Looks
from rules.stats.sufficient_statistics import BEYOND, SUM, N, Points, accumulate
from rules.stats.two_sample import mean
from rules.stats.unit_interval_scale import Scale

# For the test, an error is capped at this many times the limit. For RMSE both are squared first.
_CAP = 1000
COMPARED_CAP = 100
"""The cap against a baseline, in multiples of the limit. It is lower than `_CAP`, since the baseline's upper
bound grows with the cap.
"""
_NEEDS_RANGE = (
    "This can be proved too high, but `holds` needs `range: [0, largest]`, since one unseen error could be "
    "of any size."
)
# Two more sums follow the usual statistics: of the scaled errors' parts above the cap, and of their squares.
_OVER_CAP, _SQUARES = -2, -1
_LARGEST_SQUARED = 1e4  # larger squares would swamp those of other spans in a running sum
_STANDARD_ERRORS = 4


class _UncappedInputs(MeanInputs):
    """Adds the two sums from which the uncapped mean and its variance follow."""

    def summed(self, rows: Rows | None) -> Sums:
        assert rows is not None
        errors = np.minimum(np.nan_to_num(self.weighed(rows)[0]), 1e200)
        terms = np.maximum(errors - 1, 0), np.minimum(errors, _LARGEST_SQUARED) ** 2

        def sums(points: Points, chosen: Mask | slice, cell: Ints, cells: int) -> Floats:
            more = (np.bincount(cell, points.n * term[chosen], cells) for term in terms)
            return np.column_stack([accumulate(points, cell, cells, False), *more])

        return sums


def _uncapped_mean(stats: Floats) -> Floats:
    total = stats[..., SUM] + np.maximum(stats[..., _OVER_CAP], 0)
    uncapped: Floats = total / np.maximum(stats[..., N], 1e-9)
    return uncapped


class UnboundedError(MeanTest):
    """Against a fixed limit, capping the errors can only weaken a proof that they are too high."""

    extra_columns = 2

    def __init__(self, constraint: Bounded, context: Context, metric: NamedMetric) -> None:
        unit = metric.error_scale(constraint.limit.sides[1])
        super().__init__(constraint, context, False, metric.error_scale(float(unit.unscaled(np.array(_CAP)))))
        self._inputs = _UncappedInputs(metric, self.scale, context)

    def fold(self, rows: Rows) -> Folded:
        x = self._inputs.weighed(rows)[0]
        counted = self.enter(as_points(rows, rows.series, np.minimum(x, 1)), rows, self._inputs.summed(rows))
        return Folded(~np.isnan(x), self.offending(x), self.excess(counted))

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        spans = looks.span_sums.sums(looks.series, looks.tick, looks.start_of(heaviest)[:, None])[:, 0]
        findings = super().prove(looks, side, limit, heaviest)
        return [
            Finding(replace(proof, estimate=estimate, upper=None), details, level=proof.estimate)
            for (proof, details, _), estimate in zip(findings, self._estimates(spans), strict=True)
        ]

    def read(self, series: Ints, now: float) -> list[Reading]:
        stats = self.time_buckets.totals(series, self.window(series, now)[0])
        return [
            _never_holding(reading, estimate, self.limit.sides[1], "") if reading.n else reading
            for reading, estimate in zip(super().read(series, now), self._estimates(stats), strict=True)
        ]

    def _estimates(self, stats: Floats) -> list[float]:
        estimates: list[float] = self.scale.unscaled(_uncapped_mean(stats)).tolist()
        return estimates


class ComparedUnboundedError(ComparedMean):
    """Against a baseline, both sides are capped alike."""

    extra_columns = 2
    inputs_type = _UncappedInputs

    def __init__(self, constraint: Compared, context: Context, of: Measured, scale: Scale, name: str) -> None:
        super().__init__(constraint, context, of, scale, name)
        cap = f"{show_number(scale.high)}, which is {COMPARED_CAP} times the limit"
        self.range_cause = f"errors are tested as only {cap}, for want of a `range`"

    def group_figures(self, stats: Floats) -> Floats:
        return self.contrast.scale.unscaled(_uncapped_mean(stats))

    def violation_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """If the baseline has errors above the cap, require the uncapped errors to show the violation too.

        Capping makes such a baseline look better than it is.

        No exact test exists without a range. This one uses the normal approximation, and only removes proofs.
        """
        evidence = super().violation_evidence(looks, side, limit)
        if len(some := np.flatnonzero((evidence > -np.inf).any(axis=1))):
            members = self.members(looks.series[some])
            stats = self.span_stats(looks.span_sums, members, looks.tick[some], looks.starts[some])
            allowed = self.distance(np.array(self.limit.sides[1]), 1)
            doubtful = (stats[:, :, 1, BEYOND] > 1e-6) & (self._least_distance(stats) <= allowed)
            evidence[some] = np.where(doubtful, -np.inf, evidence[some])
        return evidence

    def _least_distance(self, stats: Floats) -> Floats:
        """By look and span, the distance between the uncapped means, each moved in the model's favour."""
        capped, uncapped, n = mean(stats), _uncapped_mean(stats), np.maximum(stats[..., N], 1e-9)
        variance = np.maximum(stats[..., _SQUARES] / n - uncapped**2, 0)
        margin = _STANDARD_ERRORS * np.sqrt(variance / n)
        # One huge error widens that margin without bound, but the capped mean is a lower bound too.
        capped_margin = np.minimum(margin, _STANDARD_ERRORS * np.sqrt(np.abs(capped * (1 - capped)) / n))
        lowest = np.maximum(uncapped - margin, capped - capped_margin)
        return self.contrast.distance(lowest[..., 0], (uncapped + margin)[..., 1])

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings = []
        for proof, details, _ in super().prove(looks, side, limit, heaviest):
            estimate, lower = _uncapped_difference(details, proof.estimate, proof.lower)
            lower = max(lower or 0.0, self.limit.sides[1])
            uncapped = replace(proof, estimate=estimate, lower=lower, upper=None)
            findings.append(Finding(uncapped, details, level=proof.estimate))
        return findings

    def read(self, series: Ints, now: float) -> list[Reading]:
        return list(map(self._uncapped, super().read(series, now)))

    def _uncapped(self, reading: Reading) -> Reading:
        if reading.estimate is None:  # A first version holds, as it has no baseline.
            return reading
        estimate, lower = _uncapped_difference(reading.details, reading.estimate, reading.lower)
        summary = reading.details["summary"]
        return _never_holding(replace(reading, lower=lower), estimate, self.limit.sides[1], summary)


def _uncapped_difference(details: Details, capped: float, lower: float | None) -> tuple[float, float | None]:
    """The difference of the two figures, and its lower bound less whatever the cap has added to it."""
    now, baseline = (details["groups"][name]["estimate"] or 0.0 for name in (NOW, BASELINE))
    return now - baseline, None if lower is None else lower + min(now - baseline - capped, 0)


def _never_holding(reading: Reading, estimate: float, limit: float, summary: str) -> Reading:
    details = reading.details.copy()
    if estimate <= limit:
        details["needs"], details["summary"] = None, f"{summary} {_NEEDS_RANGE}".lstrip()
    elif "out_of_range" in details:  # The count would be that for the capped errors.
        details.pop("needs", None)
    return replace(reading, holds=False, estimate=estimate, upper=None, details=details)
