"""The health alert that the store is failing.

The outbox is in that store, so these notices are sent directly. Each replica reports for itself. It records
an open alert in a marker file, so that it can close the alert after a restart. The file is empty, so that it
can be created even on a full disk.
"""

import logging
import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from alerting.notice import Event
from alerting.receiver import Attempt, Failure, explain
from monitor.config.severity_and_receivers import health_alert_severity, receivers_wanting
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.shared_services import Services
from monitor.daemon.sources.connect_pipeline_to_store import cache_folder
from monitor.model.alert_group import NO_SOURCE
from monitor.model.health_alert_lifecycle import HealthFinding, OpenAlerts
from monitor.presentation.daemon_faults import store_failing
from monitor.presentation.notices import about_health_alert
from rules.core.quantities import MINUTE
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import HealthAlert

log = logging.getLogger(__name__)


class StoreAlert:
    """Opens the alert once writes have kept failing for a while, and closes it once they work for as long.

    That time is two lease periods, and at most a minute.
    """

    def __init__(self, services: Services) -> None:
        self._services = services
        self._first_failure: float | None = None
        self._last_failure = -math.inf
        self._alerts = OpenAlerts(NO_SOURCE)
        self._senders: list[_DirectSender] = []
        self._markers: list[Path] = []
        self._resumed = False
        self.worker = Worker("store alert", self._check, services.schedule, 1.0, last=self._stop)

    def _check(self) -> None:
        now, health = time.monotonic(), self._services.database.health
        patience = min(2 * self._services.config.lease, MINUTE)
        if not self._resumed:
            self._resumed = True
            self._resume(now)
        if error := health.failure:
            # Measure from failure to failure, so that one failed write that is never retried is no outage.
            self._last_failure = health.failed_at or now
            self._first_failure = self._first_failure or self._last_failure
            if self._last_failure - self._first_failure >= patience:
                since = int(time.time() - (now - self._first_failure))
                for opened in self._alerts.update([self._finding(error)], since):
                    self._mark(since)
                    self._notify(opened)
        elif now - self._last_failure > patience:
            self._first_failure = None
            if self._alerts.update([], time.time()):
                for sender in self._senders:
                    sender.close_alert()
            self._senders = [sender for sender in self._senders if not sender.worker.stopping]
            while self._markers and not self._senders:
                self._markers.pop().unlink(missing_ok=True)

    def _mark(self, since: int) -> None:
        with suppress(OSError):
            (marker := Path(f"{self._marker_prefix()}{since}")).touch(0o600, exist_ok=False)
            self._markers.append(marker)

    def _marker_prefix(self) -> Path:
        """The start of a marker file's path, next to the cache folder. The alert's start time is appended."""
        return cache_folder(self._services.database, self._services.config).with_suffix(".alert-")

    def _resume(self, now: float) -> None:
        """Reopen the alerts that were open when this replica last stopped."""
        prefix = self._marker_prefix()
        with suppress(OSError):
            for marker in prefix.parent.iterdir():
                since = marker.name.removeprefix(prefix.name)
                if since != marker.name and since.isdecimal() and marker.lstat().st_uid == os.geteuid():
                    self._markers.append(marker)
                    self._last_failure = now
                    self._notify(self._alerts.open(self._finding(), int(since)), sent=True)

    def _finding(self, error: str = "") -> HealthFinding:
        config, replica = self._services.config, self._services.replica
        names = tuple(rule.name for rule in config.constraints)
        return HealthFinding(HealthCause.STORE, names, store_failing(config, replica, error), subject=replica)

    def _notify(self, alert: HealthAlert, sent: bool = False) -> None:
        """Start a sender for each receiver. With `sent`, the opening notice went out before a restart."""
        config = self._services.config
        notified = (name for rule in config.constraints for name in rule.notify)
        for name in receivers_wanting(config, notified, health_alert_severity(config, alert)):
            self._senders.append(sender := _DirectSender(self._services, name, alert, sent))
            sender.worker.start()

    def _stop(self) -> None:
        for sender in self._senders:
            sender.worker.stop()


class _DirectSender:
    """Sends one alert to one receiver. Each has its own worker, so a receiver that hangs delays no other."""

    def __init__(self, services: Services, name: str, alert: HealthAlert, sent: bool) -> None:
        self._services, self._name, self._alert = services, name, alert
        self._receiver = services.config.receivers[name]
        self._memo: dict[str, Any] = {}
        self._opened, self._closing = sent, False
        self._repeat_at = math.inf
        self.worker = Worker(f"alert {name}", self._send_due, services.schedule, 1.0)

    def close_alert(self) -> None:
        self._closing = True
        self.worker.wake()

    def _send_due(self) -> None:
        if self._opened and self._closing:
            self._send("closed")
            self.worker.stop()
        elif not self._opened or time.monotonic() >= self._repeat_at:
            self._opened = self._send("opened") or self._opened
            if not self._opened:
                self.worker.stop()
            # Some services forget an alert that is not repeated.
            notice = about_health_alert(self._services.config, self._alert, 0, "opened", self._alert.at)
            again_in = self._receiver.again_in(notice, time.time() - self._alert.at)
            self._repeat_at = math.inf if again_in is None else time.monotonic() + again_in

    def _send(self, event: Event) -> bool:
        """Send with retries, and return whether the receiver accepted the notice."""
        config, receiver = self._services.config, self._receiver
        notice = about_health_alert(config, self._alert, 0, event, time.time())
        give_up_at, backoff = time.monotonic() + receiver.give_up_after, 1.0
        while not self.worker.stopping and time.monotonic() < give_up_at:
            try:
                receiver.send(Attempt(notice, time.time(), config.folder, self._memo, self._remember))
            except Exception as error:
                log.warning(
                    "receiver %s did not take %s: %s", self._name, notice.key, explain(error, receiver)
                )
                failure = error if isinstance(error, Failure) else Failure("")
                if failure.final:
                    return False
                self.worker.pause(failure.wait or backoff)
                backoff = min(2 * backoff, MINUTE)
            else:
                return True
        return False

    def _remember(self, memo: dict[str, Any]) -> None:
        self._memo = memo
