"""The outputs of a decision: messages to send and entries for the audit log."""

from dataclasses import dataclass, field
from typing import NamedTuple

from alerting.notice import Notice

GUARDBAND = "guardband"
"""The audit log's `who` for an action that no person took."""


class OutboxMessage(NamedTuple):
    receiver: str
    thread: str
    """Messages with the same receiver and thread are delivered in order."""
    notice: Notice
    hold: float = 0.0
    """It is sent after this many seconds, unless it is released earlier."""


class AuditEntry(NamedTuple):
    """One entry of the audit log. `key` is that of the incident, kill or silence that it is about."""

    at: float
    key: str
    action: str
    who: str
    reason: str
    switch: str | None = None
    slice: dict[str, str] | None = None


@dataclass
class Effects:
    """What a decision asks for. It is stored in the same transaction as the changed state."""

    messages: list[OutboxMessage] = field(default_factory=list)
    entries: list[AuditEntry] = field(default_factory=list)
    links: set[tuple[str, str]] = field(default_factory=set)
    """Pairs of an incident's key and a key whose messages and entries belong in its timeline."""
