"""The message of an early warning: a figure is beyond its limit, though no violation is proved."""

from rules.model.constraint import Constraint
from rules.model.evidence import Context, EarlyCause, Excursion
from rules.model.statuses_and_incidents import show_slice

_WHY: dict[EarlyCause, str] = {
    "drift": "It does not usually stray this far.",
    "burst": "This burst is at least twice as large as any that it has shown when healthy.",
}


def early_warning(rule: Constraint, context: Context, found: Excursion) -> str:
    where = f" for {show_slice(values)}" if (values := context.slice_of(found.series)) else ""
    return (
        f"{rule.name} is beyond its limit{where}: {found.figure} over the last {found.n:,} events, "
        f"where the limit is {rule.limit.show(rule.in_percent(context.schema))}. {_WHY[found.cause]} "
        "This is an early warning, and no proof of a violation."
    )
