"""The outputs of a decision: messages to send and entries for the audit log."""

from dataclasses import dataclass, field
from typing import NamedTuple

from alerting.notice import Notice
from rules.model.verdicts import Incident

GUARDBAND = "guardband"
"""Who acted, when no person did."""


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
    messages: list[OutboxMessage] = field(default_factory=list)
    entries: list[AuditEntry] = field(default_factory=list)
    amended: list[Incident] = field(default_factory=list)
    """The incidents of earlier ticks whose actions have changed."""
    links: set[tuple[str, str]] = field(default_factory=set)
    """An incident's key, and the key of messages and entries that belong in its timeline."""
