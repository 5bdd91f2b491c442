"""`agreement`: the chance that a proxy ranks two events as the truth does, which is the AUC for a bool."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import show_number
from rules.kinds.agreement.against_baseline import ComparedAgreement
from rules.kinds.agreement.label_pairs import LabelPairs
from rules.kinds.agreement.placements import placements
from rules.model.comparison import Compared
from rules.model.contributions import Contributions, IncidentRows, against_limit
from rules.model.details import Details
from rules.model.evidence import Change, Context, Evidence, Folded, Proof, Reading, Rows
from rules.model.simulated_traffic import TrafficModel, checked_base
from rules.sequential import mean_inputs
from rules.sequential.base import Finding
from rules.sequential.mean_inputs import as_points, some_rows
from rules.sequential.mean_test import MeanTest
from rules.sequential.simulated_mean import OneMean
from rules.spec.expressions import Expression
from rules.spec.schema import Schema
from rules.spec.settings import KeyPath, Problem, Settings
from rules.state import Columns
from rules.stats.evaluation_points import Looks
from rules.stats.sufficient_statistics import SUM, N
from rules.stats.unit_interval_scale import Scale

_USUAL = 0.75  # the agreement of a baseline, for `plan`
_REVERSED_BELOW = 0.3
_LOG_SURPRISE = math.log(100_000)


class AgreementOf(Settings):
    proxy: Expression
    """Higher must mean a higher truth; negate a proxy that runs the other way."""
    truth: Expression


class Agreement(Compared):
    kind = "agreement"

    agreement: AgreementOf

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("agreement", "proxy"), self.agreement.proxy
        yield ("agreement", "truth"), self.agreement.truth

    def measure(self) -> str:
        return self.less_baseline(self.figure())

    def figure(self) -> str:
        return f"agreement of {self.agreement.proxy} with {self.agreement.truth}"

    def takes_weights(self) -> bool:
        return bool(self.compared_with)

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        """Each unusable label spoils a pair, which has two."""
        return self.tolerance_within(reading, 0, 1) / 2

    def contributions(self, rows: IncidentRows) -> Contributions:
        """An event offends if the proxy misorders it against most events with another truth."""
        proxy, truth = rows.values(self.agreement.proxy), rows.values(self.agreement.truth)
        value = np.empty(len(proxy))
        for period in (rows.during, ~rows.during):
            for alike in (period & rows.in_slice, period & ~rows.in_slice):
                value[alike] = placements(proxy[alike], truth[alike])
        found = against_limit(self.on_its_own(rows), value, self.figure(), self.in_percent(rows.schema))
        return found._replace(offending=rows.side * value > rows.side * 0.5)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        yield from self.difference_problems(0, 1)

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        positives = checked_base(0.5 if base is None else base, 1e-6, 1 - 1e-6)
        if mean_inputs.is_rate(self.agreement.truth, schema):
            # A label waits for its opposite, and is dropped if another like itself comes first.
            unlike = positives * (1 - positives)
            assumes, pairs_per_label = f"{positives:.0%} positives (see --base)", unlike / (1 - unlike)
        else:
            assumes, pairs_per_label = "truths that seldom tie", 0.5
        if self.compared_with:
            from rules.kinds.gap.simulated_traffic import beside_baseline

            model = beside_baseline(self, Scale(), True, schema, None, _USUAL)
            return replace(
                model,
                counted=model.counted * pairs_per_label,
                assumes=f"{assumes}, and an agreement of {_USUAL} in a baseline as large as the series",
            )
        percent = self.in_percent(schema)
        return OneMean(self, self.limit, Scale(), self.measure(), percent, assumes, counted=pairs_per_label)

    def evidence(self, context: Context) -> Evidence:
        if self.compared_with:
            return ComparedAgreement(self, context, self.agreement.proxy, self.agreement.truth, self.figure())
        return AgreementEvidence(self, context)


class AgreementEvidence(MeanTest):
    """A pair scores 1 if the proxy orders it correctly, and a half for a tie."""

    units_per_point = 2
    names_offenders = False

    def __init__(self, constraint: Agreement, context: Context) -> None:
        super().__init__(constraint, context, True, Scale())
        self._of = constraint.agreement
        self._pairs = LabelPairs(
            context, mean_inputs.is_rate(self._of.truth, context.schema), constraint.unit
        )
        self._counts = Columns(labels=0, pairs=0)

    def fold(self, rows: Rows) -> Folded:
        proxy, truth = rows.values(self._of.proxy), rows.values(self._of.truth)
        usable = ~np.isnan(proxy) & ~np.isnan(truth)
        beyond = rows.beyond | np.isinf(proxy) | np.isinf(truth)
        self.record(as_points(rows, rows.series, np.full(len(proxy), np.nan)).where(~usable))
        self._pairs.add(some_rows(rows, usable), proxy[usable], truth[usable], beyond[usable])
        return Folded(usable, np.zeros(len(usable), bool))

    def judge(self, now: float) -> list[Change]:
        if new_pairs := self._pairs.take(now):
            points, owners, labelled = new_pairs
            self.record(points, owners)
            self._counts.reserve(np.append(labelled, points.accumulator))
            self._counts["labels"][:] += np.bincount(labelled, minlength=len(self._counts))
            self._counts["pairs"][:] += np.bincount(points.accumulator, points.n, len(self._counts))
        return super().judge(now)

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        return [
            found._replace(details=self._proof_details(found.proof, side))
            for found in super().prove(looks, side, limit, heaviest)
        ]

    def _proof_details(self, proof: Proof, side: int) -> Details:
        diagnosis = _diagnose(proof.estimate, proof.n) if side < 0 else None
        return self._describe(proof.estimate, proof.estimate, diagnosis)

    def read(self, series: Ints, now: float) -> list[Reading]:
        readings = super().read(series, now)
        self._counts.reserve(series)
        labels_per_pair = self._counts["labels"][series] / np.maximum(self._counts["pairs"][series], 1)
        proved = self.state["estimate"][series]
        rows = zip(
            readings, labels_per_pair.tolist(), proved.tolist(), self._diagnoses(series, now), strict=True
        )
        return [self._explained(*row) for row in rows]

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
        sentence = f"{self._of.proxy} orders {show_number(estimate, True)} of pairs as {self._of.truth} does"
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
    if estimate >= _REVERSED_BELOW:
        return "ranking lost"
    divergence = sum(share * math.log(2 * share) for share in (estimate, 1 - estimate) if share > 0)
    return "ranking reversed" if pairs * divergence > _LOG_SURPRISE else "ranking lost"
