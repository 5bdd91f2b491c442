"""Evidence on one average for each series: the core of `mean`, and of the kinds that reduce to one."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Change, Context, Excess, Proof, Reading
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.units.cluster_test import ClusterMeans, log_evidence
from rules.sequential.units.thinning import influence
from rules.sequential.unusable_values import out_of_range_cause
from rules.stats import sufficient_statistics
from rules.stats.alpha_allocation import MixedStarts
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.numerics import logsumexp
from rules.stats.scale import Scale
from rules.stats.span_sums import SpanSums
from rules.stats.start_time_mixture import SLACK, StartTimeMixture
from rules.stats.sufficient_statistics import BEYOND, NULLS, SUM, N, Points


class MeanTest(SequentialTest):
    """A subclass supplies `fold`, which turns rows into points and records them."""

    tapers = True
    units_per_point = 1
    """A pair is entered in the clusters of both its units. This undoes the halving of residuals."""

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
        self._parts = sufficient_statistics.LOG_FAVOURED if context.timed else sufficient_statistics.LOG_PARTS
        self._tapered: dict[SpanSums, StartTimeMixture] = {}

    def offending(self, x: Floats) -> Mask:
        """The scaled values that lie beyond the limit themselves."""
        beyond = [side * x > side * self.scale.shrink(end) for side, end in self.limit.sides.items()]
        return beyond[0] | beyond[-1]

    def excess(self, counted: dict[int, Points]) -> tuple[Excess, ...]:
        return tuple(
            Excess(
                side,
                float(self.scale.inside(self.limit.sides[side])),
                points.x,
                points.n,
                (points.line, points.tick),
            )
            for side, points in counted.items()
        )

    def view(self, sums: Floats, side: int, recovery: bool) -> Floats:
        """The tallies that test one side of the limit, from the ledger's sums."""
        return sufficient_statistics.at_worst(sums, side) if recovery else sums

    def moments(self, sums: Floats, side: int) -> Floats:
        return super().moments(self.view(sums, side, False), side)

    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        beyond: Floats = side * ((low if side > 0 else high)[..., 0] - self.scale.inside(limit))
        return beyond

    def show_figure(self, means: Floats, side: int) -> str:
        return show_number(float(self.scale.grow(means[0])), self.constraint.in_percent(self.context.schema))

    def influence(self, points: Points, side: int) -> Floats:
        return influence(points.x, side, float(self.scale.inside(self.limit.sides[side])), self.binary)

    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        mean, residual, share = means(np.array([series]), self.part(side))
        return log_evidence(
            side * (mean - self.scale.inside(self.limit.sides[side])),
            side * residual * self.units_per_point,
            share,
        )

    def judge(self, now: float) -> list[Change]:
        changes, self._tapered = super().judge(now), {}
        return changes

    def against(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._weights(looks, side, self.scale.inside(limit), False)

    def within(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._weights(looks, side, self.scale.inside(limit), True)

    def _weights(self, looks: Looks, side: int, mean: Floats, recovery: bool) -> Floats:
        span_sums, series, tick, starts, log_share = looks
        bet = -side if recovery else side

        def weigh(sums: Floats, log_share: Floats, mean: Floats) -> Floats:
            return sufficient_statistics.weigh(
                self.view(sums, side, recovery), log_share, bet, mean, self._parts
            )

        if self.binary:
            weights = weigh(span_sums.sums(series, tick, starts), log_share, mean)
        else:
            counts = self.view(span_sums.counts.sums(series, tick, starts), side, recovery)
            look, span = np.nonzero(sufficient_statistics.ahead(counts, log_share, bet, mean))
            weights = np.full(starts.shape, -np.inf)
            sums = span_sums.sums(series[look], tick[look], starts[look, span, None])
            weights[look, span] = weigh(sums, log_share[look, span, None], mean[look])[:, 0]
        if len(near := np.flatnonzero(logsumexp(weights) >= -SLACK)):
            tested = weigh(self._tested(looks, near), log_share[near], mean[near])
            weights[near] = np.minimum(tested, weights[near] + SLACK)
        return weights

    def _tested(self, looks: Looks, some: Ints | slice) -> Floats:
        """The sums that the spans' shares were paid for."""
        span_sums = looks.span_sums
        if isinstance(self.spans, MixedStarts) and span_sums.time_buckets and span_sums not in self._tapered:
            self._tapered[span_sums] = StartTimeMixture(self.spans, span_sums.time_buckets, span_sums)
        summed = self._tapered.get(span_sums, span_sums)
        return summed.sums(looks.series[some], looks.tick[some], looks.starts[some])

    def possible(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """No span is richer than the best of all starts, which one pass finds for every tick (a CUSUM)."""
        series = steps.series[run_starts(steps.series)]
        if len(steps.series) < 4 * len(series):
            return np.ones(len(steps.series), bool)
        mean, direction = self.scale.inside(limit), -side if recovery else side
        richest = span_sums.richest(
            series,
            since,
            lambda line, sums: gains(self.view(sums, side, recovery), direction, mean, line),
            SLACK,
        )
        enough = np.log(self.context.slot_cost(steps.series)) - self.spans.log_total - 0.01
        late = np.isin(steps.series, span_sums.late.line)
        possible: Mask = late | (richest[span_sums.position(*steps) - 1] >= enough)
        return possible

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        tested, mean = self.view(self._tested(looks, slice(None)), side, False), self.scale.inside(limit)
        start = looks.starts[np.arange(len(heaviest)), heaviest]
        span = self.view(looks.span_sums.sums(looks.series, looks.tick, start[:, None])[:, 0], side, False)
        n, estimate = span[:, N], span[:, SUM] / span[:, N]
        near = sufficient_statistics.furthest_rejected(tested, looks.log_share, side, mean, self._parts)
        near = side * np.minimum(side * near, side * estimate)
        far = sufficient_statistics.bound(span, self.alone(looks.series, start), side)
        figures = self.scale.grow(np.array([estimate, np.minimum(near, far), np.maximum(near, far)]))
        return [
            Finding(Proof(None, round(count), *row), {})
            for count, row in zip(n.tolist(), figures.T.tolist(), strict=True)
        ]

    def cautious(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        tested = sufficient_statistics.cautious(
            self.view(self._tested(looks, slice(None)), side, False), side, missing
        )
        return logsumexp(
            sufficient_statistics.weigh(tested, looks.log_share, side, self.scale.inside(limit), self._parts)
        )

    def read(self, series: Ints, now: float) -> list[Reading]:
        start, log_share = self.window(series, now)
        tallies = self.time_buckets.totals(series, start)
        n, ends = tallies[:, N], {side: self.scale.inside(end) for side, end in self.limit.sides.items()}
        cautious = {
            side: sufficient_statistics.at_worst(tallies, side) if side in ends else tallies
            for side in (1, -1)
        }
        bounds = {side: sufficient_statistics.bound(cautious[side], log_share, side) for side in (1, -1)}
        holds = tallies[:, BEYOND] < 0.5
        to_hold, to_violate = np.zeros(len(series)), np.full(len(series), np.inf)
        for side, end in ends.items():
            kept = side * (bounds[side] - end) <= 0
            holds &= kept
            needed = (
                sufficient_statistics.events_to_reject(cautious[side], log_share, -side, end)
                - cautious[side][:, N]
            )
            to_hold = np.maximum(to_hold, np.where(kept, 0, needed))
            to_violate = np.minimum(
                to_violate, sufficient_statistics.events_to_reject(tallies, log_share, side, end) - n
            )
        needs = np.minimum(np.where(tallies[:, BEYOND] < 0.5, to_hold, np.inf), to_violate)
        figures = self.scale.grow(np.array([tallies[:, SUM] / np.maximum(n, 1e-300), bounds[-1], bounds[1]]))
        columns = (
            tallies[:, : sufficient_statistics.COUNTS],
            holds,
            figures.T,
            self.since(series, start),
            needs,
        )
        return [self.reading(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def reading(
        self, counts: list[float], holds: bool, figures: list[float], since: float, needs: float
    ) -> Reading:
        details = unusable_details(counts, self._range_cause)
        if counts[N] < 0.5:
            return Reading(0, False, since=since, details=details)
        if not holds:
            details["needs"] = max(1, math.ceil(needs)) if needs < math.inf else None
        estimate, lower, upper = figures
        return Reading(round(counts[N]), holds, estimate, lower, upper, since, details=details)


def unusable_details(counts: list[float], range_cause: str) -> Details:
    """What a tally's first columns say of values that could not be counted as they were."""
    details: Details = {}
    if nulls := round(counts[NULLS]):
        details["unusable"] = nulls
        details["summary"] = f"{nulls:,} missing or unreadable values count at their worst for `holds`."
    if beyond := round(counts[BEYOND]):
        details["out_of_range"] = beyond
        details["summary"] = f"{beyond:,} {range_cause}, so this cannot hold."
    return details


def gains(tallies: Floats, side: int, mean: Floats, line: Ints) -> Floats:
    """What each bet, along the first axis, wins on each tally against the `mean` of its line."""
    cost = np.log1p(np.multiply.outer(sufficient_statistics.STAKES[side], mean))
    won: Floats = (
        np.ascontiguousarray(sufficient_statistics.logs(tallies, side).T) - tallies[:, N] * cost[:, line]
    )
    return won
