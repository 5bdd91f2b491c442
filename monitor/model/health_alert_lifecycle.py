"""The life cycle of health alerts: a check reports findings, and `OpenAlerts` opens and closes the alerts.

Every health alert uses `OpenAlerts`, but they are kept in different places between checks. A source's alerts
are in its saved state, alerts about files and receivers are in their alert groups, and the alert about the
store is in memory.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import HEALTH_ALERT, HealthAlert, health_alert_key


def alert_name(cause: HealthCause, subject: str = "") -> str:
    """The name under which an open alert is stored."""
    return f"{cause}/{subject}" if subject else str(cause)


class HealthFinding(NamedTuple):
    """Something that is wrong at present."""

    cause: HealthCause
    constraints: tuple[str, ...]
    """The constraints that are affected. Their receivers are notified."""
    message: str
    subject: str = ""
    """Distinguishes findings that have the same cause, such as the overflows of two constraints."""

    @property
    def name(self) -> str:
        return alert_name(self.cause, self.subject)

    def to_alert(self, source: str, at: float) -> HealthAlert:
        """A newly opened alert for this finding. Its key stays the same until it closes."""
        key = health_alert_key(source, self.name, at)
        return HealthAlert("opened", key, self.cause, source, self.constraints, self.message, at)


class OpenAlerts:
    """The open health alerts of one source, by name. Each change returns the events to announce."""

    def __init__(self, source: str, alerts: Mapping[str, HealthAlert] | None = None) -> None:
        self.source = source
        self.by_name = dict(alerts or {})

    @classmethod
    def from_json(cls, source: str, records: Mapping[str, Any]) -> Self:
        return cls(source, {name: HEALTH_ALERT.decode(record) for name, record in records.items()})

    def as_json(self) -> dict[str, Any]:
        return {name: HEALTH_ALERT.encode(alert) for name, alert in self.by_name.items()}

    def open(self, finding: HealthFinding, at: float) -> HealthAlert:
        alert = self.by_name[finding.name] = finding.to_alert(self.source, at)
        return alert

    def close(self, name: str, at: float) -> HealthAlert:
        return replace(self.by_name.pop(name), event="closed", at=at)

    def update(
        self, findings: Iterable[HealthFinding], now: float, keep: Container[str] = ()
    ) -> list[HealthAlert]:
        """Make the open alerts match the findings, and leave those named in `keep` as they are.

        An alert that stays open takes its finding's message and constraints, and is not announced again.
        """
        current = {finding.name: finding for finding in findings}
        ended = sorted(name for name in self.by_name if name not in current and name not in keep)
        events = [self.close(name, now) for name in ended]
        for name, finding in sorted(current.items()):
            if name in self.by_name:
                self.by_name[name] = replace(
                    self.by_name[name], constraints=finding.constraints, message=finding.message
                )
            else:
                events.append(self.open(finding, now))
        return events
