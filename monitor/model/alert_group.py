"""An alert group: what a receiver sees as one alert."""

from dataclasses import dataclass, field
from typing import Any

from rules.model.verdicts import HEALTH_ALERT, INCIDENT, HealthAlert, Incident
from rules.state.records import RecordFormat, Stored

NO_SOURCE = ""
"""The source of the groups that are about guardband's own receivers."""


@dataclass
class AlertGroup:
    """What people hear of as one matter: an incident, many that failed together, or a spell of trouble."""

    key: str
    source: str
    name: str
    """The constraint, or the receiver that is failing."""
    incidents: dict[str, Incident] = field(default_factory=dict)
    """Those still open, with their newest proof and what was done."""
    health_alert: HealthAlert | None = None
    held: list[str] = field(default_factory=list)
    """The incidents, or the trouble, that wait for their source to catch up."""
    worse: list[str] = field(default_factory=list)
    """The incidents whose newer proof waits for the same."""
    grouped: bool = False
    total: int = 0
    began: float = 0.0
    grew: float = 0.0
    told: dict[str, float] = field(default_factory=dict)
    """When each receiver last heard of it."""
    behind: list[str] = field(default_factory=list)
    """The receivers that have not heard of its latest change."""
    notices: int = 0

    def as_record(self) -> dict[str, Any]:
        return ALERT_GROUP.encode(self)

    @staticmethod
    def from_record(record: dict[str, Any]) -> "AlertGroup":
        return ALERT_GROUP.decode(record)


ALERT_GROUP = RecordFormat(
    "case",
    AlertGroup,
    {
        "key": "key",
        "source": "source",
        "name": "name",
        "incidents": Stored(
            "incidents",
            lambda by_key: list(map(INCIDENT.encode, by_key.values())),
            lambda records: {one.key: one for one in map(INCIDENT.decode, records)},
        ),
        "trouble": HEALTH_ALERT.nested("health_alert"),
        "held": "held",
        "worse": "worse",
        "grouped": "grouped",
        "total": "total",
        "began": "began",
        "grew": "grew",
        "told": "told",
        "behind": "behind",
        "notices": "notices",
    },
)
