"""`agreement`: the chance that a proxy ranks two events as the truth does, which is the AUC for a bool."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import show_number
from rules.kinds.agreement.label_pairs import LabelPairs
from rules.model.constraint import Bounded
from rules.model.details import Details
from rules.model.evidence import Change, Context, Evidence, Folded, Reading, Rows
from rules.model.traffic import TrafficModel, checked_base
from rules.sequential import mean_inputs
from rules.sequential.base import Finding
from rules.sequential.mean_inputs import Path, as_points, some_rows
from rules.sequential.mean_test import MeanTest
from rules.sequential.simulated_mean import OneMean
from rules.spec.expressions import Expression
from rules.spec.schema import Schema
from rules.spec.settings import Problem, Settings
from rules.state import Columns
from rules.stats.evaluation_points import Looks
from rules.stats.scale import Scale


class AgreementOf(Settings):
    proxy: Expression
    """Higher must mean a higher truth; negate a proxy that runs the other way."""
    truth: Expression


class Agreement(Bounded):
    kind = "agreement"

    agreement: AgreementOf

    def expressions(self) -> Iterator[tuple[Path, Expression]]:
        yield ("agreement", "proxy"), self.agreement.proxy
        yield ("agreement", "truth"), self.agreement.truth

    def measure(self) -> str:
        return f"agreement of {self.agreement.proxy} with {self.agreement.truth}"

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        """Each unusable label spoils a pair, which has two."""
        return self.limit.headroom(reading.estimate if reading else None, 0, 1) / 2

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        yield from self.limit_problems(0, 1)

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        positives = checked_base(0.5 if base is None else base, 1e-6, 1 - 1e-6)
        if mean_inputs.is_rate(self.agreement.truth, schema):
            # A label waits for its opposite, and is dropped if another like itself comes first.
            unlike = positives * (1 - positives)
            assumes, pairs_per_label = f"{positives:.0%} positives (see --base)", unlike / (1 - unlike)
        else:
            assumes, pairs_per_label = "truths that seldom tie", 0.5
        percent = self.in_percent(schema)
        return OneMean(self, self.limit, Scale(), self.measure(), percent, assumes, counted=pairs_per_label)

    def evidence(self, context: Context) -> Evidence:
        return AgreementEvidence(self, context)


class AgreementEvidence(MeanTest):
    """A pair scores 1 if the proxy orders it rightly, and a half for a tie."""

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
        if news := self._pairs.take(now):
            points, owners, labelled = news
            self.record(points, owners)
            self._counts.reserve(np.append(labelled, points.line))
            self._counts["labels"][:] += np.bincount(labelled, minlength=len(self._counts))
            self._counts["pairs"][:] += np.bincount(points.line, points.n, len(self._counts))
        return super().judge(now)

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        return [
            found._replace(
                details=self._words(found.proof.estimate, found.proof.estimate if side < 0 else math.nan)
            )
            for found in super().prove(looks, side, limit, heaviest)
        ]

    def read(self, series: Ints, now: float) -> list[Reading]:
        readings = super().read(series, now)
        self._counts.reserve(series)
        spent = self._counts["labels"][series] / np.maximum(self._counts["pairs"][series], 1)
        proved = np.where(self.state["side"][series] < 0, self.state["estimate"][series], np.nan)
        return [self._told(*row) for row in zip(readings, spent.tolist(), proved.tolist(), strict=True)]

    def _told(self, reading: Reading, labels_per_pair: float, proved: float) -> Reading:
        details = reading.details | self._words(reading.estimate, proved)
        if wild := details.get("out_of_range"):
            details["summary"] += f" {wild:,} pairs hold a value that is out of range, so this cannot hold."
        elif warning := reading.details.get("summary"):
            details["summary"] += f" {warning}"
        if needs := details.get("needs"):
            details["needs"] = math.ceil(needs * labels_per_pair)
        return replace(reading, details=details)

    def _words(self, estimate: float | None, proved: float) -> Details:
        """`proved` is the estimate in the span that proved it too low, or NaN if none has."""
        if estimate is None:
            return {"summary": "No two labels with different truths have been paired in the window."}
        share = show_number(estimate, True)
        lately = f", and {show_number(proved, True)} in its proof" if abs(proved - estimate) > 0.005 else ""
        sentence = (
            f"{self._of.proxy} orders {share} of pairs as {self._of.truth} does{lately}; chance gives 50%."
        )
        if math.isnan(proved):
            return {"summary": sentence}
        diagnosis = "ranking reversed" if proved < 0.3 else "ranking lost"
        return {"diagnosis": diagnosis, "summary": f"{diagnosis.capitalize()}: {sentence}"}

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self._pairs.forget(series)
        self._counts.clear(series)

    def components(self) -> dict[str, object]:
        return super().components() | {"pairs": self._pairs, "counts": self._counts}
