"""The health alert, one for all replicas, that an edited configuration file could not be loaded."""

import time
from collections.abc import Callable

import sqlalchemy as sa

from monitor.daemon.services import Services
from monitor.daemon.workers import Worker
from monitor.model.alert_group import NO_SOURCE, AlertGroup
from monitor.model.health_alerts import Finding
from monitor.policy.notifications import Notifications
from monitor.store import file_errors
from monitor.store.acting import alert_groups
from monitor.store.acting.state import deciding
from rules.core.quantities import MINUTE
from rules.model.health_causes import HealthCause

_GROUP_SOURCE = "@file"
"""The alert group is stored under this in place of a source. No source's name can start with `@`."""
_MAX_ERROR_LENGTH = 300


class FileAlert:
    """The alert is stored, so it also closes when the file is corrected and the daemon restarted."""

    def __init__(self, services: Services, error: Callable[[], str | None]) -> None:
        self._services, self._error = services, error
        self.worker = Worker("file alert", self._check, services.schedule, MINUTE)

    def _check(self) -> None:
        services, error = self._services, self._error()
        with services.database.read() as connection:
            if not (
                error or alert_groups.any_open(connection, _GROUP_SOURCE) or file_errors.any_noted(connection)
            ):
                return
        with services.database.write() as connection:
            self._update(connection, error and error.partition("\n")[0][:_MAX_ERROR_LENGTH])

    def _update(self, connection: sa.Connection, own_error: str | None) -> None:
        config, now = self._services.config, time.time()
        with deciding(connection, _GROUP_SOURCE, now) as (state, effects):
            error = file_errors.note(connection, self._services.replica, own_error)
            if error and not state.groups:
                message = (
                    f"guardband did not load its edited file ({error}), and goes on with the old rules. "
                    "Correct the file, or a restart may fail; `guardband check` lists its mistakes."
                )
                names = tuple(rule.name for rule in config.constraints)
                alert = Finding(HealthCause.FILE, names, message).to_alert(NO_SOURCE, now)
                state.groups[alert.key] = AlertGroup(
                    alert.key, _GROUP_SOURCE, alert.cause, health_alert=alert
                )
            notifications = Notifications(config, state, effects, now)
            for group in [] if error else list(state.groups.values()):
                notifications.close(group)
            notifications.send_due()
