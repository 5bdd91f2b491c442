"""A kill: a switch that is engaged, or awaits approval, for one slice."""

from dataclasses import dataclass
from typing import Any

from alerting.notice import digest
from rules.model.statuses_and_incidents import json_time
from rules.state.records import RecordFormat, as_tuple


@dataclass(frozen=True)
class Kill:
    """One slice of one switch that is engaged, or that waits for a person's approval."""

    key: str
    """The id of this kill, which stays the same from its request to its release."""
    switch: str
    slice: dict[str, str]
    engaged: bool
    since: float
    who: str
    reason: str
    incidents: tuple[str, ...] = ()
    """The open incidents that ask for it."""
    enforced: tuple[str, ...] = ()
    """The receivers that were asked to enforce it, and so must be sent its release."""

    @property
    def slice_key(self) -> str:
        return slice_key(self.switch, self.slice)

    def as_json(self) -> dict[str, Any]:
        return {
            "id": self.key,
            "switch": self.switch,
            "slice": self.slice,
            "state": "engaged" if self.engaged else "awaiting_approval",
            "since": json_time(self.since),
            "who": self.who,
            "reason": self.reason,
            "incidents": list(self.incidents),
        }


KILL = RecordFormat(
    "latch",
    Kill,
    {
        "key": "key",
        "switch": "switch",
        "slice": "slice",
        "engaged": "engaged",
        "since": "since",
        "who": "who",
        "reason": "reason",
        "incidents": as_tuple("incidents"),
        "enforced": as_tuple("enforced"),
    },
    marked=False,  # Old replicas read it during a rolling upgrade.
)


def slice_key(switch: str, slice: dict[str, str]) -> str:
    """Identifies one slice of one switch, which has at most one kill at a time."""
    return digest(switch, slice)
