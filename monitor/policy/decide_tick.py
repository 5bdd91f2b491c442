"""The daemon's decision for one tick of one source: update the alert groups, act, and notify."""

from collections.abc import Sequence
from dataclasses import replace

from monitor.config import Config
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import Effects
from monitor.policy.grouping import AlertGrouper
from monitor.policy.kill_and_retrain import ActionPolicy
from monitor.policy.whom_to_notify_and_when import Notifications
from rules.model.statuses_and_incidents import HealthAlert, LiveSlices, Transition


def decide(
    config: Config,
    state: ActingState,
    effects: Effects,
    events: Sequence[Transition | HealthAlert],
    now: float,
    catching_up: bool,
    live: LiveSlices = (),
) -> list[Transition | HealthAlert]:
    """Change the `state` and add to the `effects`. Returns the events, with the actions that were taken.

    While the source is `catching_up` on a backlog, new incidents are held, since they may be over already.
    """
    policy = ActionPolicy(config, state, effects, now, live)
    grouping = AlertGrouper(config, state, effects, now)
    notifications = Notifications(config, state, effects, now)

    for alert in (event for event in events if isinstance(event, HealthAlert)):
        if alert.event == "opened":
            grouping.add_health_alert(alert)
        elif alert.key in state.groups:
            notifications.close(state.groups[alert.key])

    soft = [key for key, incident in state.incidents.items() if not incident.hard]
    changes = policy.record([event for event in events if isinstance(event, Transition)])
    for group, last_incident in grouping.remove(changes.closed):
        notifications.close(group, last_incident)
    grouping.add(changes.opened)
    grouping.mark_worse(changes.worse)

    urgent = set() if catching_up else _act(policy, grouping)
    if made_hard := {key for key in soft if state.incidents[key].hard}:
        urgent.update(group.key for key, group in state.groups_by_member().items() if key in made_hard)
    notifications.send_due(urgent)
    return [_with_actions(event, state) for event in events]


def _act(policy: ActionPolicy, grouping: AlertGrouper) -> set[str]:
    """Kill and retrain. Returns the keys of the groups whose switch was engaged or now awaits approval."""
    groups, effects = policy.state.groups_by_member(), policy.effects
    logged = len(effects.entries)
    new, worse = grouping.release_held()
    policy.act(groups.keys(), new, worse)
    new_kills = {
        entry.key for entry in effects.entries[logged:] if entry.action in ("engaged", "approval_requested")
    }
    return {groups[incident].key for incident, linked in effects.links if linked in new_kills}


def _with_actions(event: Transition | HealthAlert, state: ActingState) -> Transition | HealthAlert:
    if isinstance(event, HealthAlert):
        return event
    actions = state.incidents[event.incident.key].actions
    return replace(event, incident=replace(event.incident, actions=actions))
