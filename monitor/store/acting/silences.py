"""Silences that have not yet expired."""

import sqlalchemy as sa

from monitor.model.silence import SILENCE, Silence
from monitor.store.table_metadata import metadata

silences = sa.Table(
    "silences",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("until", sa.Double, nullable=False),
    sa.Column("record", sa.JSON, nullable=False),
)


def active(connection: sa.Connection, now: float) -> list[Silence]:
    query = sa.select(silences.c.record).where(silences.c.until > now).order_by(silences.c.until)
    return [SILENCE.decode(record) for record in connection.scalars(query)]


def add(connection: sa.Connection, silence: Silence) -> None:
    connection.execute(
        silences.insert().values(id=silence.id, until=silence.until, record=SILENCE.encode(silence))
    )


def remove(connection: sa.Connection, id: str) -> None:
    connection.execute(silences.delete().where(silences.c.id == id))


def prune(connection: sa.Connection, before: float) -> None:
    connection.execute(silences.delete().where(silences.c.until < before))
