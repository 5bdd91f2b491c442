"""Decides how severe a notice is, and which receivers want to hear of it."""

from collections.abc import Iterable

from alerting.notice import Severity
from alerting.receiver import Notifier
from monitor.config.model import Config
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import HealthAlert


def incident_severity(hard: bool) -> Severity:
    return "critical" if hard else "warning"


def health_alert_severity(config: Config, health_alert: HealthAlert) -> Severity:
    if health_alert.cause == HealthCause.DRIFT:
        return "info"
    hard = any(rule.hard for rule in filter(None, map(config.constraint, health_alert.constraints)))
    if health_alert.cause == HealthCause.BURST:
        return "warning" if hard else "info"
    return "error" if hard else "warning"


def receivers_wanting(config: Config, names: Iterable[str], severity: Severity) -> list[str]:
    """The named receivers that take notices of this severity, by their `min_severity`, without duplicates."""
    return [
        name
        for name in dict.fromkeys(names)
        if isinstance(receiver := config.receivers[name], Notifier) and receiver.wants(severity)
    ]


def notified(config: Config, constraint: str) -> list[str]:
    """The receivers that hear of a constraint's incidents."""
    rule = config.constraint(constraint)
    return receivers_wanting(config, rule.notify, incident_severity(rule.hard)) if rule else []
