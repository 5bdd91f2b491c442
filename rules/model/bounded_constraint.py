"""The keys and methods of the kinds that are proved by confidence bounds."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from rules.core.quantities import DAY, Budget, Duration, FalseAlarm, Rate, show_duration
from rules.model.constraint import Constraint, Limited
from rules.spec.settings_base import Problem
from rules.spec.source_schema import Schema, field_problems

if TYPE_CHECKING:
    from rules.model.simulated_traffic import TrafficModel


class Bounded(Limited):
    """A constraint that is proved by confidence bounds, within a budget of false alarms."""

    measures = (*Constraint.measures, "unit")

    false_alarm: FalseAlarm = Budget(0.01, 30 * DAY)
    """Covers all slices and both sides together."""
    min_span: Duration | None = None
    """The limit is on averages over at least this long, so a daily peak is no violation."""
    bursts: Literal["tolerate", "violate"] = "tolerate"
    """Whether a violation must go beyond the bursts that the series shows when it is healthy."""
    unit: str | None = None
    """A field, such as the user. Each of its values may add about one worst event an hour to a proof."""
    traffic: Rate | None = None
    """How many events, or labels, one slice counts, if not all of its source's. For `plan` and `check`."""

    @abstractmethod
    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> "TrafficModel":
        """Simulated traffic for `plan` and `check`. `sd` and `base` are the options of `plan`, if given."""

    def assumptions(self) -> Iterator[str]:
        if self.unit:
            yield (
                f"Each {self.unit} adds about one worst event an hour to a proof, independently of the "
                "others."
            )
        else:
            yield "The proof takes events to be independent given their means, which may drift."
        if self.bursts == "tolerate":
            yield (
                "A violation must also go well beyond the bursts that a series has shown on its healthy days."
            )
        else:
            yield "Any burst beyond the limit is a violation, however usual it is."
        if self.min_span:
            yield f"The limit is on averages over at least {show_duration(self.min_span)}."

    @property
    def slot_hold(self) -> float:
        return self.false_alarm.period

    @property
    def needs_history(self) -> bool:
        """Whether a proof may be an ordinary burst until the allowance has been learnt."""
        return self.bursts == "tolerate" and not self.unit and (self.min_span or 0) < DAY

    def longest_reach(self, schema: Schema) -> float:
        return self.window or max(365 * DAY, self.reach(schema))

    def takes_weights(self) -> bool:
        """Whether it has a method for labels that were drawn with unequal chances."""
        return False

    def weighted(self, schema: Schema) -> bool:
        """Whether it reads labels that were drawn with unequal chances."""
        truth = self.truth_settings(schema)
        return bool(truth and truth.weighted)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if self.unit:
            yield from field_problems(("unit",), self.unit, schema.event_fields)
        if self.min_span and self.min_span > 0.75 * self.reach(schema):
            yield Problem(
                ("min_span",),
                "`min_span` may be at most three quarters of `window`; raise `window`",
                depends_on=("window",),
            )
        if self.weighted(schema) and not self.takes_weights():
            yield Problem(
                (self.kind,),
                f"this `{self.kind}` has no method for labels drawn with unequal chances; "
                "use a plain `mean` or `divergence`, or a source with `sampling: random`",
            )
        for name in sorted(self.names()):
            if schema.metrics.get(name) == "gauge":
                yield Problem(
                    (self.kind,),
                    f"{name!r} is a gauge: a reading, not independent events, so it has no bounds. "
                    "Use `value` with `for`, or count the events with counters",
                )
