"""Carries out what people do to a running daemon. Each operation is logged with its author and reason."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from monitor.daemon.ingest.intake import Unavailable
from monitor.daemon.operations import queue_resolve_command
from monitor.daemon.operations.plan import Plan
from monitor.daemon.operations.planner import OperationPlanner, resend_key
from monitor.daemon.operations.preconditions import Author, Precondition
from monitor.daemon.operations.queue_resolve_command import QueuedResolve, resolved_by
from monitor.model.decision_effects import GUARDBAND
from monitor.model.silence import Silence
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.presentation.action_reasons import LAST_INCIDENT_RESOLVED
from monitor.store.acting import outbox, silences
from monitor.store.acting.load_and_save_state import deciding, snapshot
from rules.core.errors import InputError
from rules.core.quantities import DAY, MINUTE, show_duration, show_time
from rules.core.safe_text import one_line
from rules.model.actions_taken import Action, Verb

if TYPE_CHECKING:
    from monitor.daemon.daemon import Daemon

LONGEST_SILENCE = 90 * DAY
REPEAT_WITHIN = MINUTE
"""An identical engage or silence by the same person within this time counts as a double submission."""


def preview(daemon: "Daemon", plan: Callable[[OperationPlanner], Plan], seen: Precondition) -> Plan:
    """What an operation would do now, from one snapshot of the store."""
    now = time.time()
    with daemon.database.read() as connection:
        return plan(OperationPlanner(connection, daemon.config, snapshot(connection, now), now, seen))


class Operator:
    """Carries out one person's operations. Each method blocks on the store and returns a JSON value.

    `seen` is the state that the person was shown. Each operation checks it within its own transaction. A
    refused operation raises `InputError` and changes nothing.
    """

    def __init__(self, daemon: "Daemon", who: str, reason: str, seen: Precondition) -> None:
        self._daemon, self._config, self._seen = daemon, daemon.config, seen
        self._author = Author(one_line(who.strip(), 200), one_line(reason.strip(), 2000))
        if not all(self._author) or self._author.who.lower() == GUARDBAND:
            raise InputError("give your own `name`, and a `reason`; both go into the audit log")

    def engage(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Stop a slice, whatever the switch's mode."""
        with self._deciding() as (planner, transitions):
            plan = planner.engage(switch, slice)
            last = plan.kill and planner.last_engaging(plan.kill)
            if plan.kill and last and planner.is_authors(last) and planner.now - last.at < REPEAT_WITHIN:
                return plan.kill.as_json()
            return self._engage(planner, transitions, switch, plan.slice)

    def approve(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Grant a kill that a proof has asked for."""
        with self._deciding() as (planner, transitions):
            return self._engage(planner, transitions, switch, planner.approve(switch, slice).slice)

    def decline(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Decline a kill that awaits approval. Its incidents are resolved, so a new proof can ask again."""
        return self._end(switch, lambda planner: planner.decline(switch, slice)) | {"state": "declined"}

    def release(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Let a slice serve again, or decline its kill, and resolve its incidents."""
        return self._end(switch, lambda planner: planner.release(switch, slice)) | {"state": "released"}

    def resolve(self, key: str) -> dict[str, Any]:
        """Close an incident and start its series afresh. A switch that the incident engaged stays engaged."""
        with self._deciding() as (planner, transitions):
            plan = planner.resolve(key)
            if plan.resolves:
                transitions.log(key, "resolved", *self._author, slice=plan.slice)
            queued = self._resolve(planner, transitions, plan)
        self._wait(queued, "the incident is resolved, and closes once its source is judged again")
        closed = self._daemon.incident(key)
        return (closed.as_json() if closed else {}) | plan.side_effects()

    def silence(self, constraint: str | None, slice: dict[str, str], seconds: float) -> dict[str, Any]:
        """Mute one constraint, or all, in the slices that have these values."""
        if seconds > LONGEST_SILENCE:
            raise InputError(f"a silence lasts at most {show_duration(LONGEST_SILENCE)}")
        with self._deciding() as (planner, transitions):
            plan, until = planner.silence(constraint, slice), planner.now + seconds
            if plan.silence and until < plan.silence.until + min(REPEAT_WITHIN, seconds):
                return plan.silence.as_json()
            id = plan.silence.id if plan.silence else planner.silence_id(constraint, plan.slice)
            silence = Silence(id, constraint, plan.slice, until, *self._author)
            silences.remove(planner.connection, id)
            silences.add(planner.connection, silence)
            author = self._author.about(f"{constraint or 'all'} until {show_time(until)}")
            transitions.log(id, "silenced", *author, slice=plan.slice)
            transitions.effects.links.update(
                (one.key, id)
                for one in planner.open_incidents
                if silence.covers(one.name, one.slice, planner.now)
            )
        return silence.as_json()

    def unsilence(self, id: str) -> dict[str, Any]:
        with self._deciding() as (planner, transitions):
            plan = planner.unsilence(id)
            assert plan.silence
            silences.remove(planner.connection, id)
            author = self._author.about(plan.silence.constraint or "all")
            transitions.log(id, "unsilenced", *author, slice=plan.slice)
        return plan.silence.as_json() | plan.side_effects()

    def resend(self, receiver: str | None) -> int:
        """Queue the notices that were given up, of one receiver or of all. Returns how many."""
        with self._deciding() as (planner, transitions):
            planner.resend(receiver)
            count = outbox.resend(
                planner.connection, [receiver] if receiver else list(self._config.receivers)
            )
            if count:
                author = self._author.about(f"{count} to {receiver or 'all receivers'}")
                transitions.log(resend_key(receiver), "resent", *author)
        return count

    @contextmanager
    def _deciding(self) -> Iterator[tuple[OperationPlanner, SwitchTransitions]]:
        now = time.time()
        with (
            self._daemon.database.write() as connection,
            deciding(connection, None, now) as (state, effects),
        ):
            planner = OperationPlanner(connection, self._config, state, now, self._seen, self._author)
            yield planner, SwitchTransitions(self._config, state, effects, now)
        self._daemon.acting.follow(effects)

    def _engage(
        self, planner: OperationPlanner, transitions: SwitchTransitions, switch: str, slice: dict[str, str]
    ) -> dict[str, Any]:
        kill = transitions.engage(switch, slice, *self._author)
        incidents = planner.incidents_behind(kill)
        for incident in incidents:
            transitions.state.add_actions(incident, Action(Verb.KILL, switch))
            transitions.effects.links.add((incident.key, kill.key))
        return transitions.save(replace(kill, incidents=tuple(one.key for one in incidents))).as_json()

    def _end(self, switch: str, make_plan: Callable[[OperationPlanner], Plan]) -> dict[str, Any]:
        """End a kill at once, even if its source cannot be judged. Then wait for its incidents to close."""
        with self._deciding() as (planner, transitions):
            plan = make_plan(planner)
            if plan.kill:
                transitions.release(plan.kill, *self._author)
            queued = self._resolve(planner, transitions, plan)
        resolved = self._wait(
            queued, "the kill has ended, and its incidents close once their source is judged again"
        )
        done = {"id": plan.seen.kill, "switch": switch, "slice": plan.slice, "resolved": resolved}
        return done | plan.side_effects()

    def _resolve(
        self, planner: OperationPlanner, transitions: SwitchTransitions, plan: Plan
    ) -> list[QueuedResolve]:
        """Queue the commands that close the plan's incidents.

        Their requests for approval are withdrawn now, so that nobody approves one before the commands run.
        """
        why = resolved_by(self._author)
        for kill in plan.withdraws:
            transitions.release(kill, GUARDBAND, LAST_INCIDENT_RESOLVED.format(resolved_by=why))
        return [
            *plan.awaits,
            *queue_resolve_command.queue(planner.connection, plan.resolves, why, planner.now),
        ]

    def _wait(self, queued: Sequence[QueuedResolve], done_so_far: str) -> list[str]:
        """Wait for the queued commands. Returns the keys of the incidents that they closed."""
        try:
            return [key for one in queued for key in self._daemon.result(one.source, one.key)]
        except Unavailable as error:
            raise Unavailable(f"{done_so_far}: {error}") from None
