"""The explanation that users get when a constraint's values are out of range."""

from rules.model.constraint import Constraint
from rules.spec.schema import Schema


def out_of_range_cause(constraint: Constraint, schema: Schema, low: float, high: float) -> str:
    """The end of a sentence that starts with a count of events. It names only ranges that were declared.

    `low` and `high` are the ends of the range of the value that is averaged.
    """
    parts = {path[-1]: expression for path, expression in constraint.expressions()}
    causes = []
    if "count" in parts:
        causes.append(f"`count` ({parts['count']}) is above `total` ({parts['total']}) or below 0")
    elif "sum" in parts:
        causes.append(
            f"`sum` ({parts['sum']}) over `total` ({parts['total']}) lies outside [{low:g}, {high:g}]"
        )
    else:
        fields = schema.all_fields
        for expression in parts.values():
            declared = expression.field and fields[expression.field].range
            if expression.type(fields) != "bool" and (not declared or getattr(constraint, "range", None)):
                ends_shown = f" [{low:g}, {high:g}]" if len(parts) == 1 else ""
                causes.append(f"`{expression}` lies outside its declared range{ends_shown}")
    for name in sorted(constraint.names()):
        if ends := schema.all_fields[name].range:
            causes.append(f"`{name}` lies outside its declared range [{ends[0]:g}, {ends[1]:g}]")
    return f"events come from rows in which {', or '.join(dict.fromkeys(causes))}"
