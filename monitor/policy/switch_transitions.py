"""The changes of a switch. Each is logged, and told to whoever enforces it."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from alerting.notice import Event, digest
from alerting.receiver import Notifier
from monitor.config.acting import killers
from monitor.config.outline import outline_switches
from monitor.model.acting_state import ActingState
from monitor.model.effects import GUARDBAND, AuditEntry, Effects, OutboxMessage
from monitor.model.kill import Kill, place
from monitor.model.known_switch import SwitchHistory
from monitor.model.slices import within
from monitor.policy import enforcement
from monitor.policy.switch_history import current_name, name_in_file, updated
from monitor.presentation.notices import about_switch

if TYPE_CHECKING:
    from monitor.config import Config


def untold(config: "Config", history: SwitchHistory, kill: Kill) -> list[str]:
    """The enforcers that have yet to hear of it. None if `by` has changed: they might stop too much."""
    if enforcement.by_has_changed(config, history, kill.switch, kill.slice):
        return []
    return [name for name in enforcement.enforcers(config, history, kill) if name not in kill.enforced]


def engaged_under_any_name(config: "Config", state: ActingState, switch: str) -> list[Kill]:
    """A kill keeps the name that its switch had, since its enforcers know it by that."""
    engaged = [kill for kill in state.kills.values() if kill.engaged]
    history = {}
    if not config.switches.keys() >= {switch, *(kill.switch for kill in engaged)}:
        history = updated(state.switch_history, outline_switches(config))
    return [one for one in engaged if current_name(history, one.switch) == current_name(history, switch)]


def find_kill(config: "Config", state: ActingState, switch: str, slice: dict[str, str]) -> Kill | None:
    if kill := state.kills.get(place(switch, slice)):
        return kill
    return next((one for one in engaged_under_any_name(config, state, switch) if one.slice == slice), None)


@dataclass(frozen=True)
class SwitchTransitions:
    config: "Config"
    state: ActingState
    effects: Effects
    now: float

    def find(self, switch: str, slice: dict[str, str]) -> Kill | None:
        return find_kill(self.config, self.state, switch, slice)

    def stopping(self, switch: str, slice: dict[str, str]) -> Kill | None:
        """A kill that covers this slice. It may be older than an edit of the switch's name or `by`."""
        engaged = engaged_under_any_name(self.config, self.state, switch)
        return next((kill for kill in engaged if within(slice, kill.slice)), None)

    def request(self, switch: str, slice: dict[str, str], reason: str) -> Kill:
        kill = self.keep(self._new(switch, slice, GUARDBAND, reason))
        self._log(kill, "approval_requested", GUARDBAND, reason)
        return kill

    def engage(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        """On one that is engaged already, this enforces it again."""
        kill = found = self.find(switch, slice) or self._new(switch, slice, who, reason)
        approved = who != GUARDBAND and not found.engaged and found.place in self.state.kills
        if not kill.engaged:
            self.state.kills.pop(kill.place, None)
            name = self._name_for_enforcers(kill)
            kill = replace(kill, switch=name, engaged=True, since=self.now, who=who, reason=reason)
        kill = self.keep(replace(kill, enforced=self._enforcers(kill)))
        self._log(kill, "approved" if approved else "engaged", who, reason)
        self._tell(kill, "engaged", who, reason)
        return kill

    def release(self, kill: Kill, who: str, reason: str) -> None:
        """End an engagement, or a request for one."""
        del self.state.kills[kill.place]
        ending = "withdrawn" if who == GUARDBAND else "declined"
        self._log(kill, "released" if kill.engaged else ending, who, reason)
        if kill.engaged:
            self._tell(kill, "released", who, reason)

    def catch_up(self) -> None:
        """Tell the receivers that were added to `enforce` of what is engaged already."""
        for found in list(self.state.kills.values()):
            if names := untold(self.config, self.state.switch_history, found):
                kill = self.keep(replace(found, enforced=self._enforcers(found)))
                self._log(kill, "engaged", GUARDBAND, f"{', '.join(names)} now enforces it too")
                notice = about_switch(kill, "engaged", kill.who, kill.reason, self.now)
                self.effects.messages.extend(OutboxMessage(name, kill.place, notice) for name in names)

    def keep(self, kill: Kill) -> Kill:
        self.state.kills[kill.place] = kill
        return kill

    def _new(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        return Kill(digest(switch, slice, self.now), switch, slice, False, self.now, who, reason)

    def _name_in_file(self, switch: str) -> str:
        return name_in_file(self.config, self.state.switch_history, switch)

    def _name_for_enforcers(self, kill: Kill) -> str:
        """The switch's former name, if an enforcer has yet to confirm this slice's release under it.

        The kill then follows that release in one thread, so the release cannot arrive later and undo it.
        """
        for release in enforcement.unconfirmed_releases(self.config, self.state.deliveries):
            if release.slice == kill.slice and self._name_in_file(release.switch) == kill.switch:
                return release.switch
        return kill.switch

    def _enforcers(self, kill: Kill) -> tuple[str, ...]:
        switch = self.config.switches.get(self._name_in_file(kill.switch))
        return tuple(dict.fromkeys((*kill.enforced, *(switch.enforce if switch else ()))))

    def _log(self, kill: Kill, action: str, who: str, reason: str) -> None:
        self.effects.entries.append(
            AuditEntry(self.now, kill.key, action, who, reason, kill.switch, kill.slice)
        )

    def _tell(self, kill: Kill, event: Event, who: str, reason: str) -> None:
        """People hear of guardband's own kill with its incident, and of each other's acts from here."""
        # A receiver that has left `enforce` hears only of the release.
        enforcers = (
            self._enforcers(kill)
            if event == "released"
            else enforcement.enforcers(self.config, self.state.switch_history, kill)
        )
        # One that has left the file is sent nothing but endings, which anything else would hold up.
        receivers = [name for name in enforcers if event == "released" or name in self.config.receivers]
        if who != GUARDBAND:
            receivers += [
                name
                for rule in killers(self.config, self._name_in_file(kill.switch))
                for name in rule.notify
                if isinstance(receiver := self.config.receivers[name], Notifier) and not receiver.alerts
            ]
        notice = about_switch(kill, event, who, reason, self.now)
        for_people = enforcement.with_enforcement(
            notice, self.config, self.state.switch_history, [kill] if event == "engaged" else [], {}
        )
        for name in dict.fromkeys(receivers):
            # A release must not overtake the same slice's next engagement, so enforcers have one thread.
            thread, told = (kill.place, notice) if name in enforcers else (kill.key, for_people)
            self.effects.messages.append(OutboxMessage(name, thread, told))
