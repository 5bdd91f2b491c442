"""PagerDuty's Events API v2."""

from typing import Any

from pydantic import SecretStr

from alerting.notice import Severity
from alerting.receiver import Attempt, Header, Notifier, Url
from alerting.wire import request
from rules.core.quantities import show_time
from rules.core.text import cut


class PagerDuty(Notifier):
    alerts = True

    routing_key: Header
    """The integration key of a service."""
    url: Url = SecretStr("https://events.pagerduty.com/v2/enqueue")
    min_severity: Severity = "warning"
    """PagerDuty may wake someone even for `info`, unless the service sets urgency by severity."""

    def send(self, attempt: Attempt) -> None:
        notice = attempt.notice
        event: dict[str, Any] = {
            "routing_key": self.routing_key.get_secret_value(),
            "dedup_key": notice.key,
            "event_action": "resolve" if notice.event == "closed" else "trigger",
        }
        if notice.event != "closed":
            event["payload"] = {
                "summary": cut(notice.title, 1024),
                "source": notice.data.get("source") or "guardband",
                "severity": notice.severity,
                "timestamp": show_time(notice.at),
                "component": notice.name,
                "class": notice.subject,
                "custom_details": notice.facts | {"slice": notice.slice},
            }
            event["links"] = [{"href": url, "text": label} for label, url in notice.links.items()]
            event["client"] = "guardband"
        request(self.url, body=event, timeout=self.timeout)
