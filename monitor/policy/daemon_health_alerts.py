"""Opens and closes the alerts about files and receivers, which are stored only as their alert groups."""

from collections.abc import Sequence

from monitor.model.alert_group import NO_SOURCE, AlertGroup
from monitor.model.health_alert_lifecycle import HealthFinding, OpenAlerts, alert_name
from monitor.policy.whom_to_notify_and_when import Notifications


def update_own_alerts(
    notifications: Notifications,
    stored_under: str,
    findings: Sequence[HealthFinding],
    only: str | None = None,
) -> None:
    """Make the alert groups match the findings. Each group is named after its finding's subject.

    `stored_under` takes the place of a source's name in these groups, and the state must hold no other
    groups. If `only` is given, only the group with that subject is changed.
    """
    groups, now = notifications.state.groups, notifications.now
    stored = {
        alert_name(alert.cause, group.name): alert
        for group in groups.values()
        if (alert := group.health_alert) and only in (None, group.name)
    }
    alerts = OpenAlerts(NO_SOURCE, stored)
    for change in alerts.update(findings, now):
        if change.event == "closed":
            notifications.close(groups[change.key])
    for finding in findings:
        alert = alerts.by_name[finding.name]
        group = groups.setdefault(
            alert.key, AlertGroup(alert.key, stored_under, finding.subject, created_at=now)
        )
        group.health_alert = alert
