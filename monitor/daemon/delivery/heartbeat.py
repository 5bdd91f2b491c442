"""Sends heartbeats to an external monitor (a dead man's switch), which pages someone when they stop."""

import logging
from collections.abc import Callable
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from alerting.http_request import request
from alerting.receiver import explain
from monitor.config import Config
from monitor.daemon.periodic_jobs import Worker
from monitor.store.acting import alert_groups
from monitor.store.database import Database

log = logging.getLogger(__name__)

RETRY_EVERY = 5.0
"""Seconds until the next check after a heartbeat was not sent, or while none is configured."""


class HeartbeatSender:
    def __init__(self, database: Database, config: Callable[[], Config], schedule: Any) -> None:
        self._database, self._config = database, config
        self.worker = Worker("heartbeat", self._send, schedule, RETRY_EVERY)

    def _send(self) -> None:
        config, interval = self._config(), RETRY_EVERY
        if config.heartbeat:
            every = config.heartbeat.every
            interval = every if beat(self._database, config) else min(every, RETRY_EVERY)
        self.worker.reschedule(interval)


def beat(database: Database, config: Config) -> bool:
    """Send a heartbeat if every source was evaluated in the last three ticks. Returns whether it did."""
    assert config.heartbeat is not None
    try:
        with database.read() as connection:
            if alert_groups.longest_unevaluated(connection, config.sources) > 3 * config.evaluate_every:
                return False
        request(config.heartbeat.url, timeout=10)
    except SQLAlchemyError:
        return False
    except Exception as error:  # No error may stop later heartbeats.
        log.warning("the heartbeat was not taken: %s", explain(error, config.heartbeat))
        return False
    return True
