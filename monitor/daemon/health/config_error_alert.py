"""Opens a health alert for each edited configuration file that fails to load. Replicas share the alert."""

import time
from collections.abc import Callable

from monitor.config import Config
from monitor.config.reading.includes import MAIN
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.shared_services import Services
from monitor.model.health_alert_lifecycle import HealthFinding
from monitor.policy.daemon_health_alerts import update_own_alerts
from monitor.policy.whom_to_notify_and_when import Notifications
from monitor.presentation.daemon_faults import file_not_loaded
from monitor.store import config_errors_by_replica
from monitor.store.acting import alert_groups
from monitor.store.acting.load_and_save_state import deciding
from rules.core.quantities import MINUTE
from rules.model.health_alert_causes import HealthCause

_GROUP_SOURCE = "@file"
"""The source name under which these alert groups are stored. No real source's name can start with `@`."""
_MAX_ERROR_LENGTH = 300


class FileAlert:
    """Opens and closes these alerts. They are stored, so a restart with a corrected file also closes them."""

    def __init__(self, services: Services, errors: Callable[[], dict[str, str]]) -> None:
        self._services, self._errors = services, errors
        self.worker = Worker("file alert", self._check, services.schedule, MINUTE)

    def _check(self) -> None:
        services, errors = self._services, self._errors()
        with services.database.read() as connection:
            if not (
                errors
                or alert_groups.any_open(connection, _GROUP_SOURCE)
                or config_errors_by_replica.any_noted(connection)
            ):
                return
        own_errors = {file: error.partition("\n")[0][:_MAX_ERROR_LENGTH] for file, error in errors.items()}
        with services.database.write() as connection:
            # These are read under the lock, since a reload may have happened during the wait for it.
            config, now = services.config, time.time()
            with deciding(connection, _GROUP_SOURCE, now) as (state, effects):
                errors = config_errors_by_replica.note(connection, services.replica, own_errors)
                findings = [_finding(config, file, error) for file, error in errors.items()]
                notifications = Notifications(config, state, effects, now)
                update_own_alerts(notifications, _GROUP_SOURCE, findings)
                notifications.send_due()


def _finding(config: Config, file: str, error: str) -> HealthFinding:
    """The finding for a file that failed to load, with the constraints whose receivers are notified.

    For an included file these are its own constraints, or the main file's if its own notify nobody. For the
    main file, and as a last resort, they are all constraints.
    """
    everyone = tuple(rule.name for rule in config.constraints)
    message = file_not_loaded(config, file, error)
    if file == MAIN:
        return HealthFinding(HealthCause.FILE, everyone, message)
    notifying = {rule.name for rule in config.constraints if rule.notify}
    candidates = (config.constraints_in(file), config.constraints_in(MAIN))
    names = next((some for some in candidates if notifying.intersection(some)), everyone)
    return HealthFinding(HealthCause.FILE, names, message, subject=file)
