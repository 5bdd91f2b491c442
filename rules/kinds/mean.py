"""`mean`: a rate, the mean of a number with a range, or rows that are already counted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Frame, Ints
from rules.model.constraint import Bounded
from rules.model.contributions import Contributions, IncidentRows, against_limit
from rules.model.evidence import Context, Evidence, Folded, Reading, Rows
from rules.model.linear_limits import AdviceEvents, LinearLimits
from rules.model.traffic import TrafficModel
from rules.sequential import mean_inputs
from rules.sequential.mean_inputs import Averaged, MeanInputs, Path
from rules.sequential.mean_test import MeanTest
from rules.sequential.simulated_mean import WIDEST_SPREAD, OneMean
from rules.sequential.weighted_mean_test import WeightedMeanTest
from rules.spec.expressions import Expression
from rules.spec.schema import Range, Schema
from rules.spec.settings import Problem
from rules.stats.scale import Scale


class Mean(Bounded):
    kind = "mean"
    measures = (*Bounded.measures, "range")

    mean: Averaged
    """An expression, `{count, total}` or `{sum, total}`."""
    range: Range | None = None
    """The lowest and highest value, if it is no rate and its field declares none."""

    def expressions(self) -> Iterator[tuple[Path, Expression]]:
        return mean_inputs.expressions_of(self.mean, ("mean",))

    def can_pool(self) -> bool:
        return True

    def measure(self) -> str:
        return f"mean of {self.mean}"

    def is_rate(self, schema: Schema) -> bool:
        return mean_inputs.is_rate(self.mean, schema)

    def takes_weights(self) -> bool:
        return isinstance(self.mean, Expression)

    def scale(self, schema: Schema) -> Scale:
        return mean_inputs.scale_of(self.mean, self.range, schema) or Scale()

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        return self.limit.headroom(reading.estimate if reading else None, *self.scale(schema))

    def row_sizes(self, frame: Frame, schema: Schema) -> Floats | None:
        return mean_inputs.row_sizes(self.mean, frame, schema)

    def contributions(self, rows: IncidentRows) -> Contributions:
        schema = rows.schema
        value = mean_inputs.row_means(self.mean, self.scale(schema), rows)
        size = self.row_sizes(rows.frame, schema)
        return against_limit(rows, value, self.measure(), self.in_percent(schema), size)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if not self.well_typed(schema):
            return
        if unranged := list(mean_inputs.range_problems(self.mean, self.range, schema, ("mean",))):
            yield from unranged
        else:
            yield from self.limit_problems(*self.scale(schema))

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        model = OneMean(self, self.limit, self.scale(schema), self.measure(), self.in_percent(schema))
        if self.is_rate(schema):
            return replace(model, rate=True)
        return replace(model, sd=sd, assumes="" if sd else WIDEST_SPREAD)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        sums = events.sums([expression for _, expression in self.expressions()])
        return LinearLimits(sums.limit_means(self.limit.sides))

    def evidence(self, context: Context) -> Evidence:
        if not self.weighted(context.schema):
            return MeanEvidence(self, context)
        of, scale = self.mean, self.scale(context.schema)
        assert isinstance(of, Expression)
        binary = self.is_rate(context.schema)
        return WeightedMeanTest(self, context, binary, scale, lambda rows: scale.scaled(rows.values(of)))


class MeanEvidence(MeanTest):
    def __init__(self, constraint: Mean, context: Context) -> None:
        scale = constraint.scale(context.schema)
        self._averager = MeanInputs(constraint.mean, scale, context)
        super().__init__(constraint, context, self._averager.binary, scale)

    def fold(self, rows: Rows) -> Folded:
        points, units_of, x = self._averager.points(rows, rows.series)
        counted = self.record(points, units_of)
        return Folded(~np.isnan(x), self.offending(x), self.excess(counted))

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self._averager.forget(accumulators)

    def components(self) -> dict[str, object]:
        return super().components() | self._averager.components()
