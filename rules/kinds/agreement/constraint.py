"""`agreement`: the chance that a proxy ranks two events as the truth does, which is the AUC for a bool."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rules.kinds.agreement.against_baseline import ComparedAgreement
from rules.kinds.agreement.label_pairs import LabelPairs
from rules.kinds.agreement.pair_ranking_evidence import AgreementEvidence
from rules.kinds.agreement.per_event_agreement import placements
from rules.model.compared_constraint import Compared
from rules.model.event_contributions import Contributions, IncidentRows, against_limit
from rules.model.evidence import Context, Evidence, Reading
from rules.model.simulated_traffic import TrafficModel, checked_base
from rules.sequential import mean_inputs
from rules.sequential.mean_traffic_model import OneMean
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Schema
from rules.stats.unit_interval_scale import Scale

_USUAL = 0.75  # the agreement of a baseline, for `plan`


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

    def figure(self) -> str:
        return f"agreement of {self.agreement.proxy} with {self.agreement.truth}"

    def takes_weights(self) -> bool:
        return bool(self.compared_with)

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        """Half the usual tolerance, since one unusable label spoils a pair of two labels."""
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
            # A label pairs only with the opposite truth, and is dropped if one with its own truth comes next.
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
        pairs = LabelPairs(context, self.agreement.proxy, self.agreement.truth, self.unit)
        if self.compared_with:
            return ComparedAgreement(self, context, pairs, self.figure())
        return AgreementEvidence(self, context, pairs)
