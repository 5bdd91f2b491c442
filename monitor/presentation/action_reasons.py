"""The reasons, for the audit log and notices, why guardband killed, asked for approval or waited."""

from collections.abc import Sequence

from monitor.presentation.phrases import counted
from rules.core.quantities import show_time
from rules.model.statuses_and_incidents import Incident

# Why a kill needs approval, although its switch is `automatic`.
IN_OVERFLOW = "the proof is in the overflow, which mixes many slices"
UNKNOWN_SLICE = "its events do not say which version or slice they are of"

# Why a request for approval is withdrawn.
INCIDENTS_CLOSED = "its incidents have closed"
EDITED = "an edit has changed what its incidents ask for"
LAST_INCIDENT_RESOLVED = "its last incident was {resolved_by}"


def for_kill(incident: Incident, doubts: Sequence[str] = ()) -> str:
    """The reason for a kill, followed by any reasons why it needs approval."""
    violation = f"{incident.name} is violated (incident {incident.key})"
    return f"{violation}, but {'; '.join(doubts)}" if doubts else violation


def doubts_in(reason: str) -> list[str]:
    """The doubts that `for_kill` wrote into a reason, which is the only place where they are stored."""
    return [doubt for doubt in reason.partition(", but ")[2].split("; ") if doubt]


def too_few_versions(left: int, least: int) -> str:
    return f"the kill would leave {counted(left, 'live version')}, and `keep_serving` is {least}"


def new_enforcers(receivers: Sequence[str]) -> str:
    return f"{', '.join(receivers)} now enforces it too"


def cooldown(receiver: str, ends: float) -> str:
    return f"{receiver} cannot be asked to retrain before {show_time(ends)}"
