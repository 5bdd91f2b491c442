"""`mean`: a rate, the mean of a number with a range, or rows that are already counted."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rules.core.frame import Floats, Frame, Ints
from rules.model.bounded_constraint import Bounded
from rules.model.compared_constraint import Compared
from rules.model.event_contributions import Contributions, IncidentRows, against_limit
from rules.model.evidence import Context, Evidence, Folded, Reading, Rows
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits
from rules.model.interval_history import IntervalFigure
from rules.model.simulated_traffic import TrafficModel
from rules.sequential import mean_inputs
from rules.sequential.baselines.compared_mean import ComparedMean
from rules.sequential.mean_evidence import MeanTest
from rules.sequential.mean_inputs import Averaged, MeanInputs, Measured
from rules.sequential.mean_over_time import mean_figure
from rules.sequential.mean_traffic_model import OneMean
from rules.sequential.weighted_mean_evidence import WeightedMeanTest
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem
from rules.spec.source_schema import Range, Schema
from rules.stats.unit_interval_scale import Scale
from rules.wording.evidence_notes import WIDEST_SPREAD


class Averaging(Compared):
    """What `mean` and `metric` share."""

    measures = (*Compared.measures, "range")

    range: Range | None = None
    """The lowest and highest value, if it is no rate and its field declares none."""

    @property
    def of(self) -> Measured:
        """What is averaged, as the kind's own key declares it."""
        measured: Measured = getattr(self, self.kind)
        return measured

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        return mean_inputs.expressions_of(self.of, (self.kind,))

    def can_pool(self) -> bool:
        return not self.compared_with

    def is_rate(self, schema: Schema) -> bool:
        return mean_inputs.is_rate(self.of, schema)

    def scale(self, schema: Schema) -> Scale:
        return mean_inputs.scale_of(self.of, self.range, schema) or Scale()

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        return self.tolerance_within(reading, *self.scale(schema))

    def row_sizes(self, frame: Frame, schema: Schema) -> Floats | None:
        return mean_inputs.row_sizes(self.of, frame, schema)

    def contributions(self, rows: IncidentRows) -> Contributions:
        schema, figure = rows.schema, mean_inputs.row_figure(self.of)
        value = mean_inputs.row_means(self.of, self.scale(schema), rows)
        size = self.row_sizes(rows.frame, schema)
        found = against_limit(self.on_its_own(rows), value, figure, self.in_percent(schema), size)
        # The limit does not apply to the rows' mean where that is another figure, as it is for F1 or RMSE.
        return found if figure == self.figure() else found._replace(allowed=None)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if self.well_typed(schema):
            yield from list(self.range_problems(schema)) or self.difference_problems(*self.scale(schema))

    def range_problems(self, schema: Schema) -> Iterator[Problem]:
        return mean_inputs.range_problems(self.of, self.range, schema, (self.kind,))

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        if self.compared_with:
            from rules.kinds.gap.simulated_traffic import beside_baseline

            return beside_baseline(self, self.scale(schema), self.is_rate(schema), schema, sd, base)
        model = OneMean(self, self.limit, Scale(*self.scale(schema)), self.measure(), self.in_percent(schema))
        if self.is_rate(schema):
            return replace(model, rate=True)
        return replace(model, sd=sd, assumes="" if sd else WIDEST_SPREAD)

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        """The chart shows each interval's own figure, and not a difference, even with `compared_with`."""
        return mean_figure(self.of, self.range, schema)


class Mean(Averaging):
    kind = "mean"

    mean: Averaged
    """An expression, `{count, total}` or `{sum, total}`."""

    def figure(self) -> str:
        return f"mean of {self.mean}"

    def takes_weights(self) -> bool:
        return isinstance(self.mean, Expression)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        self.refuse_advice_if_compared()
        sums = events.sums([expression for _, expression in self.expressions()])
        return LinearLimits(sums.limit_means(self.limit.sides))

    def evidence(self, context: Context) -> Evidence:
        of, scale = self.mean, self.scale(context.schema)
        if self.compared_with:
            return ComparedMean(self, context, of, scale, self.figure())
        if not self.weighted(context.schema):
            return MeanEvidence(self, context, of, scale)
        assert isinstance(of, Expression)
        binary = self.is_rate(context.schema)
        return WeightedMeanTest(self, context, binary, scale, lambda rows: scale.scaled(rows.values(of)))


class MeanEvidence(MeanTest):
    """The test of a mean against a fixed limit."""

    def __init__(self, constraint: Bounded, context: Context, of: Measured, scale: Scale) -> None:
        self._inputs = inputs = MeanInputs(of, scale, context)
        super().__init__(
            constraint, context, inputs.binary, scale, inputs.layout.width if inputs.layout else 0
        )
        self.layout = inputs.layout

    def fold(self, rows: Rows) -> Folded:
        points, units_of, x = self._inputs.points(rows, rows.series)
        counted = self.enter(points, units_of, self._inputs.summed(units_of))
        return Folded(~np.isnan(x), self.offending(x) & self._inputs.counts(rows), self.excess(counted))

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self._inputs.forget(accumulators)

    def components(self) -> dict[str, object]:
        return super().components() | self._inputs.components()
