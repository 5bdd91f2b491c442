"""Tells receivers that the store is failing. The outbox is in that store, so these notices are sent directly.

What was sent is remembered only in memory, and each replica speaks for itself.
"""

import logging
import math
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from alerting.notice import Event, digest
from alerting.receiver import Attempt, Failure, Receiver, explain
from monitor.config import Config
from monitor.daemon.services import Services
from monitor.daemon.workers import Worker
from monitor.model.acting_state import OWN
from monitor.policy.severity import health_alert_severity, wanting
from monitor.presentation.notices import about_health_alert
from rules.core.quantities import MINUTE
from rules.model.verdicts import HealthAlert

log = logging.getLogger(__name__)


@dataclass
class _Thread:
    """The notices to one receiver about one outage."""

    name: str
    receiver: Receiver
    health_alert: HealthAlert
    over: threading.Event = field(default_factory=threading.Event)
    memo: dict[str, Any] = field(default_factory=dict)


class StoreAlert:
    """An outage is told once it has lasted two leases, and ends once the store has worked as long."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._began: float | None = None
        self._last_seen = -math.inf
        self._told: list[_Thread] | None = None
        self._stopping = threading.Event()
        self.worker = Worker("store alert", self._look, services.schedule, 1.0, last=self._stop)

    def _look(self) -> None:
        config, now = self._services.config, time.monotonic()
        patience = min(2 * config.lease, MINUTE)
        health = self._services.database.health
        if cause := health.failure:
            # One failed write that nobody tries again is no outage.
            self._last_seen = health.failed_at or now
            self._began = self._began or self._last_seen
            if self._told is None and self._last_seen - self._began >= patience:
                self._open(config, cause, time.time() - (now - self._began))
        elif now - self._last_seen > patience:
            for thread in self._told or ():
                thread.over.set()
            self._began = self._told = None

    def _open(self, config: Config, cause: str, since: float) -> None:
        replica = self._services.replica
        who = f"Replica {replica} of guardband" if config.shared_store else "guardband"
        message = (
            f"{who} cannot write to its store ({cause}), so events are refused and nothing is being checked. "
            "Free its disk, or restore the database; it then recovers by itself."
        )
        names = tuple(rule.name for rule in config.constraints)
        health_alert = HealthAlert(
            "opened", digest("store", replica, since), "store", OWN, names, message, since
        )
        notified = (name for rule in config.constraints for name in rule.notify)
        receivers = wanting(config, notified, health_alert_severity(config, health_alert))
        self._told = [_Thread(name, config.receivers[name], health_alert) for name in receivers]
        for thread in self._told:
            threading.Thread(
                target=self._tell, args=[thread], name=f"alert {thread.name}", daemon=True
            ).start()

    def _tell(self, thread: _Thread) -> None:
        """Each receiver has a thread of its own, so one that hangs delays no other."""
        if self._deliver(thread, "opened"):
            # Some services forget an alert that is not repeated.
            while not thread.over.wait(self._again_in(thread)):
                self._deliver(thread, "opened")
            self._deliver(thread, "closed")

    def _again_in(self, thread: _Thread) -> float | None:
        notice = about_health_alert(
            self._services.config, thread.health_alert, 0, "opened", thread.health_alert.at
        )
        return thread.receiver.again_in(notice, time.time() - thread.health_alert.at)

    def _deliver(self, thread: _Thread, event: Event) -> bool:
        config, receiver, began, pause = self._services.config, thread.receiver, time.monotonic(), 1.0
        notice = about_health_alert(config, thread.health_alert, 0, event, time.time())
        while not self._stopping.is_set() and time.monotonic() - began < receiver.give_up_after:
            try:
                attempt = Attempt(
                    notice,
                    time.time(),
                    config.folder,
                    thread.memo,
                    lambda memo: setattr(thread, "memo", memo),
                )
                receiver.send(attempt)
            except Exception as error:
                log.warning(
                    "receiver %s did not take %s: %s", thread.name, notice.key, explain(error, receiver)
                )
                failure = error if isinstance(error, Failure) else Failure("")
                if failure.final:
                    return False
                self._stopping.wait(failure.wait or pause)
                pause = min(2 * pause, MINUTE)
            else:
                return True
        return False

    def _stop(self) -> None:
        self._stopping.set()
        for thread in self._told or ():
            thread.over.set()
