"""The changes of a switch. Each is logged, and told to whoever enforces it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from alerting.notice import Event, digest
from alerting.receiver import Notifier
from monitor.config.acting import killers, switch_fields
from monitor.config.outline import outline_switches
from monitor.model.acting_state import (
    GUARDBAND,
    ActingState,
    AuditEntry,
    Effects,
    Kill,
    OutboxMessage,
    place,
    within,
)
from monitor.policy import enforcement
from monitor.policy.switch_history import current_name, updated
from monitor.presentation.notices import about_switch

if TYPE_CHECKING:
    from monitor.config import Config


def untold(config: "Config", latch: Kill) -> list[str]:
    """The enforcers that have yet to hear of it. None if `by` has changed: they might stop too much."""
    switch = config.switches.get(latch.switch)
    if not (switch and latch.engaged and latch.slice.keys() == set(switch_fields(config, latch.switch))):
        return []
    return [name for name in dict.fromkeys(switch.enforce) if name not in latch.enforced]


def engaged_under_any_name(config: "Config", memory: ActingState, switch: str) -> list[Kill]:
    """A kill keeps the name that its switch had, since its enforcers know it by that."""
    engaged = [latch for latch in memory.latches.values() if latch.engaged]
    history = {}
    if not config.switches.keys() >= {switch, *(latch.switch for latch in engaged)}:
        history = updated(memory.switch_history, outline_switches(config))
    return [one for one in engaged if current_name(history, one.switch) == current_name(history, switch)]


def find_latch(config: "Config", memory: ActingState, switch: str, slice: dict[str, str]) -> Kill | None:
    if latch := memory.latches.get(place(switch, slice)):
        return latch
    return next((one for one in engaged_under_any_name(config, memory, switch) if one.slice == slice), None)


@dataclass(frozen=True)
class SwitchTransitions:
    config: "Config"
    memory: ActingState
    effects: Effects
    now: float

    def find(self, switch: str, slice: dict[str, str]) -> Kill | None:
        return find_latch(self.config, self.memory, switch, slice)

    def stopping(self, switch: str, slice: dict[str, str]) -> Kill | None:
        """A kill that covers this slice. It may be older than an edit of the switch's name or `by`."""
        engaged = engaged_under_any_name(self.config, self.memory, switch)
        return next((latch for latch in engaged if within(slice, latch.slice)), None)

    def request(self, switch: str, slice: dict[str, str], reason: str) -> Kill:
        latch = self.keep(self._new(switch, slice, GUARDBAND, reason))
        self._log(latch, "approval_requested", GUARDBAND, reason)
        return latch

    def engage(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        """On one that is engaged already, this enforces it again."""
        latch = found = self.find(switch, slice) or self._new(switch, slice, who, reason)
        approved = who != GUARDBAND and not found.engaged and found.place in self.memory.latches
        if not latch.engaged:
            latch = replace(latch, engaged=True, since=self.now, who=who, reason=reason)
        latch = self.keep(replace(latch, enforced=self._enforcers(latch)))
        self._log(latch, "approved" if approved else "engaged", who, reason)
        self._tell(latch, "engaged", who, reason)
        return latch

    def release(self, latch: Kill, who: str, reason: str) -> None:
        """End an engagement, or a request for one."""
        del self.memory.latches[latch.place]
        ending = "withdrawn" if who == GUARDBAND else "declined"
        self._log(latch, "released" if latch.engaged else ending, who, reason)
        if latch.engaged:
            self._tell(latch, "released", who, reason)

    def catch_up(self) -> None:
        """Tell the receivers that were added to `enforce` of what is engaged already."""
        for found in list(self.memory.latches.values()):
            if names := untold(self.config, found):
                latch = self.keep(replace(found, enforced=self._enforcers(found)))
                self._log(latch, "engaged", GUARDBAND, f"{', '.join(names)} now enforces it too")
                notice = about_switch(latch, "engaged", latch.who, latch.reason, self.now)
                self.effects.letters.extend(OutboxMessage(name, latch.place, notice) for name in names)

    def keep(self, latch: Kill) -> Kill:
        self.memory.latches[latch.place] = latch
        return latch

    def _new(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        return Kill(digest(switch, slice, self.now), switch, slice, False, self.now, who, reason)

    def _enforcers(self, latch: Kill) -> tuple[str, ...]:
        switch = self.config.switches.get(latch.switch)
        return tuple(dict.fromkeys((*latch.enforced, *(switch.enforce if switch else ()))))

    def _log(self, latch: Kill, action: str, who: str, reason: str) -> None:
        self.effects.entries.append(
            AuditEntry(self.now, latch.key, action, who, reason, latch.switch, latch.slice)
        )

    def _tell(self, latch: Kill, event: Event, who: str, reason: str) -> None:
        """People hear of guardband's own kill with its incident, and of each other's acts from here."""
        # A receiver that has left `enforce` hears only of the release.
        enforcers = (
            self._enforcers(latch) if event == "released" else enforcement.enforcers(self.config, latch)
        )
        # One that has left the file is sent nothing but endings, which anything else would hold up.
        receivers = [name for name in enforcers if event == "released" or name in self.config.receivers]
        if who != GUARDBAND:
            receivers += [
                name
                for rule in killers(self.config, latch.switch)
                for name in rule.notify
                if isinstance(receiver := self.config.receivers[name], Notifier) and not receiver.alerts
            ]
        notice = about_switch(latch, event, who, reason, self.now)
        for_people = enforcement.with_enforcement(
            notice, self.config, [latch] if event == "engaged" else [], {}
        )
        for name in dict.fromkeys(receivers):
            # A release must not overtake the same slice's next engagement, so enforcers have one thread.
            thread, told = (latch.place, notice) if name in enforcers else (latch.key, for_people)
            self.effects.letters.append(OutboxMessage(name, thread, told))
