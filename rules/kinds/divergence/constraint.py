"""`divergence`: how far a cheap proxy is, on average, from the truth that it stands for."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pydantic

from rules.kinds.divergence.against_baseline import ComparedDivergence
from rules.kinds.divergence.diagnosis import Diagnoser
from rules.kinds.divergence.evidence import DivergenceEvidence, ProxyAndTruth
from rules.kinds.mean import Mean
from rules.model.comparison import Compared
from rules.model.constraint import Constraint, Limit
from rules.model.contributions import Contributions, IncidentRows, against_limit
from rules.model.evidence import Context, Evidence, Reading
from rules.model.interval_history import IntervalFigure, mean_bounds, mean_of
from rules.model.simulated_traffic import TrafficModel
from rules.sequential import mean_inputs
from rules.sequential.simulated_mean import OneMean
from rules.spec.expressions import Expression
from rules.spec.schema import Range, Schema
from rules.spec.settings import KeyPath, Problem, Settings
from rules.stats.numerics import isotonic
from rules.stats.unit_interval_scale import Scale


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

    def measure(self) -> str:
        return self.less_baseline(self.figure())

    def figure(self) -> str:
        return f"divergence of {self.divergence.proxy} from {self.divergence.truth}"

    def is_rate(self, schema: Schema) -> bool:
        return mean_inputs.is_rate(self.divergence.truth, schema)

    def takes_weights(self) -> bool:
        return not self.divergence.calibrate

    def scales(self, schema: Schema) -> tuple[Scale | None, Scale | None]:
        """The proxy's and the truth's."""
        of = self.divergence
        return (
            mean_inputs.scale_of(of.proxy, of.proxy_range, schema),
            mean_inputs.scale_of(of.truth, of.truth_range, schema),
        )

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        truth = self.scales(schema)[1]
        assert truth is not None
        width = truth.high - truth.low
        return self.tolerance_within(reading, -width, width)

    def contributions(self, rows: IncidentRows) -> Contributions | None:
        """With `calibrate`, the map is learnt again from the earliest of these labels."""
        of, (proxy_scale, truth_scale) = self.divergence, self.scales(rows.schema)
        assert truth_scale is not None
        raw, truth = rows.values(of.proxy), np.clip(rows.values(of.truth), *truth_scale)
        if of.calibrate:
            if not len(first := np.flatnonzero(np.isfinite(raw + truth))[: of.calibrate]):
                return None
            proxy = np.where(np.isnan(raw), np.nan, np.interp(raw, *isotonic(raw[first], truth[first])))
        else:
            assert proxy_scale is not None
            proxy = truth_scale.unscaled(proxy_scale.clipped(raw))
        return against_limit(
            self.on_its_own(rows), proxy - truth, self.figure(), self.in_percent(rows.schema)
        )

    def problems(self, schema: Schema) -> Iterator[Problem]:
        for key in ("at_least", "equals", "tolerance"):
            if getattr(self, key) is not None:
                yield Problem(
                    (key,), "a divergence takes only `at_most`, which bounds its size on both sides"
                )
                return
        if self.at_most is not None and self.at_most < 0:
            yield Problem(
                ("at_most",), "`at_most` bounds the size of the difference, so it cannot be negative"
            )
            return
        yield from super().problems(schema)
        if self.compared_with and self.divergence.calibrate:
            message = "`calibrate` already compares later labels with the first ones; keep one of the two"
            yield Problem(("compared_with",), message)
        if not self.well_typed(schema):
            return
        proxy, truth = self.scales(schema)
        if not proxy and not self.divergence.calibrate:
            message = (
                "the proxy needs a `range` on its field, `proxy_range`, or `calibrate` to learn its scale"
            )
            yield Problem(("divergence", "proxy"), message)
        if truth:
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
        truth = self.scales(schema)[1] or Scale()
        width = truth.high - truth.low
        sd = sd or 0.3 * width
        assumes = f"differences with a standard deviation of {sd:g} (see --sd)"
        if self.divergence.calibrate:
            assumes += ", and a calibration without error"
        differences = Scale(-width, width)
        if self.compared_with:
            from rules.kinds.gap.simulated_traffic import beside_baseline

            model = beside_baseline(self, differences, False, schema, sd, None)
            return replace(model, assumes=f"{assumes}, in a baseline as large as the series")
        return OneMean(self, self.limit, differences, self.measure(), self.in_percent(schema), assumes, sd=sd)

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        of, (proxy, truth) = self.divergence, self.scales(schema)
        if of.calibrate or proxy is None or truth is None:
            return super().interval_figure(schema)
        width = truth.high - truth.low
        return mean_of(
            lambda rows: (
                truth.unscaled(proxy.clipped(rows.values(of.proxy))) - np.clip(rows.values(of.truth), *truth)
            )
        )._replace(bounds=partial(mean_bounds, -width, width))

    def evidence(self, context: Context) -> Evidence:
        of, (proxy, truth) = self.divergence, self.scales(context.schema)
        assert truth is not None
        if self.compared_with:
            return ComparedDivergence(self, context, ProxyAndTruth(of.proxy, of.truth, proxy, truth))
        mapped = "calibrated " if of.calibrate else "scaled " if proxy != truth else ""
        better = {"higher": 1, "lower": -1, None: 0}[self.better]
        diagnoser = Diagnoser(f"{mapped}{of.proxy}", str(of.truth), self.in_percent(context.schema), better)
        return DivergenceEvidence(
            self, context, ProxyAndTruth(of.proxy, of.truth, proxy, truth), diagnoser, of.calibrate
        )
