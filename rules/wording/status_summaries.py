"""The sentences of a status's `summary` that do not depend on the kind: why a series has its verdict."""

from rules.core.quantities import show_duration, show_number, show_time
from rules.model.constraint import Constraint
from rules.model.status_details import BurstDetails
from rules.model.statuses_and_incidents import Status
from rules.spec.source_schema import Schema

EMPTY_WINDOW = "No usable event lies within the window."
FEW_UNITS = (
    "Over all events this is beyond the limit. But the excess lies in repeated events of some "
    "units, and in too few units to prove a violation."
)


def no_series(rule: Constraint, schema: Schema, quiet_for: float | None) -> str:
    """`quiet_for` is None if the constraint has had no series yet."""
    matched = " have matched `where`" if rule.where else ""
    when = "yet" if quiet_for is None else f"in the last {show_duration(quiet_for)}"
    return f"No {_awaited(rule, schema)}{matched} {when}."


def nothing_usable(quiet_for: float | None) -> str:
    """`quiet_for` is None if the series has had no usable row yet."""
    return "Nothing usable yet." if quiet_for is None else f"Nothing usable for {show_duration(quiet_for)}."


def overflow(rule: Constraint) -> str:
    return f"Every slice past the first {rule.max_slices:,}; raise `max_slices`."


def tolerated_burst(burst: BurstDetails) -> str:
    return (
        f"A burst: the last {burst['n']:,} events hold {burst['excess']:,} more bad ones than the limit "
        "allows. This series has bursts when it is healthy too, so a violation needs more than "
        f"{burst['allowance']:,}."
    )


def without_reference(rule: Constraint, schema: Schema, lacking: list[str], overdue: bool) -> str:
    """Why a constraint does not have its reference yet. `lacking` are needed fields that were not stored."""
    name = schema.reference_name
    if lacking:
        return (
            f"Nothing is judged, since {name} was stored without {', '.join(lacking)}. "
            "Use a reference that has every field, or leave the field out."
        )
    if not (schema.reference and schema.reference.period(schema.timezone)):
        return f"Nothing is judged, since {name} has not been read."
    if overdue:
        return f"Nothing is judged, since {name} holds no {_awaited(rule, schema)}."
    return f"Collecting {name}. Only later events are judged."


def not_rebuilt(obstacle: str, some_count: bool) -> str:
    events = "Some events" if some_count else "Events"
    return f"{events} from before the constraint was edited do not count, because {obstacle}."


def understated_total(until: float) -> str:
    return f"The total may be higher, so it cannot hold before {show_time(until)}."


def hidden_violation(truth: Status, proxy: Status) -> str:
    return (
        f"The proxy hides a violation: {proxy.name} holds{_figure(proxy)} "
        f"while {truth.name} is violated{_figure(truth)}."
    )


def _figure(status: Status) -> str:
    limit = status.limit.show(status.percent)
    figure = "" if status.estimate is None else f" at {show_number(status.estimate, status.percent)}"
    return f"{figure} ({limit})" if limit else figure


def _awaited(rule: Constraint, schema: Schema) -> str:
    return "labelled events" if rule.needs_truth(schema) else "events"
