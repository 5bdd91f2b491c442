"""Triggers and resolves PagerDuty alerts, through its Events API v2."""

from typing import Any

from pydantic import SecretStr

from alerting.http_request import request
from alerting.notice import Notice, Severity
from alerting.receiver import Attempt, Header, Notifier, Url
from rules.core.quantities import show_time
from rules.core.safe_text import cut


class PagerDuty(Notifier):
    alerts = True

    routing_key: Header
    """The integration key of a service."""
    url: Url = SecretStr("https://events.pagerduty.com/v2/enqueue")
    min_severity: Severity = "warning"
    """PagerDuty may wake someone even for `info`, unless the service sets urgency by severity."""

    def send(self, attempt: Attempt) -> None:
        """A warning that becomes urgent is replaced by a new alert.

        Triggering the warning's existing key again might page nobody, since that alert may have low urgency
        or already be acknowledged.
        """
        notice, stage = attempt.notice, attempt.memo.get("stage")
        urgent, urgent_key = notice.severity in ("error", "critical"), f"{notice.key}-urgent"
        if notice.event == "closed":
            if stage in ("replacing", "replaced"):
                self._post("resolve", urgent_key)
            if stage != "replaced":
                self._post("resolve", notice.key)
        elif stage == "replaced":
            self._post("trigger", urgent_key, **_alert(notice))
        elif stage == "replacing" or (stage == "warning" and urgent):
            attempt.remember({"stage": "replacing"})
            self._post("trigger", urgent_key, **_alert(notice))
            self._post("resolve", notice.key)
            attempt.remember({"stage": "replaced"})
        else:
            if notice.event == "opened" and not urgent:
                attempt.remember({"stage": "warning"})
            self._post("trigger", notice.key, **_alert(notice))

    def _post(self, action: str, key: str, **alert: Any) -> None:
        event = {"routing_key": self.routing_key.get_secret_value(), "dedup_key": key, "event_action": action}
        request(self.url, body=event | alert, timeout=self.timeout)


def _alert(notice: Notice) -> dict[str, Any]:
    return {
        "payload": {
            "summary": cut(notice.title, 1024),
            "source": notice.data.get("source") or "guardband",
            "severity": notice.severity,
            "timestamp": show_time(notice.at),
            "component": notice.name,
            "class": notice.subject,
            "custom_details": notice.facts | {"slice": notice.slice},
        },
        "links": [{"href": url, "text": label} for label, url in notice.links.items()],
        "client": "guardband",
    }
