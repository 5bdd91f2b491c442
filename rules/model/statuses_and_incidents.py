"""What the engine reports: each series' status, incidents, and health alerts."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from rules.core.quantities import show_time
from rules.model.actions_taken import Action, Verb, merge_actions
from rules.model.constraint import Limit
from rules.model.evidence import Proof
from rules.model.health_alert_causes import HealthCause
from rules.model.incident_causes import EXPLANATION, Cause, Explanation
from rules.model.proof_doubts import CLEAN, Doubt, Doubts, in_order
from rules.model.status_details import Details
from rules.spec.canonical_values import OVERFLOW as OVERFLOW
from rules.state.records import RecordFormat, Stored, as_tuple

Verdict = Literal["violated", "no_data", "undecided", "holds"]
WORST_FIRST: tuple[Verdict, ...] = ("violated", "no_data", "undecided", "holds")
_NOT_IN_JSON = ("explanation", "findings")


def show_slice(values: dict[str, str]) -> str:
    """As in `model=v2, region=eu`. The values are users' text, and still need escaping."""
    return ", ".join(f"{name}={value or '(unknown)'}" for name, value in values.items())


def json_time(seconds: float | None) -> str | None:
    return None if seconds is None else show_time(seconds)


@dataclass(slots=True)
class Status:
    """One series, now."""

    name: str
    slice: dict[str, str]
    verdict: Verdict
    limit: Limit
    estimate: float | None = None
    lower: float | None = None
    upper: float | None = None
    n: int = 0
    since: float | None = None
    details: Details = field(default_factory=Details)
    percent: bool = False
    """Whether people read its figures as percentages."""

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "slice": self.slice,
            "verdict": self.verdict,
            "estimate": self.estimate,
            "lower": self.lower,
            "upper": self.upper,
            "n": self.n,
            "since": json_time(self.since),
            "limit": self.limit.as_json(),
            "percent": self.percent,
            "details": self.details,
        }


@dataclass(frozen=True)
class DatedProof:
    """One proof of an incident, with the limit that it was judged against."""

    at: float | None
    limit: Limit
    estimate: float | None
    proof: Proof | None


@dataclass(frozen=True)
class Incident:
    """One violation of one series, from its proof to its end. It can be shown without the configuration."""

    key: str
    """Hex digits that are the same whenever the same evidence is judged, after a crash too."""
    name: str
    source: str
    slice: dict[str, str]
    hard: bool
    measure: str
    limit: Limit
    percent: bool
    opened_at: float | None
    opened_step: float | None = None
    closed_at: float | None = None
    closed_why: str | None = None
    """Why it was closed. Unlike `closed_at`, this is set on closing even if the input has no times."""
    estimate: float | None = None
    proof: Proof | None = None
    doubts: Doubts = CLEAN
    """Why no proof of it has been clean so far."""
    examples: tuple[str, ...] = ()
    actions: tuple[Action, ...] = ()
    """What was done about it. Only the action policy sets this; an evaluator leaves it empty."""
    details: Details = field(default_factory=Details)
    explanation: Explanation | None = None
    """The latest search for its causes. Like `actions`, an evaluator leaves it empty."""
    findings: tuple[DatedProof, ...] = ()
    """Its first proof and the latest ones, in order. Like `actions`, an evaluator leaves it empty."""

    @property
    def history(self) -> tuple[DatedProof, ...]:
        """Its `findings`, or else the one proof that it has."""
        return self.findings or (DatedProof(self.opened_at, self.limit, self.estimate, self.proof),)

    @property
    def cause(self) -> Cause | None:
        """The best of its causes."""
        return self.explanation.causes[0] if self.explanation and self.explanation.causes else None

    @property
    def open(self) -> bool:
        return self.closed_why is None

    def targets(self, verb: Verb) -> list[str]:
        """The receivers or switches of its actions that have this verb."""
        return [action.target for action in self.actions if action.verb is verb]

    def with_actions(self, *actions: Action) -> "Incident":
        """The incident once these are done too. If that changes nothing, it is the same object."""
        merged = merge_actions(self.actions, actions)
        return self if merged == self.actions else replace(self, actions=merged)

    def continuing(self, earlier: "Incident") -> "Incident":
        """Take the key and opening time of an incident from before an edit, so receivers see one incident."""
        return replace(self, key=earlier.key, opened_at=earlier.opened_at)

    def as_record(self) -> dict[str, Any]:
        """The stored form, which loses nothing."""
        return INCIDENT.encode(self)

    @staticmethod
    def from_record(record: dict[str, Any]) -> "Incident":
        return INCIDENT.decode(record)

    def as_json(self) -> dict[str, Any]:
        """The form that users see."""
        found = self.explanation
        return {name: value for name, value in vars(self).items() if name not in _NOT_IN_JSON} | {
            "limit": self.limit.as_json(),
            "opened_at": json_time(self.opened_at),
            "closed_at": json_time(self.closed_at),
            "proof": self.proof and asdict(self.proof) | {"since": json_time(self.proof.since)},
            "doubts": [{"reason": doubt.value, "message": doubt.message} for doubt in in_order(self.doubts)],
            "tainted": Doubt.OUT_OF_RANGE in self.doubts,
            "examples": list(self.examples),
            "actions": list(map(str, self.actions)),
            "causes": found.causes_as_json() if found else [],
            "cause_search": found and found.as_json(),
        }


PROOF = RecordFormat(
    "proof", Proof, {"since": "since", "n": "n", "estimate": "estimate", "lower": "lower", "upper": "upper"}
)
_LIMIT = Stored("limit", list, lambda ends: Limit(*ends))
FINDING = RecordFormat(
    "finding",
    DatedProof,
    {"at": "at", "limit": _LIMIT, "estimate": "estimate", "proof": PROOF.nested("proof")},
)
INCIDENT = RecordFormat(
    "incident",
    Incident,
    {
        "key": "key",
        "name": "name",
        "source": "source",
        "slice": "slice",
        "hard": "hard",
        "measure": "measure",
        "limit": _LIMIT,
        "percent": "percent",
        "opened_at": "opened_at",
        "opened_step": "opened_step",
        "closed_at": "closed_at",
        "closed_why": "closed_why",
        "estimate": "estimate",
        "proof": PROOF.nested("proof"),
        "doubts": Stored(
            "doubts",
            lambda doubts: [doubt.value for doubt in in_order(doubts)],
            lambda names: frozenset(map(Doubt, names)),
        ),
        "examples": as_tuple("examples"),
        "actions": as_tuple("actions", str, Action.parse),
        "details": "details",
        "explanation": EXPLANATION.nested("explanation"),
        "findings": as_tuple("findings", FINDING.encode, FINDING.decode),
    },
)


LiveSlices = tuple[dict[str, str], ...]
"""The slices that a source is serving: each a version, with any other fields by which a switch kills."""


@dataclass(frozen=True)
class Transition:
    """Something that happened to an incident. On `worse`, the incident carries the newer proof."""

    event: Literal["opened", "worse", "closed"]
    incident: Incident
    at: float | None
    live: LiveSlices = ()
    """The slices that were being served at `at`. Set only if a switch has `keep_serving`.

    They are recorded here because a replay decides on actions only after its last tick.
    """


@dataclass(frozen=True)
class HealthAlert:
    """The start or end of a health alert. It notifies, and never kills or retrains."""

    event: Literal["opened", "closed"]
    key: str
    """The same for the start and the end of one episode."""
    cause: HealthCause
    source: str
    constraints: tuple[str, ...]
    """The names of the affected constraints. Their receivers are notified."""
    message: str
    at: float


HEALTH_ALERT = RecordFormat(
    "trouble",
    HealthAlert,
    {
        "event": "event",
        "key": "key",
        "cause": Stored("cause", str, HealthCause),
        "source": "source",
        "constraints": as_tuple("constraints"),
        "message": "message",
        "at": "at",
    },
)


def health_alert_key(source: str, what: str, began: float) -> str:
    return hashlib.sha256(f"{source}/{what}/{began}".encode()).hexdigest()[:24]
