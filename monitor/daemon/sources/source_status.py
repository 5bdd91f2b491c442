"""The status of every source, as any replica reports it.

It shows only committed state, and never says `holds` unless that state is current.
"""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from monitor.config import Config
from monitor.daemon.shared_services import Services
from monitor.daemon.sources import clock_recovery
from monitor.daemon.sources.source_worker import SourceWorker
from monitor.engine.source_pipeline import SourcePipeline, new_pipeline
from monitor.presentation import daemon_faults
from monitor.store import retention
from monitor.store.database import STORE_TIMEOUT, cause
from monitor.store.sources import checkpoints, cursors, inbox, leases
from rules.core.quantities import show_duration
from rules.model.health_alert_causes import HealthCause
from rules.model.statuses_and_incidents import Status
from rules.state import safe_cause

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceSnapshot:
    """One source, as of its last commit."""

    statuses: list[Status]
    holder: str | None = None
    """The replica that holds its lease."""
    revision: int = -1
    ticked: float | None = None
    report: dict[str, Any] = field(default_factory=dict)
    backlog: inbox.Backlog = field(default_factory=inbox.Backlog)
    readers: list[Any] = field(default_factory=list)
    error: str | None = None
    """Why the source is not being judged, or None if it is."""


@dataclass(frozen=True)
class DaemonSnapshot:
    """All sources, and the state of the store."""

    config: Config
    sources: dict[str, SourceSnapshot]
    replicas: list[str] = field(default_factory=list)
    store_size: int | None = None
    read_error: str | None = None
    write_error: str | None = None

    @property
    def store_error(self) -> str | None:
        """Why nothing is being judged, if the store is the cause."""
        return self.read_error or self.write_error

    @property
    def statuses(self) -> list[Status]:
        """The statuses of all sources. They are copies, which the caller may keep or change."""
        return [
            _qualified(status, snapshot) for snapshot in self.sources.values() for status in snapshot.statuses
        ]


class SnapshotReader:
    def __init__(self, services: Services, source_worker: Callable[[str], SourceWorker | None]) -> None:
        self._services, self._source_worker = services, source_worker
        self._reading = threading.Lock()
        self._last = DaemonSnapshot(services.config, {})
        self._loaded_pipelines: dict[str, tuple[int, SourcePipeline]] = {}

    def current(self) -> DaemonSnapshot:
        """The latest snapshot, or the previous one if the store fails. Statuses are cached per commit."""
        # If the last read failed, the one in progress probably will too, so do not wait long for it.
        if self._reading.acquire(timeout=0.5 if self._last.read_error else STORE_TIMEOUT):
            try:
                view = self._last = self._refreshed(self._last)
            finally:
                self._reading.release()
        else:
            view = replace(self._last, read_error=self._last.read_error or daemon_faults.NOT_ANSWERING)
        hung = daemon_faults.NOT_ANSWERING if self._services.intake.hung() else None
        view = replace(view, write_error=self._services.database.health.failure or hung)
        sources = {}
        for name in view.config.sources:
            snapshot = view.sources.get(name) or SourceSnapshot(_no_data(view.config, name))
            sources[name] = replace(snapshot, error=_error(view, snapshot))
        return replace(view, sources=sources)

    def _refreshed(self, last: DaemonSnapshot) -> DaemonSnapshot:
        if last.config is not (config := self._services.config):
            last, self._loaded_pipelines = DaemonSnapshot(config, {}), {}
        try:
            with self._services.database.read() as connection:
                return self._read(connection, last)
        except SQLAlchemyError as error:
            return replace(last, read_error=cause(error))

    def _read(self, connection: sa.Connection, last: DaemonSnapshot) -> DaemonSnapshot:
        config, sources = last.config, {}
        backlogs, replicas = inbox.backlogs(connection), leases.alive(connection)
        readers = [reader for reader in cursors.health(connection) if reader.replica in ("", *replicas)]
        for head in connection.execute(checkpoints.sources.select()).all():
            if head.name not in config.sources:
                continue
            snapshot = last.sources.get(head.name)
            if snapshot is None or (snapshot.revision, snapshot.ticked) != (head.revision, head.ticked):
                snapshot = self._statuses(connection, config, head)
            sources[head.name] = replace(
                snapshot,
                holder=head.holder,
                revision=head.revision,
                ticked=head.ticked,
                report=head.report,
                backlog=backlogs.get(head.name, inbox.Backlog()),
                readers=[reader for reader in readers if reader.source == head.name],
            )
        return DaemonSnapshot(config, sources, replicas, retention.size(connection))

    def _statuses(self, connection: sa.Connection, config: Config, head: Any) -> SourceSnapshot:
        """Take the statuses from this replica's worker, or else from a pipeline loaded from the store."""
        now, source_worker = head.ticked or time.time(), self._source_worker(head.name)
        try:
            if source_worker and (statuses := source_worker.statuses(config, head.revision, now)):
                self._loaded_pipelines.pop(head.name, None)
                return SourceSnapshot(statuses)
            if self._loaded_pipelines.get(head.name, (None,))[0] != head.revision:
                pipeline = new_pipeline(config, head.name)
                pipeline.load(checkpoints.load(connection, head.name, join=False), now, join=False)
                self._loaded_pipelines[head.name] = head.revision, pipeline
            return SourceSnapshot(self._loaded_pipelines[head.name][1].status(now))
        except SQLAlchemyError:
            raise
        except Exception as error:
            log.exception("cannot read the evidence", extra={"source": head.name})
            message = daemon_faults.EVIDENCE_UNREADABLE.format(error=safe_cause(error))
            return SourceSnapshot(_no_data(config, head.name), error=message)


def _no_data(config: Config, source: str) -> list[Status]:
    return [Status(rule.name, {}, "no_data", rule.limit) for rule in config.constraints_on(source)]


def _error(view: DaemonSnapshot, snapshot: SourceSnapshot) -> str | None:
    """Why a source is not being evaluated, or None if it is."""
    if view.store_error:
        message = daemon_faults.STORE_UNREADABLE if view.read_error else daemon_faults.STORE_UNWRITABLE
        return message.format(error=view.store_error)
    if fault := snapshot.report.get("faults", {}).get(HealthCause.EVALUATION_FAILED):
        return str(fault["message"])
    if snapshot.ticked is None:
        return daemon_faults.NEVER_JUDGED
    every, late = view.config.evaluate_every, time.time() - snapshot.ticked
    if late > every + max(every, 2 * view.config.lease):
        return daemon_faults.NOT_JUDGED_FOR.format(duration=show_duration(late))
    if late < -clock_recovery.tolerance(view.config):
        return daemon_faults.TICK_AHEAD.format(duration=show_duration(-late))
    return snapshot.error


def _qualified(status: Status, snapshot: SourceSnapshot) -> Status:
    """A copy of the status, with a weaker verdict if the source is stale or has unevaluated events."""
    verdict, details = status.verdict, status.details.copy()
    if snapshot.error:
        details["stale"] = True
        if verdict != "violated":
            verdict, details["summary"] = "no_data", snapshot.error
    elif verdict == "holds" and snapshot.report.get("unread"):
        verdict, details["summary"] = "undecided", daemon_faults.CATCHING_UP
    elif verdict == "holds" and (
        set_aside := snapshot.report.get("faults", {}).get(HealthCause.BATCH_SET_ASIDE)
    ):
        verdict, details["summary"] = "undecided", set_aside["message"]
    figures = status.estimate, status.lower, status.upper, status.n, status.since  # `replace` is far slower.
    return Status(status.name, status.slice, verdict, status.limit, *figures, details, status.percent)
