"""Records the causes that a search has found, and notifies receivers of those that are new."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from monitor.config import Config
from monitor.config.cause_search_fields import searchable
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import AlertGroup
from monitor.model.decision_effects import Effects
from monitor.policy.whom_to_notify_and_when import Notifications
from monitor.presentation.notices import lead_of, worst_first
from rules.model.incident_causes import Explanation
from rules.model.statuses_and_incidents import Incident

PAGE_WAIT = 0.5
"""The most seconds for which an incident's first notice waits for its cause."""


def awaits_cause(config: Config, incident: Incident) -> bool:
    """Whether the incident has not been searched yet, and a search could give it a cause."""
    rule = config.constraint(incident.name)
    return bool(rule and not incident.explanation and searchable(config, rule).fields)


def hold_pages(config: Config, state: ActingState, effects: Effects) -> None:
    """Put the first notices of incidents on hold, if a search may yet give them a cause."""
    for index, message in enumerate(effects.messages):
        is_first = (message.notice.subject, message.notice.event) == ("incident", "opened")
        if is_first and awaits_cause(config, state.incidents[lead_of(message.notice)]):
            effects.messages[index] = message._replace(hold=PAGE_WAIT)


def record_causes(
    notifications: Notifications,
    found: Mapping[str, Explanation],
    unexplained: Collection[str],
    unsent: Collection[str],
) -> None:
    """Store the explanations in `found`, by incident key, and send updates about causes that have changed.

    The first cause of an incident in `unexplained` is sent at once. A later change waits for the receiver's
    `update_every`. The alerts in `unsent` get no update, since their first notices have not been sent yet and
    will include the cause.
    """
    state = notifications.state
    groups = {group.key: group for key, group in state.groups_by_member().items() if key in found}

    def shown(group: AlertGroup) -> tuple[str, object]:
        """The group's worst incident and its cause. The bounds of a numeric range are ignored."""
        worst = worst_first(state.members(group))[0]
        where = worst.cause.where if worst.cause else {}
        return worst.key, {name: isinstance(value, dict) or value for name, value in where.items()}

    before = {key: shown(group) for key, group in groups.items()}
    for key in found.keys() & state.incidents.keys():
        state.incidents[key] = replace(state.incidents[key], explanation=found[key])
    if changed := [group for key, group in groups.items() if shown(group) != before[key]]:
        for group in changed:
            group.mark_outdated(*(name for name in group.notified_at if group.alert_key(name) not in unsent))
        notifications.send_due(explained={before[group.key][0] for group in changed} & set(unexplained))
