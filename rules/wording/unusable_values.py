"""Says what missing, unreadable and out-of-range values, and unanswered audits, do to a verdict."""

from rules.core.quantities import show_number
from rules.model.constraint import Constraint
from rules.model.status_details import Details
from rules.spec.source_schema import Schema
from rules.stats.sufficient_statistics import BEYOND, NULLS

LATEST_UNUSABLE = "The latest reading is unusable (NaN, infinite or unreadable), so this cannot hold."
LATEST_OUT_OF_RANGE = "The latest reading lies outside its field's range, so this cannot hold."


def unusable_in_window(count: float) -> str:
    return f"{count:,.0f} values are missing or unreadable, so this cannot hold."


def out_of_range_in_window(count: float) -> str:
    return f"{count:,.0f} values lie outside their field's range, so this cannot hold."


def unusable_details(counts: list[float], range_cause: str, audited: bool = False) -> Details:
    """The details of a reading with bounds, from the first columns of its series' sufficient statistics."""
    details: Details = {}
    if nulls := round(counts[NULLS]):
        details["unusable"] = nulls
        details["summary"] = (
            f"{nulls:,} audits have no usable answer. They count at their worst for `holds`, and at their "
            "best for `violated`."
            if audited
            else f"{nulls:,} missing or unreadable values count at their worst for `holds`."
        )
    if beyond := round(counts[BEYOND]):
        details["out_of_range"] = beyond
        details["summary"] = f"{beyond:,} {range_cause}, so this cannot hold."
    return details


def unanswered_details(answered: int, figure: float, unanswered: int, percent: bool) -> Details:
    """Says how many of a proof's audits are unanswered, since its figures count those at their best."""
    shown = show_number(figure, percent)
    summary = (
        f"Of these {answered + unanswered:,} audits, {answered:,} are answered, at {shown}. "
        f"The other {unanswered:,} are unanswered or unusable, and count at their best."
    )
    return {"answered": answered, "answered_estimate": figure, "unanswered": unanswered, "summary": summary}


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
