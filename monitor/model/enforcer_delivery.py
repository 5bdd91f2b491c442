"""The progress of a kill or a release on its way to a receiver that enforces it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

OutboxState = Literal["pending", "sent", "failed", "superseded"]
"""`failed` means given up. `superseded` means not delivered, and replaced by a later notice."""


@dataclass(frozen=True)
class EnforcerDelivery:
    """The newest kill or release for one slice and one enforcer: a row of the outbox."""

    id: int
    receiver: str
    slice_key: str
    key: str
    """The key of the kill that it starts or ends."""
    event: Literal["engaged", "released"]
    switch: str
    slice: dict[str, str]
    state: OutboxState
    error: str | None
    scheduled: bool
    """Whether it will be tried, or checked, again."""
    target: str | None
    """The receiver's `target` at the last attempt."""

    @property
    def confirmed(self) -> bool:
        return self.state == "sent"


Deliveries = Mapping[tuple[str, str], EnforcerDelivery]
"""The newest delivery for each pair of a slice key and a receiver."""


@dataclass(frozen=True)
class EnforcerProgress:
    """Whether one receiver has carried out one kill, and if not, why."""

    receiver: str
    enforced: bool
    error: str | None = None
