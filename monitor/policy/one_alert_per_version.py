"""Merges the alert groups of several constraints on one model version into one alert for each receiver."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from alerting.receiver import Notifier
from monitor.config import Config
from monitor.model.acting_state import ActingState
from monitor.model.alert_group import AlertGroup, VersionAlert
from monitor.policy.grouping import BURST_GAP, may_join
from rules.model.statuses_and_incidents import OVERFLOW, Incident


def version_of(config: Config, incidents: Sequence[Incident]) -> dict[str, str]:
    """The version that all these incidents of one source are about, as a slice. Empty if there is none."""
    source = config.sources.get(incidents[0].source)
    if not (source and source.version):
        return {}
    version, *others = {incident.slice.get(source.version, "") for incident in incidents}
    return {} if others or version in ("", OVERFLOW) else {source.version: version}


def by_alert(groups: Iterable[AlertGroup], receiver: str) -> dict[str, list[AlertGroup]]:
    """The groups that make up each of a receiver's alerts, by the alert's key."""
    alerts: dict[str, list[AlertGroup]] = {}
    for group in groups:
        alerts.setdefault(group.alert_key(receiver), []).append(group)
    return alerts


def assign_alerts(
    config: Config, state: ActingState, receiver: str, groups: Sequence[AlertGroup], now: float
) -> None:
    """Assign each group that the receiver has not been notified of to a new or an existing alert."""
    if all(receiver in group.notified_at for group in groups):
        return
    notifier = config.receivers[receiver]
    assert isinstance(notifier, Notifier)
    alike: dict[object, list[AlertGroup]] = {}
    for group in groups:
        rule, version = config.constraint(group.name), version_of(config, state.members(group))
        if rule and version:
            route = (rule.hard, *sorted(rule.labels.items())) if notifier.routes_by_labels else ()
            alike.setdefault((group.source, *version.values(), route), []).append(group)
    for some in alike.values():
        if new := [group for group in some if receiver not in group.notified_at]:
            notified = [group for group in some if receiver in group.version_alerts]
            hard = any(incident.hard for group in new for incident in state.members(group))
            _share(receiver, _joinable(receiver, notified, hard, now), new, now)


def leave_alert(state: ActingState, receiver: str, group: AlertGroup) -> bool:
    """Take a closed group out of a receiver's alert. Returns whether other groups keep the alert open."""
    key = group.alert_key(receiver)
    others = [
        other
        for other in state.groups.values()
        if receiver in other.version_alerts and other.alert_key(receiver) == key
    ]
    for other in others:
        alert = other.version_alerts[receiver]
        other.version_alerts[receiver] = replace(alert, ended=alert.ended + group.total)
        other.notice_count = max(other.notice_count, group.notice_count)
        other.mark_outdated(receiver)
    return bool(others)


def _joinable(receiver: str, notified: list[AlertGroup], hard: bool, now: float) -> list[AlertGroup]:
    """The groups of the newest alert, if it may still be joined."""
    alerts = by_alert(notified, receiver).values()
    newest = max(alerts, key=lambda groups: groups[0].version_alerts[receiver].began, default=[])
    growing = any(now - group.changed_at < BURST_GAP for group in newest)
    return newest if growing and may_join(now - newest[0].version_alerts[receiver].began, hard) else []


def _share(receiver: str, old: list[AlertGroup], new: list[AlertGroup], now: float) -> None:
    """Put the `new` groups into the alert of the `old`, or into a new one."""
    alert = old[0].version_alerts[receiver] if old else VersionAlert(new[0].key, now, constraints=0)
    added = {group.name for group in new} - {group.name for group in old}
    alert = replace(alert, constraints=alert.constraints + len(added))
    # The groups of a single constraint stay separate, since `AlertGrouper` has already decided which of its
    # slices share an alert.
    if alert.constraints == 1:
        for group in new:
            group.version_alerts[receiver] = VersionAlert(group.key, now)
        return
    for group in (*old, *new):
        group.version_alerts[receiver] = alert
    for group in new if old else ():
        group.notified_at[receiver] = max(other.notified_at[receiver] for other in old)
        group.mark_outdated(receiver)
