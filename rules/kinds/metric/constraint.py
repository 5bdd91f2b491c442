"""`metric`: accuracy, precision, recall, F1, the false positive rate, MAE, RMSE or the Brier score."""

import math
from collections.abc import Iterator
from dataclasses import replace

from rules.kinds.mean import Averaging
from rules.kinds.metric.evidence import MacroEvidence, MetricEvidence, WeightedMetric
from rules.kinds.metric.macro_average_per_interval import macro_figure
from rules.kinds.metric.unbounded_error import COMPARED_CAP, ComparedUnboundedError, UnboundedError
from rules.model.evidence import Context, Evidence
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits, NotLinear
from rules.model.interval_history import IntervalFigure
from rules.model.simulated_traffic import TrafficModel
from rules.sequential.baselines.compared_mean import ComparedMean
from rules.sequential.mean_inputs import unit_problems
from rules.sequential.named_metric import NamedMetric
from rules.spec.expressions import Expression
from rules.spec.settings_base import Problem
from rules.spec.source_schema import Range, Schema
from rules.stats.unit_interval_scale import Scale

_RATIOS = {
    "accuracy": ["{p} == {a}"],
    "precision": ["{p} * {a}", "{p} * 1"],
    "recall": ["{p} * {a}", "{a} * 1"],
    "f1": ["{p} * {a}", "({p} + {a}) / 2"],
    "false_positive_rate": ["{p} * (1 - {a})", "1 - {a}"],
}
"""For `advise`: each metric's numerator and optional denominator. `p` is predicted, and `a` is actual."""
_PLANNED_RANGE = 10  # `plan` takes an error with no range to be at most this many times its limit


class Metric(Averaging):
    kind = "metric"

    metric: NamedMetric
    range: Range | None = None
    """For `mae` and `rmse`: `[0, largest error]`. Without it they can be proved too high, but never hold."""

    def figure(self) -> str:
        return str(self.metric)

    def can_pool(self) -> bool:
        return super().can_pool() and not self.metric.average

    def takes_weights(self) -> bool:
        return bool(self.compared_with) or not self.metric.average

    def scale(self, schema: Schema) -> Scale:
        """An error with no range is given one that is a multiple of its limit."""
        declared = self.metric.scale(self.range, schema)
        times = COMPARED_CAP if self.compared_with else _PLANNED_RANGE
        return declared or self.metric.error_scale(times * (self.limit.high or 1))

    def identity(self, schema: Schema) -> str:
        """With no range, the limit sets the scale on which errors are kept."""
        if self.metric.scale(self.range, schema):
            return super().identity(schema)
        scaled = self.model_copy(update={"range": (-math.inf, self.limit.high)})
        return super(Metric, scaled).identity(schema)

    def range_problems(self, schema: Schema) -> Iterator[Problem]:
        yield from unit_problems(self.metric, self.unit)
        only_too_high = self.limit.low is None and (self.limit.high or 0) > 0
        can_be_capped = only_too_high and (self.compared_with or not self.weighted(schema))
        if self.metric.scale(self.range, schema) or not can_be_capped:
            yield from super().range_problems(schema)
        else:
            yield from self.metric.problems(self.range, schema, ("metric",))

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        model, metric = super().traffic_model(schema, sd, base), self.metric
        assumed = [model.assumes] if model.assumes else []
        if metric.average:
            assumed.append("classes of one size")
        elif metric.counts_only:
            assumed.append(f"that only the events that are {metric.counts_only} are counted")
        never_holds = "" if metric.scale(self.range, schema) else "without a `range`"
        return replace(model, assumes="; ".join(assumed), never_holds=never_holds)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        self.refuse_advice_if_compared()
        metric = self.metric
        types = {one.type(schema.all_fields) for one in (metric.predicted, metric.actual)}
        if metric.name not in _RATIOS or types != {"bool"} or metric.class_ is not None or metric.average:
            raise NotLinear("only a metric of two bools is a limit on sums of events")
        parts = (
            part.format(p=f"({metric.predicted})", a=f"({metric.actual})") for part in _RATIOS[metric.name]
        )
        return LinearLimits(events.sums(list(map(Expression, parts))).limit_means(self.limit.sides))

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        figure = super().interval_figure(schema)
        return macro_figure(figure, self.metric, schema) if self.metric.average else figure

    def evidence(self, context: Context) -> Evidence:
        metric, declared = self.metric, self.metric.scale(self.range, context.schema)
        if self.compared_with:
            compared = ComparedMean if declared else ComparedUnboundedError
            return compared(self, context, metric, self.scale(context.schema), self.figure())
        if not declared:
            return UnboundedError(self, context, metric)
        if self.weighted(context.schema):
            return WeightedMetric(self, context, metric, declared)
        return (MacroEvidence if metric.average else MetricEvidence)(self, context, metric, declared)
