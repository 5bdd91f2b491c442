"""Tells receivers, once for the whole fleet, that the file on disk is not the one that is running."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from alerting.notice import digest
from monitor.daemon.acting.stored_state import deciding
from monitor.daemon.services import Services
from monitor.daemon.workers import Worker
from monitor.model.acting_state import OWN, AlertGroup
from monitor.policy.notifications import Notifications
from monitor.store import alert_groups, file_errors
from rules.core.quantities import MINUTE
from rules.model.verdicts import HealthAlert

_CASES = "@file"  # in place of a source, whose name cannot begin like this
_SHOWN = 300  # characters of the error


class FileAlert:
    """The alert is in the store, so it also ends when the file is corrected and the daemon restarted."""

    def __init__(self, services: Services, error: Callable[[], str | None]) -> None:
        self._services, self._error = services, error
        self.worker = Worker("file alert", self._look, services.schedule, MINUTE)

    def _look(self) -> None:
        services, error = self._services, self._error()
        with services.database.read() as connection:
            if not (error or alert_groups.any_open(connection, _CASES) or file_errors.any_noted(connection)):
                return
        with services.database.write() as connection:
            self._follow(connection, error and error.partition("\n")[0][:_SHOWN])

    def _follow(self, connection: sa.Connection, own: str | None) -> None:
        config, now = self._services.config, time.time()
        with deciding(connection, _CASES, now) as (memory, effects):
            error = file_errors.note(connection, self._services.replica, own)
            if error and not memory.cases:
                message = (
                    f"guardband did not load its edited file ({error}), and goes on with the old rules. "
                    "Correct the file, or a restart may fail; `guardband check` lists its mistakes."
                )
                names = tuple(rule.name for rule in config.constraints)
                health_alert = HealthAlert("opened", digest("file", now), "file", OWN, names, message, now)
                memory.cases[health_alert.key] = AlertGroup(
                    health_alert.key, _CASES, health_alert.cause, health_alert=health_alert
                )
            paging = Notifications(config, memory, effects, now)
            for case in list(memory.cases.values()):
                if error:
                    paging.tell(case, urgent=False)
                else:
                    paging.close(case)
