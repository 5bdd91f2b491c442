"""The audit log: who did what and why, and which incidents it concerned."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from monitor.model.decision_effects import AuditEntry
from monitor.store.database import upsert
from monitor.store.table_metadata import Serial, metadata
from rules.core.quantities import show_time

journal = sa.Table(
    "journal",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
    sa.Column("key", sa.Text, nullable=False, index=True),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("who", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("switch", sa.Text),
    sa.Column("slice", sa.JSON),
)
links = sa.Table(
    "journal_links",
    metadata,
    sa.Column("incident", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
)


def add(
    connection: sa.Connection, entries: list[AuditEntry], linked: Iterable[tuple[str, str]], now: float
) -> None:
    if entries:
        connection.execute(journal.insert(), [entry._asdict() for entry in entries])
    rows = [{"incident": incident, "key": key, "at": now} for incident, key in linked if incident != key]
    upsert(connection, links, rows)


def newest(
    connection: sa.Connection, switch: str | None, before: int | None, limit: int
) -> list[dict[str, Any]]:
    query = journal.select().order_by(journal.c.id.desc()).limit(limit)
    if switch is not None:
        query = query.where(journal.c.switch == switch)
    if before is not None:
        query = query.where(journal.c.id < before)
    return [_shown(row) for row in connection.execute(query)]


def last_id(connection: sa.Connection) -> int:
    """The id of the newest entry, or 0.

    Entries are written under `kills_and_cooldowns.lock`, so every later entry has a greater id.
    """
    return connection.scalar(sa.select(sa.func.max(journal.c.id))) or 0


def last_of_key(
    connection: sa.Connection, key: str, actions: Sequence[str], after: int = 0
) -> AuditEntry | None:
    """The newest entry with this key and one of these actions, among those with an id above `after`."""
    row = connection.execute(_last(actions, after).where(journal.c.key == key).limit(1)).first()
    return None if row is None else AuditEntry._make(row)


def last_of_slice(
    connection: sa.Connection,
    switches: Iterable[str],
    slice: dict[str, str],
    actions: Sequence[str],
    after: int = 0,
) -> AuditEntry | None:
    """Like `last_of_key`, but for one slice of any of these switches.

    Slices are compared in Python, because SQLite and PostgreSQL compare JSON differently.
    """
    rows = connection.execute(_last(actions, after).where(journal.c.switch.in_(switches))).all()
    return next((AuditEntry._make(row) for row in rows if row.slice == slice), None)


def keys_of(connection: sa.Connection, incident: str) -> list[str]:
    """The keys under which messages and entries about an incident are filed."""
    return [incident, *connection.scalars(sa.select(links.c.key).where(links.c.incident == incident))]


def about(connection: sa.Connection, keys: list[str]) -> list[dict[str, Any]]:
    query = journal.select().where(journal.c.key.in_(keys)).order_by(journal.c.id)
    return [_shown(row) for row in connection.execute(query)]


def prune(connection: sa.Connection, before: float) -> None:
    for table in (journal, links):
        connection.execute(table.delete().where(table.c.at < before))


def _last(actions: Sequence[str], after: int) -> sa.Select[Any]:
    query = sa.select(*(journal.c[name] for name in AuditEntry._fields)).order_by(journal.c.id.desc())
    return query.where(journal.c.action.in_(actions), journal.c.id > after)


def _shown(row: sa.Row[Any]) -> dict[str, Any]:
    return {str(name): value for name, value in row._mapping.items()} | {"at": show_time(row.at)}
