"""The sequential test of the distance between groups' means, for `gap`, `calibrate` and baselines."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context, Proof
from rules.model.status_details import Details
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.group_pair_e_values import NEGLIGIBLE, SUSPECTS, PairTerms, centre, suspect_pairs
from rules.sequential.units.cluster_robust_evidence import ClusterMeans, log_evidence
from rules.sequential.units.hourly_cap import influence
from rules.stats import e_values
from rules.stats.macro_average import ClassLayout
from rules.stats.numerics import logsumexp
from rules.stats.spans.e_value_upper_bound import Ceiling, easiest_null_means
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.stats.spans.span_sum_queries import CellLogEValues, SpanSums
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import COUNTS, N, Points, at_worst, for_clean_proof, in_range
from rules.stats.two_sample import Contrast, max_log_e_value, mean, split_bounds
from rules.wording.unusable_values import out_of_range_cause

NO_ACCUMULATOR = -1
_AT_ONCE = 4096  # the most looks times groups that are evaluated together, which bounds memory
_SPARSEST = 100  # with more slots than this for each new cell, a table of all slots is not worth its memory


class GroupTest(SequentialTest):
    """The test of `rules.stats.two_sample`. A series has an accumulator for each group, in a numbered *slot*.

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
        """The divisor of each pair's alpha, given the higher of its two slots and the number of groups."""
        return np.ones(np.broadcast(slots, groups).shape)

    def incident_pair(self, series: Ints, side: int) -> Ints:
        """The slots of the top and the bottom group of each series' open incident."""
        return np.tile([0, 1][::side], (len(series), 1))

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
        widths = np.minimum(2 ** np.ceil(np.log2(used)).astype(int), members.shape[1])  # powers of two
        for slots in np.unique(widths).tolist():
            alike = np.flatnonzero(widths[index] == slots)
            for part in np.array_split(alike, min(len(alike), len(alike) * slots // at_once + 1)):
                yield part, members[index[part], :slots]

    def distance(self, figure: Floats, side: int) -> Floats:
        """How far the top group may lie above the bottom one, if `figure` is the limit on this side."""
        return side * self.contrast.from_figure(figure)

    def compared(self, series: Ints, side: int, recovery: bool) -> Iterator[tuple[Ints, Ints]]:
        """Yield all of each series' groups, or for a recovery only the pair that its incident is about."""
        for part, accumulators in self.blocks(series):
            if recovery and not self.signed:
                pair = self.incident_pair(series[part], side)
                accumulators = np.take_along_axis(accumulators, pair, axis=1)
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
        used = accumulators != NO_ACCUMULATOR
        tops, bottoms = np.array([[0], [1]])[::side] if self.signed else np.nonzero(used[:, None] & used)
        found = self.clustered(accumulators, means)
        distance = self.distance(np.full(found.mean[tops].shape, self.limit.sides[side]), side)
        slope, offset = self.contrast.linear_form(distance, found.mean[bottoms])
        excess = found.mean[tops] - slope * found.mean[bottoms] - offset
        cost = self.pair_cost(np.maximum(tops, bottoms), np.full(len(tops), used.sum()))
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
        evidence = np.full(looks.starts.shape, -np.inf)
        for part, _, stats, log_alpha, distance in self._look_blocks(looks, side, limit):
            if (close := self._could_pass(stats, log_alpha, distance)).any():
                terms = self._terms(stats[close], log_alpha[close], side, distance[close])
                evidence[part[close]] = terms.by_span(self.contrast, distance[close], stats.shape[1])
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
        bound = max_log_e_value(cells, 1, top) + max_log_e_value(cells, -1, bottom)
        return logsumexp(log_alpha + bound[np.cumsum(differs) - 1].reshape(differs.shape)) >= -0.01

    def recovery_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """By look and span, the evidence that the incident's pair of groups is back within the limit.

        Unless the test is signed, a span counts only if its e-values for a violation, summed over pairs, are
        at most 1. So an incident does not close while another pair looks too far apart.
        """
        evidence, spans = np.full(looks.starts.shape, -np.inf), looks.starts.shape[1]
        for part, accumulators, stats, log_alpha, distance in self._look_blocks(looks, side, limit):
            slots, every = self.incident_pair(looks.series[part], side), np.arange(len(part))
            high, low = at_worst(stats[every, :, slots[:, 0]], 1), at_worst(stats[every, :, slots[:, 1]], -1)
            cost = self.pair_cost(slots.max(axis=1), (accumulators != NO_ACCUMULATOR).sum(axis=1))
            log_alpha = log_alpha - np.log(cost)[:, None]
            inside = self.contrast.distance(mean(high), mean(low)) < distance[:, None]
            has_events = np.minimum(high[..., N], low[..., N]) > 0
            look, span = np.nonzero(inside & has_events & (log_alpha > -np.inf))
            # To prove that a pair is within the limit, its two groups swap roles.
            top, bottom = low[look, span], high[look, span]
            terms = PairTerms(look, span, slots[look], top, bottom, log_alpha[look, span])
            found = terms.by_span(self.contrast, -distance, spans)
            if not self.signed and found.max() > NEGLIGIBLE:
                others = self._terms(stats, np.where(found > -np.inf, 0.0, -np.inf), side, distance)
                others = others._replace(log_alpha=np.zeros(len(others.look)))
                found[others.by_span(self.contrast, distance, spans) > 0] = -np.inf
            evidence[part] = found
        return evidence

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """Bounds the e-value by its value at one pair of allowed means, and each group's factor by its CUSUM.

        The means are chosen around the groups' centre, which keeps both factors low.
        """
        if steps.too_few_to_screen or self.layout:
            return np.ones(len(steps.series), bool)
        possible = np.empty(len(steps.series), bool)
        late = np.unique(span_sums.late.accumulator)
        distance = self.distance(limit, side) * (-1 if recovery else 1)
        enough = self.evidence_needed(steps.series)
        for part, accumulators in self.blocks(steps.series, 256 * _AT_ONCE):
            # `some` and `members` have one row for each series of the block. `row` gives that of each step.
            firsts = run_starts(steps.series[part])
            some, members, row = steps.series[part][firsts], accumulators[firsts], np.cumsum(firsts) - 1
            if recovery:
                members = np.take_along_axis(members, self.incident_pair(some, side)[:, ::-1], axis=1)
            elif self.signed:
                members = members[:, ::side]
            # The accumulators that may be the top group, and those that may be the bottom one.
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
        # The bound needs statistics that are simply the sums of cells, unlike a macro average or a reference.
        all_in_cells = not self.layout and members.min() >= NO_ACCUMULATOR
        if members.size > _SPARSEST * len(new.accumulator) or not all_in_cells:
            return super().ceiling(series, new)
        size = max(members.max(), new.accumulator.max()) + 2  # the last stands for `NO_ACCUMULATOR`
        ceiling = Ceiling(self.time_buckets.kept(members, COUNTS), new, size, self.binary)
        middle, highest = centre(ceiling.totals[members]), np.zeros(len(series))
        for side, end in self.limit.sides.items():
            ends = np.hsplit(members[:, ::side], 2) if self.signed else (members, members)
            means = self.contrast.around(middle, self.distance(np.full(len(series), end), side))
            both = np.zeros(len(series))
            for accumulators, direction, at in zip(ends, (1, -1), means, strict=True):
                each = at.repeat(accumulators.shape[1])
                null_mean = easiest_null_means(size, accumulators.ravel(), each, direction)
                both += ceiling.against(direction, null_mean)[accumulators].max(axis=1)
            highest = np.maximum(highest, both)
        return highest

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
        step.
        """
        known = accumulators >= 0
        size, rows = int(accumulators.max(initial=0)) + 1, np.nonzero(known)[0]
        null_mean = easiest_null_means(size, accumulators[known], at[rows], side)
        start = np.full(size, np.inf)
        np.minimum.at(start, accumulators[known], since[rows])
        by_cell = span_sums.cusum(accumulators[known], start, cell_log_e_values(side, null_mean, recovery))
        last = span_sums.position(accumulators[row], tick[:, None]) - 1
        cusum = np.where(span_sums.cells.accumulator[last] == accumulators[row], by_cell[last], 0)
        timeless = self.with_timeless(accumulators, np.zeros((*accumulators.shape, self.time_buckets.width)))
        timeless = at_worst(timeless, -side) if recovery else timeless
        cusum += e_values.log_e_values(timeless, side, at[:, None]).max(axis=-1, initial=0)[row]
        highest: Floats = cusum.max(axis=1)
        return highest

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings: dict[int, Finding] = {}
        for part, _, stats, log_alpha, distance in self._look_blocks(looks, side, limit):
            terms = self._terms(stats, log_alpha, side, distance)
            in_heaviest = terms.span == heaviest[part][terms.look]
            evidence = np.where(in_heaviest, terms.evidence(self.contrast, distance), -np.inf)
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
        for part, _, stats, log_alpha, distance in self._look_blocks(looks, side, limit):
            terms = self._terms(in_range(stats), log_alpha, side, distance)
            if missing:
                top, bottom = stats[terms.look, terms.span, terms.slots.T]
                top, bottom = for_clean_proof(top, 1, missing), for_clean_proof(bottom, -1, missing)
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

    def _look_blocks(
        self, looks: Looks, side: int, limit: Floats
    ) -> Iterator[tuple[Ints, Ints, Floats, Floats, Floats]]:
        """The `blocks` of the looks' series, each with its `span_stats`, log alphas and allowed distances."""
        for part, accumulators in self.blocks(looks.series):
            stats = self.span_stats(looks.span_sums, accumulators, looks.tick[part], looks.starts[part])
            yield part, accumulators, stats, looks.log_alpha[part], self.distance(limit[part], side)

    def _terms(self, stats: Floats, log_alpha: Floats, side: int, distance: Floats) -> PairTerms:
        """The pairs of groups that may prove a violation on this side."""
        stats, only = self.against_model(stats, side), [0, 1][::side] if self.signed else None
        return suspect_pairs(self.contrast, stats, log_alpha, distance, only, self.pair_cost)


def cell_log_e_values(side: int, null_mean: Floats, recovery: bool) -> CellLogEValues:
    """A function that gives one group's CUSUM increments, which are the log e-values of its cells.

    For a recovery, unusable values count as the end of the range that weakens the evidence.
    """

    def increments(accumulator: Ints, sums: Floats) -> Floats:
        stats = at_worst(sums, -side) if recovery else sums
        return e_values.cell_log_e_values(stats, side, null_mean, accumulator)

    return increments
