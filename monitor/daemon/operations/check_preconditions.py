"""Checks that the state is still what an operator saw, and uses the audit log to explain a refusal."""

from dataclasses import dataclass

import sqlalchemy as sa

from monitor.config import Config
from monitor.daemon.operations.preconditions import (
    AlreadyDone,
    Author,
    Conflict,
    Precondition,
    state_of,
    who_did,
)
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import AuditEntry
from monitor.model.kill import Kill
from monitor.model.silence import Silence
from monitor.policy.switch_name_history import current_name, history_under
from monitor.presentation.notices import for_slice
from monitor.presentation.phrases import show_moment
from monitor.store.acting import audit_log

# `_ENDINGS` maps each audit log action that ends a kill to the verb that messages use for it.
_ENDINGS = {"released": "released", "declined": "declined", "withdrawn": "withdrew"}
ENGAGING_ACTIONS = ("engaged", "approved")


@dataclass(frozen=True)
class ConflictChecker:
    """Compares the current state with `seen`, the state that was shown to the operator.

    `state` must hold the alert groups of all sources. `author` is used to recognise an operation that the
    same person submits twice. It is None in a preview.
    """

    connection: sa.Connection
    config: Config
    state: ActingState
    now: float
    seen: Precondition
    author: Author | None = None

    def is_authors(self, entry: AuditEntry) -> bool:
        """Whether this log entry has the current author's name and reason.

        An entry that is not about a switch may have details in brackets after the reason.
        """
        if self.author is None or entry.who != self.author.who:
            return False
        return entry.reason == self.author.reason or (
            entry.switch is None and entry.reason.startswith(f"{self.author.reason} (")
        )

    def last_engaging(self, kill: Kill) -> AuditEntry | None:
        return self._last(kill.key, ENGAGING_ACTIONS)

    def _is_as_seen(self, switch: str, slice: dict[str, str], kill: Kill | None) -> bool:
        """Whether the slice's `kill`, or its lack of one, meets the preconditions."""
        seen = self.seen
        if seen.kill not in (None, kill and kill.key) or seen.state not in (None, state_of(kill)):
            return False
        if kill or seen.log_id is None:
            return True
        # The slice is serving, as it was when the person looked, but a kill may have come and gone.
        return not self._last_ending(switch, slice, seen.log_id)

    def _conflict(
        self, switch: str, slice: dict[str, str], kill: Kill | None, wanted: tuple[str, ...] = ()
    ) -> Conflict:
        """Build the error for a slice that is not in the expected state.

        Its message gives the current state, and how the kill that the operator named has ended. `wanted`
        lists the audit log actions that would mean that the operation has already been done.
        """
        kill_id, where = self.seen.kill, f"{switch}{for_slice(slice)}"
        if kill is None:
            last = self._last_ending(switch, slice)
            earlier = self._ending(kill_id) if kill_id else ""
            if last and last.key != kill_id:
                which = "a later kill" if earlier else "the last kill"
                earlier += " " + who_did(last, f"{_ENDINGS[last.action]} {which}", self.now)
            text = f"Switch {where} is neither engaged nor waiting for approval. {earlier.strip()}".strip()
            return self._refusal(
                text, last if last and last.action in wanted and kill_id in (None, last.key) else None
            )
        new = kill_id not in (None, kill.key)
        began = AuditEntry(kill.since, kill.key, "", kill.who, kill.reason, switch, slice)
        if not kill.engaged:
            text = f"{'A new' if new else 'A'} kill waits for approval on {where}, and stops nothing yet: "
            text += who_did(began, "asked for it", self.now)
        elif new:
            text = f"A new kill is engaged on {where}: {who_did(began, 'engaged it', self.now)}"
        else:
            verb = "approved this kill meanwhile," if self._last(kill.key, ("approved",)) else "engaged it"
            text = f"Switch {where} is engaged already: {who_did(began, verb, self.now)}"
        if kill_id and new:
            return Conflict(f"{self._ending(kill_id) or 'The kill that you named is not in force.'} {text}")
        return self._refusal(text, began if kill.engaged and wanted == ENGAGING_ACTIONS else None)

    def _ending(self, kill_id: str) -> str:
        entry = self._last(kill_id, tuple(_ENDINGS))
        return who_did(entry, f"{_ENDINGS[entry.action]} the earlier kill", self.now) if entry else ""

    def _refusal(self, text: str, same_act: AuditEntry | None) -> Conflict:
        """Return `AlreadyDone` if the current author has already done this operation, or else `Conflict`.

        `same_act` is the audit log entry of an earlier, equivalent operation, if there is one.
        """
        return AlreadyDone(text) if same_act and self.is_authors(same_act) else Conflict(text)

    def _refuse_unseen_silences(self, silences: list[Silence], repeatable: bool) -> None:
        """Refuse if one of these silences was made after the person looked."""
        if self.seen.log_id is None:
            return
        for silence in silences:
            if entry := self._last(silence.id, ("silenced",), after=self.seen.log_id):
                what = f"silenced {silence.constraint or 'every constraint'}{for_slice(silence.slice)}"
                text = who_did(entry._replace(reason=silence.reason), what, self.now)
                text += f" That lasts until {show_moment(silence.until)}."
                raise self._refusal(text, entry if repeatable else None)

    def _last(self, key: str, actions: tuple[str, ...], after: int = 0) -> AuditEntry | None:
        return audit_log.last_of_key(self.connection, key, actions, after)

    def _last_ending(self, switch: str, slice: dict[str, str], after: int = 0) -> AuditEntry | None:
        return audit_log.last_of_slice(self.connection, self._names_of(switch), slice, tuple(_ENDINGS), after)

    def _names_of(self, switch: str) -> set[str]:
        """Every name that a switch has had. A kill's log entries keep the name from before a rename."""
        history = history_under(self.config, self.state.switch_history)
        current = current_name(history, switch)
        return {switch, *(name for name in history if current_name(history, name) == current)}
