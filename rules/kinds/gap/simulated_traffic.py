"""Simulates two groups of equal size for `plan` and `check`: a `gap`'s, or a series and its baseline."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np
import pyarrow as pa

from rules.core.frame import Floats
from rules.kinds.gap.constraint import Gap, GapOf
from rules.model.bounded_constraint import Bounded
from rules.model.compared_constraint import Compared
from rules.model.evidence import Context, Evidence, Rows
from rules.model.simulated_traffic import Draw, Traffic, TrafficModel, checked_base
from rules.sequential.mean_traffic_model import INDEPENDENT_EVENTS, two_point_counts
from rules.spec.source_schema import Schema
from rules.stats.unit_interval_scale import Scale
from rules.wording.evidence_notes import WIDEST_SPREAD

_COPIED_KEYS = ("at_least", "at_most", "equals", "tolerance", "false_alarm", "min_span")
_FIELDS = {"x": "number", "g": "text", "run": "text"}
_BASELINE = GapOf.model_validate({"of": "x", "across": "g", "baseline": "base"})


@dataclass(frozen=True)
class TwoGroups(TrafficModel):
    _: KW_ONLY
    gap: GapOf
    values: Scale
    """The range of what is averaged."""
    base: float
    """The mean of the control, or of the group that the other is measured against."""

    @property
    def parity(self) -> float:
        """The figure when both groups have the same mean."""
        return 1.0 if self.gap.is_ratio else 0.0

    @property
    def best(self) -> float:
        """Equal groups, unless the limit requires one group to lead."""
        return self.parity if self.limit.excess(self.parity) < 0 else super().best

    def at_its_easiest(self) -> TrafficModel:
        if self.best != self.parity:
            return self
        return replace(self, base=self.values.high if self.gap.is_ratio else self.values.low)

    def other_mean(self, figure: Floats) -> Floats:
        """The second group's mean. Where the gap has no sign, it lies towards the middle of the range."""
        if self.gap.is_ratio:
            return self.base * figure
        above = self.gap.baseline or self.values.scaled(self.base) <= 0.5
        return self.base + figure if above else self.base - figure

    def why_impossible(self, value: float) -> str | None:
        if -1e-9 <= self.values.scaled(self.other_mean(np.array(value))) <= 1 + 1e-9:
            return None
        return "puts a group's mean outside its range; give another --base"

    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        schema = Schema.model_validate({"fields": _FIELDS})
        evidence = self._simulated_rule().evidence(replace(context, schema=schema))
        half, nowhere = np.floor(traffic.n / 2), np.zeros(len(traffic.n), bool)
        for name, size, mean in (
            ("other", half, self.other_mean(traffic.value)),
            ("base", traffic.n - half, np.full(len(half), self.base)),
        ):
            is_control = name == "base" and self.gap.baseline
            series = np.full(len(size), -1) if is_control else traffic.run
            for n, x in two_point_counts(size, mean, self.values, self.sd, draw):
                x = np.clip(self.values.unscaled(x), *self.values)
                frame = pa.table({"x": x, "g": [name] * len(n), "run": traffic.run.astype(str)})
                evidence.fold(Rows(frame, series, traffic.time, traffic.tick, n, nowhere, nowhere))
        return evidence

    def _simulated_rule(self) -> Gap:
        """A gap with the user's limit, over the simulated fields, with a slice for each run."""
        gap = self.gap
        groups = {"baseline": "base"} if gap.baseline else {"groups": ["base", "other"] * bool(gap.groups)}
        # Sums are folded as counts, which is exact for values at the ends of their range.
        of = {"sum": "x", "total": "1"} if self.sd is None else "x"
        keys = {"name": "plan", "source": "plan", "by": "run", "max_slices": 10_000, "range": self.values}
        rule = Gap.model_validate(keys | {"gap": {"of": of, "across": "g", "as": gap.as_, **groups}})
        copied = {key: getattr(self.rule, key) for key in _COPIED_KEYS}
        return rule.model_copy(update=copied | INDEPENDENT_EVENTS)


def two_groups(
    rule: Bounded, gap: GapOf, scale: Scale, rate: bool, schema: Schema, sd: float | None, base: float | None
) -> TwoGroups:
    """`rate` says that the values are 0 or 1."""
    limit, scale, signed = rule.limit, Scale(*scale), bool(gap.baseline)
    width = scale.high - scale.low
    if gap.is_ratio:
        figures = Scale(0, max(2, 2 * (limit.high or limit.low or 0)) if signed else 1)
    else:
        figures = Scale(-width if signed else 0, width)
    base = checked_base(scale.low + width / 2 if base is None else base, *scale)
    groups = "a baseline as large as the series," if gap is _BASELINE else "two groups of one size, one"
    assumes = f"{groups} with a mean of {base:g} (see --base)"
    if rate:
        sd = None
    elif not sd:
        assumes += f"; {WIDEST_SPREAD}"
    words = rule.measure(), rule.in_percent(schema), assumes
    return TwoGroups(rule, limit, figures, *words, sd=sd, gap=gap, values=scale, base=base)


def beside_baseline(
    rule: Compared, scale: Scale, rate: bool, schema: Schema, sd: float | None, base: float | None
) -> TwoGroups:
    """The model of `compared_with`: a control group as large as the series. A plan counts the series only."""
    return replace(two_groups(rule, _BASELINE, scale, rate, schema, sd, base), counted=2.0)
