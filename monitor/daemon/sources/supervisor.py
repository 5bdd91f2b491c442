"""Runs a worker for each source that this replica holds a lease on, and a poller for each pulled feed."""

import logging
import time
from contextlib import suppress

from connectors.http_push import Http
from connectors.source import Pulled
from monitor.daemon.periodic_jobs import Worker, stop_all
from monitor.daemon.shared_services import Services
from monitor.daemon.sources.source_faults import open_faults
from monitor.daemon.sources.source_poller import SourcePoller
from monitor.daemon.sources.source_worker import SourceWorker
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.model.feeds_and_deliveries import Feed
from monitor.presentation.daemon_faults import NO_PROGRESS
from monitor.store import retention
from monitor.store.sources import checkpoints, command_queue, leases
from rules.core.quantities import show_duration

log = logging.getLogger(__name__)

STALL = 8
"""Lease periods without progress after which a worker counts as hung. No normal step takes nearly as long."""


class Supervisor:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.source_workers: dict[str, SourceWorker] = {}
        self._pollers: dict[tuple[str, Feed], SourcePoller] = {}
        self._leases = Worker("leases", self._renew, services.schedule, self._renewal_interval())
        # The watchdog is separate, since it may wait for a lock that a hung worker holds.
        self._workers = [
            self._leases,
            Worker("watchdog", self._hand_over_stalled, services.schedule, services.config.lease),
        ]
        if services.database.shared:
            self._workers.append(Worker("commands", self._look_for_commands, services.schedule, 0.5))

    def start(self) -> None:
        for worker in self._workers:
            worker.start()

    def reload(self) -> None:
        self._leases.reschedule(self._renewal_interval())
        self._leases.wake()
        for source_worker in self.source_workers.values():
            source_worker.worker.wake()

    def wake(self, source: str) -> None:
        if source_worker := self.source_workers.get(source):
            source_worker.worker.wake()

    def stop(self, deadline: float) -> None:
        stop_all(self._workers, deadline)  # These stop first, because they start the others.
        pollers = [poller.worker for poller in self._pollers.values()]
        stop_all([one.worker for one in self.source_workers.values()] + pollers, deadline)

    def _renewal_interval(self) -> float:
        return self._services.config.lease / (5 if self._services.database.shared else 1)

    def _renew(self) -> None:
        """Renew the leases, and start and stop workers to match those that are now held."""
        services, config = self._services, self._services.config
        held = {name: one.epoch for name, one in self.source_workers.items() if not one.worker.stopping}
        with services.database.write() as connection:
            renewed = leases.renew(connection, services.replica, config.sources, held, config.lease)
        source_workers = {
            name: one for name, one in self.source_workers.items() if renewed.held.get(name) == one.epoch
        }
        for name in self.source_workers.keys() - source_workers.keys():
            self.source_workers[name].worker.stop()
            log.info("no longer judging", extra={"source": name})
        for name in (renewed.held.keys() - source_workers.keys()) & services.feeds.keys():
            source_workers[name] = SourceWorker(services, name, renewed.held[name])
            source_workers[name].worker.start()
            log.info("judging", extra={"source": name, "epoch": renewed.held[name]})
        self.source_workers = source_workers
        self._assign_pollers()
        for name in renewed.removed:
            self._remove(name)

    def _hand_over_stalled(self) -> None:
        """Raise an alert for each hung worker, and hand its lease over.

        A hung thread cannot be killed, and this replica would otherwise keep renewing its lease.
        """
        services = self._services
        for name, source_worker in self.source_workers.items():
            if (stalled := source_worker.stalled()) > STALL * services.config.lease:
                with suppress(checkpoints.Fenced):
                    source_worker.report_fault(NO_PROGRESS.format(duration=show_duration(round(stalled))))
                with services.database.write() as connection:
                    leases.hand_over(connection, services.replica, name)

    def _assign_pollers(self) -> None:
        wanted = {
            (name, feed): settings
            for name, feeds in self._services.feeds.items()
            for feed, settings in feeds.items()
            if isinstance(settings, Pulled)
            and (name in self.source_workers or settings.read_by_each_replica())
        }
        for key in [key for key, poller in self._pollers.items() if wanted.get(key) != poller.settings]:
            self._pollers.pop(key).worker.stop()
        for key in wanted.keys() - self._pollers.keys():
            self._pollers[key] = SourcePoller(self._services, *key, wanted[key])
            self._pollers[key].worker.start()

    def _remove(self, source: str) -> None:
        """Close the incidents and alerts of a source that was removed from the file, and delete its state."""
        services, now = self._services, time.time()
        pipeline = SourcePipeline(
            source, Http.model_validate({"type": "http"}), [], services.config.evaluate_every, live=True
        )
        with services.database.write() as connection:
            head = checkpoints.head(connection, source)
            parts = checkpoints.load(connection, source, join=False)
            if not retention.forget(connection, source):
                return
            news: News = [*pipeline.load(parts, now, join=False)]
            for alerts in (pipeline.alerts, open_faults(source, head.report)):
                news += alerts.update([], now)
            news = services.acting.respond(connection, source, news, now, catching_up=False)
        services.committed(news)
        log.info("a source was removed, with its evidence", extra={"source": source})

    def _look_for_commands(self) -> None:
        """In a fleet, another replica may have queued a command for a source that this one holds."""
        if self.source_workers:
            with self._services.database.read() as connection:
                for command in command_queue.pending(connection):
                    self.wake(command.source)
