"""The daemon without its HTTP server: what routers call."""

import socket
import time
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.config.owner_token import OwnerToken
from monitor.daemon import commands
from monitor.daemon.health.file_alert import FileAlert
from monitor.daemon.health.store_alert import StoreAlert
from monitor.daemon.ingest.intake import Post, Reply
from monitor.daemon.reloading import Reloader
from monitor.daemon.services import Services
from monitor.daemon.source_status import SourceStatus, SourceStatuses, source_entry
from monitor.daemon.supervisor import Supervisor
from monitor.daemon.workers import Worker, stop_all
from monitor.engine.summary import linked, summary
from monitor.store import retention as care
from monitor.store.acting import incidents
from monitor.store.database import explained
from monitor.store.migrate import migrate
from monitor.store.sources import leases
from rules.core.quantities import MINUTE
from rules.model.verdicts import Incident, Status

RECENT_INCIDENTS = 100
"""How many closed incidents the status lists, besides all that are open."""


class Daemon(Services):
    """All methods but `take` may wait for the store, so routes that call them must not be `async`."""

    def __init__(self, config: Config, replica: str | None = None) -> None:
        # The name outlasts a restart, so that a replica finds its own leases and cursors again.
        default = f"{socket.gethostname()}:{config.address[1]}"
        super().__init__(config, replica or default if config.shared_store else "local")
        self.ready = False
        self.owner_token = OwnerToken()
        self._listed: list[Incident] = []  # what the status goes on showing while the store is down
        file_alert = FileAlert(self, lambda: self.reloader.error)
        self.reloader: Reloader = Reloader(self, self.reload, tried=file_alert.worker.wake)
        self._supervisor = Supervisor(self)
        self._views = SourceStatuses(self, lambda source: self._supervisor.source_workers.get(source))
        self._workers = [
            self.reloader.worker,
            file_alert.worker,
            StoreAlert(self).worker,
            Worker("care", self._prune, self.schedule, MINUTE),
        ]

    def open(self) -> None:
        """Reach the store and bring it up to date. A failure is an `InputError`."""
        with explained(self.database):
            migrate(self.database, self.config)

    def start(self) -> None:
        self.owner_token.refresh(self.config, self.config.path)
        with explained(self.database):
            self.acting.start()
        self.schedule.start()
        self.intake.start()
        self._supervisor.start()
        for worker in self._workers:
            worker.start()
        self.ready = True

    def stop(self, timeout: float = 3.0) -> None:
        """Nothing depends on a clean stop: what was acknowledged waits in the inbox."""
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

    async def take(self, post: Post) -> Reply:
        """Return once the post is on disk. It raises `Busy` if the sender should try again."""
        return await self.intake.take(post)

    def view(self) -> SourceStatus:
        return self._views.current()

    def statuses(self) -> list[Status]:
        view = self.view()
        return linked(view.config, view.statuses)

    def incidents(self, **filters: Any) -> list[Incident]:
        """The newest first; the filters are `open`, `name`, `since`, `limit` and `offset`."""
        with self.database.read() as connection:
            return incidents.newest(connection, **filters)

    def incident(self, key: str) -> Incident | None:
        with self.database.read() as connection:
            return incidents.find(connection, key)

    def sources(self, view: SourceStatus) -> dict[str, Any]:
        return {name: source_entry(seen, self.feeds.get(name, {})) for name, seen in view.sources.items()}

    def summary(self) -> dict[str, Any]:
        """What /v1/status serves."""
        view = self.view()
        if not view.read_error:
            listed = self.incidents(open=True) + self.incidents(open=False, limit=RECENT_INCIDENTS)
            self._listed = sorted(
                {one.key: one for one in listed}.values(), key=lambda one: one.opened_at or 0
            )
        own = {
            "replica": self.replica,
            "replicas": view.replicas,
            "reloads": self.reloader.reloads,
            "file_error": self.reloader.error,
            "store_error": view.store_error or self.intake.failure,
        }
        verdicts = summary(view.config, view.statuses, self._listed, self.sources(view))
        return verdicts | self.acting.status() | {"daemon": own}

    def command(self, source: str, name: str, **arguments: Any) -> Any:
        """The result of one of `commands.COMMANDS`, run on the source's lane and committed."""
        return commands.run(self.database, source, name, arguments, lambda: self._supervisor.wake(source))

    def result(self, source: str, key: str) -> Any:
        """The same for a command that the caller has put into the store."""
        return commands.result(self.database, source, key, lambda: self._supervisor.wake(source))

    def _prune(self) -> None:
        care.prune(self.database, self.config.retention, time.time())
