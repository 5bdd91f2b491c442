"""The sequential test of a mean from labels that were sampled with unequal probabilities.

Labels are weighted by inverse probability, as in Horvitz and Thompson (1952), "A generalization of sampling
without replacement from a finite universe", Journal of the American Statistical Association 47(260).

A label that was sampled with probability p, at a time when no event's could be below the floor f, has the
weight w = f / p. Against the null mean m, a betting fraction b multiplies the e-value by (1 + b w (x - m)) **
(r / f), where r is the span's lowest floor so far. The exponent makes all events count equally, whatever the
floor was at their time. It may fall as the span grows.

That product has no small set of sufficient statistics that is independent of m. So each label is split
between the nearest nodes of a grid over w and x. The log factor is concave in both, so this can only
understate the e-value, and it leaves the estimate exact.
"""

from collections.abc import Callable

import numpy as np

from rules.core.frame import CHANCE, FLOOR, Floats, Ints, Mask, numbers
from rules.core.sorted_runs import run_starts
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Context, Folded, Reading, Rows
from rules.sequential.base import Finding
from rules.sequential.holds_and_events_needed import SideCheck, decide, more_events
from rules.sequential.mean_evidence import MeanTest
from rules.sequential.mean_inputs import as_points
from rules.stats import sufficient_statistics
from rules.stats.minimum_inclusion_probability import MinimumInclusion, rounded_down
from rules.stats.numerics import expit, logsumexp
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, N, Points
from rules.stats.unit_interval_scale import Scale
from rules.wording.unusable_values import unanswered_details

# The betting fractions, as the largest part of the e-value that one label can remove.
_FRACTIONS = np.array([0.95, 0.85, 0.7, *(0.5 / 1.6 ** np.arange(13))])
_LOG_WEIGHT = -np.log(len(_FRACTIONS))
# The nodes of the grid of weights and values. Saved state holds sums over it, so it must not change.
_WEIGHTS = np.array([0, 1 / 256, 1 / 64, 1 / 32, 1 / 16, 0.1, 0.16, 0.25, 0.4, 0.6, 0.8, 1])
_VALUES = np.array([0, 0.05, 0.25, 0.4, 0.5, 0.6, 0.75, 0.95, 1])
_AT_ONCE = 256


class GridLabels:
    """The labels of many spans, as masses on the grid.

    `sums` has the axes (look, span, column), and `floor` (look, span). `x` is the value to use for each grid
    column, and NaN leaves the column out.
    """

    def __init__(self, sums: Floats, x: Floats, floor: Floats) -> None:
        mass = sums[..., COUNTS:]
        used = np.flatnonzero(~np.isnan(x) & mass.any(axis=(0, 1)))
        self._mass = mass[..., used] * floor[..., None]
        self._x, self._w = x[used], _column_weights(x)[used]

    def estimate(self) -> Floats:
        """The weighted mean, by look and span."""
        return np.clip(self._mass @ (self._w * self._x) / np.maximum(self._mass @ self._w, 1e-300), 0, 1)

    def log_e_values(self, side: int, mean: Floats) -> Floats:
        """The log e-values against each look's null `mean`, with the axes (look, span, fraction)."""
        log_e_values: Floats = self._mass @ _log_factors(self._x, self._w, side, mean)
        return log_e_values

    def evidence(self, log_alpha: Floats, side: int, mean: Floats) -> Floats:
        """By look and span, log(alpha x e-value), averaged over the betting fractions."""
        weights: Floats = log_alpha + _LOG_WEIGHT + logsumexp(self.log_e_values(side, mean))
        return weights

    def furthest_rejected(self, log_alpha: Floats, side: int) -> Floats:
        """For each look, the lower (side +1) or upper confidence bound, by bisection on the log odds."""
        rejected, step = np.full(len(log_alpha), -21.0 * side), 42.0 * side
        for _ in range(19):
            step /= 2
            evidence = logsumexp(self.evidence(log_alpha, side, expit(rejected + step)))
            rejected += step * (evidence >= 0)
        return np.where(np.abs(rejected) < 21, expit(rejected), side < 0)

    def growth_needed(self, log_alpha: Floats, side: int, mean: Floats) -> Floats:
        """By what factor each look's first span must grow to reject `mean`; infinite if none would do."""
        best = self.log_e_values(side, mean).max(axis=-1)
        return np.where(best > 1e-12, (-log_alpha - _LOG_WEIGHT) / np.maximum(best, 1e-12), np.inf)[:, 0]


class WeightedMeanTest(MeanTest):
    """A mean under `sampling: weighted` or `audit`. `value` returns each row's scaled value."""

    mixes_starts = False  # a span's lowest floor is not a sum, so it cannot be averaged over start times

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        scale: Scale,
        value: Callable[[Rows], Floats],
    ) -> None:
        self._value, self._floors = value, MinimumInclusion()
        self.audited = bool(context.schema.truth and context.schema.truth.sampling == "audit")
        self._nodes = _VALUES[[0, -1]] if binary else _VALUES
        # After the nodes, the grid has rows for values below the range, above it, and unusable. Weight 0 is
        # not stored.
        grid_columns = (len(self._nodes) + 3) * (len(_WEIGHTS) - 1)
        super().__init__(constraint, context, binary, scale, COUNTS + grid_columns)

    def fold(self, rows: Rows) -> Folded:
        x, floor = self._value(rows), rounded_down(numbers(rows.frame, FLOOR))
        points, weight = as_points(rows, rows.series, x), np.minimum(floor / numbers(rows.frame, CHANCE), 1)
        self._floors.note(*(column[rows.sign > 0] for column in (rows.time, rows.tick, floor)))

        def sums(kept: Points, chosen: Mask | slice, cell: Ints, cells: int) -> Floats:
            return self._sums(kept, weight[chosen], floor[chosen], cell, cells)

        counted = self.enter(points, rows, sums, weight=weight / floor)
        weighed = {side: some._replace(n=some.n * weight) for side, some in counted.items()}
        return Folded(~np.isnan(x), self.offending(x), self.excess(weighed))

    def _sums(self, points: Points, weight: Floats, floor: Floats, cell: Ints, cells: int) -> Floats:
        """By cell, the unweighted counts, and then the grid, where a label's mass is divided by its floor."""
        x, null, nodes = np.nan_to_num(points.x), np.isnan(points.x), len(self._nodes)
        at = np.interp(x, self._nodes, np.arange(nodes))  # each label's row, as a fractional position
        at = np.where(null, nodes + 2, np.where(points.beyond, nodes + x, at))
        mass = np.zeros(cells * (nodes + 3) * len(_WEIGHTS))
        for row, row_fraction in _neighbours(at):
            for column, part in _neighbours(np.interp(weight, _WEIGHTS, np.arange(len(_WEIGHTS)))):
                index = (cell * (nodes + 3) + row) * len(_WEIGHTS) + column
                np.add.at(mass, index, points.n / floor * row_fraction * part)
        grid = mass.reshape(cells, -1, len(_WEIGHTS))[..., 1:].reshape(cells, -1)
        return np.column_stack([sufficient_statistics.accumulate(points, cell, cells, True), grid])

    def moments(self, sums: Floats, side: int) -> Floats:
        """As in `SpanStatistics`, with a label that was drawn with probability p weighted by 1 / p."""
        x = self._column_values()
        w, mass = _column_weights(x), sums[..., COUNTS:] * ~np.isnan(x)
        x = np.nan_to_num(x)
        # The grid holds each label divided by its floor, and the squared weights need that factor twice.
        # It is taken from the usable labels alone, since an answer and the open audit that it retracts
        # add up to nothing.
        inverse_floor = np.abs(mass.sum(axis=-1)) / np.maximum(np.abs(sums[..., N]), 1)
        squared = mass @ np.column_stack([w**2 * x**2, w**2, w**2 * x]) * inverse_floor[..., None]
        return np.concatenate([mass @ np.column_stack([w, w * x]), squared], axis=-1)

    def _column_values(self, below: float = 0, above: float = 1, unusable: float = np.nan) -> Floats:
        """The value of each grid column, given those to use for out-of-range and unusable labels."""
        return np.repeat([*self._nodes, below, above, unusable], len(_WEIGHTS) - 1)

    def _worst(self, side: int) -> Floats:
        """The column values for a proof that this side of the limit is kept."""
        return self._column_values(*[float(side > 0)] * 3)

    def _favourable(self, side: int) -> Floats:
        """The column values for a proof that this side of the limit is broken.

        Reviewers may answer harmful audits first, so an unanswered audit counts in the model's favour. The
        e-value is then at most what it will be once all are answered, in any order.
        """
        return self._column_values(unusable=float(side < 0) if self.audited else np.nan)

    def _labels(self, looks: Looks, part: Ints, x: Floats) -> GridLabels:
        sums = looks.span_sums.sums(looks.series[part], looks.tick[part], looks.starts[part])
        return GridLabels(sums, x, self._floors.lowest(looks.starts[part], looks.tick[part, None]))

    def _grid_evidence(self, looks: Looks, x: Floats, side: int, limit: Floats) -> Floats:
        mean = self.scale.clipped(limit)
        parts = _chunks(len(mean))
        by_part = [self._labels(looks, p, x).evidence(looks.log_alpha[p], side, mean[p]) for p in parts]
        return np.concatenate(by_part)

    def violation_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._grid_evidence(looks, self._favourable(side), side, limit)

    def recovery_evidence(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._grid_evidence(looks, self._worst(side), -side, limit)

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        """Return infinity, which screens nothing out, since `Ceiling` does not apply to weighted labels."""
        return np.full(len(series), np.inf)

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """The CUSUM screen of `MeanTest`, times the newest floor, which no span's lowest floor exceeds."""
        x, direction = (self._worst(side), -side) if recovery else (self._favourable(side), side)
        weights, mean = _column_weights(x), self.scale.clipped(limit)

        def log_e_values(accumulator: Ints, sums: Floats) -> Floats:
            """Adjacent cells with the same null mean share one table of factors."""
            firsts = np.flatnonzero(run_starts(mean[accumulator]))
            logs = np.nan_to_num(_log_factors(x, weights, direction, mean[accumulator[firsts]]))
            runs = zip(np.split(sums[:, COUNTS:], firsts[1:]), logs, strict=True)
            return np.concatenate([own.T @ run.T for run, own in runs], axis=1)

        cusum = span_sums.cusum_at(*steps, since, log_e_values) * self._floors.newest(steps.tick)
        possible: Mask = cusum >= self.evidence_needed(steps.series)
        return possible

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings, mean = [], self.scale.clipped(limit)
        percent = self.constraint.in_percent(self.context.schema)
        span = np.arange(len(heaviest))[:, None], heaviest[:, None]
        strongest = looks._replace(starts=looks.starts[span], log_alpha=looks.log_alpha[span])
        counts = looks.span_sums.sums(strongest.series, strongest.tick, strongest.starts)[:, 0, [N, NULLS]]
        counts = np.rint(counts * [1, self.audited]).astype(np.int64)
        favourable, as_answered = self._favourable(side), self._column_values()
        for part in _chunks(len(mean)):
            estimate = self._labels(strongest, part, favourable).estimate()[:, 0]
            # The bound that faces the limit uses all spans, and the other uses only the strongest.
            inner = self._labels(looks, part, favourable).furthest_rejected(looks.log_alpha[part], side)
            inner = side * np.minimum(np.maximum(side * inner, side * mean[part]), side * estimate)
            unfavourable = self._labels(strongest, part, self._favourable(-side))
            outer = unfavourable.furthest_rejected(strongest.log_alpha[part], -side)
            proofs = self.proofs(counts[part].sum(axis=1), estimate, inner, outer)
            answers = self.scale.unscaled(self._labels(strongest, part, as_answered).estimate()[:, 0])
            rows = zip(proofs, counts[part].tolist(), answers.tolist(), strict=True)
            for proof, (answered, unanswered), figure in rows:
                details = unanswered_details(answered, figure, unanswered, percent) if unanswered else {}
                findings.append(Finding(proof, details))
        return findings

    def clean_evidence(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        # Labels that were out of range are left out. An unanswered audit always counts in the model's favour.
        x = self._column_values(np.nan, np.nan, float(side < 0) if missing or self.audited else np.nan)
        return logsumexp(self._grid_evidence(looks, x, side, limit))

    def judge(self, now: float) -> list[Change]:
        self._floors.admit(now)
        return super().judge(now)

    def settle(self, now: float) -> None:
        self._floors.admit(now)
        super().settle(now)

    def read(self, series: Ints, now: float) -> list[Reading]:
        return [reading for part in _chunks(len(series)) for reading in self._read(series[part], now)]

    def _read(self, series: Ints, now: float) -> list[Reading]:
        start, log_alpha = self.window(series, now)
        sums, span_alpha = self.time_buckets.totals(series, start), log_alpha[:, None]
        floor = self._floors.lowest(self.spans.bucket(start)[:, None], np.array(np.inf))
        plain, ends = GridLabels(sums[:, None], self._column_values(), floor), self.limit.sides
        values = {side: self._worst(side) if side in ends else self._favourable(-side) for side in (1, -1)}
        cautious = {side: GridLabels(sums[:, None], x, floor) for side, x in values.items()}
        bounds = {side: cautious[side].furthest_rejected(span_alpha, -side) for side in (1, -1)}
        open_audits = sums[:, NULLS] * self.audited
        n = sums[:, N] + sums[:, NULLS] - open_audits
        checks = []
        for side in ends:
            mean = np.full(len(series), self.scaled_end(side))
            # An open audit will be answered, but any other unusable value stays unusable.
            expected = plain if self.audited else cautious[side]
            to_hold = more_events(expected.growth_needed(span_alpha, -side, mean), n)
            to_violate = more_events(plain.growth_needed(span_alpha, side, mean), n)
            checks.append(SideCheck(side * (bounds[side] - mean) <= 0, to_hold, to_violate))
        holds, needs = decide(checks, can_hold=sums[:, BEYOND] < 0.5)
        figures = np.array([plain.estimate()[:, 0], bounds[-1], bounds[1]])
        return self.readings(sums, holds, figures, self.since(series, start), np.maximum(needs, open_audits))

    def components(self) -> dict[str, object]:
        return super().components() | {"floors": self._floors}


def _column_weights(x: Floats) -> Floats:
    """The weight of each grid column, to go with the values `x` of `_column_values`."""
    return np.resize(_WEIGHTS[1:], len(x))


def _log_factors(x: Floats, w: Floats, side: int, mean: Floats) -> Floats:
    """log(1 + b w (x - m)), with the axes (null mean m, grid column of x and w, betting fraction b)."""
    mean = np.clip(mean, 1e-12, 1 - 1e-12)[:, None]
    logs: Floats = np.log1p((w * (x - mean) / (mean if side > 0 else mean - 1))[..., None] * _FRACTIONS)
    return logs


def _neighbours(at: Floats) -> list[tuple[Ints, Floats]]:
    """For fractional positions on a grid, the nodes below and above, with their interpolation weights."""
    return [(np.floor(at).astype(np.int64), 1 - at % 1), (np.ceil(at).astype(np.int64), at % 1)]


def _chunks(count: int) -> list[Ints]:
    """The indexes up to `count`, in chunks that bound memory."""
    return np.array_split(np.arange(count), count // _AT_ONCE + 1)
