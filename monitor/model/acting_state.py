"""What decisions remember, and what they ask to be done."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from alerting.notice import Notice, digest
from monitor.policy.switch_history import SwitchHistory
from rules.model.verdicts import HEALTH_ALERT, INCIDENT, HealthAlert, Incident, json_time
from rules.state.records import RecordFormat, Stored, as_tuple

if TYPE_CHECKING:
    from monitor.policy.enforcement import Deliveries

GUARDBAND = "guardband"
"""Who acted, when no person did."""
OWN = ""
"""The source of the cases that are about guardband's own receivers."""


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
        return CASE.encode(self)

    @staticmethod
    def from_record(record: dict[str, Any]) -> "AlertGroup":
        return CASE.decode(record)


CASE = RecordFormat(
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


@dataclass(frozen=True)
class Kill:
    """One slice of one switch that is engaged, or that waits for a person's approval."""

    key: str
    """Names this one spell, from the request to the release."""
    switch: str
    slice: dict[str, str]
    engaged: bool
    since: float
    who: str
    reason: str
    incidents: tuple[str, ...] = ()
    """The open incidents that ask for it."""
    enforced: tuple[str, ...] = ()
    """The receivers that were told to enforce it, and so must be told of its release."""

    @property
    def place(self) -> str:
        return place(self.switch, self.slice)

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
)


def place(switch: str, slice: dict[str, str]) -> str:
    return digest(switch, slice)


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
)


def within(slice: dict[str, str], wider: dict[str, str]) -> bool:
    return wider.items() <= slice.items()


@dataclass
class ActingState:
    """The cases of one source or of all, and what all sources share."""

    cases: dict[str, AlertGroup] = field(default_factory=dict)
    latches: dict[str, Kill] = field(default_factory=dict)
    """By place."""
    retrained: dict[str, float] = field(default_factory=dict)
    """When each receiver was last asked to retrain."""
    silences: list[Silence] = field(default_factory=list)
    switch_history: SwitchHistory = field(default_factory=dict)
    deliveries: "Deliveries" = field(default_factory=dict)
    """What had become of the kills and releases for enforcers when this was loaded. It is never saved."""


class OutboxMessage(NamedTuple):
    receiver: str
    thread: str
    """Letters with the same receiver and thread are delivered in order."""
    notice: Notice


class AuditEntry(NamedTuple):
    """A line of the audit log."""

    at: float
    key: str
    action: str
    who: str
    reason: str
    switch: str | None = None
    slice: dict[str, str] | None = None


@dataclass
class Effects:
    letters: list[OutboxMessage] = field(default_factory=list)
    entries: list[AuditEntry] = field(default_factory=list)
    amended: list[Incident] = field(default_factory=list)
    """The incidents of earlier ticks whose actions have changed."""
    links: set[tuple[str, str]] = field(default_factory=set)
    """An incident's key, and the key of letters and entries that belong in its timeline."""
