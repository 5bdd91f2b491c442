"""The evidence of `divergence`: a test of the mean difference, and the moments that explain a change."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import CHANCE, Floats, Ints, Mask, numbers, with_columns
from rules.core.quantities import show_number
from rules.core.safe_text import sentences
from rules.core.sorted_runs import run_ends, run_starts, running_sum
from rules.kinds.proxy_divergence import diagnosis
from rules.kinds.proxy_divergence.calibration import REFERENCE, AgainstReference, Calibration, ReferenceSums
from rules.kinds.proxy_divergence.diagnosis import BeforeAndAfter, Diagnoser, DivergenceDetails, LabelMoments
from rules.kinds.proxy_divergence.version_for_diagnosis import BaselineVersions, choose_baseline
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Climb, Context, Evidence, Excursion, Folded, Reading, Rows, Tolerated
from rules.model.status_details import Details
from rules.sequential.base import SequentialTest
from rules.sequential.mean_inputs import ComputedMeanTest
from rules.sequential.weighted_mean_evidence import WeightedMeanTest
from rules.spec.expressions import Expression
from rules.state import UNUSED
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.spans.time_buckets import Cells, TimeBuckets
from rules.stats.sufficient_statistics import Points
from rules.stats.unit_interval_scale import Scale

_DIFFERENCE = "@difference"  # a column that `fold` adds to the rows for its tests


class ProxyAndTruth(NamedTuple):
    """The two sides of a divergence, with their ranges."""

    proxy: Expression
    truth: Expression
    proxy_scale: Scale | None
    """Only a proxy that is calibrated may have none."""
    truth_scale: Scale

    @property
    def differences(self) -> Scale:
        """The range of the proxy less the truth."""
        width = self.truth_scale.high - self.truth_scale.low
        return Scale(-width, width)

    def rescaled(self, proxy: Floats) -> Floats:
        """Values of the proxy, mapped linearly from its own range onto that of the truth."""
        assert self.proxy_scale is not None
        return self.truth_scale.unscaled(self.proxy_scale.clipped(proxy))


class DivergenceEvidence(Evidence):
    """`_test` gives the verdict, and `_moments` hold the sums from which it is diagnosed."""

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        sides: ProxyAndTruth,
        diagnoser: Diagnoser,
        calibrate: int | None,
    ) -> None:
        self._sides, self._diagnoser, self._context = sides, diagnoser, context
        self._weighted = constraint.weighted(context.schema)
        self._calibration = Calibration(calibrate) if calibrate else None
        signed, absolute = sides.differences, Scale(0, sides.differences.high)
        mean_test = WeightedMeanTest if self._weighted else ComputedMeanTest

        def difference(rows: Rows) -> Floats:
            return signed.scaled(numbers(rows.frame, _DIFFERENCE))

        def absolute_difference(rows: Rows) -> Floats:
            return np.abs(numbers(rows.frame, _DIFFERENCE)) / absolute.high

        self._test: SequentialTest = (
            AgainstReference(constraint, context, signed, difference)
            if calibrate
            else mean_test(constraint, context, False, signed, difference)
        )
        # The mean absolute difference, which is only reported and never judged.
        without_unit = constraint.model_copy(update={"unit": None})
        self._absolute = mean_test(without_unit, context, False, absolute, absolute_difference)
        self._moments = TimeBuckets(self._test.spans, diagnosis.WIDTH, leader=self._test.time_buckets)
        self._reference = ReferenceSums(diagnosis.WIDTH)
        version = context.schema.version
        self._versions = BaselineVersions(version, constraint.by) if version and not calibrate else None

    def fold(self, rows: Rows) -> Folded:
        proxy_scale, truth_scale = self._sides.proxy_scale, self._sides.truth_scale
        raw, truth = rows.values(self._sides.proxy), rows.values(self._sides.truth)
        beyond = rows.beyond | (np.abs(raw) > 1e100)
        for values, scale in ((raw, proxy_scale), (truth, truth_scale)):
            if scale:
                beyond |= (values < scale.low) | (values > scale.high)
        rows, truth = replace(rows, beyond=beyond), np.clip(truth, *truth_scale)
        later, reference = np.ones(len(raw), bool), np.zeros(len(raw), bool)
        if self._calibration:
            reference, later = self._calibration.assign_roles(rows, raw, truth)
            proxy = self._calibration.map(raw)
        else:
            proxy = self._sides.rescaled(raw)
        usable = ~np.isnan(proxy - truth)
        self._add_moments(rows, usable & ~beyond, later, reference, [proxy, truth, raw])
        rows = replace(rows, frame=with_columns(rows.frame, {_DIFFERENCE: proxy - truth}))
        self._absolute.fold(rows.subset(later))
        counted = later | reference
        rows = replace(rows, series=np.where(reference, REFERENCE, rows.series))
        folded, offending = self._test.fold(rows.subset(counted)), np.zeros(len(raw), bool)
        offending[counted] = folded.offending
        return Folded(usable, offending & later, folded.excess)

    def _add_moments(
        self, rows: Rows, in_range: Mask, later: Mask, reference: Mask, values: list[Floats]
    ) -> None:
        """`values` are the mapped proxy, the truth and the raw proxy. The masks are those of `Roles`."""
        weight = 1 / numbers(rows.frame, CHANCE) if self._weighted else np.ones(len(in_range))
        columns = diagnosis.moments(rows.sign * in_range, weight, *(np.where(in_range, v, 0) for v in values))
        if reference.any():
            self._reference.add(np.array([column[reference].sum() for column in columns]))
        points = Points(rows.series, rows.time, rows.tick, rows.sign, values[0], rows.beyond)
        if not later.all():
            points, columns = points.where(later), [column[later] for column in columns]

        def sums(cell: Ints, cells: int) -> Floats:
            return np.column_stack([np.bincount(cell, column, cells) for column in columns])

        self._moments.enter(points, sums)
        if self._versions:
            self._versions.note(rows)

    def judge(self, now: float) -> list[Change]:
        changes = self._test.judge(now)
        if (new := self._moments.take_new(now)) is None:
            return changes
        if proved := [index for index, change in enumerate(changes) if change.proof]:
            explanations = self._explain([changes[index] for index in proved], new)
            for index, details in zip(proved, explanations, strict=True):
                own = changes[index].details
                merged = own | details
                if summary := sentences(details.get("summary"), own.get("summary")):
                    merged["summary"] = summary
                changes[index] = replace(changes[index], details=merged)
        self._moments.settle(new, lambda accumulators: np.full(len(accumulators), -np.inf))
        # The absolute difference forgets the same labels as the test does, as after a recovery.
        self._absolute.state.reserve(len(self._test.state) - 1)
        self._absolute.state["floor"][: len(self._test.state)] = self._test.state["floor"]
        self._absolute.settle(now)
        return changes

    def _explain(self, changes: list[Change], new: Cells) -> list[DivergenceDetails]:
        """Compare each proof's span with what came before it."""
        spans, series = self._test.spans, np.array([change.series for change in changes])
        tick = np.array([change.at for change in changes])
        since = spans.bucket(np.array([change.proof.since for change in changes if change.proof]))
        relatives = self._relatives(series)
        span_sums = SpanSums(self._moments.kept(relatives.ravel()), new)
        newest = np.maximum(span_sums.newest(series, tick), since)
        start = spans.merged(since, newest)
        oldest = np.minimum(spans.oldest(np.maximum(newest, tick - self._context.lag)), start)
        whole, span = span_sums.sums(series, tick, np.column_stack([oldest, start])).transpose(1, 0, 2)

        def last_window(accumulators: Ints) -> Floats:
            first = spans.oldest(np.maximum(span_sums.newest(accumulators, tick), 0))
            return span_sums.sums(accumulators, tick, first[:, None])[:, 0]

        compared = self._compared(whole - span, span, relatives, last_window, tick)
        return [self._details(one.after, one, True) for one in compared]

    def _relatives(self, series: Ints) -> Ints:
        began = self._test.state["first"]
        return self._versions.relatives(series, began) if self._versions else series[:, None]

    def _compared(
        self, before: Floats, after: Floats, relatives: Ints, sums: Callable[[Ints], Floats], now: Floats
    ) -> list[BeforeAndAfter]:
        """Pair each series with what it is compared with: its own earlier labels, or else an older version.

        An older version is used only if the series shows no clear change of its own. `sums` returns a
        version's sums over its last window, which may cover the same hours as the series.
        """
        others: list[str | None] = [None] * len(after)
        if self._calibration:
            before = np.broadcast_to(self._reference.sums, after.shape)
        elif self._versions:
            theirs = np.stack([sums(accumulators) for accumulators in relatives.T], axis=1)
            row = np.arange(len(after))
            column = choose_baseline(theirs, self._test.state["first"][relatives], now)
            own_change = diagnosis.change_score(LabelMoments.of(before), LabelMoments.of(after))
            column[own_change > diagnosis.CLEAR_CHANGE] = 0
            before = np.where(column[:, None] > 0, theirs[row, column], before)
            chosen = zip(column.tolist(), relatives[row, column].tolist(), strict=True)
            others = [self._versions.name(other) if found else None for found, other in chosen]
        moments = LabelMoments.of(before).each(), LabelMoments.of(after).each()
        return list(map(BeforeAndAfter, *moments, others))

    def _details(self, whole: LabelMoments, compared: BeforeAndAfter, apart: bool) -> DivergenceDetails:
        if not whole.n:
            return {}
        details: DivergenceDetails = {"proxy": whole.proxy, "truth": whole.truth}
        details = {**details, **self._diagnoser.describe(compared, apart)}
        if self._calibration or self._sides.proxy_scale != self._sides.truth_scale:
            details["proxy_unmapped"] = whole.raw
        return details

    def read(self, series: Ints, now: float) -> list[Reading]:
        if self._calibration and (seen := self._calibration.seen) < (wanted := self._calibration.labels):
            details: Details = {
                "summary": f"Calibrating: {seen:,} of {wanted:,} labels so far.",
                "needs": wanted - seen,
            }
            return [Reading(seen, False, details=details) for _ in series]
        start = self._test.window(series, now)[0]
        whole = self._moments.totals(series, start)
        own = self._before_change_point(series, start, whole)

        def last_window(accumulators: Ints) -> Floats:
            first = self._test.spans.oldest(np.maximum(self._moments.newest(accumulators), 0))
            return self._moments.totals(accumulators, first)

        clock = np.full(len(series), now)
        compared = self._compared(own, whole - own, self._relatives(series), last_window, clock)
        readings = self._test.read(series, now), self._absolute.read(series, now)
        proved = (self._test.state["side"][series] != 0).tolist()
        return list(map(self._reading, *readings, proved, LabelMoments.of(whole).each(), compared))

    def _before_change_point(self, accumulators: Ints, start: Floats, whole: Floats) -> Floats:
        """Each series' sums up to its clearest change point; zeros if it has no clear one."""
        before, cells = np.zeros_like(whole), self._moments.kept(accumulators)
        order = np.argsort(accumulators)
        row = order[np.searchsorted(accumulators[order], cells.accumulator)]
        if (used := cells.bucket >= self._test.spans.bucket(start)[row]).any():
            row = row[used]
            earlier = running_sum(cells.sums[used], run_starts(row))
            moved = diagnosis.change_score(LabelMoments.of(earlier), LabelMoments.of(whole[row] - earlier))
            ranked = np.lexsort((moved.round(6), row))
            best = ranked[run_ends(run_starts(row[ranked]))]
            best = best[moved[best] > diagnosis.CLEAR_CHANGE]
            before[row[best]] = earlier[best]
        return before

    def _reading(
        self, found: Reading, size: Reading, proved: bool, whole: LabelMoments, compared: BeforeAndAfter
    ) -> Reading:
        if found.estimate is None or found.lower is None or found.upper is None:
            waiting: Details = {"summary": "Calibrated, and waiting for labels to compare."}
            return replace(found, details=waiting | found.details) if self._calibration else found
        explained = self._details(whole, compared, apart=proved or found.lower > 0 or found.upper < 0)
        details: DivergenceDetails = {**found.details, **explained}
        too_small = None
        if self._calibration and not found.holds and details["needs"] is None:
            least = show_number(details["smallest_provable"], self._diagnoser.percent)
            too_small = f"With this `calibrate`, no shift under {least} can be proved."
        details["summary"] = sentences(explained.get("summary"), found.details.get("summary"), too_small)
        details["mean_absolute_difference"] = {
            "estimate": size.estimate,
            "lower": size.lower,
            "upper": size.upper,
        }
        details["excess"] = excess = self._test.limit.excess(found.estimate)
        return replace(found, excess=excess, details=details)

    def measure_climbs(self, climbs: list[Climb]) -> None:
        self._test.measure_climbs(climbs)

    def excursions(self) -> list[Excursion]:
        return self._test.excursions()

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        return self._test.tolerated(series)

    def bursty(self, series: Ints, now: float) -> Mask:
        return self._test.bursty(series, now)

    def share_reference(self, other: Self) -> None:
        if other._calibration and other._calibration.seen == other._calibration.labels:
            self._calibration, self._reference = other._calibration, other._reference
            self._test.share_reference(other._test)

    def withdraw(self, series: int) -> None:
        self._test.withdraw(series)

    def rearm(self, series: int, now: float) -> None:
        self._test.rearm(series, now)
        self._absolute.rearm(series, now)
        self._moments.drop(np.array([series]))

    def hand_over(self, series: Ints, since: Floats) -> None:
        self._test.hand_over(series, since)
        self._absolute.hand_over(series, since)

    def forget(self, series: Ints) -> None:
        self._test.forget(series)
        self._absolute.forget(series)
        self._moments.drop(series)
        if self._versions:
            self._versions.forget(series)

    def components(self) -> dict[str, object]:
        components = {"proof": self._test, "size": self._absolute, "moments": self._moments}
        if self._calibration:
            return components | {"map": self._calibration, "reference": self._reference}
        # The source's `version` may be moved to `by`, which keeps the evidence.
        versions = self._versions.components() if self._versions else {"families": UNUSED, "versions": UNUSED}
        return components | versions
