"""Who hears of what, and when: grouping, updates, reminders and silences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from alerting.notice import Event, Notice, digest
from alerting.receiver import Notifier
from monitor.config.severity import health_alert_severity, notified, wanting
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import AlertGroup
from monitor.model.effects import Effects, OutboxMessage
from monitor.model.slices import within
from monitor.policy.actions import noted
from monitor.policy.enforcement import with_enforcement
from monitor.presentation.notices import about_health_alert, about_incidents, still_engaged
from rules.core.quantities import HOUR, MINUTE
from rules.model.evidence import EarlyCause
from rules.model.verdicts import Incident

if TYPE_CHECKING:
    from monitor.config import Config

SEPARATE = 5
"""A constraint opens this many groups in one burst. Incidents beyond them share one."""
BURST = 10 * MINUTE
"""Slices that fail together are proved at different ticks. A burst ends after this long with no new one."""
GATHERING = HOUR
"""How long a group takes in newcomers, who wake nobody if its page was acknowledged."""


@dataclass(frozen=True)
class Notifications:
    config: "Config"
    state: ActingState
    effects: Effects
    now: float

    def admit(self, incidents: Iterable[Incident]) -> None:
        """Give new incidents their groups."""
        by_name: dict[str, list[Incident]] = {}
        for incident in incidents:
            by_name.setdefault(incident.name, []).append(incident)
        for name, some in by_name.items():
            shared = self._group(name, some)
            for incident in some:
                group = shared or AlertGroup(incident.key, incident.source, name, began=self.now)
                group.incidents[incident.key] = incident
                group.held.append(incident.key)
                group.total, group.grew = group.total + 1, self.now
                self.state.groups[group.key] = group
                self.effects.links.add((incident.key, group.key))

    def tell(self, group: AlertGroup, urgent: bool) -> None:
        """Send what is due. A change that is `urgent` does not wait for `update_every`."""
        held = set(group.held)
        ripe = [one for key, one in group.incidents.items() if key not in held]
        audible = [one for one in ripe if not self._silenced(one.name, one.slice)]
        if not all(any(action.startswith("notify:") for action in one.actions) for one in audible):
            group.behind = list(group.told)
        notices: dict[Event, Notice] = {}
        receivers = self._receivers(group) if audible or (group.health_alert and not held) else []
        for name in receivers:
            if event := self._due(group, name, urgent):
                notices[event] = notices.get(event) or self._notice(group, event, audible)
                self.effects.messages.append(OutboxMessage(name, group.key, notices[event]))
                group.told[name] = self.now
                group.behind = [other for other in group.behind if other != name]
        heard = {one.key for one in audible}
        names = notified(self.config, group.name)
        for one in ripe:
            if untold := [name for name in names if f"notify:{name}" not in one.actions]:
                verb = "notify" if one.key in heard else "silenced"
                group.incidents[one.key] = noted(one, *(f"{verb}:{name}" for name in untold))

    def close(self, group: AlertGroup, last: Incident | None = None) -> None:
        """Whoever heard of it hears of its end, silenced or not."""
        del self.state.groups[group.key]
        if group.told:
            notice = self._notice(group, "closed", [last] if last else [])
            if last:
                kills = [one for one in self.state.kills.values() if within(last.slice, one.slice)]
                ours = [one for one in kills if one.engaged and f"kill:{one.switch}" in last.actions]
                notice = with_enforcement(
                    still_engaged(notice, ours),
                    self.config,
                    self.state.switch_history,
                    ours,
                    self.state.deliveries,
                )
            self.effects.messages += [OutboxMessage(name, group.key, notice) for name in group.told]

    def _group(self, name: str, new: list[Incident]) -> AlertGroup | None:
        """The group that a tick's incidents share, if they are many. Another version is another matter."""
        groups = self.state.groups.values()
        recent = [group for group in groups if group.name == name and self.now - group.grew < BURST]
        spreading = any(group.grew > group.began for group in recent)
        if not spreading and len(recent) + len(new) <= SEPARATE:
            return None
        source = self.config.sources.get(new[0].source)

        def versions(incidents: Iterable[Incident]) -> set[str | None]:
            return {one.slice.get(source.version) for one in incidents if source and source.version}

        young = (group for group in recent if group.grouped and self.now - group.began < GATHERING)
        known = next((group for group in young if versions(new) <= versions(group.incidents.values())), None)
        return known or AlertGroup(
            digest("group", new[0].key), new[0].source, name, grouped=True, began=self.now
        )

    def _receivers(self, group: AlertGroup) -> list[str]:
        if group.health_alert is None:
            return notified(self.config, group.name)
        every = group.health_alert.constraints or [
            rule.name for rule in self.config.constraints if rule.source == group.health_alert.source
        ]
        rules = filter(None, (self.config.constraint(name) for name in every if not self._silenced(name, {})))
        names = (name for rule in rules for name in rule.notify)
        return wanting(self.config, names, health_alert_severity(self.config, group.health_alert))

    def _due(self, group: AlertGroup, name: str, urgent: bool) -> Event | None:
        receiver = self.config.receivers[name]
        assert isinstance(receiver, Notifier)
        if name not in group.told:
            return "opened"
        quiet = self.now - group.told[name]
        if urgent or (name in group.behind and quiet >= receiver.update_every):
            return "updated"
        lasting = not (group.health_alert and group.health_alert.cause in get_args(EarlyCause))
        return "reminder" if lasting and receiver.remind_every and quiet >= receiver.remind_every else None

    def _notice(self, group: AlertGroup, event: Event, incidents: list[Incident]) -> Notice:
        group.notices += 1
        if group.health_alert:
            return about_health_alert(self.config, group.health_alert, group.notices, event, self.now)
        keys = {one.key for one in incidents if one.open}
        kills = [one for one in self.state.kills.values() if not keys.isdisjoint(one.incidents)]
        notice = about_incidents(
            self.config, group.key, group.notices, event, incidents, self.now, group.total, kills
        )
        return with_enforcement(notice, self.config, self.state.switch_history, kills, self.state.deliveries)

    def _silenced(self, constraint: str, slice: dict[str, str]) -> bool:
        return any(silence.covers(constraint, slice, self.now) for silence in self.state.silences)
