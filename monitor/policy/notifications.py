"""Who hears of what, and when: grouping, updates, reminders and silences."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from alerting.notice import Event, Notice, digest
from alerting.receiver import Notifier
from monitor.model.acting_state import ActingState, AlertGroup, Effects, OutboxMessage, within
from monitor.policy.actions import noted
from monitor.policy.enforcement import with_enforcement
from monitor.policy.severity import health_alert_severity, notified, wanting
from monitor.presentation.notices import about_health_alert, about_incidents, still_engaged
from rules.core.quantities import HOUR, MINUTE
from rules.model.evidence import EarlyCause
from rules.model.verdicts import Incident

if TYPE_CHECKING:
    from monitor.config import Config

SEPARATE = 5
"""A constraint opens this many cases in one burst. Incidents beyond them share one."""
BURST = 10 * MINUTE
"""Slices that fail together are proved at different ticks. A burst ends after this long with no new one."""
GATHERING = HOUR
"""How long a group takes in newcomers, who wake nobody if its page was acknowledged."""


@dataclass(frozen=True)
class Notifications:
    config: "Config"
    memory: ActingState
    effects: Effects
    now: float

    def admit(self, incidents: Iterable[Incident]) -> None:
        """Give new incidents their cases."""
        by_name: dict[str, list[Incident]] = {}
        for incident in incidents:
            by_name.setdefault(incident.name, []).append(incident)
        for name, some in by_name.items():
            group = self._group(name, some)
            for incident in some:
                case = group or AlertGroup(incident.key, incident.source, name, began=self.now)
                case.incidents[incident.key] = incident
                case.held.append(incident.key)
                case.total, case.grew = case.total + 1, self.now
                self.memory.cases[case.key] = case
                self.effects.links.add((incident.key, case.key))

    def tell(self, case: AlertGroup, urgent: bool) -> None:
        """Send what is due. A change that is `urgent` does not wait for `update_every`."""
        held = set(case.held)
        ripe = [one for key, one in case.incidents.items() if key not in held]
        audible = [one for one in ripe if not self._silenced(one.name, one.slice)]
        if not all(any(action.startswith("notify:") for action in one.actions) for one in audible):
            case.behind = list(case.told)
        notices: dict[Event, Notice] = {}
        receivers = self._receivers(case) if audible or (case.health_alert and not held) else []
        for name in receivers:
            if event := self._due(case, name, urgent):
                notices[event] = notices.get(event) or self._notice(case, event, audible)
                self.effects.letters.append(OutboxMessage(name, case.key, notices[event]))
                case.told[name] = self.now
                case.behind = [other for other in case.behind if other != name]
        heard = {one.key for one in audible}
        names = notified(self.config, case.name)
        for one in ripe:
            if untold := [name for name in names if f"notify:{name}" not in one.actions]:
                verb = "notify" if one.key in heard else "silenced"
                case.incidents[one.key] = noted(one, *(f"{verb}:{name}" for name in untold))

    def close(self, case: AlertGroup, last: Incident | None = None) -> None:
        """Whoever heard of it hears of its end, silenced or not."""
        del self.memory.cases[case.key]
        if case.told:
            notice = self._notice(case, "closed", [last] if last else [])
            if last:
                latches = [one for one in self.memory.latches.values() if within(last.slice, one.slice)]
                ours = [one for one in latches if one.engaged and f"kill:{one.switch}" in last.actions]
                notice = with_enforcement(
                    still_engaged(notice, ours), self.config, ours, self.memory.deliveries
                )
            self.effects.letters += [OutboxMessage(name, case.key, notice) for name in case.told]

    def _group(self, name: str, new: list[Incident]) -> AlertGroup | None:
        """The case that a tick's incidents share, if they are many. Another version is another matter."""
        cases = self.memory.cases.values()
        recent = [case for case in cases if case.name == name and self.now - case.grew < BURST]
        spreading = any(case.grew > case.began for case in recent)
        if not spreading and len(recent) + len(new) <= SEPARATE:
            return None
        source = self.config.sources.get(new[0].source)

        def versions(incidents: Iterable[Incident]) -> set[str | None]:
            return {one.slice.get(source.version) for one in incidents if source and source.version}

        young = (case for case in recent if case.grouped and self.now - case.began < GATHERING)
        known = next((case for case in young if versions(new) <= versions(case.incidents.values())), None)
        return known or AlertGroup(
            digest("group", new[0].key), new[0].source, name, grouped=True, began=self.now
        )

    def _receivers(self, case: AlertGroup) -> list[str]:
        if case.health_alert is None:
            return notified(self.config, case.name)
        every = case.health_alert.constraints or [
            rule.name for rule in self.config.constraints if rule.source == case.health_alert.source
        ]
        rules = filter(None, (self.config.constraint(name) for name in every if not self._silenced(name, {})))
        names = (name for rule in rules for name in rule.notify)
        return wanting(self.config, names, health_alert_severity(self.config, case.health_alert))

    def _due(self, case: AlertGroup, name: str, urgent: bool) -> Event | None:
        receiver = self.config.receivers[name]
        assert isinstance(receiver, Notifier)
        if name not in case.told:
            return "opened"
        quiet = self.now - case.told[name]
        if urgent or (name in case.behind and quiet >= receiver.update_every):
            return "updated"
        lasting = not (case.health_alert and case.health_alert.cause in get_args(EarlyCause))
        return "reminder" if lasting and receiver.remind_every and quiet >= receiver.remind_every else None

    def _notice(self, case: AlertGroup, event: Event, incidents: list[Incident]) -> Notice:
        case.notices += 1
        if case.health_alert:
            return about_health_alert(self.config, case.health_alert, case.notices, event, self.now)
        keys = {one.key for one in incidents if one.open}
        kills = [one for one in self.memory.latches.values() if not keys.isdisjoint(one.incidents)]
        notice = about_incidents(
            self.config, case.key, case.notices, event, incidents, self.now, case.total, kills
        )
        return with_enforcement(notice, self.config, kills, self.memory.deliveries)

    def _silenced(self, constraint: str, slice: dict[str, str]) -> bool:
        return any(silence.covers(constraint, slice, self.now) for silence in self.memory.silences)
