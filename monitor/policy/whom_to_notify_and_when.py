"""Which receivers are sent a notice about an alert group, and when: updates, reminders and silences."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from alerting.notice import Event, Notice
from alerting.receiver import Notifier
from monitor.config.severity_and_receivers import health_alert_severity, notified, receivers_wanting
from monitor.model.alert_group import AlertGroup
from monitor.model.slice_matching import within
from monitor.policy.decision_base import Decision
from monitor.policy.one_alert_per_version import assign_alerts, by_alert, leave_alert, version_of
from monitor.presentation.notices import (
    about_health_alert,
    about_incidents,
    still_engaged,
    with_ownership,
    worst_first,
)
from rules.model.actions_taken import Action, Verb
from rules.model.health_alert_causes import EARLY_WARNINGS
from rules.model.statuses_and_incidents import Incident


class Notifications(Decision):
    def send_due(self, urgent: Collection[str] = (), explained: Collection[str] = ()) -> None:
        """Queue the notices that are due.

        Updates normally wait for the receiver's `update_every`. An alert is updated at once if one of its
        groups is in `urgent`, or if its worst incident is in `explained`, having just got its first cause.
        """
        ready: list[Incident] = []  # the incidents that are not held
        audible: dict[str, list[Incident]] = {}  # by group, the ready incidents that are not silenced
        groups_by_receiver: dict[str, list[AlertGroup]] = {}
        for group in self.state.groups.values():
            held = set(group.held)
            members = [one for one in self.state.members(group) if one.key not in held]
            ready += members
            audible[group.key] = [one for one in members if not self._silenced(one.name, one.slice)]
            # An incident that has just joined, or whose silence has ended, is a change to the group.
            if not all(one.targets(Verb.NOTIFY) for one in audible[group.key]):
                group.outdated = list(group.notified_at)
            if audible[group.key] or (group.health_alert and not held):
                for name in self._receivers(group):
                    groups_by_receiver.setdefault(name, []).append(group)
        for name, groups in groups_by_receiver.items():
            announced = {group.key for group in groups if name in group.notified_at}
            assign_alerts(self.config, self.state, name, [one for one in groups if one.members], self.now)
            for alert_groups in by_alert(groups, name).values():
                incidents = [one for group in alert_groups for one in audible[group.key]]
                hard = {group.key for group in alert_groups if any(one.hard for one in audible[group.key])}
                changed = incidents and any(name in group.outdated for group in alert_groups)
                at_once = (
                    any(group.key in urgent for group in alert_groups)
                    or bool(hard and hard.isdisjoint(announced))  # The alert has just become critical.
                    or bool(explained and changed and worst_first(incidents)[0].key in explained)
                )
                if event := self._due(alert_groups, name, at_once):
                    self._notify(name, alert_groups, event, incidents)
        for incident in ready:
            self.mark_notified(incident)

    def mark_notified(self, incident: Incident) -> None:
        """Record the receivers that the incident is sent to, or that a silence keeps it from."""
        already = incident.targets(Verb.NOTIFY)
        if receivers := [name for name in notified(self.config, incident.name) if name not in already]:
            verb = Verb.SILENCED if self._silenced(incident.name, incident.slice) else Verb.NOTIFY
            self.state.add_actions(incident, *(Action(verb, name) for name in receivers))

    def close(self, group: AlertGroup, last: Incident | None = None) -> None:
        """Delete the group, and close each alert that has no other group left, even during a silence."""
        del self.state.groups[group.key]
        group.notice_count += 1
        for name in group.notified_at:
            if not leave_alert(self.state, name, group):
                notice = self._notice(name, [group], "closed", [last] if last else [])
                self.send(name, notice.key, notice)

    def _notify(
        self, name: str, groups: Sequence[AlertGroup], event: Event, incidents: list[Incident]
    ) -> None:
        """Send one receiver one notice about the groups that make up one of its alerts."""
        key = groups[0].alert_key(name)
        sharing = [group for group in self.state.groups.values() if group.alert_key(name) == key]
        number = max(group.notice_count for group in sharing) + 1
        # Mark every group of the alert as outdated, and then clear the mark on those in this notice. Silenced
        # groups keep it, so they are reported once their silence ends.
        for group in sharing:
            group.mark_outdated(name)
        for group in groups:
            group.notice_count, group.notified_at[name] = number, self.now
            group.outdated = [other for other in group.outdated if other != name]
        self.send(name, key, self._notice(name, groups, event, incidents))
        self.effects.links.update((incident.key, key) for incident in incidents)

    def _receivers(self, group: AlertGroup) -> list[str]:
        """A health alert goes to the receivers of the constraints it names, or else of its whole source."""
        alert = group.health_alert
        if alert is None:
            return notified(self.config, group.name)
        affected = alert.constraints or [rule.name for rule in self.config.constraints_on(alert.source)]
        rules = (self.config.constraint(name) for name in affected if not self._silenced(name, {}))
        names = (name for rule in rules if rule for name in rule.notify)
        return receivers_wanting(self.config, names, health_alert_severity(self.config, alert))

    def _due(self, groups: Sequence[AlertGroup], name: str, urgent: bool) -> Event | None:
        """The kind of notice that this receiver should be sent now about one alert, if any."""
        receiver = self.config.receivers[name]
        assert isinstance(receiver, Notifier)
        if name not in groups[0].notified_at:
            return "opened"
        elapsed = self.now - max(group.notified_at[name] for group in groups)
        if urgent or (elapsed >= receiver.update_every and any(name in group.outdated for group in groups)):
            return "updated"
        early_warning = groups[0].health_alert and groups[0].health_alert.cause in EARLY_WARNINGS
        if not early_warning and receiver.remind_every and elapsed >= receiver.remind_every:
            return "reminder"
        return None

    def _notice(
        self, name: str, groups: Sequence[AlertGroup], event: Event, incidents: list[Incident]
    ) -> Notice:
        """The notice to this receiver about one alert. A closing one has only the last incident."""
        config, number = self.config, groups[0].notice_count
        if health_alert := groups[0].health_alert:
            notice = about_health_alert(config, health_alert, number, event, self.now)
            return with_ownership(notice, config, health_alert.constraints)
        shared = groups[0].version_alerts.get(name)
        constraints_ever = shared.constraints if shared else 1
        if event == "closed":
            (last,), constraints = incidents, constraints_ever
            switches = last.targets(Verb.KILL)
            if constraints_ever > 1:
                switches += [rule.kill for rule in config.constraints_on(last.source) if rule.kill]
            engaged = (kill for kill in self.state.kills.values() if kill.engaged)
            kills = [kill for kill in engaged if kill.switch in switches and within(last.slice, kill.slice)]
        else:
            keys, constraints = {one.key for one in incidents}, len({one.name for one in incidents})
            kills = [kill for kill in self.state.kills.values() if not keys.isdisjoint(kill.incidents)]
        total = sum(group.total for group in groups) + (shared.ended if shared else 0)
        key = groups[0].alert_key(name)
        notice = about_incidents(config, key, number, event, incidents, self.now, total, kills, constraints)
        if constraints_ever > 1:
            notice = replace(notice, slice=version_of(config, incidents))
        if event == "closed":
            notice = still_engaged(notice, kills)
        notice = with_ownership(notice, config, (group.name for group in groups))
        return self.enforcement.annotate(notice, kills)

    def _silenced(self, constraint: str, slice: dict[str, str]) -> bool:
        return any(silence.covers(constraint, slice, self.now) for silence in self.state.silences)
