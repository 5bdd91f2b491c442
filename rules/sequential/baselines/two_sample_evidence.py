"""The two-sample test of each series against its baseline."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import CHANCE, FLOOR, Floats, Ints, Mask, numbers
from rules.core.sorted_runs import run_starts
from rules.model.compared_constraint import NOW, WHOLE_PERIOD, Compared
from rules.model.evidence import Change, Context, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding, Sums
from rules.sequential.baselines.archive import LONG_AGO, NO_ENTRY
from rules.sequential.baselines.borrow_and_pin_baselines import BaselineLink
from rules.sequential.baselines.choose_baseline_events import (
    Baselines,
    FromReference,
    baselines_of,
    within_budget,
)
from rules.sequential.baselines.comparison_for_status import groups, without_baseline
from rules.sequential.group_evidence import GroupTest, cell_log_e_values
from rules.sequential.group_figures_for_status import GroupReading, read_groups
from rules.sequential.holds_and_events_needed import needs_beside_fixed_error
from rules.sequential.units.cluster_robust_evidence import ClusterMeans
from rules.sequential.units.hourly_cap import PointUnits
from rules.spec.source_schema import Schema
from rules.stats.macro_average import ClassLayout
from rules.stats.spans.e_value_upper_bound import Ceiling, easiest_null_means
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells, TimeBuckets
from rules.stats.sufficient_statistics import COUNTS, SUM, N, Points, for_clean_proof
from rules.stats.two_sample import Contrast, mean
from rules.wording.baselines import Figure

BASELINE = -2  # the placeholder accumulator in each series' second slot, which is its baseline
_LATEST = np.array([np.inf])


class PointBatch(NamedTuple):
    """Points, how they are summed into cells, and the units that they belong to."""

    points: Points
    sums: Sums
    units_of: Rows | PointUnits | None = None


def by_chance(rows: Rows) -> Rows:
    """Weight sampled labels by inverse probability, so that they represent all events equally.

    A label that was drawn with probability p, when the lowest possible was f, counts as f / p of an event.
    """
    share = np.minimum(numbers(rows.frame, FLOOR) / numbers(rows.frame, CHANCE), 1)
    return replace(rows, sign=rows.sign * share)


def is_audited(constraint: Compared, schema: Schema) -> bool:
    """Whether the constraint's labels come from audits.

    If so, an unanswered audit must count in the model's favour, because reviewers may answer the harmful ones
    first.
    """
    return constraint.weighted(schema) and bool(schema.truth and schema.truth.sampling == "audit")


class AgainstBaseline(GroupTest):
    """A group test of two slots: the series and its baseline. A subclass passes its points to `add`."""

    def __init__(
        self,
        constraint: Compared,
        context: Context,
        binary: bool,
        contrast: Contrast,
        words: Figure,
        layout: ClassLayout | None = None,
    ) -> None:
        super().__init__(within_budget(constraint), context, binary, contrast, True, layout)
        baselines = baselines_of(constraint, context, self.time_buckets.width, self.spans)
        self._link = BaselineLink(baselines, self.state)
        self.series_interact = constraint.uses_releases
        self.weighted, self._words = constraint.weighted(context.schema), words
        self._audited = is_audited(constraint, context.schema)

    @property
    def baselines(self) -> Baselines:
        return self._link.baselines

    @abstractmethod
    def reference_sample(self, rows: Rows) -> PointBatch:
        """The points of the reference. Each row's series is its entry in the archive."""

    def add(self, sample: PointBatch) -> None:
        points = sample.points
        self.enter(points, sample.units_of, sample.sums)
        if self._link.archives_events:
            entries = self.baselines.own_entries(points.accumulator)
            self._link.archive(points._replace(accumulator=entries), sample.sums)

    def take_reference(self, rows: Rows) -> None:
        assert isinstance(self.baselines, FromReference)
        is_first = not self.baselines.archive.entries
        points, sums, _ = self.reference_sample(self.baselines.restart(rows))
        self._link.archive(points._replace(time=np.zeros(len(points.n))), sums)
        self.baselines.archive.settle(0)
        if is_first and WHOLE_PERIOD in rows.frame.column_names and points.time.any() and not self.units:
            self._learn_bursts(points, sums)

    def _learn_bursts(self, points: Points, sums: Sums) -> None:
        """Learn the burst allowance from a reference that is a whole period, so there is no cold start."""
        buckets = TimeBuckets(self.spans, self.time_buckets.width)
        points = points._replace(
            accumulator=np.zeros_like(points.accumulator), tick=self.spans.bucket(points.time)
        )
        buckets.enter(points, partial(sums, points, slice(None)))
        if cells := buckets.take_new(np.inf):
            self.allowance.learn_from_before(cells)

    def share_reference(self, other: Self) -> None:
        self._link.borrow(other._link)

    def judge(self, now: float) -> list[Change]:
        if self._link.borrowed:
            return super().judge(now)
        self.baselines.archive.open(now)
        changes = super().judge(now)
        self.baselines.archive.close()
        return changes

    def members(self, series: Ints) -> Ints:
        return np.column_stack([series, np.full(len(series), BASELINE)])

    def baseline_stats(
        self, series: Ints, tick: Floats, starts: Floats, until: Floats | None = None
    ) -> Floats:
        """The baseline of each span, by look, span and column. It ends at `until` if the span does."""
        entries = self._link.entries(series, tick)
        return self.statistics(self.baselines.sums(series, entries, tick, starts, until))

    def span_stats(self, span_sums: SpanSums, accumulators: Ints, tick: Floats, starts: Floats) -> Floats:
        """As in the base class, but also passes on where the spans end, so that the baseline can end there.

        Other tests skip this, because finding the end takes a search through a backfill's cells.
        """
        sums = span_sums.sums_by_slot(accumulators, tick, starts)
        until = span_sums.until(accumulators[:, 0], tick, starts)
        return self.completed(accumulators, sums, tick, starts, until)

    def completed(
        self, accumulators: Ints, sums: Floats, tick: Floats, starts: Floats, until: Floats | None = None
    ) -> Floats:
        stats = self.statistics(sums)
        stats[:, :, 1] = self.baseline_stats(accumulators[:, 0], tick, starts, until)
        return stats

    def timeless_counts(self, accumulators: Ints, tick: Floats) -> Floats:
        """The count and the sum of the baseline of each series' whole window, by series and slot."""
        return self._counts(accumulators, tick, np.full((len(tick), 1), LONG_AGO), None)[:, 0]

    def span_counts(
        self, span_sums: SpanSums, accumulators: Ints, tick: Floats, starts: Floats, counts: Floats
    ) -> Floats:
        if self.layout:
            return super().span_counts(span_sums, accumulators, tick, starts, counts)
        until = span_sums.until(accumulators[:, 0], tick, starts)
        return counts + self._counts(accumulators, tick, starts, until)

    def _counts(self, accumulators: Ints, tick: Floats, starts: Floats, until: Floats | None) -> Floats:
        """By look, span and slot: zeros for the series itself, and its baseline's count and sum."""
        counts = self.baseline_stats(accumulators[:, 0], tick, starts, until)[..., [N, SUM]]
        return np.stack([np.zeros_like(counts), counts], axis=2)

    def clustered(self, accumulators: Ints, means: Callable[[Ints, str], ClusterMeans]) -> ClusterMeans:
        """Fill the baseline's slot with its overall mean and no residuals, since its units are not stored.

        The test over all events, which must also pass, accounts for the baseline's sampling error.
        """
        found, (n, hits) = means(accumulators, ""), self.timeless_counts(accumulators[None], _LATEST)[0, 1]
        found.mean[1], found.residual[1], found.share[1] = hits / max(n, 1e-9), 0, found.share[0]
        return found

    def against_model(self, stats: Floats, side: int) -> Floats:
        if not self._audited:
            return stats
        own, baseline = stats[:, :, 0], stats[:, :, 1]
        return np.stack([for_clean_proof(own, side, True), for_clean_proof(baseline, -side, True)], axis=2)

    def earliest(self, span_sums: SpanSums, steps: SeriesTicks, oldest: Floats) -> Floats:
        return np.maximum(oldest, self._first_with_baseline(steps.series, span_sums.newest(*steps)))

    def window_start(self, series: Ints, now: float) -> Floats:
        first = self._first_with_baseline(series, self.time_buckets.newest(series))
        return np.maximum(super().window_start(series, now), first)

    def _first_with_baseline(self, series: Ints, newest: Floats) -> Floats:
        """The start from which each series has a baseline, or minus infinity if that restricts nothing."""
        first, start = self.baselines.earliest(series), np.full(len(series), -np.inf)
        some = np.isfinite(first) & (first <= newest)
        start[some] = self.spans.merged(first[some], newest[some])
        return start

    def worth_testing(
        self, span_sums: SpanSums, steps: SeriesTicks, side: int, limit: Floats, since: Floats, recovery: bool
    ) -> Mask:
        """As in `GroupTest`, with the highest CUSUM that the baseline's entry has at any time."""
        series = steps.series[run_starts(steps.series)]
        entries, archive = self._link.entries(*steps), self.baselines.archive.sums
        known: Mask = entries != NO_ENTRY
        if steps.too_few_to_screen or self.layout or not known.any():
            return known
        way, used = -side if recovery else side, np.unique(entries[known])
        distance = self.distance(limit, side) * (-1 if recovery else 1)
        ours, theirs = self._allowed_means(steps.series[known], entries[known], way, distance)
        size = len(theirs)
        by_cell = archive.cusum(used, np.full(size, -np.inf), cell_log_e_values(-way, theirs, recovery))
        highest, cells = np.zeros(size), np.flatnonzero(by_cell)
        np.maximum.at(highest, archive.cells.accumulator[cells], by_cell[cells])
        own = span_sums.cusum(series, since, cell_log_e_values(way, ours, recovery))
        own = own[span_sums.position(*steps) - 1]
        late = np.isin(steps.series, span_sums.late.accumulator) | np.isin(entries, archive.late.accumulator)
        possible: Mask = known & (late | (own + highest[entries] >= self.evidence_needed(steps.series)))
        return possible

    def ceiling(self, series: Ints, new: Cells) -> Floats:
        """Bound the e-value by its value at one pair of allowed means, as `worth_testing` does.

        A baseline's span need not end at its newest cell, so all its cells are passed to `Ceiling` as new
        ones, of which any subset may count.
        """
        if self.layout or self.weighted:
            return np.full(len(series), np.inf)
        steps, archive = self.steps(new), self.baselines.archive.sums
        entries, size = self._link.entries(*steps), int(max(series.max(), new.accumulator.max())) + 1
        highest, known = np.full(size, -np.inf), entries != NO_ENTRY
        if not known.any():
            return highest[series]
        owner, entry = steps.series[known], entries[known]
        cells = Cells.join([one._replace(sums=one.sums[:, :COUNTS]) for one in (archive.cells, archive.late)])
        cells = cells.where(np.isin(cells.accumulator, entry, kind="table"))
        own = Ceiling(self.time_buckets.kept(np.unique(owner), COUNTS), new, size, self.binary)
        baseline = Ceiling(cells.where(np.zeros(0, np.int64)), cells, int(entry.max()) + 1, self.binary)
        for side, end in self.limit.sides.items():
            ours, theirs = self._allowed_means(owner, entry, side, self.distance(np.full(size, end), side))
            bound = own.against(side, ours)[owner] + baseline.against(-side, theirs)[entry]
            np.maximum.at(highest, owner, bound)
        return highest[series]

    def _allowed_means(self, owner: Ints, entry: Ints, way: int, distance: Floats) -> tuple[Floats, Floats]:
        """Choose the null means at which to bound the e-value of each `owner` series against its `entry`.

        Returns one array indexed by series and one indexed by entry. The e-value is a minimum over the pairs
        of means that the null allows, so any such pair gives an upper bound. This pair is centred a quarter
        of `distance` away from the baseline's own mean. `distance` is indexed by series, and `way` is +1 if
        the series is the top group.
        """
        used, size = np.unique(entry), int(entry.max()) + 1
        usual, whole = np.zeros(size), (np.full(len(used), np.inf), np.full((len(used), 1), LONG_AGO))
        usual[used] = mean(self.baselines.archive.sums.sums(used, *whole))[:, 0]
        pair = self.contrast.around(usual[entry] + way * distance[owner] / 4, distance[owner])[::way]
        ours = easiest_null_means(len(distance), owner, pair[0], way)
        return ours, easiest_null_means(size, entry, pair[1], -way)

    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        return {"groups": groups(stats[:, N].tolist(), self.group_figures(stats).tolist())}

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings = super().prove(looks, side, limit, heaviest)
        entries = self._link.entries(looks.series, looks.tick)
        self._link.pin(looks.series, entries)
        return [
            Finding(
                replace(proof, n=details["groups"][NOW]["n"]),
                self._words.compared(details["groups"], self.baselines.name(entry)),
            )
            for (proof, details, _), entry in zip(findings, entries.tolist(), strict=True)
        ]

    def read(self, series: Ints, now: float) -> list[Reading]:
        self.state.reserve(series)
        tick, errors = _LATEST.repeat(len(series)), np.zeros(len(series))
        if self.constraint.uses_reference:
            stats = self.baseline_stats(series, tick, np.zeros((len(series), 1)))[:, 0]
            errors = self.contrast.own_error(stats, self.window(series, now)[1])
        columns = series.tolist(), self._link.entries(series, tick).tolist(), errors.tolist()
        return list(map(self._reading, *columns, read_groups(self, series, now)))

    def _reading(self, series: int, entry: int, error: float, measured: GroupReading) -> Reading:
        """One series' reading. `error` is the uncertainty of its baseline, if that is a reference."""
        both = groups(measured.n, measured.means)
        if not measured.n[1]:
            return without_baseline(self._words, both, self.baselines, series, measured.reading.since)
        reading = measured.with_details(**self._words.compared(both, self.baselines.name(entry)))
        reading = replace(reading, n=measured.n[0])
        undecided = not reading.holds and not self.state["side"][series]
        if not (self.constraint.uses_reference and undecided) or reading.estimate is None:
            return reading
        # More events do not lessen the reference's own error, so `needs` must allow for it.
        margin = abs(self.limit.excess(reading.estimate))
        details = reading.details | {"needs": needs_beside_fixed_error(reading, margin, error)}
        if margin <= error:
            details["summary"] += f" {self._words.uncertain_reference(error)}"
        return replace(reading, details=details)

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self._link.forget(series)

    def components(self) -> dict[str, object]:
        return super().components() | self._link.components()
