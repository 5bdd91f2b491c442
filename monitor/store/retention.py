"""Deletes what is no longer needed, so that the store's size levels off, and measures that size."""

import sqlalchemy as sa

from monitor.config.server_settings import Retention
from monitor.store.acting.incidents import incidents
from monitor.store.database import Database
from monitor.store.idempotency_keys import receipts
from monitor.store.sources.chart_samples import history
from monitor.store.sources.checkpoints import parts, sources
from monitor.store.sources.command_queue import RESOLVE, commands
from monitor.store.sources.cursors import cursors
from monitor.store.sources.inbox import inbox
from monitor.store.sources.interval_sums import intervals
from monitor.store.sources.leases import replicas
from rules.core.quantities import DAY, HOUR

_STEP = 5_000  # rows or pages in one transaction, so that posts are not held up


def prune(database: Database, retention: Retention, now: float) -> None:
    orphan = inbox.c.source.not_in(sa.select(sources.c.name))  # posted just as its source was removed
    old = {
        receipts: receipts.c.received < now - retention.idempotency_keys,
        incidents: incidents.c.closed_at < now - retention.incidents,
        history: history.c.at < now - retention.incidents,
        intervals: intervals.c.at < now - retention.incidents,
        inbox: (inbox.c.set_aside | orphan) & (inbox.c.received < now - retention.set_aside),
        commands: (commands.c.asked_at < now - HOUR)
        & (commands.c.answer.is_not(None) | (commands.c.name != RESOLVE)),
        replicas: replicas.c.expires < now - DAY,
        cursors: (cursors.c.replica != "") & (cursors.c.tried_at < now - 30 * DAY),
    }
    for table, condition in old.items():
        some = sa.select(*table.primary_key).where(condition).limit(_STEP)
        delete_some = table.delete().where(sa.tuple_(*table.primary_key).in_(some))
        deleted = _STEP
        while deleted == _STEP:
            with database.write() as connection:
                deleted = connection.execute(delete_some).rowcount
    if database.file:
        _shrink(database)


def forget(connection: sa.Connection, source: str) -> bool:
    """Delete a source's state, except its incidents. Returns False if another replica has done so."""
    found = connection.execute(sources.delete().where(sources.c.name == source)).rowcount
    for table in (parts, inbox, cursors, commands):
        connection.execute(table.delete().where(table.c.source == source))
    return bool(found)


def size(connection: sa.Connection) -> int:
    """The store's bytes on disk."""
    if connection.dialect.name == "postgresql":
        return int(connection.exec_driver_sql("SELECT pg_database_size(current_database())").scalar_one())
    return _pragma(connection, "page_count") * _pragma(connection, "page_size")


def reusable(connection: sa.Connection) -> int:
    """The bytes of a SQLite file that are free for new rows."""
    return _pragma(connection, "freelist_count") * _pragma(connection, "page_size")


def _shrink(database: Database) -> None:
    """Return some free pages to the file system. Up to half of the file stays free, for the inbox."""
    with database.write() as connection:
        spare = _pragma(connection, "freelist_count") - _pragma(connection, "page_count") // 2
        for _ in range(min(spare, _STEP)):
            connection.exec_driver_sql("PRAGMA incremental_vacuum(1)").close()


def _pragma(connection: sa.Connection, name: str) -> int:
    return int(connection.exec_driver_sql(f"PRAGMA {name}").scalar_one())
