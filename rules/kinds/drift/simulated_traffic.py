"""The traffic model of `drift`, for `plan` and `check`: a bool whose share rises from that of a reference."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pyarrow as pa

from rules.core.frame import Floats, Ints
from rules.kinds.drift.constraint import FIELD, Drift
from rules.kinds.drift.evidence import DriftEvidence
from rules.model.evidence import Context, Evidence, Rows
from rules.model.simulated_traffic import Draw, Traffic, TrafficModel, checked_base
from rules.sequential.mean_traffic_model import INDEPENDENT_EVENTS
from rules.spec.source_schema import Schema

_REFERENCE_EVENTS = 1e12


@dataclass(frozen=True)
class OneShare(TrafficModel):
    rule: Drift
    _: KW_ONLY
    base: float
    """The share in the reference."""

    def at_its_easiest(self) -> TrafficModel:
        return self

    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        keys = {"drift": ("x",), "compared_with": "reference", "by": (), "where": None}
        schema = Schema.model_validate({"fields": {"x": "bool"}})
        rule = self.rule.model_copy(update=keys | INDEPENDENT_EVENTS)
        evidence = DriftEvidence(rule, replace(context, schema=schema, slice_of=lambda series: {FIELD: "x"}))
        evidence.sampled = False
        zero, whole = np.zeros(1), np.array([_REFERENCE_EVENTS])
        evidence.take_reference(_rows(np.array([-1]), zero, zero, whole, whole * self.base))
        hits = draw(traffic.n, np.minimum(self.base + traffic.value, 1))
        order = np.argsort(traffic.tick, kind="stable")
        columns = (column[order] for column in (traffic.time, traffic.tick, traffic.n, hits))
        evidence.fold(_rows(traffic.run[order], *columns))
        return evidence


def _rows(series: Ints, time: Floats, tick: Floats, n: Floats, hits: Floats) -> Rows:
    """Two rows for each batch, whose signs are the counts of true and of false."""
    frame, nowhere = pa.table({"x": np.tile([1.0, 0.0], len(n))}), np.zeros(2 * len(n), bool)
    counts = np.column_stack([hits, n - hits]).ravel()
    return Rows(frame, series.repeat(2), time.repeat(2), tick.repeat(2), counts, nowhere, nowhere)


def one_share(rule: Drift, schema: Schema, base: float | None) -> OneShare:
    """The traffic model. The default base puts the rise around a share of 0.5, where noise is largest."""
    base = checked_base((1 - (rule.at_most or 0)) / 2 if base is None else base, 0, 1)
    assumes = f"a category with a share of {base:g} (see --base), in a baseline too large to add any error"
    percent = rule.in_percent(schema)
    return OneShare(rule, rule.limit, (0, 1 - base), rule.measure(), percent, assumes, base=base)
