"""What all parts of a daemon share: the config, the store, the schedule, the intake and acting."""

import logging
import time
from typing import Any

from monitor.config import Config
from monitor.daemon.acting.service import ActingService
from monitor.daemon.ingest.inbox_rows import feeds_of
from monitor.daemon.ingest.intake import Intake
from monitor.daemon.periodic_jobs import new_schedule
from monitor.engine.source_pipeline import News
from monitor.store.database import Database
from rules.model.statuses_and_incidents import HealthAlert

log = logging.getLogger(__name__)


class Services:
    def __init__(self, config: Config, replica: str) -> None:
        self.replica, self.started = replica, time.time()
        self.database = Database.of(config, replica)
        self.schedule: Any = new_schedule()
        self.intake = Intake(self.database, lambda: self.config)
        self.acting = ActingService(self.database, config, replica, self.schedule)
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.feeds = {name: feeds_of(source) for name, source in config.sources.items()}
        self.config = config

    def committed(self, news: News) -> None:
        """Start delivery and log the events, once the transaction of `acting.respond` is committed."""
        self.acting.committed()
        for item in news:
            level = logging.INFO if item.event == "closed" else logging.WARNING
            if isinstance(item, HealthAlert):
                about: dict[str, Any] = {"source": item.source, "cause": item.cause, "detail": item.message}
                log.log(level, f"trouble {item.event}", extra=about)
            else:
                incident, actions = item.incident, list(map(str, item.incident.actions))
                about = {"constraint": incident.name, "slice": incident.slice, "key": incident.key}
                log.log(level, f"incident {item.event}", extra=about | {"actions": actions})
