"""What to do about one tick's news. It does no I/O: it changes the state and effects that it is given."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from monitor.model.acting_state import ActingState
from monitor.model.alert_group import AlertGroup
from monitor.model.effects import Effects
from monitor.policy.actions import ActionPolicy, worsened
from monitor.policy.notifications import Notifications
from rules.model.verdicts import HealthAlert, Incident, Transition

if TYPE_CHECKING:
    from monitor.config import Config

News = list[Transition | HealthAlert]


def decide(
    config: "Config", state: ActingState, effects: Effects, news: News, now: float, catching_up: bool
) -> News:
    """The news, with `actions` as they were done."""
    tick = _Tick(config, state, effects, now)
    before = {key: incident.actions for key, incident in tick.open().items()}
    tick.take_health_alerts([item for item in news if isinstance(item, HealthAlert)])
    tick.take_transitions([item for item in news if isinstance(item, Transition)])
    if not catching_up:
        tick.act()
    tick.tell()
    still_open = tick.open()
    actions = tick.ended | {key: incident.actions for key, incident in still_open.items()}
    effects.amended += [one for key, one in still_open.items() if before.get(key, one.actions) != one.actions]
    return [
        item
        if isinstance(item, HealthAlert)
        else replace(item, incident=replace(item.incident, actions=actions.get(item.incident.key, ())))
        for item in news
    ]


class _Tick:
    def __init__(self, config: "Config", state: ActingState, effects: Effects, now: float) -> None:
        self._effects = effects
        self.ended: dict[str, tuple[str, ...]] = {}
        self._groups = state.groups
        self._paging = Notifications(config, state, effects, now)
        self._remedies = ActionPolicy(config, state, effects, now)
        self._urgent: set[str] = set()

    def open(self) -> dict[str, Incident]:
        return {key: one for group in self._groups.values() for key, one in group.incidents.items()}

    def take_health_alerts(self, health_alerts: Sequence[HealthAlert]) -> None:
        for health_alert in health_alerts:
            if health_alert.event == "opened":
                # A backlog can explain other trouble, but not a fault of our own.
                held = [] if health_alert.cause == "fault" else [health_alert.key]
                group = AlertGroup(
                    health_alert.key, health_alert.source, "", health_alert=health_alert, held=held
                )
                self._groups.setdefault(health_alert.key, group)
            elif health_alert.key in self._groups:
                self._paging.close(self._groups[health_alert.key])

    def take_transitions(self, transitions: Sequence[Transition]) -> None:
        """An incident that both opened and closed here is history, and gets no group."""
        homes = self._homes()
        closed = {one.incident.key: one.incident for one in transitions if one.event == "closed"}
        for key, incident in closed.items():
            if group := homes.get(key):
                self.ended[key] = group.incidents.pop(key).actions
                if not group.incidents:
                    self._paging.close(group, replace(incident, actions=self.ended[key]))
        for group in self._groups.values():
            group.held = [key for key in group.held if key not in closed]
        self._remedies.closed(set(closed))
        lasting = [one for one in transitions if one.incident.key not in closed]
        new = (one.incident for one in lasting if one.event == "opened" and one.incident.key not in homes)
        self._paging.admit(replace(incident, actions=()) for incident in new)
        homes = self._homes()
        for one in lasting:
            if one.event == "worse" and (group := homes.get(one.incident.key)):
                key, group.behind = one.incident.key, list(group.told)
                group.incidents[key] = worsened(group.incidents[key], one.incident)
                group.worse = sorted({*group.worse, key})

    def act(self) -> None:
        homes, logged = self._homes(), len(self._effects.entries)
        held = {key for group in self._groups.values() for key in group.held}
        worse = {key for group in self._groups.values() for key in group.worse}
        for group in self._groups.values():
            group.held, group.worse = [], []
        done = self._remedies.act(self.open(), held, worse)
        # A switch that was engaged, or awaits approval, updates even a group that was notified recently.
        loud = {
            e.key for e in self._effects.entries[logged:] if e.action in ("engaged", "approval_requested")
        }
        self._urgent = {homes[key].key for key, linked in self._effects.links if linked in loud}
        for key, incident in done.items():
            homes[key].incidents[key] = incident

    def tell(self) -> None:
        for group in self._groups.values():
            self._paging.tell(group, group.key in self._urgent)

    def _homes(self) -> dict[str, AlertGroup]:
        return {key: group for group in self._groups.values() for key in group.incidents}
