"""`divergence`: how far a cheap proxy is, on average, from the truth that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pydantic

from rules.core.frame import Floats
from rules.kinds.mean import Mean
from rules.kinds.proxy_divergence.against_baseline import ComparedDivergence
from rules.kinds.proxy_divergence.diagnosis import Diagnoser
from rules.kinds.proxy_divergence.evidence import DivergenceEvidence, ProxyAndTruth
from rules.model.compared_constraint import Compared
from rules.model.constraint import Constraint, Limit
from rules.model.event_contributions import Contributions, IncidentRows, against_limit
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.interval_history import IntervalFigure, mean_bounds, mean_of
from rules.model.simulated_traffic import TrafficModel
from rules.sequential import mean_inputs
from rules.sequential.mean_traffic_model import OneMean
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Range, Schema
from rules.stats.numerics import isotonic


class DivergenceOf(Settings):
    proxy: Expression
    truth: Expression
    calibrate: int | None = pydantic.Field(None, ge=100, le=1_000_000)
    """First learn the map from proxy to truth from this many labels, then freeze it."""
    proxy_range: Range | None = None
    """The proxy's lowest and highest value, if it is no bool and its field declares none."""
    truth_range: Range | None = None
    """The same for the truth."""


class Divergence(Compared):
    kind = "divergence"

    divergence: DivergenceOf
    better: Literal["higher", "lower"] | None = None
    """Which way the truth is good. It only words the diagnosis. Default: as a `mean` of it is limited."""

    @property
    def limit(self) -> Limit:
        return Limit(None, None) if self.at_most is None else Limit(-self.at_most, self.at_most)

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("divergence", "proxy"), self.divergence.proxy
        yield ("divergence", "truth"), self.divergence.truth

    def can_pool(self) -> bool:
        return not (self.divergence.calibrate or self.compared_with)

    def figure(self) -> str:
        return f"divergence of {self.divergence.proxy} from {self.divergence.truth}"

    def is_rate(self, schema: Schema) -> bool:
        return mean_inputs.is_rate(self.divergence.truth, schema)

    def takes_weights(self) -> bool:
        return not self.divergence.calibrate

    def sides(self, schema: Schema) -> ProxyAndTruth:
        """Call it only if the truth has a range, which `problems` checks."""
        of = self.divergence
        proxy_scale = mean_inputs.scale_of(of.proxy, of.proxy_range, schema)
        truth_scale = mean_inputs.scale_of(of.truth, of.truth_range, schema)
        assert truth_scale is not None
        return ProxyAndTruth(of.proxy, of.truth, proxy_scale, truth_scale)

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        return self.tolerance_within(reading, *self.sides(schema).differences)

    def contributions(self, rows: IncidentRows) -> Contributions | None:
        """With `calibrate`, the map is learnt again from the earliest of these labels."""
        sides, calibrate = self.sides(rows.schema), self.divergence.calibrate
        raw, truth = rows.values(sides.proxy), np.clip(rows.values(sides.truth), *sides.truth_scale)
        if calibrate:
            if not len(first := np.flatnonzero(np.isfinite(raw + truth))[:calibrate]):
                return None
            proxy = np.where(np.isnan(raw), np.nan, np.interp(raw, *isotonic(raw[first], truth[first])))
        else:
            proxy = sides.rescaled(raw)
        percent = self.in_percent(rows.schema)
        return against_limit(self.on_its_own(rows), proxy - truth, self.figure(), percent)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        for key in ("at_least", "equals", "tolerance"):
            if getattr(self, key) is not None:
                message = "a divergence takes only `at_most`, which bounds its size on both sides"
                yield Problem((key,), message)
                return
        if self.at_most is not None and self.at_most < 0:
            message = "`at_most` bounds the size of the difference, so it cannot be negative"
            yield Problem(("at_most",), message)
            return
        yield from super().problems(schema)
        if self.compared_with and self.divergence.calibrate:
            message = "`calibrate` already compares later labels with the first ones; keep one of the two"
            yield Problem(("compared_with",), message)
        if not self.well_typed(schema):
            return
        of = self.divergence
        if not of.calibrate and not mean_inputs.scale_of(of.proxy, of.proxy_range, schema):
            message = (
                "the proxy needs a `range` on its field, `proxy_range`, or `calibrate` to learn its scale"
            )
            yield Problem(("divergence", "proxy"), message)
        if truth := mean_inputs.scale_of(of.truth, of.truth_range, schema):
            yield from self.limit_problems(0, truth.high - truth.low)
        else:
            yield Problem(("divergence", "truth"), "the truth needs a `range` on its field, or `truth_range`")

    def beside(self, others: Sequence[Constraint]) -> Self:
        """Fill in `better`, if the mean of the truth is limited on one side only."""
        truth = str(self.divergence.truth)
        means = [rule for rule in others if isinstance(rule, Mean) and str(rule.mean) == truth]
        sides = {side for rule in means if rule.source == self.source for side in rule.limit.sides}
        if self.better or len(sides) != 1:
            return self
        return self.model_copy(update={"better": "lower" if sides == {1} else "higher"})

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        differences = self.sides(schema).differences
        sd = sd or 0.3 * differences.high
        assumes = f"differences with a standard deviation of {sd:g} (see --sd)"
        if self.divergence.calibrate:
            assumes += ", and a calibration without error"
        if self.compared_with:
            from rules.kinds.gap.simulated_traffic import beside_baseline

            model = beside_baseline(self, differences, False, schema, sd, None)
            return replace(model, assumes=f"{assumes}, in a baseline as large as the series")
        return OneMean(self, self.limit, differences, self.measure(), self.in_percent(schema), assumes, sd=sd)

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        if self.divergence.calibrate:
            return super().interval_figure(schema)
        sides = self.sides(schema)

        def difference(rows: Rows) -> Floats:
            truth = np.clip(rows.values(sides.truth), *sides.truth_scale)
            return sides.rescaled(rows.values(sides.proxy)) - truth

        return mean_of(difference)._replace(bounds=partial(mean_bounds, *sides.differences))

    def evidence(self, context: Context) -> Evidence:
        of, sides = self.divergence, self.sides(context.schema)
        if self.compared_with:
            return ComparedDivergence(self, context, sides)
        scaled = sides.proxy_scale != sides.truth_scale
        mapped = "calibrated " if of.calibrate else "scaled " if scaled else ""
        better = {"higher": 1, "lower": -1, None: 0}[self.better]
        diagnoser = Diagnoser(f"{mapped}{of.proxy}", str(of.truth), self.in_percent(context.schema), better)
        return DivergenceEvidence(self, context, sides, diagnoser, of.calibrate)
