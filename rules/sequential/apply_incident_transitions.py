"""Applies a passed test to its series' state, and builds the `Change` that reports it."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import DAY
from rules.model.evidence import Change, Proof
from rules.model.proof_doubts import Doubt
from rules.sequential.batch_evaluation_points import BatchLooks
from rules.sequential.bursts.daily_summaries import day_of
from rules.sequential.incident_conditions import BACKFILL_AGE, NEEDS_NEWER_EVENTS, IncidentConditions
from rules.stats.spans.evaluation_points import Looks, SeriesTicks
from rules.wording.closing_reasons import USUAL_BURST


class IncidentChanges:
    """Opens, updates and closes the incidents of one batch.

    In each method, `looks` holds at most one look for each series, and `limit` is indexed by series.
    """

    def __init__(self, batch: BatchLooks, tests: IncidentConditions) -> None:
        self._batch, self._tests, self._evidence = batch, tests, batch.evidence
        self._state, self._allowance = batch.evidence.state, batch.evidence.allowance

    def report(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        """Open incidents, or report that open ones are worse or now have a clean proof."""
        evidence, state, series = self._evidence, self._state, looks.series
        heaviest = evidence.violation_evidence(looks, side, limit[series]).argmax(axis=1)
        findings = evidence.prove(looks, side, limit[series], heaviest)
        start = looks.start_of(heaviest)
        since = evidence.since(series, np.maximum(start, state["floor"][series]), looks.tick).tolist()
        steps = looks.steps
        dispersion = self._allowance.dispersion(steps, partial(self._batch.accumulator_sums, steps, start))
        opening = state["side"][series] == 0
        newest = evidence.newest(looks.span_sums, steps)
        # One clean proof is enough, so a later one cannot bring doubts back.
        unsettled = opening | (state["doubted"][series] > 0)
        reasons = {doubt: applies & unsettled for doubt, applies in self._tests.doubts(looks, side).items()}
        late = reasons[Doubt.LATE_EVENTS] = opening & (newest - looks.tick > BACKFILL_AGE)
        doubts = [frozenset(d for d in reasons if reasons[d][look]) for look in range(len(series))]
        state["doubted"][series] = np.where(late, NEEDS_NEWER_EVENTS, list(map(bool, doubts)))
        state["side"][series] = side
        state["opened"][series[opening]] = newest[opening]
        state["opened_tick"][series[opening]] = looks.tick[opening]
        state["told"][series] = newest
        state["estimate"][series] = [f.proof.estimate if f.level is None else f.level for f in findings]
        self._note_opened(steps.where(opening), np.array(since)[opening])
        changes = []
        for look, (proof, details, _) in enumerate(findings):
            proof = replace(self._widened(proof, side, float(dispersion[look])), since=since[look])
            event: Literal["opened", "worse"] = "opened" if opening[look] else "worse"
            at = float(looks.tick[look])
            changes.append(
                Change(int(series[look]), event, at, proof.estimate, proof, None, doubts[look], details)
            )
        return changes

    def _widened(self, proof: Proof, side: int, dispersion: float) -> Proof:
        """Widen a proof's bounds by the square root of the dispersion, but not back across the limit."""
        if dispersion == 1:
            return proof
        lowest, highest = self._evidence.extent
        if (end := self._evidence.constraint.limit.sides.get(side)) is not None:
            lowest, highest = (end, highest) if side > 0 else (lowest, end)

        def moved(bound: float) -> float:
            wider = proof.estimate + (bound - proof.estimate) * dispersion**0.5
            return min(max(wider, min(lowest, bound)), max(highest, bound))

        lower, upper = (None if bound is None else moved(bound) for bound in (proof.lower, proof.upper))
        return replace(proof, lower=lower, upper=upper)

    def close(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        # Discard the spans from before the recovery, so that neither they nor late labels can reopen it.
        heaviest = self._evidence.recovery_evidence(looks, side, limit[looks.series]).argmax(axis=1)
        self._state["floor"][looks.series] = looks.start_of(heaviest)
        return self._closed(looks, "recovered")

    def dismiss(self, looks: Looks, side: int, limit: Floats) -> list[Change]:
        """Close incidents that were ordinary bursts. Their evidence is kept, as part of normal traffic."""
        return self._closed(looks, USUAL_BURST)

    def _closed(self, looks: Looks, why: str) -> list[Change]:
        self._state["side"][looks.series] = 0
        for day in np.unique(days := day_of(looks.tick)).tolist():
            accumulators = self._evidence.own_accumulators(looks.series[days == day])
            for history in self._allowance.histories:
                history.close_incidents(accumulators, day)
        closings = zip(looks.series.tolist(), looks.tick.tolist(), strict=True)
        return [Change(series, "closed", at, why=why) for series, at in closings]

    def _note_opened(self, steps: SeriesTicks, since: Floats) -> None:
        """Keep the burst allowance from learning from the days of these new incidents, from `since` on."""
        first_day = np.zeros(len(self._state), np.int64)
        first_day[steps.series] = since // DAY
        for day in np.unique(days := day_of(steps.tick)).tolist():
            accumulators = self._evidence.own_accumulators(steps.series[days == day])
            for history in self._allowance.histories:
                history.open_incidents(accumulators, first_day[self._evidence.owners(accumulators)], day)
