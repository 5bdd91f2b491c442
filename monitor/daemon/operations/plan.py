"""A plan: everything that one operation would change."""

from dataclasses import dataclass
from typing import Any

from monitor.daemon.operations.preconditions import Precondition, state_of
from monitor.daemon.operations.queue_resolve_command import QueuedResolve
from monitor.model.kill import Kill
from monitor.model.silence import Silence
from rules.model.statuses_and_incidents import Incident


@dataclass(frozen=True)
class Plan:
    log_id: int
    slice: dict[str, str]
    kill: Kill | None = None
    """The kill that the operation is about."""
    resolves: tuple[Incident, ...] = ()
    withdraws: tuple[Kill, ...] = ()
    """Requests for approval that are withdrawn, since the operation resolves their last incidents."""
    stays_engaged: tuple[Kill, ...] = ()
    """Kills that go on stopping some of the slice."""
    silence: Silence | None = None
    """The silence that the operation is about."""
    other_silences: tuple[Silence, ...] = ()
    """Other silences that mute some of the same notices."""
    awaits: tuple[QueuedResolve, ...] = ()
    """The commands that an earlier try of this operation has queued, and that have not run yet."""

    @property
    def seen(self) -> Precondition:
        """The preconditions that a caller sends back so that the operation does no more than this plan."""
        return Precondition(
            self.kill.key if self.kill else None,
            state_of(self.kill),
            tuple(one.key for one in self.resolves),
            tuple(kill.key for kill in self.withdraws),
            self.log_id,
        )

    def as_json(self) -> dict[str, Any]:
        resolves = [{"key": one.key, "name": one.name, "slice": one.slice} for one in self.resolves]
        return {"resolves": resolves, **self.side_effects(), "expect": vars(self.seen)}

    def side_effects(self) -> dict[str, Any]:
        return {
            "withdraws": [kill.as_json() for kill in self.withdraws],
            "stays_engaged": [kill.as_json() for kill in self.stays_engaged],
            "other_silences": [silence.as_json() for silence in self.other_silences],
        }
