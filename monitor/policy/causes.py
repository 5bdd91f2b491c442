"""Records the causes that a search has found, and tells the receivers of those that are news."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from monitor.model.alert_group import AlertGroup
from monitor.policy.notifications import Notifications
from monitor.presentation.notices import worst_first
from rules.model.causes import Explanation


def record_causes(
    notifications: Notifications, found: Mapping[str, Explanation], unexplained: Collection[str]
) -> None:
    """`found` is by incident. The first cause of an `unexplained` one is sent at once, as an update.

    A later change in the fields that a notice names waits for the receiver's `update_every`.
    """
    state = notifications.state
    groups = {group.key: group for key, group in state.groups_by_member().items() if key in found}

    def shown(group: AlertGroup) -> tuple[str, object]:
        """The incident that the group's notices lead with, and its cause but for the ends of ranges."""
        worst = worst_first(state.members(group))[0]
        where = worst.cause.where if worst.cause else {}
        return worst.key, {name: isinstance(value, dict) or value for name, value in where.items()}

    before = {key: shown(group) for key, group in groups.items()}
    for key in found.keys() & state.incidents.keys():
        state.incidents[key] = replace(state.incidents[key], explanation=found[key])
    for key, group in groups.items():
        if group.notified_at and shown(group) != before[key]:
            group.outdated = list(group.notified_at)
            notifications.send_due(group, urgent=before[key][0] in unexplained)
