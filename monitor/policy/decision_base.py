"""The base class of the parts of the policy: what a decision reads, changes and asks for."""

from dataclasses import dataclass

from alerting.notice import Notice
from monitor.config import Config
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import AuditEntry, Effects, OutboxMessage
from monitor.policy.enforcement_progress import Enforcement


@dataclass(frozen=True)
class Decision:
    """Subclasses change the `state` and add to the `effects`. The caller stores both in one transaction."""

    config: Config
    state: ActingState
    effects: Effects
    now: float

    @property
    def enforcement(self) -> Enforcement:
        return Enforcement(self.config, self.state.switch_history, self.state.deliveries)

    def send(self, receiver: str, thread: str, notice: Notice, hold: float = 0.0) -> None:
        """Queue a notice in the outbox."""
        self.effects.messages.append(OutboxMessage(receiver, thread, notice, hold))

    def log(
        self,
        key: str,
        action: str,
        who: str,
        reason: str,
        switch: str | None = None,
        slice: dict[str, str] | None = None,
    ) -> None:
        """Add an entry to the audit log."""
        self.effects.entries.append(AuditEntry(self.now, key, action, who, reason, switch, slice))
