"""Evidence on a mean from labels that were drawn with unequal chances.

A label drawn with chance p, when no event's could be below f, has the weight w = f / p. A bet b multiplies
wealth by (1 + b w (x - m)) ** (r / f), where r is the lowest floor of the span so far. The power makes every
event count alike, whatever the floor was at its time, and may fall as the span grows.

That product does not separate into sums that know no limit. But its log is concave in w and in x, so sharing
a label between the nearest nodes of a grid can only understate it, and leaves the estimate exact.
"""

from collections.abc import Callable

import numpy as np

from rules.core.frame import CHANCE, FLOOR, Floats, Ints, Mask, numbers
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_starts
from rules.model.constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Change, Context, Folded, Proof, Reading, Rows
from rules.sequential.base import Finding
from rules.sequential.mean_inputs import as_points
from rules.sequential.mean_test import MeanTest
from rules.stats import sufficient_statistics
from rules.stats.evaluation_points import Looks, SeriesTicks
from rules.stats.inclusion_probability import MinimumInclusion, rounded_down
from rules.stats.numerics import expit, logsumexp
from rules.stats.scale import Scale
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, N, Points

# The part of its wealth that each bet can lose on one label.
_RISKS = np.array([0.95, 0.85, 0.7, *(0.5 / 1.6 ** np.arange(13))])
_LOG_PART = -np.log(len(_RISKS))
# Stored sums depend on these nodes.
_WEIGHTS = np.array([0, 1 / 256, 1 / 64, 1 / 32, 1 / 16, 0.1, 0.16, 0.25, 0.4, 0.6, 0.8, 1])
_VALUES = np.array([0, 0.05, 0.25, 0.4, 0.5, 0.6, 0.75, 0.95, 1])
_AT_ONCE = 256


class Labels:
    """Labels on the grid, for several rows of spans. `x` is each column's value; NaN leaves it out."""

    def __init__(self, sums: Floats, x: Floats, floor: Floats) -> None:
        mass = sums[..., COUNTS:]
        used = np.flatnonzero(~np.isnan(x) & mass.any(axis=(0, 1)))
        self._mass = mass[..., used] * floor[..., None]
        self._x, self._w = x[used], np.resize(_WEIGHTS[1:], len(x))[used]

    def estimate(self) -> Floats:
        return np.clip(self._mass @ (self._w * self._x) / np.maximum(self._mass @ self._w, 1e-300), 0, 1)

    def wealth(self, side: int, mean: Floats) -> Floats:
        """Each bet's log wealth against each row's `mean`."""
        wealth: Floats = self._mass @ _logs(self._x, self._w, side, mean)
        return wealth

    def weigh(self, log_share: Floats, side: int, mean: Floats) -> Floats:
        weights: Floats = log_share + _LOG_PART + logsumexp(self.wealth(side, mean))
        return weights

    def furthest_rejected(self, log_share: Floats, side: int) -> Floats:
        """The lower bound for side +1, found by halving on the scale of log odds."""
        rejected, step = np.full(len(log_share), -21.0 * side), 42.0 * side
        for _ in range(19):
            step /= 2
            rejected += step * (logsumexp(self.weigh(log_share, side, expit(rejected + step))) >= 0)
        return np.where(np.abs(rejected) < 21, expit(rejected), side < 0)

    def growth_needed(self, log_share: Floats, side: int, mean: Floats) -> Floats:
        best = self.wealth(side, mean).max(axis=-1)
        return np.where(best > 1e-12, (-log_share - _LOG_PART) / np.maximum(best, 1e-12), np.inf)[:, 0]


class WeightedMeanTest(MeanTest):
    """`value` gives each row's scaled value."""

    tapers = False  # a span's lowest floor is no sum, so it cannot be tapered

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        scale: Scale,
        value: Callable[[Rows], Floats],
    ) -> None:
        self._value, self._floors = value, MinimumInclusion()
        self._audited = bool(context.schema.truth and context.schema.truth.sampling == "audit")
        self._nodes = _VALUES[[0, -1]] if binary else _VALUES
        # After the values come those below the range, those above it, and the unusable ones.
        self._columns = (len(self._nodes) + 3) * (len(_WEIGHTS) - 1)
        super().__init__(constraint, context, binary, scale, COUNTS + self._columns)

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
        x, null, nodes = np.nan_to_num(points.x), np.isnan(points.x), len(self._nodes)
        at = np.interp(x, self._nodes, np.arange(nodes))
        at = np.where(null, nodes + 2, np.where(points.beyond, nodes + x, at))
        mass = np.zeros(cells * (nodes + 3) * len(_WEIGHTS))
        for row, row_part in _shared(at):
            for column, part in _shared(np.interp(weight, _WEIGHTS, np.arange(len(_WEIGHTS)))):
                index = (cell * (nodes + 3) + row) * len(_WEIGHTS) + column
                np.add.at(mass, index, points.n / floor * row_part * part)
        grid = mass.reshape(cells, -1, len(_WEIGHTS))[..., 1:].reshape(cells, -1)
        return np.column_stack([sufficient_statistics.tally(points, cell, cells, True), grid])

    def moments(self, sums: Floats, side: int) -> Floats:
        """A label drawn with chance p stands for 1 / p events."""
        x = self._x()
        w, x = np.where(np.isnan(x), 0, np.resize(_WEIGHTS[1:], len(x))), np.nan_to_num(x)
        mass = sums[..., COUNTS:]
        # The grid holds each label divided by its floor, and the squared weights need that factor twice.
        labels = sums[..., N] + sums[..., NULLS]
        inverse_floor = np.abs(mass.sum(axis=-1)) / np.maximum(np.abs(labels), 1)
        squared = mass @ np.column_stack([w**2 * x**2, w**2, w**2 * x]) * inverse_floor[..., None]
        return np.concatenate([mass @ np.column_stack([w, w * x]), squared], axis=-1)

    def _x(self, below: float = 0, above: float = 1, unusable: float = np.nan) -> Floats:
        return np.repeat([*self._nodes, below, above, unusable], len(_WEIGHTS) - 1)

    def _worst(self, side: int) -> Floats:
        """The values for a proof that this side of the limit is kept."""
        return self._x(*[float(side > 0)] * 3)

    def _best(self, side: int, below: float = 0, above: float = 1) -> Floats:
        """Those for a proof that it is broken. Reviewers answer harmful audits first, so one that has no
        answer counts at its best: wealth is then at most what all the answers will bring, in any order."""
        return self._x(below, above, float(side < 0) if self._audited else np.nan)

    def _labels(self, looks: Looks, part: Ints, x: Floats) -> Labels:
        sums = looks.span_sums.sums(looks.series[part], looks.tick[part], looks.starts[part])
        return Labels(sums, x, self._floors.lowest(looks.starts[part], looks.tick[part, None]))

    def _weigh(self, looks: Looks, x: Floats, side: int, limit: Floats) -> Floats:
        mean = self.scale.inside(limit)
        parts = _parts(len(mean))
        return np.concatenate(
            [self._labels(looks, p, x).weigh(looks.log_share[p], side, mean[p]) for p in parts]
        )

    def against(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._weigh(looks, self._best(side), side, limit)

    def within(self, looks: Looks, side: int, limit: Floats) -> Floats:
        return self._weigh(looks, self._worst(side), -side, limit)

    def possible(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """As for plain values. No span's lowest floor is above the newest."""
        x, direction = (self._worst(side), -side) if recovery else (self._best(side), side)
        weights, mean = np.resize(_WEIGHTS[1:], len(x)), self.scale.inside(limit)

        def gains(line: Ints, sums: Floats) -> Floats:
            firsts = np.flatnonzero(run_starts(mean[line]))
            logs = np.nan_to_num(_logs(x, weights, direction, mean[line[firsts]]))
            runs = zip(np.split(sums[:, COUNTS:], firsts[1:]), logs, strict=True)
            return np.concatenate([own.T @ run.T for run, own in runs], axis=1)

        richest = span_sums.richest(steps.series[run_starts(steps.series)], since, gains)
        richest = richest[span_sums.position(*steps) - 1] * self._floors.newest(steps.tick)
        enough = np.log(self.context.slot_cost(steps.series)) - self.spans.log_total - 0.01
        possible: Mask = np.isin(steps.series, span_sums.late.line) | (richest >= enough)
        return possible

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings, mean = [], self.scale.inside(limit)
        span = np.arange(len(heaviest))[:, None], heaviest[:, None]
        alone = looks._replace(starts=looks.starts[span], log_share=looks.log_share[span])
        counts = looks.span_sums.sums(alone.series, alone.tick, alone.starts)[:, 0, [N, NULLS]]
        counts = np.rint(counts * [1, self._audited]).astype(np.int64)
        for part in _parts(len(mean)):
            estimate = self._labels(alone, part, self._best(side)).estimate()[:, 0]
            far = self._labels(alone, part, self._best(-side)).furthest_rejected(alone.log_share[part], -side)
            near = self._labels(looks, part, self._best(side)).furthest_rejected(looks.log_share[part], side)
            near = side * np.minimum(np.maximum(side * near, side * mean[part]), side * estimate)
            figures = self.scale.grow(np.array([estimate, np.minimum(near, far), np.maximum(near, far)]))
            answers = self.scale.grow(self._labels(alone, part, self._x()).estimate()[:, 0])
            columns = counts[part].tolist(), answers.tolist(), figures.T.tolist()
            for (answered, unanswered), figure, row in zip(*columns, strict=True):
                details = self._unanswered(answered, figure, unanswered) if unanswered else {}
                findings.append(Finding(Proof(None, answered + unanswered, *row), details))
        return findings

    def _unanswered(self, answered: int, figure: float, unanswered: int) -> Details:
        """A proof's figures count audits with no answer at their best, so it must say how many those are."""
        shown = show_number(figure, self.constraint.in_percent(self.context.schema))
        summary = (
            f"Of these {answered + unanswered:,} audits, {answered:,} are answered, at {shown}. "
            f"The other {unanswered:,} are unanswered or unusable, and count at their best."
        )
        return {
            "answered": answered,
            "answered_estimate": figure,
            "unanswered": unanswered,
            "summary": summary,
        }

    def cautious(self, looks: Looks, side: int, limit: Floats, missing: bool) -> Floats:
        x = self._x(np.nan, np.nan, float(side < 0)) if missing else self._best(side, np.nan, np.nan)
        return logsumexp(self._weigh(looks, x, side, limit))

    def judge(self, now: float) -> list[Change]:
        self._floors.admit(now)
        return super().judge(now)

    def settle(self, now: float) -> None:
        self._floors.admit(now)
        super().settle(now)

    def read(self, series: Ints, now: float) -> list[Reading]:
        return [reading for part in _parts(len(series)) for reading in self._read(series[part], now)]

    def _read(self, series: Ints, now: float) -> list[Reading]:
        start, log_share = self.window(series, now)
        sums, share = self.time_buckets.totals(series, start), log_share[:, None]
        floor = self._floors.lowest(self.spans.bucket(start)[:, None], np.array(np.inf))
        plain, ends = Labels(sums[:, None], self._x(), floor), self.limit.sides
        cautious = {
            side: Labels(sums[:, None], self._worst(side) if side in ends else self._best(-side), floor)
            for side in (1, -1)
        }
        bounds = {side: cautious[side].furthest_rejected(share, -side) for side in (1, -1)}
        sound = sums[:, BEYOND] < 0.5
        holds, to_hold, to_violate = sound.copy(), np.ones(len(series)), np.full(len(series), np.inf)
        for side, end in ends.items():
            mean = np.full(len(series), self.scale.inside(end))
            holds &= (kept := side * (bounds[side] - mean) <= 0)
            # An open audit will be answered, where another unusable value stays as it is.
            coming = plain if self._audited else cautious[side]
            to_hold = np.maximum(to_hold, np.where(kept, 1, coming.growth_needed(share, -side, mean)))
            to_violate = np.minimum(to_violate, plain.growth_needed(share, side, mean))
        growth = np.minimum(np.where(sound, to_hold, np.inf), to_violate)
        open_ = sums[:, NULLS] * self._audited
        needs = np.maximum((growth - 1) * np.maximum(sums[:, N] + sums[:, NULLS] - open_, 1), open_)
        figures = self.scale.grow(np.array([plain.estimate()[:, 0], bounds[-1], bounds[1]]))
        columns = (sums[:, :COUNTS], holds, figures.T, self.since(series, start), needs)
        return [self.reading(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def reading(
        self, counts: list[float], holds: bool, figures: list[float], since: float, needs: float
    ) -> Reading:
        reading = super().reading(counts, holds, figures, since, needs)
        details = reading.details
        if self._audited and "unusable" in details and "out_of_range" not in details:
            details["summary"] = (
                f"{details['unusable']:,} audits have no usable answer. They count at their worst for "
                "`holds`, and at their best for `violated`."
            )
        return reading

    def components(self) -> dict[str, object]:
        return super().components() | {"floors": self._floors}


def _logs(x: Floats, w: Floats, side: int, mean: Floats) -> Floats:
    """The log of each bet's factor, by mean, node and bet."""
    mean = np.clip(mean, 1e-12, 1 - 1e-12)[:, None]
    logs: Floats = np.log1p((w * (x - mean) / (mean if side > 0 else mean - 1))[..., None] * _RISKS)
    return logs


def _shared(at: Floats) -> list[tuple[Ints, Floats]]:
    """The nodes on either side of each position, and the part that each gets."""
    return [(np.floor(at).astype(np.int64), 1 - at % 1), (np.ceil(at).astype(np.int64), at % 1)]


def _parts(count: int) -> list[Ints]:
    return np.array_split(np.arange(count), count // _AT_ONCE + 1)
