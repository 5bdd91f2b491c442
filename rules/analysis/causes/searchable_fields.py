"""Decides, from the configuration alone, which fields a constraint's causes may name."""

from collections.abc import Sequence
from dataclasses import dataclass

from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.spec.source_schema import Field, Schema


@dataclass(frozen=True)
class Searchable:
    fields: dict[str, Field]
    """Empty if the constraint can have no causes."""
    units: tuple[str, ...]
    """The fields that constraints use as `unit`, such as a user id. They are never named as causes."""

    @staticmethod
    def of(rule: Constraint, schema: Schema, constraints: Sequence[Constraint]) -> "Searchable":
        """The fields to search, without the outcome, its declared proxies and the slice's own fields."""
        others = [other for other in (rule, *constraints) if other.source == rule.source]
        units = {other.unit for other in others if isinstance(other, Bounded) and other.unit}
        outcome = measured_fields(rule)
        stand_ins = (one for one in others if one.name == rule.proxy or _compares(one, outcome))
        skipped = outcome.union(
            *map(measured_fields, stand_ins), rule.slice_fields(schema), units, schema.metrics
        )
        skipped |= compared_fields(rule)
        if truth := schema.truth if rule.needs_truth(schema) else None:
            skipped |= {name for name in (truth.guided_by, truth.probability) if name}
        declared = {} if rule.sparse else schema.all_fields if truth else schema.event_fields
        fields = {name: field for name, field in declared.items() if name not in skipped}
        return Searchable(fields, tuple(sorted(units)))


def compared_fields(rule: Constraint) -> frozenset[str]:
    """The fields that a constraint reads outside `where`, such as those that name its groups."""
    return rule.model_copy(update={"where": None}).names()


def _compares(rule: Constraint, outcome: frozenset[str]) -> bool:
    """Whether one of its expressions reads just the outcome, as a `divergence` of a proxy from it does."""
    return any(expression.names == outcome for _, expression in rule.expressions())


def measured_fields(rule: Constraint) -> frozenset[str]:
    return frozenset[str]().union(*(expression.names for _, expression in rule.expressions()))
