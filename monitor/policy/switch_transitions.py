"""Requesting, engaging and releasing a kill. Each change is logged and sent to the switch's enforcers."""

from dataclasses import replace

from alerting.notice import Event, digest
from alerting.receiver import Notifier
from monitor.config import Config
from monitor.config.action_settings import constraints_of_switch
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import GUARDBAND
from monitor.model.kill import Kill, slice_key
from monitor.model.slice_matching import within
from monitor.policy.decision_base import Decision
from monitor.policy.switch_name_history import current_name, history_under, name_in_file
from monitor.presentation.action_reasons import new_enforcers
from monitor.presentation.notices import about_switch


def engaged_under_any_name(config: Config, state: ActingState, switch: str) -> list[Kill]:
    """The switch's engaged kills, including those under its former names.

    A kill keeps the name that it was made under, since its enforcers know it by that name.
    """
    engaged = [kill for kill in state.kills.values() if kill.engaged]
    history = {}
    if not config.switches.keys() >= {switch, *(kill.switch for kill in engaged)}:
        history = history_under(config, state.switch_history)
    return [one for one in engaged if current_name(history, one.switch) == current_name(history, switch)]


def find_kill(config: Config, state: ActingState, switch: str, slice: dict[str, str]) -> Kill | None:
    if kill := state.kills.get(slice_key(switch, slice)):
        return kill
    return next((one for one in engaged_under_any_name(config, state, switch) if one.slice == slice), None)


class SwitchTransitions(Decision):
    def find(self, switch: str, slice: dict[str, str]) -> Kill | None:
        return find_kill(self.config, self.state, switch, slice)

    def covering(self, switch: str, slice: dict[str, str]) -> Kill | None:
        """An engaged kill that stops this slice. It may predate an edit of the switch's name or `by`."""
        engaged = engaged_under_any_name(self.config, self.state, switch)
        return next((kill for kill in engaged if within(slice, kill.slice)), None)

    def request(self, switch: str, slice: dict[str, str], reason: str) -> Kill:
        kill = self.save(self._new(switch, slice, GUARDBAND, reason))
        self._log(kill, "approval_requested", GUARDBAND, reason)
        return kill

    def engage(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        """Engage a slice, or approve its request. If it is engaged already, this enforces it again."""
        kill = found = self.find(switch, slice) or self._new(switch, slice, who, reason)
        approved = who != GUARDBAND and not found.engaged and found.slice_key in self.state.kills
        if not kill.engaged:
            self.state.kills.pop(kill.slice_key, None)
            name = self._name_for_enforcers(kill)
            kill = replace(kill, switch=name, engaged=True, since=self.now, who=who, reason=reason)
        kill = self.save(replace(kill, enforced=self.enforcement.past_and_present_enforcers(kill)))
        self._log(kill, "approved" if approved else "engaged", who, reason)
        self._notify(kill, "engaged", who, reason)
        return kill

    def release(self, kill: Kill, who: str, reason: str) -> None:
        """End an engagement, or a request for one."""
        del self.state.kills[kill.slice_key]
        ending = "withdrawn" if who == GUARDBAND else "declined"
        self._log(kill, "released" if kill.engaged else ending, who, reason)
        if kill.engaged:
            self._notify(kill, "released", who, reason)

    def notify_new_enforcers(self) -> None:
        """Send the engaged kills to the receivers that have since been added to `enforce`."""
        for kill in list(self.state.kills.values()):
            if names := self.enforcement.new_enforcers(kill):
                self.save(replace(kill, enforced=self.enforcement.past_and_present_enforcers(kill)))
                self._log(kill, "engaged", GUARDBAND, new_enforcers(names))
                notice = about_switch(kill, "engaged", kill.who, kill.reason, self.now)
                for name in names:
                    self.send(name, kill.slice_key, notice)

    def save(self, kill: Kill) -> Kill:
        self.state.kills[kill.slice_key] = kill
        return kill

    def _new(self, switch: str, slice: dict[str, str], who: str, reason: str) -> Kill:
        return Kill(digest(switch, slice, self.now), switch, slice, False, self.now, who, reason)

    def _name_in_file(self, switch: str) -> str:
        return name_in_file(self.config, self.state.switch_history, switch)

    def _name_for_enforcers(self, kill: Kill) -> str:
        """The switch name under which to engage this kill.

        It is the switch's former name if an enforcer has yet to confirm this slice's release under that name.
        The kill then follows the release in one outbox thread, so the release cannot arrive later and undo
        it.
        """
        for release in self.enforcement.unconfirmed_releases():
            if release.slice == kill.slice and self._name_in_file(release.switch) == kill.switch:
                return release.switch
        return kill.switch

    def _log(self, kill: Kill, action: str, who: str, reason: str) -> None:
        self.log(kill.key, action, who, reason, kill.switch, kill.slice)

    def _notify(self, kill: Kill, event: Event, who: str, reason: str) -> None:
        """Notify the enforcers of a kill or a release, and also notify people if a person made the change.

        People learn of an automatic kill from its incident's notice.
        """
        notice = for_people = about_switch(kill, event, who, reason, self.now)
        if event == "released":
            enforcers = self.enforcement.past_and_present_enforcers(kill)
            receivers = list(enforcers)
        else:
            enforcers = self.enforcement.enforcers(kill)
            # A receiver that has left the file is sent only releases. A queued kill would block them.
            receivers = [name for name in enforcers if name in self.config.receivers]
            # The kill is being sent anew, so no earlier confirmation counts.
            for_people = replace(self.enforcement, deliveries={}).annotate(notice, [kill])
        if who != GUARDBAND:
            receivers += [
                name
                for rule in constraints_of_switch(self.config, self._name_in_file(kill.switch))
                for name in rule.notify
                if isinstance(receiver := self.config.receivers[name], Notifier) and not receiver.alerts
            ]
        for name in dict.fromkeys(receivers):
            # An enforcer's notices about one slice share an outbox thread, so that its kills and releases
            # arrive in order.
            thread, sent = (kill.slice_key, notice) if name in enforcers else (kill.key, for_people)
            self.send(name, thread, sent)
