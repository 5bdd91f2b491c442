"""Works out which of a source's kept events a constraint can be rebuilt from."""

from collections.abc import Mapping
from typing import NamedTuple

from monitor.engine.join.kept.fields import MAX_TEXT, Completeness, KeptFields, labelled_name
from monitor.presentation import kept_event_notes as notes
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
        return RebuildPlan(None, notes.KEEP_EVENTS_ZERO)
    needed = sorted(needed_fields(rule, fields))
    for name in needed:
        if name in fields.left_out:
            return RebuildPlan(None, notes.FIELD_LEFT_OUT.format(field=name))
        if name in fields.hashed & rule.columns(fields.source):
            return RebuildPlan(None, notes.FIELD_HASHED.format(field=name))

    def since(name: str) -> float:
        return kept[name]["since"] if name in kept and fields.continues(name, kept[name]["setting"]) else now

    labelled, feed = rule.needs_truth(fields.source), rule.narrowed(fields.source).feed
    if (start := since(f"@{labelled_name(feed)}" if labelled else "@events")) >= now:
        return RebuildPlan(None, notes.FEED_NOT_KEPT.format(feed="labels" if labelled else "events"))
    too_short = start > now - rule.reach(fields.source)
    obstacle = notes.FEED_KEPT_SINCE.format(time=show_time(start)) if too_short else ""
    for name in needed:
        if (first := since(name)) >= now:
            return RebuildPlan(None, notes.FIELD_NOT_KEPT.format(field=name))
        if first > start:
            start, obstacle = first, notes.FIELD_KEPT_SINCE.format(field=name, time=show_time(first))
        if (last := kept[name]["until"]) > start:
            start = last
            obstacle = notes.FIELD_TOO_LONG.format(field=name, length=MAX_TEXT, time=show_time(last))
    return RebuildPlan(start, obstacle)
