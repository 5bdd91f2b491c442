"""The sequential test of one mean for each series, used by `mean` and by the kinds that reduce to a mean."""

from collections.abc import Callable, Sequence

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Context, Excess, Proof, Reading
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.holds_and_events_needed import check_mean, decide, whole_events
from rules.sequential.units.cluster_robust_evidence import ClusterMeans, log_evidence
from rules.sequential.units.hourly_cap import influence
from rules.stats import e_values
from rules.stats.numerics import logsumexp
from rules.stats.spans.alpha_allocation import MixedStarts
from rules.stats.spans.e_value_upper_bound import Ceiling
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.start_time_mixture import SLACK, StartTimeMixture
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import BEYOND, COUNTS, SUM, N, Points, at_worst, for_clean_proof
from rules.stats.unit_interval_scale import Scale
from rules.wording.unusable_values import out_of_range_cause, unusable_details


class MeanTest(SequentialTest):
    """The test of `rules.stats.e_values`. A subclass writes `fold`, which records rows as points."""

    mixes_starts = True
    units_per_point = 1
    """The number of units that one point belongs to, which is 2 where a point is a pair.

    A pair is added to the clusters of both its units. That doubles the total count and so halves the
    residuals, which this factor undoes.
    """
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

    def scaled_end(self, side: int) -> float:
        """One end of the limit on the scale of [0, 1], which is that side's null mean."""
        return float(self.scale.clipped(self.limit.sides[side]))

    def offending(self, x: Floats) -> Mask:
        """Which scaled values are themselves beyond the limit."""
        beyond = [side * x > side * self.scale.scaled(end) for side, end in self.limit.sides.items()]
        return beyond[0] | beyond[-1]

    def excess(self, counted: dict[int, Points]) -> tuple[Excess, ...]:
        """The input of the online multiplier, from the points that `record` returned for each side."""
        return tuple(
            Excess(side, self.scaled_end(side), points.x, points.n, (points.accumulator, points.tick))
            for side, points in counted.items()
        )

    def side_stats(self, sums: Floats, side: int, recovery: bool) -> Floats:
        """From stored sums, the statistics that test one side of the limit for a violation or a recovery."""
        return at_worst(sums, side) if recovery else sums

    def moments(self, sums: Floats, side: int) -> Floats:
        return super().moments(self.side_stats(sums, side, False), side)

    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        beyond: Floats = side * ((low if side > 0 else high)[..., 0] - self.scale.clipped(limit))
        return beyond

    def show_figure(self, means: Floats, side: int) -> str:
        figure = float(self.scale.unscaled(means[0]))
        return show_number(figure, self.constraint.in_percent(self.context.schema))

    def influence(self, points: Points, side: int) -> Floats:
        return influence(points.x, side, self.scaled_end(side), self.binary)

    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        mean, residual, share = means(np.array([series]), self.part(side))
        excess = side * (mean - self.scaled_end(side))
        return log_evidence(excess, side * residual * self.units_per_point, share)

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
            stats = self.side_stats(sums, side, recovery)
            return e_values.span_evidence(stats, log_alpha, direction, mean, self._log_weights)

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
        """Screen the steps with the CUSUM, which bounds every span's log e-value and takes only one pass."""
        if steps.too_few_to_screen:
            return np.ones(len(steps.series), bool)
        mean, direction = self.scale.clipped(limit), -side if recovery else side

        def increments(accumulator: Ints, sums: Floats) -> Floats:
            stats = self.side_stats(sums, side, recovery)
            return e_values.cell_log_e_values(stats, direction, mean, accumulator)

        cusum = span_sums.cusum_at(*steps, since, increments, SLACK, self._log_weights)
        possible: Mask = cusum >= self.evidence_needed(steps.series)
        return possible

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        if self.layout:
            return super().ceiling(series, new)
        cells = self.time_buckets.kept(series, None if self.binary else COUNTS), new
        highest = np.zeros(size := len(self.state))
        for side in self.limit.sides:
            kept, new = (some._replace(sums=self.side_stats(some.sums, side, False)) for some in cells)
            null_mean = np.full(size, self.scaled_end(side))
            highest = np.maximum(highest, Ceiling(kept, new, size, self.binary).against(side, null_mean))
        return highest[series] + SLACK

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        tested = self.side_stats(self._tested_sums(looks, slice(None)), side, False)
        mean = self.scale.clipped(limit)
        start = looks.start_of(heaviest)
        sums = looks.span_sums.sums(looks.series, looks.tick, start[:, None])[:, 0]
        span = self.side_stats(sums, side, False)
        n, estimate = span[:, N], span[:, SUM] / span[:, N]
        # The bound that faces the limit uses all spans, and the other uses only the strongest.
        inner = e_values.furthest_rejected(tested, looks.log_alpha, side, mean, self._log_weights)
        inner = side * np.minimum(side * inner, side * estimate)
        outer = e_values.confidence_bound(span, self.single_span_log_alpha(looks.series, start), side)
        return [Finding(proof, {}) for proof in self.proofs(n, estimate, inner, outer)]

    def proofs(self, n: Floats, estimate: Floats, inner: Floats, outer: Floats) -> list[Proof]:
        """One proof for each look, from its scaled estimate and its two bounds in either order."""
        scaled = np.array([estimate, np.minimum(inner, outer), np.maximum(inner, outer)])
        rows = zip(n.tolist(), self.scale.unscaled(scaled).T.tolist(), strict=True)
        return [Proof(None, round(count), *figures) for count, figures in rows]

    def clean_evidence(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        tested = self.side_stats(self._tested_sums(looks, slice(None)), side, False)
        clean, mean = for_clean_proof(tested, side, missing), self.scale.clipped(limit)
        return logsumexp(e_values.span_evidence(clean, looks.log_alpha, side, mean, self._log_weights))

    def read(self, series: Ints, now: float) -> list[Reading]:
        start, log_alpha = self.window(series, now)
        stats = self.statistics(self.time_buckets.totals(series, start))
        ends = {side: self.scaled_end(side) for side in self.limit.sides}
        worst = {side: at_worst(stats, side) for side in ends}
        bounds = {
            side: e_values.confidence_bound(worst.get(side, stats), log_alpha, side) for side in (1, -1)
        }
        checks = [
            check_mean(side * (bounds[side] - end) <= 0, stats, worst[side], log_alpha, side, end)
            for side, end in ends.items()
        ]
        holds, needs = decide(checks, can_hold=stats[:, BEYOND] < 0.5)
        estimate = stats[:, SUM] / np.maximum(stats[:, N], 1e-300)
        figures = np.array([estimate, bounds[-1], bounds[1]])
        return self.readings(stats, holds, figures, self.since(series, start), needs)

    def readings(
        self, stats: Floats, holds: Mask, scaled: Floats, since: Floats, needs: Floats
    ) -> list[Reading]:
        """One reading for each series. `scaled` has rows for the estimate and the lower and upper bounds."""
        columns = (stats[:, :COUNTS], holds, self.scale.unscaled(scaled).T, since, needs)
        return list(map(self._one_reading, *(column.tolist() for column in columns)))

    def _one_reading(
        self, counts: list[float], holds: bool, figures: list[float], since: float, needs: float
    ) -> Reading:
        details = unusable_details(counts, self._range_cause, self.audited)
        if counts[N] < 0.5:
            return Reading(0, False, since=since, details=details)
        if not holds:
            details["needs"] = whole_events(needs)
        estimate, lower, upper = figures
        return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)
