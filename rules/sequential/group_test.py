"""The sequential test of the distance between groups' means, for `gap`, `calibrate` and baselines."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.bounded_constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Context, Proof
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.pair_terms import NEGLIGIBLE, SUSPECTS, PairTerms, centre, suspect_pairs
from rules.sequential.units.cluster_test import ClusterMeans, log_evidence
from rules.sequential.units.hourly_cap import influence
from rules.stats import e_values, sufficient_statistics
from rules.stats.e_value_upper_bound import Ceiling
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.macro_average import ClassLayout
from rules.stats.numerics import logsumexp
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import COUNTS, N, Points
from rules.stats.time_buckets import Cells
from rules.stats.two_sample import Contrast, max_log_e_value, mean, split_bounds
from rules.wording.unusable_values import out_of_range_cause

NO_ACCUMULATOR = -1
_AT_ONCE = 4096  # the most looks times groups that are evaluated together, which bounds memory
_SPARSEST = 100  # with more slots than this for each new cell, a table of all slots is not worth its memory


class GroupTest(SequentialTest):
    """The test of `rules.stats.two_sample`. A series has one accumulator for each group, in a numbered
    *slot*.

    A `signed` test has two groups, and its figure compares the first with the second. Otherwise the figure
    compares the two groups that lie furthest apart, and a ratio is inverted so that it is at most 1.
    """

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        contrast: Contrast,
        signed: bool,
        layout: ClassLayout | None = None,
    ) -> None:
        super().__init__(constraint, context, binary, layout.width if layout else 0)
        self.contrast, self.signed, self.layout = contrast, signed, layout
        self.range_cause = out_of_range_cause(constraint, context.schema, *contrast.scale)
        widest = contrast.scale.high - contrast.scale.low
        self.extent = (0, math.inf) if contrast.ratio else (-widest, widest)

    @abstractmethod
    def members(self, series: Ints) -> Ints:
        """The accumulators with the axes (series, slot). An empty slot has `NO_ACCUMULATOR`."""

    @abstractmethod
    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        """The details of a proof about the groups in these two slots. `stats` has a row for every slot."""

    def pair_cost(self, slots: Ints, groups: Ints) -> Floats:
        """What each pair's alpha is divided by, given the higher of its slots and the number of groups."""
        return np.ones(np.broadcast(slots, groups).shape)

    def incident_pair(self, series: Ints, side: int) -> Ints:
        """The slots of the top and the bottom group of each series' open incident."""
        return np.tile([0, 1][::side], (len(series), 1))

    def with_timeless(self, accumulators: Ints, stats: Floats) -> Floats:
        """A hook to add the statistics of values that have no time, and so lie in every span."""
        return stats

    def completed(self, accumulators: Ints, sums: Floats, tick: Floats, starts: Floats) -> Floats:
        return self.with_timeless(accumulators[:, None], self.statistics(sums))

    def against_model(self, stats: Floats, side: int) -> Floats:
        """A hook to change the statistics that are to prove a violation on this side."""
        return stats

    def group_figures(self, stats: Floats) -> Floats:
        """Each group's own figure, as it is reported."""
        return self.contrast.scale.unscaled(mean(stats))

    def accumulators(self, series: Ints) -> Ints:
        accumulators = np.unique(self.members(series))
        return accumulators[accumulators >= 0]

    def blocks(self, series: Ints, at_once: int = _AT_ONCE) -> Iterator[tuple[Ints, Ints]]:
        """Indexes into `series` with their `members`, in bounded blocks with similar numbers of slots."""
        distinct, index = np.unique(series, return_inverse=True)
        members = self.members(distinct)
        used = ((members != NO_ACCUMULATOR) * np.arange(1, members.shape[1] + 1)).max(axis=1, initial=2)
        widths = np.minimum(2 ** np.ceil(np.log2(used)).astype(int), members.shape[1])
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths[index] == width)
            for part in np.array_split(alike, min(len(alike), len(alike) * width // at_once + 1)):
                yield part, members[index[part], :width]

    def distance(self, figure: Floats, side: int) -> Floats:
        """How far the top group may lie above the bottom one, if `figure` is the limit on this side."""
        return side * self.contrast.from_figure(figure)

    def compared(self, series: Ints, side: int, recovery: bool) -> Iterator[tuple[Ints, Ints]]:
        """A recovery depends only on the pair that the incident is about."""
        for part, accumulators in self.blocks(series):
            if recovery and not self.signed:
                accumulators = np.take_along_axis(
                    accumulators, self.incident_pair(series[part], side), axis=1
                )
            yield part, accumulators

    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        if self.signed:
            top, bottom = low[..., int(side < 0)], high[..., int(side > 0)]
        else:
            top, bottom = np.fmax.reduce(low, axis=-1), np.fmin.reduce(high, axis=-1)
        slope, offset = self.contrast.linear_form(self.distance(limit, side), bottom)
        beyond: Floats = top - slope * bottom - offset
        return beyond

    def show_figure(self, means: Floats, side: int) -> str:
        pair = means[:2] if self.signed else np.array([np.nanmax(means), np.nanmin(means)])[::side]
        figure = self.contrast.figure(self.contrast.distance(pair[0], pair[1]))
        return show_number(float(figure), self.constraint.in_percent(self.context.schema))

    def timeless_counts(self, accumulators: Ints, tick: Floats) -> Floats:
        empty = np.zeros((*accumulators.shape, sufficient_statistics.width(self.binary)))
        return self.with_timeless(accumulators, empty)[..., [N, sufficient_statistics.SUM]]

    def influence(self, points: Points, side: int) -> Floats:
        """There is no single null mean, so a value is measured from the far end of the range.

        In a test that is not signed, any group may be the top or the bottom, so any usable value may be the
        worst.
        """
        if not self.signed:
            return np.where(np.isnan(points.x), 0.0, 1.0)
        up, down = (influence(points.x, way, float(way < 0), self.binary) for way in (1, -1))
        return np.where((self.owners(points.accumulator) >= 0) == (side > 0), up, down)

    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        (accumulators,) = self.members(np.array([series]))
        if self.signed:
            tops, bottoms = np.array([[0], [1]])[::side]
        else:
            tops, bottoms = np.nonzero(
                (accumulators != NO_ACCUMULATOR)[:, None] & (accumulators != NO_ACCUMULATOR)
            )
        found = self.clustered(accumulators, means)
        distance = self.distance(np.full(found.mean[tops].shape, self.limit.sides[side]), side)
        slope, offset = self.contrast.linear_form(distance, found.mean[bottoms])
        excess = found.mean[tops] - slope * found.mean[bottoms] - offset
        cost = self.pair_cost(
            np.maximum(tops, bottoms), np.full(len(tops), (accumulators != NO_ACCUMULATOR).sum())
        )
        best = -math.inf
        # Only the pairs that lie furthest apart are tested. Leaving pairs out is conservative.
        for pair in np.argsort(-np.nan_to_num(excess, nan=-1).max(axis=1))[: SUSPECTS**2].tolist():
            top, bottom = found.at(tops[pair]), found.at(bottoms[pair])
            residual = top.residual - slope[pair, :, None] * bottom.residual
            share = (top.share + bottom.share) / 2
            best = max(best, log_evidence(excess[pair], residual, share) - math.log(cost[pair]))
        return best

    def clustered(self, accumulators: Ints, means: Callable[[Ints, str], ClusterMeans]) -> ClusterMeans:
        """A hook to add values that have no time to the means by cluster, as in `with_timeless`."""
        return means(accumulators, "")

    def newest(self, span_sums: SpanSums, steps: SeriesTicks) -> Floats:
        newest = np.empty(len(steps.series))
        for part, accumulators in self.blocks(steps.series, 64 * _AT_ONCE):
            newest[part] = span_sums.newest(accumulators, steps.tick[part, None]).max(axis=1)
        return newest

    def violation_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        spans = looks.starts.shape[1]
        evidence, distance = np.full(looks.starts.shape, -np.inf), self.distance(limit, side)
        for part, accumulators in self.blocks(looks.series):
            stats = self._stats(looks, part, accumulators)
            close = self._could_pass(stats, looks.log_alpha[part], distance[part])
            if len(part := part[close]):
                terms = self._terms(stats[close], looks.log_alpha[part], side, distance[part])
                evidence[part] = terms.by_span(self.contrast, distance[part], spans)
        return evidence

    def _could_pass(self, stats: Floats, log_alpha: Floats, distance: Floats) -> Mask:
        """A cheap screen for the looks whose sum over spans could reach 1.

        A pair's e-value is a minimum over the allowed means, so its value at any allowed means is an upper
        bound.
        """
        # A span with no more events than the next newer one has the same e-value, so it is not recomputed.
        events = stats[..., N].sum(axis=-1)
        look, span = np.nonzero(differs := np.diff(events, axis=1, prepend=np.nan) != 0)
        cells = stats[look, span]
        top, bottom = self.contrast.around(centre(cells), distance[look])
        cusum = max_log_e_value(cells, 1, top) + max_log_e_value(cells, -1, bottom)
        return logsumexp(log_alpha + cusum[np.cumsum(differs) - 1].reshape(differs.shape)) >= -0.01

    def recovery_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """The incident's pair must be proved within the limit, in a span where no pair's e-value passes 1."""
        spans = looks.starts.shape[1]
        evidence, distance = np.full(looks.starts.shape, -np.inf), self.distance(limit, side)
        for part, accumulators in self.blocks(looks.series):
            stats = self._stats(looks, part, accumulators)
            slots = self.incident_pair(looks.series[part], side)
            every = np.arange(len(part))
            high, low = (
                sufficient_statistics.at_worst(stats[every, :, slots[:, i]], end)
                for i, end in enumerate((1, -1))
            )
            cost = self.pair_cost(slots.max(axis=1), (accumulators != NO_ACCUMULATOR).sum(axis=1))
            log_alpha = looks.log_alpha[part] - np.log(cost)[:, None]
            inside = self.contrast.distance(mean(high), mean(low)) < distance[part, None]
            look, span = np.nonzero(
                inside & (np.minimum(high[..., N], low[..., N]) > 0) & (log_alpha > -np.inf)
            )
            terms = PairTerms(
                look, span, slots[look], low[look, span], high[look, span], log_alpha[look, span]
            )
            found = terms.by_span(self.contrast, -distance[part], spans)
            if not self.signed and found.max() > NEGLIGIBLE:
                others = self._terms(stats, np.where(found > -np.inf, 0.0, -np.inf), side, distance[part])
                others = others._replace(log_alpha=np.zeros(len(others.look)))
                found[others.by_span(self.contrast, distance[part], spans) > 0] = -np.inf
            evidence[part] = found
        return evidence

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """Bounds the e-value by its value at one pair of allowed means, and each group's factor by its CUSUM.

        The means are chosen around the groups' centre, which keeps both factors low.
        """
        series = steps.series[run_starts(steps.series)]
        if len(steps.series) < 4 * len(series) or self.layout:
            return np.ones(len(steps.series), bool)
        possible = np.empty(len(steps.series), bool)
        late = np.unique(span_sums.late.accumulator)
        distance = self.distance(limit, side) * (-1 if recovery else 1)
        enough = self.evidence_needed(steps.series)
        for part, accumulators in self.blocks(steps.series, 256 * _AT_ONCE):
            firsts = run_starts(steps.series[part])
            some, members, row = steps.series[part][firsts], accumulators[firsts], np.cumsum(firsts) - 1
            if recovery:
                members = np.take_along_axis(members, self.incident_pair(some, side)[:, ::-1], axis=1)
            elif self.signed:
                members = members[:, ::side]
            ends = (members[:, :1], members[:, 1:]) if recovery or self.signed else (members, members)
            starts = np.repeat(np.maximum(since[some], -(2.0**36)), members.shape[1])[:, None]
            totals = span_sums.sums(members.ravel(), np.full(members.size, np.inf), starts)
            middle = centre(self.with_timeless(members, totals.reshape(*members.shape, -1)))
            means = self.contrast.around(middle, distance[some])
            cusum = sum(
                self._cusum(span_sums, end, direction, at, since[some], row, steps.tick[part], recovery)
                for end, direction, at in zip(ends, (1, -1), means, strict=True)
            )
            possible[part] = (cusum >= enough[part]) | np.isin(members, late)[row].any(axis=1)
        return possible

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        """As in `worth_testing`, this bounds the e-value by its value at one pair of allowed means."""
        members = self.members(series)
        if members.size > _SPARSEST * len(new.accumulator) or not self._all_in_cells(members):
            return super().ceiling(series, new)
        size = max(members.max(), new.accumulator.max()) + 2  # the last stands for `NO_ACCUMULATOR`
        ceiling = Ceiling(self.time_buckets.kept(members, COUNTS), new, size, self.binary)
        middle, highest = centre(ceiling.totals[members]), np.zeros(len(series))
        for side, end in self.limit.sides.items():
            ends = np.hsplit(members[:, ::side], 2) if self.signed else (members, members)
            means = self.contrast.around(middle, self.distance(np.full(len(series), end), side))
            both = np.zeros(len(series))
            for accumulators, direction, at in zip(ends, (1, -1), means, strict=True):
                # An accumulator that series share gets the null mean that gives the highest bound.
                null_mean = np.full(size, float(direction > 0))
                furthest = np.minimum if direction > 0 else np.maximum
                furthest.at(null_mean, accumulators.ravel(), at.repeat(accumulators.shape[1]))
                both += ceiling.against(direction, null_mean)[accumulators].max(axis=1)
            highest = np.maximum(highest, both)
        return highest

    def _all_in_cells(self, members: Ints) -> bool:
        """Whether the statistics of these slots are simply the sums of their cells."""
        return not (self.layout or members.min() < NO_ACCUMULATOR)

    def _cusum(
        self,
        span_sums: SpanSums,
        accumulators: Ints,
        side: int,
        at: Floats,
        since: Floats,
        row: Ints,
        tick: Floats,
        recovery: bool,
    ) -> Floats:
        """For each step, the highest CUSUM among the accumulators of its series, against the null mean `at`.

        `accumulators`, `at` and `since` have one row for each series, and `row` and `tick` one entry for each
        step. An accumulator that series share is tested against the mean that gives it the highest CUSUM.
        """
        known = accumulators >= 0
        size, rows = int(accumulators.max(initial=0)) + 1, np.nonzero(known)[0]
        null_mean, start = np.full(size, 1.0 if side > 0 else 0.0), np.full(size, np.inf)
        (np.minimum if side > 0 else np.maximum).at(null_mean, accumulators[known], at[rows])
        np.minimum.at(start, accumulators[known], since[rows])

        def view(sums: Floats) -> Floats:
            return sufficient_statistics.at_worst(sums, -side) if recovery else sums

        by_cell = span_sums.cusum(
            accumulators[known],
            start,
            lambda accumulator, sums: e_values.cell_log_e_values(view(sums), side, null_mean, accumulator),
        )
        last = span_sums.position(accumulators[row], tick[:, None]) - 1
        cusum = np.where(span_sums.cells.accumulator[last] == accumulators[row], by_cell[last], 0)
        timeless = view(
            self.with_timeless(accumulators, np.zeros((*accumulators.shape, span_sums.cells.sums.shape[1])))
        )
        cusum += e_values.log_e_values(timeless, side, at[:, None]).max(axis=-1, initial=0)[row]
        highest: Floats = cusum.max(axis=1)
        return highest

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings: dict[int, Finding] = {}
        for part, accumulators in self.blocks(looks.series):
            stats, distance = self._stats(looks, part, accumulators), self.distance(limit[part], side)
            terms = self._terms(stats, looks.log_alpha[part], side, distance)
            evidence = np.where(
                terms.span == heaviest[part][terms.look], terms.evidence(self.contrast, distance), -np.inf
            )
            order = np.lexsort((-evidence, terms.look))
            best = terms.where(order[run_starts(terms.look[order])])  # the strongest pair of each look
            spans = stats[best.look, best.span]
            estimate = self.contrast.distance(mean(best.top), mean(best.bottom))
            inner = self._furthest_rejected(terms, distance, estimate, stats.shape[1])
            outer = -self.contrast.lower_bound(
                split_bounds(best.bottom, best.log_alpha, -1), split_bounds(best.top, best.log_alpha, 1)
            )
            figures = self.contrast.figure(side * np.array([estimate, inner, outer]))
            figures = np.minimum(figures, 1e9 if self.contrast.ratio else np.inf)
            for i, (middle, *ends) in enumerate(figures.T):
                n = round(float(best.top[i, N] + best.bottom[i, N]))
                details = self.pair_details(int(looks.series[part[i]]), best.slots[i].tolist(), spans[i])
                proof = Proof(None, n, float(middle), float(min(ends)), float(max(ends)))
                findings[part[i]] = Finding(proof, details)
        return [findings[look] for look in range(len(looks.series))]

    def clean_evidence(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        """In each pair, the top group's missing values count as low and the bottom group's as high."""
        evidence = np.empty(len(looks.series))
        for part, accumulators in self.blocks(looks.series):
            stats, distance = self._stats(looks, part, accumulators), self.distance(limit[part], side)
            terms = self._terms(sufficient_statistics.in_range(stats), looks.log_alpha[part], side, distance)
            if missing:
                top, bottom = stats[terms.look, terms.span, terms.slots.T]
                top = sufficient_statistics.for_clean_proof(top, 1, missing)
                bottom = sufficient_statistics.for_clean_proof(bottom, -1, missing)
                apart = self.contrast.distance(mean(top), mean(bottom)) > distance[terms.look]
                terms = terms._replace(top=top, bottom=bottom).where(apart)
            evidence[part] = logsumexp(terms.by_span(self.contrast, distance, stats.shape[1]))
        return evidence

    def _furthest_rejected(self, terms: PairTerms, rejected: Floats, kept: Floats, spans: int) -> Floats:
        """For each look, the largest distance that is rejected, by bisection from `rejected` to `kept`."""
        for _ in range(12):
            middle = (rejected + kept) / 2
            passed = logsumexp(terms.by_span(self.contrast, middle, spans)) >= 0
            rejected, kept = np.where(passed, middle, rejected), np.where(passed, kept, middle)
        return rejected

    def _stats(self, looks: Looks, part: Ints, accumulators: Ints) -> Floats:
        """The statistics of some looks, with the axes (look, span, slot, column)."""
        return self.span_stats(looks.span_sums, accumulators, looks.tick[part], looks.starts[part])

    def _terms(self, stats: Floats, log_alpha: Floats, side: int, distance: Floats) -> PairTerms:
        only = [0, 1][::side] if self.signed else None
        return suspect_pairs(
            self.contrast, self.against_model(stats, side), log_alpha, distance, only, self.pair_cost
        )
