"""An alert group: what a receiver sees as one alert."""

from dataclasses import astuple, dataclass, field

from rules.model.statuses_and_incidents import HEALTH_ALERT, HealthAlert
from rules.state.records import RecordFormat, Stored

NO_SOURCE = ""
"""Stands for the source in alerts that are about guardband itself, such as a failing receiver."""


@dataclass(frozen=True)
class VersionAlert:
    """One receiver's alert about one version. The groups of several constraints may share it."""

    key: str
    """The key of the first alert group that joined it."""
    began: float
    constraints: int = 1
    """How many constraints have joined it."""
    ended: int = 0
    """How many incidents were in the groups that have left it."""


@dataclass
class AlertGroup:
    """One incident, several incidents that opened together, or one health alert, and who was notified."""

    key: str
    source: str
    name: str
    """The name of the constraint, or of the failing receiver or included file. Otherwise it is empty."""
    members: list[str] = field(default_factory=list)
    """The keys of its incidents that are still open."""
    health_alert: HealthAlert | None = None
    held: list[str] = field(default_factory=list)
    """The keys of new incidents, or of the health alert, that wait for their source to catch up."""
    held_updates: list[str] = field(default_factory=list)
    """The keys of incidents whose worse proof waits for the source to catch up."""
    shared: bool = False
    """Whether further incidents may join it."""
    total: int = 0
    """How many incidents have joined it, including those that have closed."""
    created_at: float = 0.0
    changed_at: float = 0.0
    """When an incident last joined the group. For a failing receiver, when the alert was last updated."""
    notified_at: dict[str, float] = field(default_factory=dict)
    """When each receiver was last sent a notice about it."""
    outdated: list[str] = field(default_factory=list)
    """The receivers that have not been notified of its latest change."""
    notice_count: int = 0
    """A counter that gives each of the group's notices a distinct id."""
    version_alerts: dict[str, VersionAlert] = field(default_factory=dict)
    """The alert that the group belongs to at each receiver. Set only if its incidents share one version."""

    def alert_key(self, receiver: str) -> str:
        """The key of the alert in which this receiver is notified of the group."""
        return self.version_alerts[receiver].key if receiver in self.version_alerts else self.key

    def mark_outdated(self, *receivers: str) -> None:
        """Note that these receivers are due an update."""
        self.outdated = list(dict.fromkeys((*self.outdated, *receivers)))


ALERT_GROUP = RecordFormat(
    "case",
    AlertGroup,
    {
        "key": "key",
        "source": "source",
        "name": "name",
        "incidents": "members",
        "trouble": HEALTH_ALERT.nested("health_alert"),
        "held": "held",
        "worse": "held_updates",
        "grouped": "shared",
        "total": "total",
        "began": "created_at",
        "grew": "changed_at",
        "told": "notified_at",
        "behind": "outdated",
        "notices": "notice_count",
        "version_alerts": Stored(
            "version_alerts",
            lambda alerts: {receiver: astuple(alert) for receiver, alert in alerts.items()},
            lambda stored: {receiver: VersionAlert(*alert) for receiver, alert in stored.items()},
        ),
    },
)
