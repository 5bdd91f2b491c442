"""Records the causes that a search has found, and notifies receivers of those that are new."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from monitor.config.cause_search_eligibility import searchable
from monitor.model.alert_group import AlertGroup
from monitor.policy.notifications import Notifications
from monitor.presentation.notices import lead_of, worst_first
from rules.model.causes import Explanation

PAGE_WAIT = 0.5
"""The most seconds for which an incident's first notice waits for its cause."""


def hold_pages(notifications: Notifications) -> None:
    """Put the first notices of incidents on hold, if a search may yet give them a cause."""
    config, messages = notifications.config, notifications.effects.messages
    for index, message in enumerate(messages):
        if (message.notice.subject, message.notice.event) == ("incident", "opened"):
            lead = notifications.state.incidents[lead_of(message.notice)]
            rule = config.constraint(lead.name)
            if rule and not lead.explanation and searchable(config, rule).fields:
                messages[index] = message._replace(hold=PAGE_WAIT)


def record_causes(
    notifications: Notifications,
    found: Mapping[str, Explanation],
    unexplained: Collection[str],
    told: Collection[str],
) -> None:
    """`found` is by incident. The first cause of an `unexplained` one is sent at once, as an update.

    A later change in the fields that a notice names waits for the receiver's `update_every`. The alerts
    in `told` need no update, since their first notices have yet to go and will have the cause.
    """
    state = notifications.state
    groups = {group.key: group for key, group in state.groups_by_member().items() if key in found}

    def shown(group: AlertGroup) -> tuple[str, object]:
        """The group's worst incident and its cause. A range that only moves counts as the same cause."""
        worst = worst_first(state.members(group))[0]
        where = worst.cause.where if worst.cause else {}
        return worst.key, {name: isinstance(value, dict) or value for name, value in where.items()}

    before = {key: shown(group) for key, group in groups.items()}
    for key in found.keys() & state.incidents.keys():
        state.incidents[key] = replace(state.incidents[key], explanation=found[key])
    if changed := [group for key, group in groups.items() if shown(group) != before[key]]:
        for group in changed:
            behind = (name for name in group.notified_at if group.alert_key(name) not in told)
            group.outdated = list(dict.fromkeys((*group.outdated, *behind)))
        notifications.send_due(explained={before[group.key][0] for group in changed} & set(unexplained))
