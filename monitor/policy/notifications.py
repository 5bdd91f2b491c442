"""Which receivers are sent a notice about an alert group, and when: updates, reminders and silences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from alerting.notice import Event, Notice
from alerting.receiver import Notifier
from monitor.config.severity import health_alert_severity, notified, wanting
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import AlertGroup
from monitor.model.effects import Effects, OutboxMessage
from monitor.model.kill import Kill
from monitor.model.slices import within
from monitor.policy.actions import ActionPolicy
from monitor.policy.enforcement import with_enforcement
from monitor.presentation.notices import about_health_alert, about_incidents, still_engaged
from monitor.presentation.ownership import with_ownership
from rules.model.actions import Verb
from rules.model.health_causes import EARLY_WARNINGS
from rules.model.verdicts import Incident

if TYPE_CHECKING:
    from monitor.config import Config


@dataclass(frozen=True)
class Notifications:
    config: "Config"
    state: ActingState
    effects: Effects
    now: float

    def send_due(self, group: AlertGroup, urgent: bool) -> None:
        """Queue the notices that are due. An `urgent` change does not wait for `update_every`."""
        held = set(group.held)
        ready = [one for one in self.state.members(group) if one.key not in held]
        unsilenced = [one for one in ready if not self._silenced(one.name, one.slice)]
        # An incident that has just joined, or whose silence has ended, is a change to the group.
        if not all(one.targets(Verb.NOTIFY) for one in unsilenced):
            group.outdated = list(group.notified_at)
        if unsilenced or (group.health_alert and not held):
            self._send(group, unsilenced, urgent)
        policy = ActionPolicy(self.config, self.state, self.effects, self.now)
        sent = {one.key for one in unsilenced}
        for incident in ready:
            policy.mark_notified(incident, silenced=incident.key not in sent)

    def close(self, group: AlertGroup, last: Incident | None = None) -> None:
        """Delete the group. Every receiver that was notified of it is sent its end, even during a silence."""
        del self.state.groups[group.key]
        if not group.notified_at:
            return
        notice = self._notice(group, "closed", [last] if last else [])
        if last:
            kills = [
                kill
                for kill in self.state.kills.values()
                if kill.engaged and kill.switch in last.targets(Verb.KILL) and within(last.slice, kill.slice)
            ]
            notice = self._with_enforcement(still_engaged(notice, kills), kills)
        self.effects.messages += [OutboxMessage(name, group.key, notice) for name in group.notified_at]

    def _send(self, group: AlertGroup, incidents: list[Incident], urgent: bool) -> None:
        notices: dict[Event, Notice] = {}
        for name in self._receivers(group):
            if event := self._due(group, name, urgent):
                if event not in notices:
                    notices[event] = self._notice(group, event, incidents)
                self.effects.messages.append(OutboxMessage(name, group.key, notices[event]))
                group.notified_at[name] = self.now
                group.outdated = [other for other in group.outdated if other != name]

    def _receivers(self, group: AlertGroup) -> list[str]:
        """A health alert goes to the receivers of the constraints it names, or else of its whole source."""
        alert = group.health_alert
        if alert is None:
            return notified(self.config, group.name)
        affected = alert.constraints or [
            rule.name for rule in self.config.constraints if rule.source == alert.source
        ]
        rules = (self.config.constraint(name) for name in affected if not self._silenced(name, {}))
        names = (name for rule in rules if rule for name in rule.notify)
        return wanting(self.config, names, health_alert_severity(self.config, alert))

    def _due(self, group: AlertGroup, name: str, urgent: bool) -> Event | None:
        """The kind of notice that this receiver should be sent now, if any."""
        receiver = self.config.receivers[name]
        assert isinstance(receiver, Notifier)
        if name not in group.notified_at:
            return "opened"
        elapsed = self.now - group.notified_at[name]
        if urgent or (name in group.outdated and elapsed >= receiver.update_every):
            return "updated"
        early_warning = group.health_alert and group.health_alert.cause in EARLY_WARNINGS
        if not early_warning and receiver.remind_every and elapsed >= receiver.remind_every:
            return "reminder"
        return None

    def _notice(self, group: AlertGroup, event: Event, incidents: list[Incident]) -> Notice:
        group.notice_count += 1
        if alert := group.health_alert:
            notice = about_health_alert(self.config, alert, group.notice_count, event, self.now)
            return with_ownership(notice, self.config, alert.constraints)
        keys = {one.key for one in incidents if one.open}
        kills = [kill for kill in self.state.kills.values() if not keys.isdisjoint(kill.incidents)]
        notice = about_incidents(
            self.config, group.key, group.notice_count, event, incidents, self.now, group.total, kills
        )
        return self._with_enforcement(with_ownership(notice, self.config, [group.name]), kills)

    def _with_enforcement(self, notice: Notice, kills: list[Kill]) -> Notice:
        return with_enforcement(notice, self.config, self.state.switch_history, kills, self.state.deliveries)

    def _silenced(self, constraint: str, slice: dict[str, str]) -> bool:
        return any(silence.covers(constraint, slice, self.now) for silence in self.state.silences)
