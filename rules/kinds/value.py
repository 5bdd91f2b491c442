"""`value`: the latest reading of a gauge."""

from collections.abc import Iterator

import numpy as np
import pydantic

from rules.core.frame import Floats
from rules.core.quantities import Duration, show_number
from rules.deterministic.latest_reading import BAD, GOOD, LatestReading
from rules.deterministic.ordered_readings import known
from rules.deterministic.reading_array_operations import beyond
from rules.model.constraint import Limited
from rules.model.evidence import Context, Evidence, Reading
from rules.model.interval_history import IntervalFigure, mean_of
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem
from rules.spec.source_schema import Schema


class Value(Limited):
    kind = "value"
    sparse = True
    charted_by_step = True

    value: Expression
    """The reading. A row that lacks one of its fields is no reading."""
    for_: Duration | None = pydantic.Field(None, alias="for")
    """How long it must stay beyond its limit to open an incident, and within it to close one."""

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("value",), self.value

    def can_pool(self) -> bool:
        return not self.for_

    def measure(self) -> str:
        return f"value of {self.value}"

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        field = schema.all_fields.get(self.value.field or "")
        if field and field.range:
            yield from self.limit_problems(*field.range)

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        return mean_of(lambda rows: rows.values(self.value))

    def evidence(self, context: Context) -> Evidence:
        return ValueEvidence(self, context)


class ValueEvidence(LatestReading):
    def __init__(self, constraint: Value, context: Context) -> None:
        super().__init__(context, constraint.for_ or 0.0, [constraint.value])
        self._limit = constraint.limit

    def standing(self, values: Floats) -> Floats:
        """An infinite reading can violate a limit, and cannot satisfy one."""
        value = values[:, 0]
        return np.where(beyond(self._limit, value) != 0, BAD, np.where(np.isfinite(value), GOOD, np.nan))

    def describe(self, values: Floats) -> list[Reading]:
        readings = []
        for value, standing in zip(values[:, 0].tolist(), self.standing(values).tolist(), strict=True):
            if standing == BAD:
                summary = f"The reading is {show_number(value)}, and must be {self._limit.show()}."
                readings.append(Reading(1, False, known(value), details={"summary": summary}))
            else:
                readings.append(Reading(1, True, value, excess=0.0))
        return readings
