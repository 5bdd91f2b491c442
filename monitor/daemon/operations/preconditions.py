"""What a person saw before acting, and the refusal that they get if it has changed."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from monitor.model.decision_effects import AuditEntry
from monitor.model.kill import Kill
from monitor.presentation.phrases import show_moment
from rules.core.errors import InputError
from rules.core.quantities import show_duration

SwitchState = Literal["serving", "awaiting_approval", "engaged"]


class Conflict(InputError):
    """The target exists, but is not in the state that the operation needs."""


class AlreadyDone(Conflict):
    """The same person has already done this operation with the same reason, and it is still in effect."""


class Author(NamedTuple):
    who: str
    reason: str

    def about(self, details: str) -> "Author":
        """A copy with `details` in brackets after the reason, for the audit log."""
        return Author(self.who, f"{self.reason} ({details})")


@dataclass(frozen=True)
class Precondition:
    """What the person saw before an operation. A field that is None is not checked."""

    kill: str | None = None
    """The id of the kill, which is the same from its request to its release."""
    state: SwitchState | None = None
    incidents: tuple[str, ...] | None = None
    """The keys of the incidents that the operation may resolve."""
    withdraws: tuple[str, ...] | None = None
    """The ids of the requests for approval that it may withdraw."""
    log_id: int | None = None
    """The id of the newest entry of the audit log."""


def state_of(kill: Kill | None) -> SwitchState:
    return "serving" if kill is None else "engaged" if kill.engaged else "awaiting_approval"


def who_did(entry: AuditEntry, what: str, now: float) -> str:
    """A sentence such as `ada released it at 2026-01-01 09:30:00 UTC, 2m ago (patched).`"""
    ago = show_duration(max(now - entry.at, 1))
    return f"{entry.who} {what} at {show_moment(entry.at)}, {ago} ago ({entry.reason})."
