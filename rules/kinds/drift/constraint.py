"""`drift`: a limit on the distance between each field's distribution and that of a baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

import pydantic

from rules.core.quantities import show_duration
from rules.kinds.drift import values_that_rose_most
from rules.kinds.drift.evidence import DriftEvidence
from rules.model.bounded_constraint import Bounded
from rules.model.compared_constraint import Ago, Compared, ComparedWith
from rules.model.constraint import Constraint
from rules.model.event_contributions import Contributions, IncidentRows
from rules.model.evidence import Context, Evidence, Reading
from rules.model.simulated_traffic import TrafficModel
from rules.model.slice_numbering import Facets
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Names, Problem
from rules.spec.source_schema import Field, Schema, field_problems
from rules.state.constraint_digest import identity

FIELD = "field"
MOST_FIELDS = 200


class Drift(Compared):
    kind = "drift"

    drift: Literal["all"] | Names
    """The fields whose distributions must stay near the baseline's, or `all` of the events' fields."""
    compared_with: ComparedWith = "reference"
    """The baseline: `reference`, `previous_version` or `{ago: 7d}`."""
    max_slices: int = pydantic.Field(100, gt=0, le=1000)
    """The most versions and values of `by`, each with all the fields. Further ones are not judged."""

    _units: frozenset[str | None] = frozenset()

    def beside(self, others: Sequence[Constraint]) -> Self:
        rule = self.model_copy()
        rule._units = frozenset(
            one.unit for one in others if isinstance(one, Bounded) and one.source == self.source
        )
        return rule

    def declared(self, schema: Schema) -> dict[str, Field]:
        """The declarations of the watched fields.

        A field that any constraint of the source uses as its `unit` defaults to `keep: false`, as it does in
        the kept events, so that its values are not shown.
        """
        fields = {name: schema.all_fields[name] for name in self.fields(schema)}
        hidden = (name for name, field in fields.items() if name in self._units and field.keep is None)
        return fields | {name: fields[name].model_copy(update={"keep": False}) for name in hidden}

    def fields(self, schema: Schema) -> tuple[str, ...]:
        """`all` leaves out the fields that split the events, and those that are read from metrics."""
        if self.drift != "all":
            return self.drift
        left_out = {*self.slice_fields(schema), *schema.metrics}
        return tuple(name for name in schema.event_fields if name not in left_out)

    def facets(self, schema: Schema) -> Facets:
        return Facets(FIELD, self.fields(schema))

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        return iter(())

    def columns(self, schema: Schema) -> frozenset[str]:
        return super().columns(schema).union(self.fields(schema))

    def can_do_without(self, fields: frozenset[str], schema: Schema) -> bool:
        """Fields are judged separately, so the reference need only have one of the watched fields."""
        return fields.isdisjoint(super().columns(schema)) and not fields.issuperset(self.fields(schema))

    def identity(self, schema: Schema) -> str:
        fields = self.declared(schema)
        return identity(self, (), fields, (super().identity(schema), *fields), None)

    def figure(self) -> str:
        return "distance"

    def measure(self) -> str:
        if isinstance(self.compared_with, Ago):
            return f"{self.figure()} from the distribution {show_duration(self.compared_with.ago)} earlier"
        return f"{self.figure()} from the {'reference' if self.uses_reference else 'previous version'}"

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        return self.limit.headroom(reading.estimate if reading else None, 0, 1)

    def contributions(self, rows: IncidentRows) -> Contributions | None:
        return values_that_rose_most.contributions(rows, rows.incident.slice[FIELD])

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        yield from self.limit_problems(0, 1)
        for key in ("at_least", "equals"):
            if getattr(self, key) is not None:
                yield Problem((key,), "a distance takes only `at_most`")
        if self.unit:
            yield Problem(("unit",), "`drift` takes no `unit`; its burst allowance covers repeated events")
        if FIELD in self.slice_fields(schema):
            message = f"each field is a slice named `{FIELD}`, so `by` and `version` cannot use that name"
            yield Problem(("drift",), message)
        if self.needs_truth(schema):
            yield Problem(("drift",), "`drift` reads events and not labels, also in `where` and `by`")
        if not 0 < len(self.fields(schema)) <= MOST_FIELDS:
            message = f"`drift` takes 1 to {MOST_FIELDS} fields, and this has {len(self.fields(schema))}"
            yield Problem(("drift",), message)
        for index, name in enumerate(() if self.drift == "all" else self.drift):
            yield from self._field_problems(index, name, schema)

    def _field_problems(self, index: int, name: str, schema: Schema) -> Iterator[Problem]:
        path = ("drift", index)
        if name in schema.truth_fields:
            yield Problem(path, f"{name!r} is a label; give a `mean` or a `quantile` of it `compared_with`")
        elif name in schema.metrics:
            yield Problem(path, f"{name!r} is read from metrics, whose rows are not single events")
        elif name in self.slice_fields(schema):
            yield Problem(path, f"{name!r} splits the events, so each slice has only one value of it")
        elif name in self.drift[:index]:
            yield Problem(path, f"{name!r} is listed twice")
        else:
            yield from field_problems(path, name, schema.event_fields)

    def assumptions(self) -> Iterator[str]:
        yield from super().assumptions()
        yield "The distance is Kolmogorov-Smirnov's for a number, or else total variation."
        yield "Missing values count as one more value."

    def traffic_model(self, schema: Schema, sd: float | None, base: float | None) -> TrafficModel:
        from rules.kinds.drift.simulated_traffic import one_share  # it imports this module

        return one_share(self, schema, base)

    def evidence(self, context: Context) -> Evidence:
        return DriftEvidence(self, context)
