"""Evidence on the distance between groups' means: the core of `gap` and of a calibrated `divergence`."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Context, Proof
from rules.sequential.base import Finding, SequentialTest
from rules.sequential.mean_test import gains
from rules.sequential.units.cluster_test import ClusterMeans, log_evidence
from rules.sequential.units.thinning import influence
from rules.sequential.unusable_values import out_of_range_cause
from rules.stats import sufficient_statistics
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.numerics import logsumexp
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import N, Points
from rules.stats.two_sample import Contrast, best_bet, mean, reaches

NO_LINE = -1
_SUSPECTS = 3  # only so many of the highest and lowest groups are paired; leaving pairs out is cautious
_NEGLIGIBLE = -9.0  # a term of the sum that is smaller than this, as a log, is left out
_AT_ONCE = 4096  # looks times groups


class PairTerms(NamedTuple):
    """The pairs of groups that count in a sum: where each stands, its tallies and its log share."""

    look: Ints
    span: Ints
    seats: Ints
    top: Floats
    bottom: Floats
    log_share: Floats


class GroupTest(SequentialTest):
    """A series reads several lines, its groups, by seat.

    If it is `signed`, it has two and its figure compares the first with the second. Otherwise the figure is
    that of the two groups that lie furthest apart, and a ratio is turned so that it is at most 1.
    """

    def __init__(
        self, constraint: Bounded, context: Context, binary: bool, contrast: Contrast, signed: bool
    ) -> None:
        super().__init__(constraint, context, binary)
        self.contrast, self.signed = contrast, signed
        self.range_cause = out_of_range_cause(constraint, context.schema, *contrast.scale)
        widest = contrast.scale.high - contrast.scale.low
        self.extent = (0, math.inf) if contrast.ratio else (-widest, widest)

    @abstractmethod
    def members(self, series: Ints) -> Ints:
        """Each series' lines by seat, filled up with NO_LINE."""

    @abstractmethod
    def accuse(self, series: int, seats: list[int], tallies: Floats) -> Details:
        """The details of a proof about the groups in these two seats, with all groups' tallies."""

    def pair_cost(self, seats: Ints, groups: Ints) -> Floats:
        """What the share of a pair, whose later seat is given, is divided by."""
        return np.ones(np.broadcast(seats, groups).shape)

    def accused(self, series: Ints, side: int) -> Ints:
        """The seats of the top and the bottom group of each series' open incident."""
        return np.tile([0, 1][::side], (len(series), 1))

    def fixed(self, lines: Ints, tallies: Floats) -> Floats:
        """A chance to add evidence that has no time, and so lies in every span."""
        return tallies

    def lines(self, series: Ints) -> Ints:
        lines = np.unique(self.members(series))
        return lines[lines >= 0]

    def blocks(self, series: Ints, at_once: int = _AT_ONCE) -> Iterator[tuple[Ints, Ints]]:
        """Indexes into `series` with their members, in blocks of bounded size and like width."""
        distinct, index = np.unique(series, return_inverse=True)
        members = self.members(distinct)
        used = ((members != NO_LINE) * np.arange(1, members.shape[1] + 1)).max(axis=1, initial=2)
        widths = np.minimum(2 ** np.ceil(np.log2(used)).astype(int), members.shape[1])
        for width in np.unique(widths).tolist():
            alike = np.flatnonzero(widths[index] == width)
            for part in np.array_split(alike, min(len(alike), len(alike) * width // at_once + 1)):
                yield part, members[index[part], :width]

    def distance(self, figure: Floats, side: int) -> Floats:
        """How far the top may lie above the bottom, under one side's limit."""
        return side * self.contrast.from_figure(figure)

    def compared(self, series: Ints, side: int, recovery: bool) -> Iterator[tuple[Ints, Ints]]:
        """A recovery is about the accused pair alone."""
        for part, lines in self.blocks(series):
            if recovery and not self.signed:
                lines = np.take_along_axis(lines, self.accused(series[part], side), axis=1)
            yield part, lines

    def overshoot(self, low: Floats, high: Floats, side: int, limit: Floats) -> Floats:
        if self.signed:
            top, bottom = low[..., int(side < 0)], high[..., int(side > 0)]
        else:
            top, bottom = np.fmax.reduce(low, axis=-1), np.fmin.reduce(high, axis=-1)
        slope, offset = self.contrast.line(self.distance(limit, side))
        beyond: Floats = top - slope * bottom - offset
        return beyond

    def show_figure(self, means: Floats, side: int) -> str:
        pair = means[:2] if self.signed else np.array([np.nanmax(means), np.nanmin(means)])[::side]
        figure = self.contrast.figure(self.contrast.distance(pair[0], pair[1]))
        return show_number(float(figure), self.constraint.in_percent(self.context.schema))

    def timeless_counts(self, lines: Ints) -> Floats:
        return self.fixed(lines, np.zeros((*lines.shape, sufficient_statistics.width(self.binary))))[
            ..., [N, sufficient_statistics.SUM]
        ]

    def influence(self, points: Points, side: int) -> Floats:
        """No one mean is the limit, so a value is measured from the far end of the range.

        Among groups, any may be the top or the bottom, so every usable value may be a worst one.
        """
        if not self.signed:
            return np.where(np.isnan(points.x), 0.0, 1.0)
        up, down = (influence(points.x, way, float(way < 0), self.binary) for way in (1, -1))
        return np.where((self.owners(points.line) >= 0) == (side > 0), up, down)

    def across_units(self, series: int, side: int, means: Callable[[Ints, str], ClusterMeans]) -> float:
        (lines,) = self.members(np.array([series]))
        if self.signed:
            tops, bottoms = np.array([[0], [1]])[::side]
        else:
            tops, bottoms = np.nonzero((lines != NO_LINE)[:, None] & (lines != NO_LINE))
        found = self.clustered(lines, means)
        slope, offset = self.contrast.line(self.distance(np.array(self.limit.sides[side]), side))
        excess = found.mean[tops] - slope * found.mean[bottoms] - offset
        cost = self.pair_cost(np.maximum(tops, bottoms), np.full(len(tops), (lines != NO_LINE).sum()))
        best = -math.inf
        # Only the pairs that lie furthest apart are tested. Leaving pairs out is cautious.
        for pair in np.argsort(-np.nan_to_num(excess, nan=-1).max(axis=1))[: _SUSPECTS**2].tolist():
            top, bottom = found.at(tops[pair]), found.at(bottoms[pair])
            residual, share = top.residual - slope * bottom.residual, (top.share + bottom.share) / 2
            best = max(best, log_evidence(excess[pair], residual, share) - math.log(cost[pair]))
        return best

    def clustered(self, lines: Ints, means: Callable[[Ints, str], ClusterMeans]) -> ClusterMeans:
        """A chance to add evidence that has no time, as in `fixed`."""
        return means(lines, "")

    def newest(self, span_sums: SpanSums, steps: SeriesTicks) -> Floats:
        newest = np.empty(len(steps.series))
        for part, lines in self.blocks(steps.series, 64 * _AT_ONCE):
            newest[part] = span_sums.newest(lines, steps.tick[part, None]).max(axis=1)
        return newest

    def against(self, looks: Looks, side: int, limit: Floats) -> Floats:
        weights, distance = np.full(looks.starts.shape, -np.inf), self.distance(limit, side)
        for part, lines in self.blocks(looks.series):
            tallies = self._tallies(looks, part, lines)
            near = self._hopeful(tallies, looks.log_share[part], distance[part])
            if len(part := part[near]):
                terms = self._terms(tallies[near], looks.log_share[part], side, distance[part])
                weights[part] = _total(terms, self._weigh(terms, distance[part]), weights[part].shape)
        return weights

    def _hopeful(self, tallies: Floats, log_share: Floats, distance: Floats) -> Mask:
        """The looks whose sum could pass 1. A pair's least wealth is at most that at any allowed means."""
        # A span that holds no more than the one before it is as rich as that one.
        events = tallies[..., N].sum(axis=-1)
        look, span = np.nonzero(fresh := np.diff(events, axis=1, prepend=np.nan) != 0)
        cells = tallies[look, span]
        top, bottom = self.contrast.around(_centre(cells), distance[look])
        richest = best_bet(cells, 1, top) + best_bet(cells, -1, bottom)
        return logsumexp(log_share + richest[np.cumsum(fresh) - 1].reshape(fresh.shape)) >= -0.01

    def within(self, looks: Looks, side: int, limit: Floats) -> Floats:
        """The accused pair must be shown within the limit, in a span in which no pair looks beyond it."""
        weights, distance = np.full(looks.starts.shape, -np.inf), self.distance(limit, side)
        for part, lines in self.blocks(looks.series):
            tallies, seats = self._tallies(looks, part, lines), self.accused(looks.series[part], side)
            every = np.arange(len(part))
            high, low = (
                sufficient_statistics.at_worst(tallies[every, :, seats[:, i]], end)
                for i, end in enumerate((1, -1))
            )
            cost = self.pair_cost(seats.max(axis=1), (lines != NO_LINE).sum(axis=1))
            log_share = looks.log_share[part] - np.log(cost)[:, None]
            inside = self.contrast.distance(mean(high), mean(low)) < distance[part, None]
            look, span = np.nonzero(
                inside & (np.minimum(high[..., N], low[..., N]) > 0) & (log_share > -np.inf)
            )
            terms = PairTerms(
                look, span, seats[look], low[look, span], high[look, span], log_share[look, span]
            )
            found = _total(terms, self._weigh(terms, -distance[part]), log_share.shape)
            if not self.signed and found.max() > _NEGLIGIBLE:
                others = self._terms(tallies, np.where(found > -np.inf, 0.0, -np.inf), side, distance[part])
                others = others._replace(log_share=np.zeros(len(others.look)))
                found[_total(others, self._weigh(others, distance[part]), found.shape) > 0] = -np.inf
            weights[part] = found
        return weights

    def possible(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """The least wealth over all pairs of means is at most that at any one pair, and there no span of a
        group is richer than its CUSUM. The pair is chosen to keep both low."""
        series = steps.series[run_starts(steps.series)]
        if len(steps.series) < 4 * len(series):
            return np.ones(len(steps.series), bool)
        possible = np.empty(len(steps.series), bool)
        late = np.unique(span_sums.late.line)
        distance = self.distance(limit, side) * (-1 if recovery else 1)
        enough = np.log(self.context.slot_cost(steps.series)) - self.spans.log_total - 0.01
        for part, lines in self.blocks(steps.series, 256 * _AT_ONCE):
            firsts = run_starts(steps.series[part])
            some, members, row = steps.series[part][firsts], lines[firsts], np.cumsum(firsts) - 1
            if recovery:
                members = np.take_along_axis(members, self.accused(some, side)[:, ::-1], axis=1)
            elif self.signed:
                members = members[:, ::side]
            ends = (members[:, :1], members[:, 1:]) if recovery or self.signed else (members, members)
            starts = np.repeat(np.maximum(since[some], -(2.0**36)), members.shape[1])[:, None]
            totals = span_sums.sums(members.ravel(), np.full(members.size, np.inf), starts)
            centre = _centre(self.fixed(members, totals.reshape(*members.shape, -1)))
            means = self.contrast.around(centre, distance[some])
            richest = sum(
                self._richest(span_sums, ours, bet, at, since[some], row, steps.tick[part], recovery)
                for ours, bet, at in zip(ends, (1, -1), means, strict=True)
            )
            possible[part] = (richest >= enough[part]) | np.isin(members, late)[row].any(axis=1)
        return possible

    def _richest(
        self,
        span_sums: SpanSums,
        lines: Ints,
        side: int,
        at: Floats,
        since: Floats,
        row: Ints,
        tick: Floats,
        recovery: bool,
    ) -> Floats:
        """For each step, the highest CUSUM of its `row` of lines. A shared line gets its richest claim."""
        known = lines >= 0
        size, rows = int(lines.max(initial=0)) + 1, np.nonzero(known)[0]
        claim, start = np.full(size, 1.0 if side > 0 else 0.0), np.full(size, np.inf)
        (np.minimum if side > 0 else np.maximum).at(claim, lines[known], at[rows])
        np.minimum.at(start, lines[known], since[rows])

        def view(sums: Floats) -> Floats:
            return sufficient_statistics.at_worst(sums, -side) if recovery else sums

        by_cell = span_sums.richest(
            lines[known], start, lambda line, sums: gains(view(sums), side, claim, line)
        )
        last = span_sums.position(lines[row], tick[:, None]) - 1
        richest = np.where(span_sums.cells.line[last] == lines[row], by_cell[last], 0)
        timeless = view(self.fixed(lines, np.zeros((*lines.shape, span_sums.cells.sums.shape[1]))))
        richest += sufficient_statistics.log_wealth(timeless, side, at[:, None]).max(axis=-1, initial=0)[row]
        highest: Floats = richest.max(axis=1)
        return highest

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings: dict[int, Finding] = {}
        for part, lines in self.blocks(looks.series):
            tallies, distance = self._tallies(looks, part, lines), self.distance(limit[part], side)
            terms = self._terms(tallies, looks.log_share[part], side, distance)
            weights = np.where(
                terms.span == heaviest[part][terms.look], self._weigh(terms, distance), -np.inf
            )
            order = np.lexsort((-weights, terms.look))
            best = PairTerms._make(column[order[run_starts(terms.look[order])]] for column in terms)
            spans = tallies[best.look, best.span]
            estimate = self.contrast.distance(mean(best.top), mean(best.bottom))
            near = self._furthest_rejected(terms, distance, estimate, tallies.shape[1])
            far = -self.contrast.least(
                reaches(best.bottom, best.log_share, -1), reaches(best.top, best.log_share, 1)
            )
            figures = self.contrast.figure(side * np.array([estimate, near, far]))
            for i, (middle, *ends) in enumerate(
                np.minimum(figures, 1e9 if self.contrast.ratio else np.inf).T
            ):
                n = round(float(best.top[i, N] + best.bottom[i, N]))
                details = self.accuse(int(looks.series[part[i]]), best.seats[i].tolist(), spans[i])
                proof = Proof(None, n, float(middle), float(min(ends)), float(max(ends)))
                findings[part[i]] = Finding(proof, details)
        return [findings[look] for look in range(len(looks.series))]

    def cautious(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        """In each pair, the top group's missing values count as low and the bottom group's as high."""
        wealth = np.empty(len(looks.series))
        for part, lines in self.blocks(looks.series):
            tallies, distance = self._tallies(looks, part, lines), self.distance(limit[part], side)
            terms = self._terms(
                sufficient_statistics.in_range(tallies), looks.log_share[part], side, distance
            )
            if missing:
                top, bottom = tallies[terms.look, terms.span, terms.seats.T]
                top, bottom = (
                    sufficient_statistics.cautious(top, 1, missing),
                    sufficient_statistics.cautious(bottom, -1, missing),
                )
                apart = self.contrast.distance(mean(top), mean(bottom)) > distance[terms.look]
                terms = PairTerms._make(column[apart] for column in terms._replace(top=top, bottom=bottom))
            wealth[part] = logsumexp(_total(terms, self._weigh(terms, distance), tallies.shape[:2]))
        return wealth

    def _furthest_rejected(self, terms: PairTerms, rejected: Floats, kept: Floats, spans: int) -> Floats:
        for _ in range(12):
            middle = (rejected + kept) / 2
            passed = logsumexp(_total(terms, self._weigh(terms, middle), (len(kept), spans))) >= 0
            rejected, kept = np.where(passed, middle, rejected), np.where(passed, kept, middle)
        return rejected

    def _tallies(self, looks: Looks, part: Ints, lines: Ints) -> Floats:
        """By look, span and seat."""
        seats = lines.shape[1]
        tick, starts = looks.tick[part].repeat(seats), looks.starts[part].repeat(seats, axis=0)
        sums = looks.span_sums.sums(lines.ravel(), tick, starts)
        return self.fixed(lines[:, None], sums.reshape(*lines.shape, *sums.shape[1:]).swapaxes(1, 2))

    def _terms(self, tallies: Floats, log_share: Floats, side: int, distance: Floats) -> PairTerms:
        """The pairs whose own means are further apart than is allowed. All others have lost money."""
        n, means = tallies[..., N], mean(tallies)
        seen = n > 1e-9
        high, low = np.where(seen, means, -np.inf), np.where(seen, means, np.inf)
        if self.signed:
            high, low = high[..., ::side][..., :1], low[..., ::side][..., 1:]
        widest = self.contrast.distance(high.max(axis=-1), low.min(axis=-1))
        look, span = np.nonzero((widest > distance[:, None]) & (log_share > -np.inf))
        cells = tallies[look, span]
        if self.signed:
            tops, bottoms = (np.full((len(look), 1), seat) for seat in [0, 1][::side])
        elif tallies.shape[2] <= _SUSPECTS:
            tops = bottoms = np.tile(np.arange(tallies.shape[2]), (len(look), 1))
        else:
            top, bottom = self.contrast.around(_centre(cells), distance[look])
            root = np.sqrt(np.maximum(cells[..., N], 1e-9))
            surprises = ((top[:, None] - high[look, span]) * root, (low[look, span] - bottom[:, None]) * root)
            tops, bottoms = (np.argsort(z, axis=1, kind="stable")[:, :_SUSPECTS] for z in surprises)
        cell = np.arange(len(look))[:, None]
        a, b = (np.where(seen[look, span], means[look, span], np.nan)[cell, s] for s in (tops, bottoms))
        cell, i, j = np.nonzero(
            self.contrast.distance(a[:, :, None], b[:, None]) > distance[look, None, None]
        )
        seats = np.column_stack([tops[cell, i], bottoms[cell, j]])
        look, span = look[cell], span[cell]
        cost = self.pair_cost(seats.max(axis=1, initial=0), seen.sum(axis=-1)[look, span])
        pair = cells[cell, seats[:, 0]], cells[cell, seats[:, 1]]
        return PairTerms(look, span, seats, *pair, log_share[look, span] - np.log(cost))

    def _weigh(self, terms: PairTerms, distance: Floats) -> Floats:
        wealth = self.contrast.wealth(
            terms.top, terms.bottom, distance[terms.look], _NEGLIGIBLE - terms.log_share
        )
        return terms.log_share + wealth


def _total(terms: PairTerms, weights: Floats, shape: tuple[int, ...]) -> Floats:
    """The log of the sum of the terms in each look and span."""
    total = np.full(shape, -math.inf)
    counts = weights > -np.inf
    np.logaddexp.at(total, (terms.look[counts], terms.span[counts]), weights[counts])
    return total


def _centre(tallies: Floats) -> Floats:
    """The middle of the groups' means, along the last axis but one, with little heed to small groups."""
    n, means = np.maximum(tallies[..., N], 1e-9), mean(tallies)
    slack = 2 * np.sqrt((means * (1 - means) + 1 / n) / n)
    centre: Floats = ((means - slack).max(axis=-1) + (means + slack).min(axis=-1)) / 2
    return centre
