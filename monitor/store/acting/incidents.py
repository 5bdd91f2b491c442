"""The record of every incident, open or closed: its latest evidence and the actions taken."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from monitor.store.database import chunks, upsert
from monitor.store.table_metadata import metadata
from rules.model.statuses_and_incidents import Incident

RESOLVED_BY = "resolved by"
"""Begins the `closed_why` of an incident that a person closed."""

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("opened_at", sa.Double, nullable=False, index=True),
    sa.Column("closed_at", sa.Double, index=True),
    sa.Column("record", sa.JSON, nullable=False),
)


def save(connection: sa.Connection, changed: Iterable[Incident]) -> None:
    rows = [
        {
            "key": incident.key,
            "source": incident.source,
            "name": incident.name,
            "opened_at": incident.opened_at,
            "closed_at": incident.closed_at,
            "record": incident.as_record(),
        }
        for incident in changed
    ]
    upsert(connection, incidents, rows)


def load(connection: sa.Connection, keys: Sequence[str]) -> dict[str, Incident]:
    query = sa.select(incidents.c.key, incidents.c.record)
    return {
        key: Incident.from_record(record)
        for some in chunks(keys)
        for key, record in connection.execute(query.where(incidents.c.key.in_(some)))
    }


def find(connection: sa.Connection, key: str) -> Incident | None:
    return load(connection, [key]).get(key) if key.isalnum() else None


def newest(
    connection: sa.Connection,
    *,
    open: bool | None = None,
    name: str | None = None,
    since: float | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Incident]:
    """The newest first. `since` leaves out those that were closed before it."""
    query = sa.select(incidents.c.record).order_by(incidents.c.opened_at.desc(), incidents.c.key)
    if open is not None:
        query = query.where(incidents.c.closed_at.is_(None) if open else incidents.c.closed_at.is_not(None))
    if name is not None:
        query = query.where(incidents.c.name == name)
    if since is not None:
        query = query.where(incidents.c.closed_at.is_(None) | (incidents.c.closed_at >= since))
    return [Incident.from_record(record) for record in connection.scalars(query.limit(limit).offset(offset))]


def resolved_by_people(connection: sa.Connection, name: str) -> list[Incident]:
    ended = newest(connection, open=False, name=name)
    return [one for one in ended if (one.closed_why or "").startswith(RESOLVED_BY)]
