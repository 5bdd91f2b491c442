"""Builds an incident's timeline, and the figures of its series since it began."""

import math
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from typing import Any

from monitor.presentation.phrases import show_moment
from monitor.presentation.status_notes import JsonObject
from monitor.web.view_model import Figures, ViewModel
from rules.core.quantities import HOUR, MINUTE
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import Incident

# The order of entries that have the same time. A tick applies an edit before it judges.
_ORDER = ("began", "opened", "limit", "worse", "proved", "closed", "action", "notice")


def began(incident: Incident) -> float:
    """The time of the first event that counts towards the incident, as far as that is known."""
    if first := incident.details.get("first_at"):
        return datetime.fromisoformat(str(first)).timestamp()
    proof = incident.history[0].proof
    return (proof and proof.since) or incident.opened_at or 0


def recent_figures(view: ViewModel, incident: Incident, rule: Constraint) -> dict[str, Figures | None]:
    """The series' figures during the incident and in the last hour, keyed by the label to show.

    Empty if the constraint now measures something else, or its intervals have no figure.
    """
    now, label = view.now or 0, "Since it began" if incident.open else "While it lasted"
    whole = view.over(rule, incident.slice, began(incident), incident.closed_at or now)
    if rule.measure() != incident.measure or not whole or whole.estimate is None:
        return {}
    latest = view.over(rule, incident.slice, now - HOUR, now)
    # With very many series, one-minute intervals are kept for less than an hour. The figure then comes from
    # longer intervals and may start earlier, so its label gives the true start.
    start = latest.since if latest and latest.since and latest.since < now - HOUR - 2 * MINUTE else None
    return {label: whole, f"Since {show_moment(start, '%H:%M UTC')}" if start else "In the last hour": latest}


def timeline(view: ViewModel, incident: Incident) -> list[JsonObject]:
    """The incident's timeline in order. Each entry has a `kind` and a time `at`, in seconds or None."""
    done = view.timeline(incident.key)
    entries = [*_own_entries(view, incident)]
    entries += [one | {"at": datetime.fromisoformat(one["at"]).timestamp()} for one in done]
    return sorted(entries, key=place_in_timeline)


def place_in_timeline(entry: JsonObject) -> tuple[int, bool, float, int]:
    """An entry's sort key. Actions and notices are timed only to the second, so they go last within it."""
    at, kind = entry["at"] or 0, entry["kind"]
    return math.floor(at), kind in ("action", "notice"), at, _ORDER.index(kind)


def _own_entries(view: ViewModel, incident: Incident) -> Iterator[dict[str, Any]]:
    first, opened = incident.history[0], incident.opened_at
    if first.proof and first.proof.since and first.proof.since < (opened or 0):
        yield {"kind": "began", "at": first.proof.since}
    yield {"kind": "opened", "at": opened, "finding": first}
    for before, one in pairwise(incident.history):
        worse = one.limit.excess(one.estimate or 0) > one.limit.excess(before.estimate or 0)
        yield {"kind": "worse" if worse else "proved", "at": one.at, "finding": one}
    rule = view.config.constraint(incident.name)
    edits = view.limits(rule) if rule and rule.measure() == incident.measure else []
    for old, new in pairwise(edits):
        if (opened or 0) <= new.at <= (incident.closed_at or math.inf):
            yield {"kind": "limit", "at": new.at, "old": old.limit, "new": new.limit}
    if not incident.open:
        yield {"kind": "closed", "at": incident.closed_at}
