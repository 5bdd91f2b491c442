"""The evidence of `divergence`: a test of the mean difference, and the moments that explain a change."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import CHANCE, Floats, Ints, Mask, numbers, with_columns
from rules.core.quantities import show_number
from rules.core.sorted_runs import run_ends, run_starts, running_sum
from rules.core.text import sentences
from rules.kinds.divergence import diagnosis
from rules.kinds.divergence.baseline_version import BaselineVersions, choose_baseline
from rules.kinds.divergence.calibration import (
    REFERENCE,
    AgainstReference,
    Calibration,
    CalibrationDetails,
    ReferenceSums,
)
from rules.kinds.divergence.diagnosis import CLEAR_CHANGE, BeforeAndAfter, Diagnoser, LabelMoments
from rules.model.bounded_constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Change, Climb, Context, Evidence, Excursion, Folded, Reading, Rows, Tolerated
from rules.sequential.base import SequentialTest
from rules.sequential.mean_inputs import ComputedMeanTest, some_rows
from rules.sequential.weighted_mean_test import WeightedMeanTest
from rules.spec.expressions import Expression
from rules.state import UNUSED
from rules.stats.span_sums import SpanSums
from rules.stats.sufficient_statistics import Points
from rules.stats.time_buckets import Cells, TimeBuckets
from rules.stats.unit_interval_scale import Scale

_DIFFERENCE = "@difference"


class DivergenceDetails(diagnosis.DiagnosisDetails, CalibrationDetails, total=False):
    proxy_unmapped: float
    """The proxy's mean before it is mapped onto the scale of the truth."""
    mean_absolute_difference: dict[str, float | None]


class ProxyAndTruth(NamedTuple):
    proxy: Expression
    truth: Expression
    proxy_scale: Scale | None
    """Only a proxy that is calibrated may have none."""
    truth_scale: Scale


class DivergenceEvidence(Evidence):
    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        sides: ProxyAndTruth,
        diagnoser: Diagnoser,
        calibrate: int | None,
    ) -> None:
        self._fields, self._diagnoser, self._context = sides, diagnoser, context
        self._weighted = constraint.weighted(context.schema)
        self._calibration = Calibration(calibrate) if calibrate else None
        width = sides.truth_scale.high - sides.truth_scale.low
        signed, average = Scale(-width, width), WeightedMeanTest if self._weighted else ComputedMeanTest

        def difference(rows: Rows) -> Floats:
            return signed.scaled(numbers(rows.frame, _DIFFERENCE))

        def size(rows: Rows) -> Floats:
            return np.abs(numbers(rows.frame, _DIFFERENCE)) / width

        self._proof: SequentialTest = (
            AgainstReference(constraint, context, signed, difference)
            if calibrate
            else average(constraint, context, False, signed, difference)
        )
        # The mean absolute difference, which is only reported and never judged.
        self._size = average(
            constraint.model_copy(update={"unit": None}), context, False, Scale(0, width), size
        )
        self._moments = TimeBuckets(self._proof.spans, diagnosis.WIDTH, leader=self._proof.time_buckets)
        self._reference = ReferenceSums(diagnosis.WIDTH)
        version = context.schema.version
        self._versions = BaselineVersions(version, constraint.by) if version and not calibrate else None

    def fold(self, rows: Rows) -> Folded:
        proxy_scale, truth_scale = self._fields.proxy_scale, self._fields.truth_scale
        raw, truth = rows.values(self._fields.proxy), rows.values(self._fields.truth)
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
            assert proxy_scale is not None
            proxy = truth_scale.unscaled(proxy_scale.clipped(raw))
        usable = ~np.isnan(proxy - truth)
        self._describe(rows, usable & ~beyond, later, reference, [proxy, truth, raw])
        rows = replace(rows, frame=with_columns(rows.frame, {_DIFFERENCE: proxy - truth}))
        self._size.fold(some_rows(rows, later))
        counted = later | reference
        rows = replace(rows, series=np.where(reference, REFERENCE, rows.series))
        folded, offending = self._proof.fold(some_rows(rows, counted)), np.zeros(len(raw), bool)
        offending[counted] = folded.offending
        return Folded(usable, offending & later, folded.excess)

    def _describe(
        self, rows: Rows, in_range: Mask, later: Mask, reference: Mask, values: list[Floats]
    ) -> None:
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
        changes = self._proof.judge(now)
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
        self._size.state.reserve(len(self._proof.state) - 1)
        self._size.state["floor"][: len(self._proof.state)] = self._proof.state["floor"]
        self._size.settle(now)
        return changes

    def _explain(self, changes: list[Change], new: Cells) -> list[DivergenceDetails]:
        """Compare each proof's span with what came before it."""
        spans, series = self._proof.spans, np.array([change.series for change in changes])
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
        began = self._proof.state["first"]
        return self._versions.relatives(series, began) if self._versions else series[:, None]

    def _compared(
        self, before: Floats, after: Floats, relatives: Ints, sums: Callable[[Ints], Floats], now: Floats
    ) -> list[BeforeAndAfter]:
        """Pair each series with what it is compared with: its own earlier labels, or else an older version.

        A version is used if the series shows no change of its own. Its `sums` may cover the very same hours.
        """
        others: list[str | None] = [None] * len(after)
        if self._calibration:
            before = np.broadcast_to(self._reference.sums, after.shape)
        elif self._versions:
            theirs = np.stack([sums(accumulators) for accumulators in relatives.T], axis=1)
            row = np.arange(len(after))
            column = choose_baseline(theirs, self._proof.state["first"][relatives], now)
            column[diagnosis.change_score(LabelMoments.of(before), LabelMoments.of(after)) > CLEAR_CHANGE] = 0
            before = np.where(column[:, None] > 0, theirs[row, column], before)
            chosen = zip(column.tolist(), relatives[row, column].tolist(), strict=True)
            others = [self._versions.name(other) if found else None for found, other in chosen]
        return list(
            map(BeforeAndAfter, LabelMoments.of(before).each(), LabelMoments.of(after).each(), others)
        )

    def _details(self, whole: LabelMoments, compared: BeforeAndAfter, apart: bool) -> DivergenceDetails:
        if not whole.n:
            return {}
        details: DivergenceDetails = {"proxy": whole.proxy, "truth": whole.truth}
        details = {**details, **self._diagnoser.describe(compared, apart)}
        if self._calibration or self._fields.proxy_scale != self._fields.truth_scale:
            details["proxy_unmapped"] = whole.raw
        return details

    def read(self, series: Ints, now: float) -> list[Reading]:
        if self._calibration and (seen := self._calibration.seen) < (wanted := self._calibration.labels):
            details: Details = {
                "summary": f"Calibrating: {seen:,} of {wanted:,} labels so far.",
                "needs": wanted - seen,
            }
            return [Reading(seen, False, details=details) for _ in series]
        start = self._proof.window(series, now)[0]
        whole = self._moments.totals(series, start)
        own = self._before_change_point(series, start, whole)

        def last_window(accumulators: Ints) -> Floats:
            first = self._proof.spans.oldest(np.maximum(self._moments.newest(accumulators), 0))
            return self._moments.totals(accumulators, first)

        clock = np.full(len(series), now)
        compared = self._compared(own, whole - own, self._relatives(series), last_window, clock)
        readings = self._proof.read(series, now), self._size.read(series, now)
        proved = (self._proof.state["side"][series] != 0).tolist()
        rows = zip(*readings, proved, LabelMoments.of(whole).each(), compared, strict=True)
        return [self._reading(*row) for row in rows]

    def _before_change_point(self, accumulators: Ints, start: Floats, whole: Floats) -> Floats:
        """Each series' sums up to its clearest change point; zeros if it has no clear one."""
        before, cells = np.zeros_like(whole), self._moments.kept(accumulators)
        order = np.argsort(accumulators)
        row = order[np.searchsorted(accumulators[order], cells.accumulator)]
        if (used := cells.bucket >= self._proof.spans.bucket(start)[row]).any():
            row = row[used]
            earlier = running_sum(cells.sums[used], run_starts(row))
            moved = diagnosis.change_score(LabelMoments.of(earlier), LabelMoments.of(whole[row] - earlier))
            ranked = np.lexsort((moved.round(6), row))
            best = ranked[run_ends(run_starts(row[ranked]))]
            best = best[moved[best] > CLEAR_CHANGE]
            before[row[best]] = earlier[best]
        return before

    def _reading(
        self, found: Reading, size: Reading, proved: bool, whole: LabelMoments, compared: BeforeAndAfter
    ) -> Reading:
        if found.estimate is None or found.lower is None or found.upper is None:
            summary = "Calibrated, and waiting for labels to compare."
            return (
                replace(found, details=Details(summary=summary) | found.details)
                if self._calibration
                else found
            )
        apart = proved or found.lower > 0 or found.upper < 0
        details: DivergenceDetails = {**found.details, **self._details(whole, compared, apart)}
        details["summary"] = sentences(
            details.get("summary") if whole.n else None, found.details.get("summary")
        )
        if self._calibration and not found.holds and details["needs"] is None:
            least = show_number(details["smallest_provable"], self._diagnoser.percent)
            details["summary"] = sentences(
                details["summary"], f"With this `calibrate`, no shift under {least} can be proved."
            )
        details["mean_absolute_difference"] = {
            "estimate": size.estimate,
            "lower": size.lower,
            "upper": size.upper,
        }
        details["excess"] = excess = self._proof.limit.excess(found.estimate)
        return replace(found, excess=excess, details=details)

    def measure_climbs(self, climbs: list[Climb]) -> None:
        self._proof.measure_climbs(climbs)

    def excursions(self) -> list[Excursion]:
        return self._proof.excursions()

    def tolerated(self, series: Ints) -> list[Tolerated | None]:
        return self._proof.tolerated(series)

    def bursty(self, series: Ints, now: float) -> Mask:
        return self._proof.bursty(series, now)

    def share_reference(self, other: Self) -> None:
        if other._calibration and other._calibration.seen == other._calibration.labels:
            self._calibration, self._reference = other._calibration, other._reference
            self._proof.share_reference(other._proof)

    def withdraw(self, series: int) -> None:
        self._proof.withdraw(series)

    def rearm(self, series: int, now: float) -> None:
        self._proof.rearm(series, now)
        self._size.rearm(series, now)
        self._moments.drop(np.array([series]))

    def hand_over(self, series: Ints, since: Floats) -> None:
        self._proof.hand_over(series, since)
        self._size.hand_over(series, since)

    def forget(self, series: Ints) -> None:
        self._proof.forget(series)
        self._size.forget(series)
        self._moments.drop(series)
        if self._versions:
            self._versions.forget(series)

    def components(self) -> dict[str, object]:
        components = {"proof": self._proof, "size": self._size, "moments": self._moments}
        if self._calibration:
            return components | {"map": self._calibration, "reference": self._reference}
        # The source's `version` may be moved to `by`, which keeps the evidence.
        return components | (
            self._versions.components() if self._versions else {"families": UNUSED, "versions": UNUSED}
        )
