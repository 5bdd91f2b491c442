"""`quantile`: a limit on a percentile, which is a limit on the rate of values beyond it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pydantic

from rules.core.frame import Floats, Frame, bucket_count, low_edge, numbers
from rules.core.quantities import Number, show_number
from rules.kinds.quantile.against_baseline import ComparedQuantile
from rules.kinds.quantile.evidence import QuantileEvidence, allowed_share, histogram_field, percentile
from rules.kinds.quantile.interval_history import binned, quantile_bounds, quantiles
from rules.model.compared_constraint import Compared
from rules.model.constraint import Limit
from rules.model.event_contributions import Contributions, IncidentRows, share_of_offenders
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits, NotLinear
from rules.model.interval_history import IntervalFigure, Terms
from rules.model.simulated_traffic import TrafficModel
from rules.sequential.mean_traffic_model import OneMean
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Schema
from rules.stats.unit_interval_scale import Scale


class QuantileOf(Settings):
    of: Expression
    """A number, or a histogram's field."""
    q: Number = pydantic.Field(gt=0, lt=1)
    """Which quantile: 0.99 or 99% for the p99."""


class Quantile(Compared):
    kind = "quantile"
    # What is counted is the values beyond the limit, so another limit is another measurement.
    measures = (*Compared.measures, "at_most", "at_least", "equals", "tolerance")

    quantile: QuantileOf

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("quantile", "of"), self.quantile.of

    def can_pool(self) -> bool:
        return not self.compared_with

    def takes_weights(self) -> bool:
        return bool(self.compared_with)

    def figure(self) -> str:
        return f"{percentile(self.quantile.q)} of {self.quantile.of}"

    def misread_histograms(self, schema: Schema) -> set[str]:
        elsewhere = {*self.by_names(), *(self.where.names if self.where else ())}
        return super().misread_histograms(schema) - ({self.quantile.of.field} - elsewhere)

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        allowed = min(allowed_share(self.quantile.q, side) for side in self.limit.sides)
        return Limit(None, allowed).headroom(reading.details.get("share_beyond") if reading else None, 0, 1)

    def row_sizes(self, frame: Frame, schema: Schema) -> Floats | None:
        field = histogram_field(self.quantile.of, schema)
        return numbers(frame, bucket_count(field)) if field else None

    def contributions(self, rows: IncidentRows) -> Contributions:
        of, side, end = self.quantile.of, rows.side, self.on_its_own(rows).end
        values, size = rows.values(of), self.row_sizes(rows.frame, rows.schema)
        if size is not None and side > 0:
            beyond = numbers(rows.frame, low_edge(str(of.field))) >= end
        else:
            beyond = side * values > side * end
        figure = f"share of {of} {'above' if side > 0 else 'below'} {show_number(end)}"
        allowed = allowed_share(self.quantile.q, side)
        return share_of_offenders(beyond, ~np.isnan(values), figure, allowed, size)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if not self.well_typed(schema):
            return
        of = self.quantile.of
        if of.type(schema.all_fields) == "bool":
            yield Problem(("quantile", "of"), f"`{of}` is true or false; use `mean` for its rate")
        elif of.field and (ends := schema.all_fields[of.field].range):
            yield from self.difference_problems(*ends)
        if counters := sorted(name for name in of.names if schema.metrics.get(name) == "counter"):
            yield Problem(("quantile", "of"), f"{counters[0]!r} is a counter; a quantile needs a histogram")
        if self.unit and histogram_field(of, schema):
            yield Problem(("unit",), "a histogram does not record which user gave a value; use `min_span`")

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        limit = Limit(None, allowed_share(self.quantile.q, max(self.limit.sides)))
        figure = f"share of {self.quantile.of} beyond the limit"
        assumes = "a baseline that is known exactly" if self.compared_with else ""
        return OneMean(self, limit, Scale(), figure, True, assumes, rate=True)

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        self.refuse_advice_if_compared()
        of, inequalities = self.quantile.of, []
        if histogram_field(of, schema):
            raise NotLinear("a histogram has no single events")
        for side, end in self.limit.sides.items():
            beyond = events.sums([Expression(f"({of}) {'>' if side > 0 else '<'} {end!r}")])
            inequalities += beyond.limit_means(Limit(None, allowed_share(self.quantile.q, side)).sides)
        return LinearLimits(inequalities, share=f"share of events whose {of} is not {self.limit.show()}")

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        of, q = self.quantile.of, self.quantile.q

        def terms(rows: Rows) -> Terms:
            values, size = rows.values(of), self.row_sizes(rows.frame, schema)
            if size is None:
                return binned(values, values, np.ones(len(values)))
            return binned(numbers(rows.frame, low_edge(str(of.field))), values, size)

        return IntervalFigure(
            terms, partial(quantiles, q), partial(quantile_bounds, q), enough_events=30 / min(q, 1 - q)
        )

    def evidence(self, context: Context) -> Evidence:
        test = ComparedQuantile if self.compared_with else QuantileEvidence
        return test(self, context, self.quantile.of, self.quantile.q)
