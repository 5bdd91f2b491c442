"""Tests an agreement against a fixed limit, as the mean score of pairs, and says how the ranking failed."""

import math
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import show_number
from rules.kinds.agreement.label_pairs import LabelPairs
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Change, Context, Folded, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding
from rules.sequential.mean_evidence import MeanTest
from rules.sequential.mean_inputs import as_points
from rules.state import Columns
from rules.stats.numerics import bernoulli_divergence
from rules.stats.spans.evaluation_points import Looks
from rules.stats.sufficient_statistics import SUM, N
from rules.stats.unit_interval_scale import Scale

_REVERSED_BELOW = 0.3  # the agreement below which a ranking may be called reversed
_LOG_SURPRISE = math.log(100_000)  # minus the log of the chance that a useless proxy scores so low


class AgreementEvidence(MeanTest):
    """A pair scores 1 if the proxy orders it correctly, and a half for a tie."""

    units_per_point = 2
    names_offenders = False

    def __init__(self, constraint: Bounded, context: Context, pairs: LabelPairs) -> None:
        super().__init__(constraint, context, True, Scale())
        self._pairs = pairs
        self._counts = Columns(labels=0, pairs=0)  # their ratio turns `needs` from pairs into labels

    def fold(self, rows: Rows) -> Folded:
        usable = self._pairs.add(rows)
        self.record(as_points(rows, rows.series, np.full(len(usable), np.nan)).where(~usable))
        return Folded(usable, np.zeros(len(usable), bool))

    def judge(self, now: float) -> list[Change]:
        if new_pairs := self._pairs.take(now):
            points, units, labelled = new_pairs
            self.record(points, units)
            self._counts.reserve(np.append(labelled, points.accumulator))
            self._counts["labels"][:] += np.bincount(labelled, minlength=len(self._counts))
            self._counts["pairs"][:] += np.bincount(points.accumulator, points.n, len(self._counts))
        return super().judge(now)

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        findings = []
        for proof, _, _ in super().prove(looks, side, limit, heaviest):
            diagnosis = _diagnose(proof.estimate, proof.n) if side < 0 else None
            findings.append(Finding(proof, self._describe(proof.estimate, proof.estimate, diagnosis)))
        return findings

    def read(self, series: Ints, now: float) -> list[Reading]:
        readings = super().read(series, now)
        self._counts.reserve(series)
        labels_per_pair = self._counts["labels"][series] / np.maximum(self._counts["pairs"][series], 1)
        proved, diagnoses = self.state["estimate"][series], self._diagnoses(series, now)
        return list(map(self._explained, readings, labels_per_pair.tolist(), proved.tolist(), diagnoses))

    def _diagnoses(self, series: Ints, now: float) -> list[str | None]:
        """For each series that is proved too low, the diagnosis from its pairs since that was proved."""
        diagnoses: list[str | None] = [None] * len(series)
        if len(rows := np.flatnonzero(self.state["side"][series] < 0)):
            start = np.maximum(self.state["opened"][series[rows]], self.window(series[rows], now)[0])
            sums = self.time_buckets.totals(series[rows], start)
            for row, n, score in zip(rows.tolist(), sums[:, N].tolist(), sums[:, SUM].tolist(), strict=True):
                diagnoses[row] = _diagnose(score / max(n, 1), n)
        return diagnoses

    def _explained(
        self, reading: Reading, labels_per_pair: float, proved: float, diagnosis: str | None
    ) -> Reading:
        details = reading.details | self._describe(reading.estimate, proved, diagnosis)
        if count := details.get("out_of_range"):
            details["summary"] += f" {count:,} pairs hold a value that is out of range, so this cannot hold."
        elif warning := reading.details.get("summary"):
            details["summary"] += f" {warning}"
        if needs := details.get("needs"):
            details["needs"] = math.ceil(needs * labels_per_pair)
        return replace(reading, details=details)

    def _describe(self, estimate: float | None, proved: float, diagnosis: str | None) -> Details:
        """With a diagnosis, `proved` is the estimate in the span that proved the agreement too low."""
        if estimate is None:
            return {"summary": "No two labels with different truths have been paired in the window."}
        share = show_number(estimate, True)
        sentence = f"{self._pairs.proxy} orders {share} of pairs as {self._pairs.truth} does"
        if diagnosis is None:
            return {"summary": f"{sentence}; chance gives 50%."}
        if abs(proved - estimate) > 0.005:
            sentence += f", and {show_number(proved, True)} in its proof"
        return {"diagnosis": diagnosis, "summary": f"{diagnosis.capitalize()}: {sentence}; chance gives 50%."}

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self._pairs.forget(series)
        self._counts.clear(series)

    def components(self) -> dict[str, object]:
        return super().components() | {"pairs": self._pairs, "counts": self._counts}


def _diagnose(estimate: float, pairs: float) -> str:
    """A ranking counts as reversed only if chance cannot explain its score, by the Chernoff bound.

    A proof picks the worst of many spans, and a short span of a useless proxy can score far below a half.
    """
    surprise = pairs * bernoulli_divergence(np.array(estimate), np.array(0.5))
    return "ranking reversed" if estimate < _REVERSED_BELOW and surprise > _LOG_SURPRISE else "ranking lost"
