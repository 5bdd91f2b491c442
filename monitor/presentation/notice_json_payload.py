"""The part of an incident notice that programs read, such as a retraining job."""

from collections.abc import Sequence
from typing import Any

import orjson

from rules.core.quantities import show_time
from rules.model.status_details import online_multiplier_of
from rules.model.statuses_and_incidents import Incident, json_time

MAX_LISTING = 24_000  # bytes of JSON for the list of incidents
MAX_DETAILS = 4000  # bytes of JSON


def incident_data(incidents: Sequence[Incident], now: float) -> dict[str, Any]:
    """The first (worst) incident in full, and a short entry for as many incidents as fit."""
    worst, listed, size = incidents[0].as_json(), [], 0
    for one in incidents:
        entry = {"key": one.key, "constraint": one.name, "slice": one.slice, "estimate": one.estimate}
        listed.append(entry | {"multiplier": online_multiplier_of(one.details)})
        if (size := size + _size(listed[-1])) > MAX_LISTING:
            break
    multipliers: dict[str, float] = {}
    for one in incidents:
        if (multiplier := online_multiplier_of(one.details)) is not None:
            multipliers[one.name] = max(multiplier, multipliers.get(one.name, 0.0))
    starts = [one.proof.since if one.proof else one.opened_at for one in incidents]
    copied = ("source", "estimate", "limit", "proof", "doubts", "examples", "actions", "causes")
    return {name: worst[name] for name in copied} | {
        "constraint": worst["name"],
        "since": json_time(min((start for start in starts if start is not None), default=None)),
        "until": show_time(now),
        "details": worst["details"] if _size(worst["details"]) <= MAX_DETAILS else {"cut": True},
        "multipliers": multipliers,
        "incidents": listed,
    }


def _size(value: Any) -> int:
    return len(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
