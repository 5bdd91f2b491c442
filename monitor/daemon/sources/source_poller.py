"""Reads one pulled feed into the inbox, on a thread of its own, so that a slow source delays no other."""

import json
import logging
import time
from dataclasses import replace
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from connectors.deadline import Watched
from connectors.source import Batch, Pulled, SourceError
from monitor.daemon.ingest.backfill_detection import is_history
from monitor.daemon.ingest.inbox_rows import inbox_row
from monitor.daemon.periodic_jobs import Worker
from monitor.daemon.shared_services import Services
from monitor.model.feeds_and_deliveries import Feed
from monitor.presentation.daemon_faults import CONNECTOR_CRASHED
from monitor.store.database import storable
from monitor.store.sources import cursors
from monitor.store.sources.checkpoints import Fenced
from rules.core.errors import InputError
from rules.core.frame import TIME, numbers, with_columns
from rules.core.quantities import MINUTE

log = logging.getLogger(__name__)

MAX_BACKOFF = 5 * MINUTE


class SourcePoller:
    def __init__(self, services: Services, source: str, feed: Feed, settings: Pulled) -> None:
        self._services, self._feed, self.settings = services, feed, settings
        per_replica = services.database.shared and settings.read_by_each_replica()
        self._key = cursors.FeedKey(source, feed, services.replica if per_replica else "")
        self._reader = Watched(settings, services.config.folder)
        self._failures, self._next_try = 0, 0.0
        self._caught_up = False
        # Read shortly before each tick, so that the events need not wait for the next one.
        name, every = f"read {source} {feed}", settings.every
        self.worker = Worker(
            name, self._poll, services.schedule, every, early=every / 5, last=self._reader.close
        )

    def _poll(self) -> None:
        if time.monotonic() < self._next_try:
            return
        try:
            self._read()
        except Fenced:
            self._reader.close()
        except SQLAlchemyError:
            raise
        except Exception as error:
            self._failed(error)

    def _read(self) -> None:
        database, intake, started = self._services.database, self._services.intake, time.time()
        if intake.full(self._key.source):
            return
        with database.read() as connection:
            row = cursors.find(connection, self._key, self.settings.type)
        if row is None:
            with database.write() as connection:
                row = cursors.begin(connection, self._key, self.settings.type, started)
        # Continue a backfill that a pause, a failure or a restart interrupted.
        unfinished = row.behind_until is None and (row.behind_from or 0) > started - cursors.MAX_HOLD
        version, behind_from = row.version, row.behind_from if unfinished else None
        for batch in self._reader.read(self._cursor(row, started), started):
            behind_from = self._store(self._with_replica(batch), version, behind_from)
            version += 1
            if self.worker.stopping or intake.full(self._key.source):
                return
        if behind_from is not None or (row.behind_from and row.behind_until is None):
            with database.write() as connection:
                cursors.note(connection, self._key, behind_until=time.time())
        if self._failures:
            log.info("the source answers again", extra=self._log_fields())
        self._failures, self._caught_up = 0, True

    def _cursor(self, row: Any, now: float) -> Any:
        """The stored cursor. It is rewound if it was written under a clock that was ahead."""
        if row.cursor is None:
            return None
        self.settings.check_cursor(cursor := json.loads(row.cursor))
        ahead = (row.read_at or now) - now > self._services.config.lease
        return self.settings.rewind_cursor(cursor, now) if ahead else cursor

    def _with_replica(self, batch: Batch) -> Batch:
        """If each replica reads its own copy, fill nulls in a text field `replica` with this one's name."""
        field = self.settings.fields.get("replica")
        if not (self.settings.read_by_each_replica() and field and field.type == "text" and len(batch.frame)):
            return batch
        named = batch.frame["replica"].fill_null(self._services.replica)
        return replace(batch, frame=with_columns(batch.frame, {"replica": named}))

    def _store(self, batch: Batch, version: int, behind_from: float | None) -> float | None:
        """Store a batch with its cursor. Returns since when the feed has been reading history, or None."""
        now = time.time()
        values: dict[str, Any] = {"read_at": now, "tried_at": now, "error": None, "details": batch.details}
        if self._is_history(batch, now):
            behind_from = behind_from or now
            values |= {"behind_from": behind_from, "behind_until": None}
        elif behind_from is not None and len(batch.frame):
            behind_from, values["behind_until"] = None, now
        # An empty batch of labels shows that their feed is alive.
        worth_storing = len(batch.frame) or batch.rejected or batch.reasons or self._feed != "events"
        rows = [inbox_row(self._key.source, self._feed, self.settings, [batch], now)] if worth_storing else []
        with self._services.database.write() as connection:
            cursors.advance(connection, self._key, version, cursor=json.dumps(batch.cursor), **values)
            self._services.intake.append(connection, rows)
        return behind_from

    def _is_history(self, batch: Batch, now: float) -> bool:
        if not len(batch.frame):
            return False
        if TIME not in batch.frame.column_names:
            return not self._caught_up
        return bool(is_history(numbers(batch.frame, TIME).max(), now, self.settings.every))

    def _failed(self, error: Exception) -> None:
        """Record a failed read for the status, and back off before the next."""
        expected = isinstance(error, SourceError | InputError)
        # Only a connector's own messages are known to hold no secret.
        message = str(error) if expected else CONNECTOR_CRASHED.format(exception=type(error).__name__)
        message = storable(message)
        self._failures += 1
        pause = min(self.settings.every * (2 ** min(self._failures - 1, 4) - 1), MAX_BACKOFF)
        self._next_try = time.monotonic() + pause
        if self._failures == 1:
            log.warning("cannot read the source", extra=self._log_fields() | {"cause": message})
        with self._services.database.write() as connection:
            failures = cursors.cursors.c.failures + 1
            cursors.note(connection, self._key, error=message, tried_at=time.time(), failures=failures)
        self._reader.close()  # its connection may be what is stuck

    def _log_fields(self) -> dict[str, str]:
        return {"source": self._key.source, "feed": self._feed}
