"""Each kind with bounds as a simple model of its traffic, which can be fed to evidence in counts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rules.core.errors import InputError
from rules.core.frame import Floats, Ints
from rules.kinds.agreement.constraint import Agreement
from rules.kinds.divergence.constraint import Divergence
from rules.kinds.gap.constraint import Gap
from rules.kinds.mean import Mean
from rules.kinds.quantile.constraint import Quantile
from rules.model.constraint import Bounded, Limit
from rules.model.evidence import Context, Evidence, Folded, Rows
from rules.sequential import mean_inputs
from rules.sequential.mean_test import MeanTest, Scale
from rules.spec.schema import Schema
from rules.stats.sufficient_statistics import Points

# How many of so many events are hits at a chance: a random draw, or the expected number.
Draw = Callable[[Floats, Floats], Floats]

_INDEPENDENT = {"bursts": "violate"}  # simulated events have no bursts to learn
_WIDEST = "values as spread out as their range allows (see --sd)"


class Traffic(NamedTuple):
    """Lumps of events, each with the true value of the figure while it arrived."""

    run: Ints
    time: Floats
    tick: Floats
    n: Floats
    value: Floats


@dataclass(frozen=True)
class TrafficModel(ABC):
    rule: Bounded
    limit: Limit
    scale: Scale
    """The values that the figure can take."""
    figure: str
    percent: bool
    """Whether people read the figure as a percentage."""
    assumes: str = ""
    counted: float = 1.0
    """The share of events that end up in the count."""
    sd: float | None = None
    """Of single events; None for as much as the range allows, which is exact for a rate."""

    @abstractmethod
    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        """Evidence that has taken in the traffic, with a series for each run."""

    @abstractmethod
    def at_its_easiest(self) -> "TrafficModel":
        """With the least spread that the file allows."""

    @property
    def side(self) -> int:
        return next(iter(self.limit.sides))

    @property
    def best(self) -> float:
        """The value at which it is easiest to prove that it holds."""
        low, high = self.limit
        return self.scale.low if low is None else self.scale.high if high is None else (low + high) / 2

    def toward(self, odds: float) -> float:
        """The value whose odds, between the best and the worst value, are so many times the limit's."""
        worst = self.scale.high if self.side > 0 else self.scale.low
        x = (self.limit.sides[self.side] - self.best) / ((worst - self.best) or 1)
        return self.best + (worst - self.best) * x * odds / (1 - x + x * odds)


class _Recorded(MeanTest):
    def fold(self, rows: Rows) -> Folded:
        raise TypeError("a plan records points, and has no rows")


def _two_values(
    n: Floats, mean: Floats, scale: Scale, sd: float | None, draw: Draw
) -> Iterator[tuple[Floats, Floats]]:
    """Counts of two scaled values, placed so that mean and spread come out right."""
    mean = scale.inside(mean)
    widest = np.sqrt(mean * (1 - mean)) * (scale.high - scale.low)
    spread = 1.0 if sd is None else np.minimum(sd / np.maximum(widest, 1e-300), 1)
    highs, low = draw(n, mean), mean * (1 - spread)
    yield highs, low + spread
    yield n - highs, low


@dataclass(frozen=True)
class OneMean(TrafficModel):
    rate: bool = False
    """Its values are 0 or 1, so its spread follows from its mean."""

    def at_its_easiest(self) -> TrafficModel:
        return self if self.rate else replace(self, sd=0.0)

    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        keys = {"at_least": self.limit.low, "at_most": self.limit.high, "equals": None, "unit": None}
        evidence = _Recorded(
            self.rule.model_copy(update=keys | _INDEPENDENT), context, self.sd is None, self.scale
        )
        for n, x in _two_values(traffic.n, traffic.value, self.scale, self.sd, draw):
            evidence.record(Points(traffic.run, traffic.time, traffic.tick, n, x, np.zeros(len(n), bool)))
        return evidence


@dataclass(frozen=True)
class TwoGroups(TrafficModel):
    rule: Gap
    _: KW_ONLY
    values: Scale
    """The range of what is averaged."""
    base: float
    """The mean of the control, or of the group that the other is measured against."""

    @property
    def ratio(self) -> bool:
        return self.rule.gap.as_ == "ratio"

    @property
    def best(self) -> float:
        """Equal groups, unless the limit asks for a lead."""
        return float(self.ratio) if self.limit.excess(self.ratio) < 0 else super().best

    def at_its_easiest(self) -> TrafficModel:
        return replace(self, base=self.values[self.ratio]) if self.best == self.ratio else self

    def other(self, figure: Floats) -> Floats:
        """The second group's mean. Where the gap has no sign, it lies towards the middle of the range."""
        if self.ratio:
            return self.base * figure
        above = self.rule.gap.baseline or self.values.shrink(self.base) <= 0.5
        return self.base + figure if above else self.base - figure

    def has_room(self, figure: float) -> bool:
        return bool(-1e-9 <= self.values.shrink(self.other(np.array(figure))) <= 1 + 1e-9)

    def evidence(self, context: Context, traffic: Traffic, draw: Draw) -> Evidence:
        gap, signed = self.rule.gap, bool(self.rule.gap.baseline)
        groups = {"baseline": "base"} if signed else {"groups": ["base", "other"] * bool(gap.groups)}
        # Sums are folded as counts, which is exact for values at the ends of their range.
        of = {"sum": "x", "total": "1"} if self.sd is None else "x"
        keys = {"name": "plan", "source": "plan", "by": "run", "max_slices": 10_000, "range": self.values}
        rule = Gap.model_validate(keys | {"gap": {"of": of, "across": "g", "as": gap.as_, **groups}})
        same = ("at_least", "at_most", "equals", "tolerance", "false_alarm", "min_span")
        rule = rule.model_copy(update={key: getattr(self.rule, key) for key in same} | _INDEPENDENT)
        fields = {"x": "number", "g": "text", "run": "text"}
        evidence = rule.evidence(replace(context, schema=Schema.model_validate({"fields": fields})))
        half, nowhere = np.floor(traffic.n / 2), np.zeros(len(traffic.n), bool)
        for name, size, mean in (
            ("other", half, self.other(traffic.value)),
            ("base", traffic.n - half, np.full(len(half), self.base)),
        ):
            series = np.full(len(size), -1) if name == "base" and signed else traffic.run
            for n, x in _two_values(size, mean, self.values, self.sd, draw):
                x = np.clip(self.values.grow(x), *self.values)
                frame = pa.table({"x": x, "g": [name] * len(n), "run": traffic.run.astype(str)})
                evidence.fold(Rows(frame, series, traffic.time, traffic.tick, n, nowhere, nowhere))
        return evidence


def _within(option: str, value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise InputError(f"--{option} must lie from {low:g} to {high:g}")
    return value


def stand_in(
    rule: Bounded, schema: Schema, sd: float | None = None, base: float | None = None
) -> TrafficModel:
    """`sd` is the spread of single values; `base` a gap's usual mean, or an agreement's positive share."""
    if sd is not None and sd <= 0:
        raise InputError("--sd must be above 0")
    match rule:
        case Mean():
            return _mean(rule, schema, sd)
        case Quantile():
            return _quantile(rule)
        case Divergence():
            return _divergence(rule, schema, sd)
        case Agreement():
            return _agreement(rule, schema, base)
        case Gap():
            return _gap(rule, schema, sd, base)
    raise TypeError(f"`plan` has no model of a {rule.kind}")


def _mean(rule: Mean, schema: Schema, sd: float | None) -> TrafficModel:
    model = OneMean(rule, rule.limit, rule.scale(schema), rule.measure(), rule.in_percent(schema))
    if rule.is_rate(schema):
        return replace(model, rate=True)
    return replace(model, sd=sd, assumes="" if sd else _WIDEST)


def _quantile(rule: Quantile) -> TrafficModel:
    share = 1 - rule.quantile.q if rule.limit.high is not None else rule.quantile.q
    figure = f"share of {rule.quantile.of} beyond the limit"
    return OneMean(rule, Limit(None, share), Scale(), figure, percent=True, rate=True)


def _divergence(rule: Divergence, schema: Schema, sd: float | None) -> TrafficModel:
    truth = rule.scales(schema)[1] or Scale()
    width = truth.high - truth.low
    sd = sd or 0.3 * width
    assumes = f"differences with a standard deviation of {sd:g} (see --sd)"
    if rule.divergence.calibrate:
        assumes += ", and a calibration without error"
    figures = Scale(-width, width)
    return OneMean(rule, rule.limit, figures, rule.measure(), rule.in_percent(schema), assumes, sd=sd)


def _agreement(rule: Agreement, schema: Schema, base: float | None) -> TrafficModel:
    base = _within("base", 0.5 if base is None else base, 1e-6, 1 - 1e-6)
    if mean_inputs.is_rate(rule.agreement.truth, schema):
        # A label waits for its opposite, and is dropped when one like itself comes first.
        unlike = base * (1 - base)
        assumes, pairs = f"{base:.0%} positives (see --base)", unlike / (1 - unlike)
    else:
        assumes, pairs = "truths that seldom tie", 0.5
    return OneMean(rule, rule.limit, Scale(), rule.measure(), rule.in_percent(schema), assumes, counted=pairs)


def _gap(rule: Gap, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
    limit, scale, signed = rule.limit, rule.scale(schema), bool(rule.gap.baseline)
    width = scale.high - scale.low
    if rule.gap.as_ == "ratio":
        figures = Scale(0, max(2, 2 * (limit.high or limit.low or 0)) if signed else 1)
    else:
        figures = Scale(-width if signed else 0, width)
    base = _within("base", scale.low + width / 2 if base is None else base, *scale)
    assumes = f"two groups of one size, one with a mean of {base:g} (see --base)"
    if mean_inputs.is_rate(rule.gap.of, schema):
        sd = None
    elif not sd:
        assumes += f"; {_WIDEST}"
    percent = rule.in_percent(schema)
    return TwoGroups(rule, limit, figures, rule.measure(), percent, assumes, sd=sd, values=scale, base=base)
