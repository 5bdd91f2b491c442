"""The sequential test of one mean for each series, used by `mean` and by the kinds that reduce to a mean."""

from collections.abc import Callable, Sequence

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Context, Excess, Proof, Reading
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.readings import check_mean, decide, whole_events
from rules.sequential.units.cluster_test import ClusterMeans, log_evidence
from rules.sequential.units.hourly_cap import influence
from rules.stats import e_values, sufficient_statistics
from rules.stats.alpha_allocation import MixedStarts
from rules.stats.e_value_upper_bound import Ceiling
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.numerics import logsumexp
from rules.stats.span_sums import SpanSums
from rules.stats.start_time_mixture import SLACK, StartTimeMixture
from rules.stats.sufficient_statistics import BEYOND, COUNTS, SUM, N, Points
from rules.stats.time_buckets import Cells
from rules.stats.unit_interval_scale import Scale
from rules.wording.unusable_values import out_of_range_cause, unusable_details


class MeanTest(SequentialTest):
    """The test of `rules.stats.e_values`. A subclass writes `fold`, which records rows as points."""

    mixes_starts = True
    units_per_point = 1
    """It is 2 where a point is a pair. That enters both its units' clusters, which halves the residuals."""
    audited = False
    """Whether a missing value is an audit that may yet be answered."""

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        scale: Scale,
        columns: int = 0,
        parts: Sequence[str] = ("",),
    ) -> None:
        super().__init__(constraint, context, binary, columns, parts)
        self.scale = self.extent = scale
        self._range_cause = out_of_range_cause(constraint, context.schema, *scale)
        self._log_weights = e_values.LOG_REGRESSION_WEIGHTS if context.timed else e_values.LOG_UNIFORM_WEIGHTS
        self._mixtures: dict[SpanSums, StartTimeMixture] = {}

    def offending(self, x: Floats) -> Mask:
        """Which scaled values are themselves beyond the limit."""
        beyond = [side * x > side * self.scale.scaled(end) for side, end in self.limit.sides.items()]
        return beyond[0] | beyond[-1]

    def excess(self, counted: dict[int, Points]) -> tuple[Excess, ...]:
        """The input of the online multiplier, from the points that `record` returned for each side."""
        return tuple(
            Excess(
                side,
                float(self.scale.clipped(self.limit.sides[side])),
                points.x,
                points.n,
                (points.accumulator, points.tick),
            )
            for side, points in counted.items()
        )

    def side_stats(self, sums: Floats, side: int, recovery: bool) -> Floats:
        """From stored sums, the statistics that test one side of the limit for a violation or a recovery."""
        return sufficient_statistics.at_worst(sums, side) if recovery else sums

    def moments(self, sums: Floats, side: int) -> Floats:
        return super().moments(self.side_stats(sums, side, False), side)

    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        beyond: Floats = side * ((low if side > 0 else high)[..., 0] - self.scale.clipped(limit))
        return beyond

    def show_figure(self, means: Floats, side: int) -> str:
        return show_number(
            float(self.scale.unscaled(means[0])), self.constraint.in_percent(self.context.schema)
        )

    def influence(self, points: Points, side: int) -> Floats:
        return influence(points.x, side, float(self.scale.clipped(self.limit.sides[side])), self.binary)

    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        mean, residual, share = means(np.array([series]), self.part(side))
        return log_evidence(
            side * (mean - self.scale.clipped(self.limit.sides[side])),
            side * residual * self.units_per_point,
            share,
        )

    def judge(self, now: float) -> list[Change]:
        changes, self._mixtures = super().judge(now), {}
        return changes

    def violation_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._evidence(looks, side, self.scale.clipped(limit), False)

    def recovery_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._evidence(looks, side, self.scale.clipped(limit), True)

    def _evidence(self, looks: Looks, side: int, mean: Floats, recovery: bool) -> Floats:
        """By look and span, log(alpha x e-value) against the scaled null `mean`."""
        span_sums, series, tick, starts, log_alpha = looks
        direction = -side if recovery else side

        def evidence_of(sums: Floats, log_alpha: Floats, mean: Floats) -> Floats:
            return e_values.span_evidence(
                self.side_stats(sums, side, recovery), log_alpha, direction, mean, self._log_weights
            )

        if self.binary:
            evidence = evidence_of(span_sums.sums(series, tick, starts), log_alpha, mean)
        else:  # find the spans that matter from the counts, and sum all columns only for those
            counts = self.side_stats(span_sums.counts.sums(series, tick, starts), side, recovery)
            look, span = np.nonzero(e_values.beyond_null(counts, log_alpha, direction, mean))
            evidence = np.full(starts.shape, -np.inf)
            sums = span_sums.sums(series[look], tick[look], starts[look, span, None])
            evidence[look, span] = evidence_of(sums, log_alpha[look, span, None], mean[look])[:, 0]
        # Only the looks that are close to a proof need the mixture over start times.
        if len(close := np.flatnonzero(logsumexp(evidence) >= -SLACK)):
            mixed = evidence_of(self._tested_sums(looks, close), log_alpha[close], mean[close])
            evidence[close] = np.minimum(mixed, evidence[close] + SLACK)
        return evidence

    def _tested_sums(self, looks: Looks, some: Ints | slice) -> Floats:
        """The spans' sums, averaged over start times if their alpha was allocated to such a mixture."""
        span_sums = looks.span_sums
        if isinstance(self.spans, MixedStarts) and span_sums.kept_moments and span_sums not in self._mixtures:
            self._mixtures[span_sums] = StartTimeMixture(self.spans, span_sums, span_sums.kept_moments())
        summed = self._mixtures.get(span_sums, span_sums)
        return summed.sums(looks.series[some], looks.tick[some], looks.starts[some])

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """No span's e-value exceeds the CUSUM, which one pass computes for every tick."""
        series = steps.series[run_starts(steps.series)]
        if len(steps.series) < 4 * len(series):  # so few steps are cheaper to test than to screen
            return np.ones(len(steps.series), bool)
        mean, direction = self.scale.clipped(limit), -side if recovery else side
        cusum = span_sums.cusum_at(
            *steps,
            since,
            lambda accumulator, sums: e_values.cell_log_e_values(
                self.side_stats(sums, side, recovery), direction, mean, accumulator
            ),
            SLACK,
            self._log_weights,
        )
        possible: Mask = cusum >= self.evidence_needed(steps.series)
        return possible

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        if self.layout:
            return super().ceiling(series, new)
        cells = self.time_buckets.kept(series, None if self.binary else COUNTS), new
        highest = np.zeros(size := len(self.state))
        for side, end in self.limit.sides.items():
            kept, new = (some._replace(sums=self.side_stats(some.sums, side, False)) for some in cells)
            null_mean = np.full(size, self.scale.clipped(end))
            highest = np.maximum(highest, Ceiling(kept, new, size, self.binary).against(side, null_mean))
        return highest[series] + SLACK

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        tested = self.side_stats(self._tested_sums(looks, slice(None)), side, False)
        mean = self.scale.clipped(limit)
        start = looks.start_of(heaviest)
        span = self.side_stats(
            looks.span_sums.sums(looks.series, looks.tick, start[:, None])[:, 0], side, False
        )
        n, estimate = span[:, N], span[:, SUM] / span[:, N]
        # The bound that faces the limit uses all spans, and the other uses only the strongest.
        inner = e_values.furthest_rejected(tested, looks.log_alpha, side, mean, self._log_weights)
        inner = side * np.minimum(side * inner, side * estimate)
        outer = e_values.confidence_bound(span, self.single_span_log_alpha(looks.series, start), side)
        figures = self.scale.unscaled(
            np.array([estimate, np.minimum(inner, outer), np.maximum(inner, outer)])
        )
        return [
            Finding(Proof(None, round(count), *row), {})
            for count, row in zip(n.tolist(), figures.T.tolist(), strict=True)
        ]

    def clean_evidence(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        tested = sufficient_statistics.for_clean_proof(
            self.side_stats(self._tested_sums(looks, slice(None)), side, False), side, missing
        )
        return logsumexp(
            e_values.span_evidence(
                tested, looks.log_alpha, side, self.scale.clipped(limit), self._log_weights
            )
        )

    def read(self, series: Ints, now: float) -> list[Reading]:
        start, log_alpha = self.window(series, now)
        stats = self.statistics(self.time_buckets.totals(series, start))
        ends = {side: self.scale.clipped(end) for side, end in self.limit.sides.items()}
        worst = {side: sufficient_statistics.at_worst(stats, side) for side in ends}
        bounds = {
            side: e_values.confidence_bound(worst.get(side, stats), log_alpha, side) for side in (1, -1)
        }
        checks = [
            check_mean(side * (bounds[side] - end) <= 0, stats, worst[side], log_alpha, side, end)
            for side, end in ends.items()
        ]
        holds, needs = decide(checks, can_hold=stats[:, BEYOND] < 0.5)
        estimate = stats[:, SUM] / np.maximum(stats[:, N], 1e-300)
        figures = self.scale.unscaled(np.array([estimate, bounds[-1], bounds[1]]))
        columns = (stats[:, :COUNTS], holds, figures.T, self.since(series, start), needs)
        return [self.reading(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def reading(
        self, counts: list[float], holds: bool, figures: list[float], since: float, needs: float
    ) -> Reading:
        details = unusable_details(counts, self._range_cause, self.audited)
        if counts[N] < 0.5:
            return Reading(0, False, since=since, details=details)
        if not holds:
            details["needs"] = whole_events(needs)
        estimate, lower, upper = figures
        return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)
