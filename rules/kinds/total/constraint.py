"""`total`: a budget over the window, with the time at which it will run out."""

from collections.abc import Iterator

from rules.kinds.total.evidence import TotalEvidence, usable_amounts
from rules.model.constraint import Limited
from rules.model.event_contributions import Contributions, IncidentRows
from rules.model.evidence import Context, Evidence
from rules.model.inequalities_for_advise import ONE, AdviceEvents, Inequality, LinearLimits, NotLinear
from rules.model.interval_history import IntervalFigure, total_of
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem
from rules.spec.source_schema import Schema


class Total(Limited):
    kind = "total"

    total: Expression
    """What each event spends. A negative amount is a refund."""

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("total",), self.total

    def measure(self) -> str:
        return f"total of {self.total}"

    def contributions(self, rows: IncidentRows) -> Contributions:
        amounts, opened = usable_amounts(rows.values(self.total)), rows.incident.opened_at
        return Contributions(
            amounts,
            (amounts > 0) & (rows.side > 0),
            rows.side,
            f"mean of {self.total}",
            self.total.type(rows.schema.all_fields) == "bool",
            since=None if opened is None else opened - self.reach(rows.schema),
            cumulative=True,
        )

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        for name in sorted(name for name in self.total.names if schema.metrics.get(name) == "gauge"):
            yield Problem(
                ("total",),
                f"{name!r} is a gauge: a sum of its readings depends on how often it is read; "
                "use a counter, or `value`",
            )

    def why_no_automatic_kill(self) -> str | None:
        if self.limit.low is None:
            return None
        return "a feed that has died looks like too low a total; use `mode: approval`"

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        if schema.timed and self.limit.low is not None:
            raise NotLinear("a floor on a total is judged on each whole window in turn")
        if schema.timed and events.duration >= self.reach(schema):
            raise NotLinear(
                "the events cover more than its window; give one window's worth, or limit a `mean`"
            )
        totals, sides = events.sums([self.total]).numerators, self.limit.sides.items()
        return LinearLimits(
            [Inequality({total: 1.0}, ONE, side, end) for total in totals for side, end in sides]
        )

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        return total_of(lambda rows: usable_amounts(rows.values(self.total)))

    def evidence(self, context: Context) -> Evidence:
        return TotalEvidence(self, self.total, context)
