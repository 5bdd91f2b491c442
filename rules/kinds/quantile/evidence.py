"""The evidence of `quantile`. A test of the rate of values beyond the limit gives the verdict.

A histogram of the values then turns the bounds on that rate into bounds on the quantile.
"""

import math
from typing import Any

import numpy as np

from rules.core.frame import Floats, Ints, Mask, bucket_count, low_edge, marked, numbers
from rules.core.quantities import show_number
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Limit
from rules.model.evidence import Change, Context, Excess, Folded, Proof, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding
from rules.sequential.holds_and_events_needed import check_mean, decide, whole_events
from rules.sequential.mean_evidence import MeanTest
from rules.spec.expressions import Expression
from rules.spec.source_schema import Schema
from rules.stats import e_values, sufficient_statistics
from rules.stats.spans.evaluation_points import Looks
from rules.stats.spans.log_histogram import ABOVE, BELOW, INSIDE, LogHistogram, QuantileBin, SortedBins
from rules.stats.sufficient_statistics import BEYOND, COUNTS, NULLS, SUM, N, Points
from rules.stats.unit_interval_scale import Scale


class QuantileDetails(Details, total=False):
    bucket: list[float | None]
    """The edges of the histogram bucket that holds the quantile."""


def percentile(q: float) -> str:
    return f"p{q * 100:.10g}"


def allowed_share(q: float, side: int) -> float:
    """The share of values that may lie beyond this side of a limit on the q-quantile."""
    return 1 - q if side > 0 else q


def histogram_field(of: Expression, schema: Schema) -> str | None:
    """The histogram metric that the expression names, if it is one. Its rows are buckets, and not values."""
    return of.field if schema.metrics.get(of.field or "") == "histogram" else None


class QuantileEvidence(MeanTest):
    """The q-quantile is at most L when the rate of values above L is at most 1 - q. It is at least L when the
    rate of values from L up is at least that. Each side has its own sufficient statistics.

    With a histogram as input, the limit may fall inside a bucket. Each side then has a second, `doubtful`,
    set of statistics: that bucket counts as inside the limit for `violated`, and as beyond it for `holds`.
    """

    def __init__(
        self, constraint: Bounded, context: Context, of: Expression, q: float, uncertain_ends: bool = False
    ) -> None:
        """With `uncertain_ends`, values are doubtful if they lie between the two forms of `threshold`."""
        self._of, self.q, self.ends = of, q, constraint.limit.sides
        self.histogram = histogram_field(of, context.schema)
        self._has_doubts = bool(self.histogram) or uncertain_ends
        doubts = (False, True) if self._has_doubts else (False,)
        self._statistics = [(side, doubtful) for side in self.ends for doubtful in doubts]
        self._names = [f"{side}{'?' * doubtful}" for side, doubtful in self._statistics]
        super().__init__(constraint, context, True, Scale(), parts=self._names)
        # From here on `limit` is that of the rates which are tested, and `ends` has the user's own.
        self.limit = Limit(*(None if end is None else 1 - q for end in constraint.limit))
        self.values = LogHistogram(self.spans, 3 if self.histogram else 2)
        self._now, self.extent = math.inf, (-math.inf, math.inf)

    def side_stats(self, sums: Floats, side: int, recovery: bool) -> Floats:
        first = COUNTS * self._statistics.index((side, recovery and self._has_doubts))
        return super().side_stats(sums[..., first : first + COUNTS], side, recovery)

    def part(self, side: int) -> str:
        return str(side)

    def observed(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """Each row's lowest and highest value, and how many values it stands for."""
        high = rows.values(self._of)
        if not self.histogram:
            return high, high, rows.sign
        low, size = (numbers(rows.frame, column(self.histogram)) for column in (low_edge, bucket_count))
        return low, high, rows.sign * size

    def add_values(
        self, to: LogHistogram, rows: Rows, part: Ints, low: Floats, high: Floats, n: Floats
    ) -> None:
        """Add the usable rows to a histogram of values. The last three arguments are from `observed`."""
        values, usable = (high, low) if self.histogram else (high,), marked(~np.isnan(high))
        columns: list[Any] = [rows.series, rows.time, rows.tick, part, n, *values]
        to.add(*(column[usable] for column in columns))

    def threshold(self, rows: Rows, side: int, doubtful: bool) -> Floats | float:
        """The value beyond which each row counts against this side."""
        return self.ends[side]

    def fold(self, rows: Rows) -> Folded:
        low, high, n = self.observed(rows)
        usable = ~np.isnan(high)
        part, excess = np.full(len(n), INSIDE), []
        for name, (side, doubtful) in zip(self._names, self._statistics, strict=True):
            beyond = self._beyond(low, high, self.threshold(rows, side, doubtful), side, doubtful)
            x = np.where(usable, beyond == (side > 0), np.nan)
            points = Points(rows.series, rows.time, rows.tick, n, x, rows.beyond & usable)
            points = self.record(points, rows, name)[side]
            if not doubtful:
                part[beyond] = INSIDE + side
                excess.append(Excess(side, 1 - self.q, points.x, points.n, (points.accumulator, points.tick)))
        self.add_values(self.values, rows, part, low, high, n)
        return Folded(usable & (n != 0), part != INSIDE, tuple(excess))

    def show_figure(self, means: Floats, side: int) -> str:
        share = float(means[0] if side > 0 else 1 - means[0])
        return f"{show_number(share, True)} of values beyond it"

    def _beyond(self, low: Floats, high: Floats, end: Floats | float, side: int, doubtful: bool) -> Mask:
        """Which rows lie beyond this side of the limit. A bucket includes its upper edge, not its lower."""
        if side < 0:
            return (low if doubtful else high) < end
        return low >= end if self.histogram and not doubtful else high > end

    def judge(self, now: float) -> list[Change]:
        self._now = now
        changes = super().judge(now)
        if self.values.unsettled:
            needed = self.time_buckets.needed_from(np.arange(len(self.state)))
            self.values.settle(np.maximum(self.state["floor"], needed), self.state["side"] != 0)
        return changes

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self.values.forget(series)

    def components(self) -> dict[str, object]:
        return super().components() | {"values": self.values}

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        rates = super().prove(looks, side, limit, heaviest)
        start = looks.start_of(heaviest)
        sums = looks.span_sums.sums(looks.series, looks.tick, start[:, None])[:, 0]
        n, masses = self._masses(sums)
        until = np.where(looks.tick < self._now, looks.tick, np.inf)
        values = self.values.distribution(looks.series, start, until, masses)
        log_alpha = self.single_span_log_alpha(looks.series, start)
        found = {way: self.bound(values, n, 0, log_alpha, way) for way in (1, -1)}
        # If the limit was rejected only by several spans together, this span's own bound may not pass it. The
        # first value beyond the limit is then used as the bound.
        if (short := found[-side].part != INSIDE + side).any():
            oldest = np.where(looks.log_alpha > -np.inf, looks.starts, np.inf).min(axis=1)
            every = self.values.distribution(looks.series, oldest, until, masses)
            first = every.at(n - masses[:, ABOVE], True) if side > 0 else every.at(masses[:, BELOW])
            found[-side] = QuantileBin._make(
                np.where(short, *two) for two in zip(first, found[-side], strict=True)
            )
        figures = self._figures(values.at(self.q * n), found)
        findings = []
        for (proof, *_), row in zip(rates, figures.T.tolist(), strict=True):
            estimate, lower, upper = finite(row)
            share = proof.estimate if side > 0 else 1 - proof.estimate
            details: Details = {"share_beyond": share, "summary": self._sentence(side, share)}
            estimate = self.ends[side] if estimate is None else estimate
            findings.append(Finding(Proof(None, proof.n, estimate, lower, upper), details, proof.estimate))
        return findings

    def read(self, series: Ints, now: float) -> list[Reading]:
        start, log_alpha = self.window(series, now)
        sums = self.time_buckets.totals(series, start)
        n, masses = self._masses(sums)
        values = self.values.distribution(series, start, np.full(len(series), np.inf), masses)
        nulls, in_range = sums[:, NULLS], sums[:, BEYOND] < 0.5
        found = {way: self.bound(values, n, nulls * (way in self.ends), log_alpha, way) for way in (1, -1)}
        middle = values.at(self.q * n)
        figures = self._figures(middle, found)
        checks = []
        for side, end in self.ends.items():
            kept = side * (figures[2 if side > 0 else 1] - end) <= 1e-13 * abs(end)
            stats, worst = (self.side_stats(sums, side, recovery) for recovery in (False, True))
            checks.append(check_mean(kept, stats, worst, log_alpha, side, 1 - self.q))
        holds, needs = decide(checks, can_hold=in_range)
        edges = np.array([middle.low, middle.high]).T
        columns = (sums[:, :COUNTS], holds, figures.T, self.since(series, start), needs, masses, edges)
        return list(map(self._reading, *(column.tolist() for column in columns)))

    def _masses(self, sums: Floats) -> tuple[Floats, Floats]:
        """How many values there are, and how many of them lie below, inside and above the limit."""
        n, masses = sums[:, N], np.zeros((len(sums), 3))
        for side in self.ends:
            ones = self.side_stats(sums, side, False)[:, SUM]
            masses[:, INSIDE + side] = ones if side > 0 else n - ones
        masses[:, INSIDE] = n - masses.sum(axis=1)
        return n, np.maximum(masses, 0)

    def bound(
        self, values: SortedBins, n: Floats, unknown: Floats | float, log_alpha: Floats, side: int
    ) -> QuantileBin:
        """The bin that holds the quantile's confidence bound on this side.

        It rests on `n` values, and assumes the worst of `unknown` further values that are missing.
        """
        above = self._rejecting_count(n + unknown, log_alpha, -side) - unknown * (side > 0)
        return values.at(n - above, side < 0)

    def _rejecting_count(self, n: Floats, log_alpha: Floats, side: int) -> Floats:
        """The count among n events at which one side's e-value just rejects the rate 1 - q.

        The log of the mixture is convex in the count, so Newton's steps stay on the side that rejects.
        """
        odds = sufficient_statistics.LOG_ODDS[side]
        offsets = (
            n[:, None] * np.log1p(sufficient_statistics.FRACTIONS[side] * (1 - self.q))
            - log_alpha[:, None]
            - e_values.LOG_UNIFORM_WEIGHTS
        )
        count: Floats = side * (side * offsets / odds).min(axis=1)
        for _ in range(4):
            terms = np.exp(count[:, None] * odds - offsets)
            total = terms.sum(axis=1)
            count -= np.log(total) * total / (terms @ odds)
        return count

    def _figures(self, middle: QuantileBin, found: dict[int, QuantileBin]) -> Floats:
        """Rows of the estimate, the lower bound and the upper bound.

        If no value is doubtful, a bin that contains the limit was split there, so its figures are clipped.
        """
        figures = np.array([middle.value, found[-1].low, found[1].high])
        if not self._has_doubts:
            low, high = self.ends.get(-1, -np.inf), self.ends.get(1, np.inf)
            part = np.array([middle.part, found[-1].part, found[1].part])
            lowest, highest = np.array([-np.inf, low, high]), np.array([low, high, np.inf])  # by part
            figures = np.clip(figures, lowest[part], highest[part])
        return figures

    def _sentence(self, side: int, share: float) -> str:
        allowed = show_number(allowed_share(self.q, side), True)
        return (
            f"{show_number(share, True)} of {self._of} lie {'above' if side > 0 else 'below'} "
            f"{show_number(self.ends[side])}, where a {percentile(self.q)} allows {allowed}."
        )

    def _reading(
        self,
        counts: list[float],
        holds: bool,
        figures: list[float],
        since: float,
        needs: float,
        masses: list[float],
        edges: list[float],
    ) -> Reading:
        details: QuantileDetails = {}
        sentences, excess = [], None
        if (n := round(counts[N])) > 0:
            shares = {side: masses[INSIDE + side] / counts[N] for side in self.ends}
            side = max(shares, key=lambda s: shares[s] - allowed_share(self.q, s))
            details["share_beyond"] = shares[side]
            if not holds:
                details["needs"] = whole_events(needs)
                sentences.append(self._sentence(side, shares[side]))
            if self.histogram:
                details["bucket"] = finite(edges)
                ends = with_infinite_ends(*details["bucket"])
                excess = max(max(s * (ends[s < 0] - end) for s, end in self.ends.items()), 0)
                if not holds and any(ends[0] < end < ends[1] for end in self.ends.values()):
                    sentences = [
                        f"The {percentile(self.q)} and its limit both lie between the bucket edges "
                        f"{ends[0]:g} and {ends[1]:g}; put the limit on an edge, or add an edge at the limit."
                    ]
        if nulls := round(counts[NULLS]):
            details["unusable"] = nulls
            sentences.append(f"{nulls:,} missing or unreadable values count at their worst for `holds`.")
        if out_of_range := round(counts[BEYOND]):
            details["out_of_range"] = out_of_range
            sentences.append(f"{out_of_range:,} values lie outside their field's range, so this cannot hold.")
        if sentences:
            details["summary"] = " ".join(sentences)
        estimate, lower, upper = finite(figures)
        return Reading(max(n, 0), holds, estimate, lower, upper, since, excess, details)


def finite(figures: list[float]) -> list[Any]:
    """Finite or None, rounded to hide the error in a mean of equal values, such as bucket edges."""
    return [float(f"{figure:.12g}") if math.isfinite(figure) else None for figure in figures]


def with_infinite_ends(low: float | None, high: float | None) -> tuple[float, float]:
    return -math.inf if low is None else low, math.inf if high is None else high
