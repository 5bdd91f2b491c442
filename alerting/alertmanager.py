"""Sends alerts to Prometheus Alertmanager, through its API v2."""

import re
from typing import Annotated, Any

from pydantic import StringConstraints

from alerting.http_request import request, revealed
from alerting.notice import Notice
from alerting.receiver import Attempt, Failure, Header, Notifier, Url
from rules.core.quantities import HOUR, MINUTE, Duration, show_time

Label = Annotated[str, StringConstraints(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")]


class Alertmanager(Notifier):
    alerts = True
    routes_by_labels = True

    url: Url
    """Its base URL."""
    peers: tuple[Url, ...] = ()
    """The other members of its cluster. Each gets the alert, and it is enough that one accepts it."""
    headers: dict[str, Header] = {}
    labels: dict[Label, str] = {}
    """Added to every alert, for routing."""
    resend_every: Duration = MINUTE
    """How often a firing alert is sent again, since Alertmanager forgets them when it restarts."""

    def send(self, attempt: Attempt) -> None:
        notice = attempt.notice
        # The labels are the alert's identity, so an edit of the file must not change those of an open one.
        identity = attempt.memo or {"labels": self._labels(notice), "startsAt": show_time(notice.at)}
        if not attempt.memo:
            attempt.remember(identity)
        # `endsAt` lies well ahead, so that a short outage of guardband does not look like a recovery.
        ends = notice.at if notice.event == "closed" else attempt.now + max(HOUR, 4 * self.resend_every)
        alert: dict[str, Any] = identity | {
            "endsAt": max(show_time(ends), identity["startsAt"]),
            "annotations": {"summary": notice.title, "description": notice.text},
        }
        if "Runbook" in notice.links:
            alert["annotations"]["runbook_url"] = notice.links["Runbook"]
        if "Incident" in notice.links:
            alert["generatorURL"] = notice.links["Incident"]
        failures, headers = [], revealed(self.headers)
        for url in (self.url, *self.peers):
            try:
                request(url, "/api/v2/alerts", body=[alert], headers=headers, timeout=self.timeout)
            except Failure as failure:
                failures.append(failure)
        if len(failures) > len(self.peers):
            raise min(failures, key=lambda failure: failure.final)

    def again_in(self, notice: Notice, age: float) -> float | None:
        return self.resend_every if notice.event != "closed" or age < 5 * MINUTE else None

    def _labels(self, notice: Notice) -> dict[str, str]:
        own: dict[str, str] = self.labels | notice.data.get("labels", {})
        own |= {"alertname": notice.name, "severity": notice.severity, "incident": notice.key}
        for field, value in notice.slice.items():
            name = re.sub(r"[^a-zA-Z0-9_]", "_", field)
            own[name if name[:1].isalpha() and name not in own else f"slice_{name}"] = value
        return own
