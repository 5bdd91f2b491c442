"""A silence: a period in which some notices are muted."""

from dataclasses import dataclass
from typing import Any

from monitor.model.slice_matching import within
from rules.model.statuses_and_incidents import json_time
from rules.state.records import RecordFormat


@dataclass(frozen=True)
class Silence:
    """Mutes notices. It stops neither a kill nor retraining."""

    id: str
    constraint: str | None
    slice: dict[str, str]
    until: float
    who: str
    reason: str

    def covers(self, constraint: str, slice: dict[str, str], now: float) -> bool:
        return now < self.until and self.constraint in (None, constraint) and within(slice, self.slice)

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"until": json_time(self.until)}


SILENCE = RecordFormat(
    "silence",
    Silence,
    {
        "id": "id",
        "constraint": "constraint",
        "slice": "slice",
        "until": "until",
        "who": "who",
        "reason": "reason",
    },
    marked=False,  # Old replicas read it during a rolling upgrade.
)
