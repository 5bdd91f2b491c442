"""The daemon without its HTTP server. The API's routes call its methods."""

import socket
import time
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.config.generated_admin_token import OwnerToken
from monitor.daemon.cause_search import CauseSearch
from monitor.daemon.health.config_error_alert import FileAlert
from monitor.daemon.health.store_alert import StoreAlert
from monitor.daemon.ingest.intake import Post, PostReply
from monitor.daemon.periodic_jobs import Worker, stop_all
from monitor.daemon.reloading import Reloader
from monitor.daemon.shared_services import Services
from monitor.daemon.sources import commands_for_lease_holder
from monitor.daemon.sources.connect_pipeline_to_store import remove_unused_caches
from monitor.daemon.sources.source_status import DaemonSnapshot, SnapshotReader
from monitor.daemon.sources.source_status_json import source_entry
from monitor.daemon.sources.supervisor import Supervisor
from monitor.engine.source_pipeline import News
from monitor.engine.status_json import ordered_statuses, summary
from monitor.store import retention
from monitor.store.acting import incidents
from monitor.store.database import reporting_failures
from monitor.store.migrate import migrate
from monitor.store.sources import command_queue, leases
from rules.core.quantities import MINUTE
from rules.model.statuses_and_incidents import Incident, Status

RECENT_INCIDENTS = 100
"""How many closed incidents the status lists, besides all that are open."""


class Daemon(Services):
    """All methods but `take` may wait for the store, so routes that call them must not be `async`."""

    def __init__(self, config: Config, replica: str | None = None) -> None:
        # The name is the same after a restart, so that a replica finds its own leases and cursors again.
        default = f"{socket.gethostname()}:{config.address[1]}"
        super().__init__(config, replica or default if config.shared_store else "local")
        self.ready = False
        self.owner_token = OwnerToken()
        self._last_incidents: list[Incident] = []  # The status keeps showing these while the store is down.
        self._file_alert = FileAlert(self, lambda: self.reloader.errors)
        self.reloader: Reloader = Reloader(self, self.reload, tried=self._file_alert.worker.wake)
        self._supervisor = Supervisor(self)
        self._snapshots = SnapshotReader(self, lambda source: self._supervisor.source_workers.get(source))
        self._causes = CauseSearch(self, lambda: list(self._supervisor.source_workers))
        self.acting.pages_wait = True
        self._workers = [
            *self._causes.workers,
            self.reloader.worker,
            self._file_alert.worker,
            StoreAlert(self).worker,
            Worker("retention", self._prune, self.schedule, MINUTE),
        ]

    def open(self) -> None:
        """Migrate the store, and load the config's included files. A failure is an `InputError`."""
        with reporting_failures(self.database):
            migrate(self.database, self.config)
            if self.config.include:
                config = self.reloader.restore()
                self.acting.reload(config)
                self.configure(config)

    def start(self) -> None:
        self.owner_token.refresh(self.config, self.config.path)
        with reporting_failures(self.database):
            self.acting.start()
        self.schedule.start()
        self.intake.start()
        self._supervisor.start()
        for worker in self._workers:
            worker.start()
        self.ready = True

    def stop(self, timeout: float = 3.0) -> None:
        """Stop the workers. A clean stop is optional, since every acknowledged post is in the inbox."""
        if self.ready:
            self.ready, deadline = False, time.monotonic() + timeout
            stop_all(self._workers, deadline)
            self.intake.stop(timeout)
            self._supervisor.stop(deadline)
            self.schedule.shutdown()
            self.acting.stop()
            with suppress(SQLAlchemyError), self.database.write() as connection:
                leases.leave(connection, self.replica)
        self.database.close()

    def reload(self, config: Config) -> None:
        self.acting.reload(config)
        self.configure(config)
        self.owner_token.refresh(config, config.path)
        self._supervisor.reload()

    def committed(self, news: News) -> None:
        super().committed(news)
        self._causes.follow(news)

    async def take(self, post: Post) -> PostReply:
        """Return once the post is on disk. It raises `Busy` if the sender should try again."""
        return await self.intake.take(post)

    def snapshot(self) -> DaemonSnapshot:
        return self._snapshots.current()

    def statuses(self) -> list[Status]:
        snapshot = self.snapshot()
        return ordered_statuses(snapshot.config, snapshot.statuses)

    def incidents(self, **filters: Any) -> list[Incident]:
        """The newest first; the filters are `open`, `name`, `since`, `limit` and `offset`."""
        with self.database.read() as connection:
            return incidents.newest(connection, **filters)

    def incident(self, key: str) -> Incident | None:
        with self.database.read() as connection:
            return incidents.find(connection, key)

    def sources(self, snapshot: DaemonSnapshot) -> dict[str, Any]:
        return {
            name: source_entry(source, self.feeds.get(name, {})) for name, source in snapshot.sources.items()
        }

    def summary(self) -> dict[str, Any]:
        """What /v1/status serves."""
        snapshot = self.snapshot()
        if not snapshot.read_error:
            listed = self.incidents(open=True) + self.incidents(open=False, limit=RECENT_INCIDENTS)
            self._last_incidents = sorted(
                {one.key: one for one in listed}.values(), key=lambda one: one.opened_at or 0
            )
            self.acting.refresh()  # Otherwise an incident could be listed without its kill and its notices.
        about_daemon = {
            "replica": self.replica,
            "replicas": snapshot.replicas,
            "reloads": self.reloader.reloads,
            "file_error": self.reloader.error,
            "store_error": snapshot.store_error or self.intake.failure,
        }
        verdicts = summary(snapshot.config, snapshot.statuses, self._last_incidents, self.sources(snapshot))
        return verdicts | self.acting.status() | {"daemon": about_daemon}

    def command(self, source: str, name: str, **arguments: Any) -> Any:
        """Run one of `commands_for_lease_holder.COMMANDS`, and return its result once it is committed."""
        with self.database.write() as connection:
            key = command_queue.ask(connection, source, name, arguments, time.time())
        try:
            return self.result(source, key)
        finally:
            with self.database.write() as connection:
                command_queue.withdraw(connection, key)

    def result(self, source: str, key: str) -> Any:
        """Wait for the result of a command that the caller has already stored."""
        self._supervisor.wake(source)
        return commands_for_lease_holder.wait_for_result(self.database, source, key)

    def _prune(self) -> None:
        retention.prune(self.database, self.config.retention, time.time())
        # Just after a start, this replica may be about to get the lease of a source whose cache looks unused.
        if time.time() - self.started > 2 * self.config.lease:
            remove_unused_caches(self.database, self.config, list(self._supervisor.source_workers))
