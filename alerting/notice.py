"""A notification for a receiver, with text for people and data for programs."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from rules.core.quantities import show_time
from rules.state.records import RecordFormat

Event = Literal["opened", "updated", "reminder", "closed", "retrain", "engaged", "released"]
Severity = Literal["critical", "error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("info", "warning", "error", "critical")
"""From the least severe to the most."""


@dataclass(frozen=True)
class Notice:
    """Each notice is complete in itself, so that a reader need not have seen the earlier ones."""

    id: str
    """The same at every retry."""
    key: str
    """The same for all notices about one incident, health alert or kill."""
    subject: Literal["incident", "trouble", "switch", "test"]
    event: Event
    at: float
    severity: Severity
    name: str
    """The constraint, the cause of the health alert, or the switch."""
    title: str
    facts: dict[str, str] = field(default_factory=dict)
    """Text by label, in display order. Like the title, it is plain text that a channel must escape."""
    links: dict[str, str] = field(default_factory=dict)
    slice: dict[str, str] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.facts.items())

    def as_json(self) -> dict[str, Any]:
        """What a program receives."""
        return {
            "type": f"{self.subject}.{self.event}",
            "id": self.id,
            "key": self.key,
            "timestamp": show_time(self.at),
            "severity": self.severity,
            "summary": self.title,
            "text": self.text,
            "slice": self.slice,
        } | self.data


NOTICE = RecordFormat(
    "notice",
    Notice,
    {
        "id": "id",
        "key": "key",
        "subject": "subject",
        "event": "event",
        "at": "at",
        "severity": "severity",
        "name": "name",
        "title": "title",
        "facts": "facts",
        "links": "links",
        "slice": "slice",
        "data": "data",
    },
)


def digest(*parts: Any) -> str:
    """A key that is safe in a header, a URL and a Kubernetes name."""
    return hashlib.sha256(orjson.dumps(parts, option=orjson.OPT_SORT_KEYS)).hexdigest()[:24]
