"""Which of a source's kept events a constraint can be rebuilt from."""

from collections.abc import Mapping
from typing import NamedTuple

from monitor.engine.join.kept.fields import MAX_TEXT, Completeness, KeptFields, labelled_name
from rules.core.quantities import show_time
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint


class RebuildPlan(NamedTuple):
    since: float | None
    """The kept events after this time can be used. None if no kept event can."""
    obstacle: str = ""
    """A clause that says why none can be used, or why the older ones cannot."""


def needed_fields(rule: Constraint, fields: KeptFields) -> frozenset[str]:
    unit = rule.unit if isinstance(rule, Bounded) else None
    return rule.columns(fields.source).union(filter(None, [unit]))


def plan_rebuild(
    rule: Constraint, fields: KeptFields, kept: Mapping[str, Completeness], now: float
) -> RebuildPlan:
    """`fields` follows the edited file, and `kept` says what was kept before the edit."""
    if not fields.duration:
        return RebuildPlan(None, "its source has `keep_events: 0`")
    needed = sorted(needed_fields(rule, fields))
    for name in needed:
        if name in fields.left_out:
            return RebuildPlan(None, f"`{name}` has `keep: false`")
        if name in fields.hashed & rule.columns(fields.source):
            return RebuildPlan(
                None, f"`{name}` is a `unit`, which is kept only as a hash without `keep: true`"
            )

    def since(name: str) -> float:
        return kept[name]["since"] if name in kept and fields.continues(name, kept[name]["setting"]) else now

    labelled, feed = rule.needs_truth(fields.source), rule.narrowed(fields.source).feed
    if (start := since(f"@{labelled_name(feed)}" if labelled else "@events")) >= now:
        return RebuildPlan(
            None, f"no {'labels' if labelled else 'events'} were kept under the present settings"
        )
    short = start > now - rule.reach(fields.source)
    plan = RebuildPlan(start, f"the kept events reach back only to {show_time(start)}" if short else "")
    for name in needed:
        if (first := since(name)) >= now:
            return RebuildPlan(None, f"`{name}` was not kept")
        if first > start:
            plan = RebuildPlan(start := first, f"`{name}` has been kept only since {show_time(first)}")
        if (last := kept[name]["until"]) > start:
            left_out = f"values of `{name}` that have over {MAX_TEXT} characters are not kept"
            plan = RebuildPlan(
                start := last, f"{left_out} without `keep: true`, and one is from {show_time(last)}"
            )
    return plan
