"""The replicas that could not load their edited file, and why."""

import sqlalchemy as sa

from monitor.store.database import storable
from monitor.store.sources import leases
from monitor.store.table_metadata import metadata

file_errors = sa.Table(
    "file_errors",
    metadata,
    sa.Column("replica", sa.Text, primary_key=True),
    sa.Column("file", sa.Text, primary_key=True),
    sa.Column("error", sa.Text, nullable=False),
)


def any_noted(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(file_errors.c.replica).limit(1)) is not None


def note(connection: sa.Connection, replica: str, errors: dict[str, str]) -> dict[str, str]:
    """Record this replica's errors, by file. Returns those of all live replicas."""
    others = [name for name in leases.alive(connection) if name != replica]
    connection.execute(file_errors.delete().where(file_errors.c.replica.not_in(others)))
    for file, error in errors.items():
        connection.execute(file_errors.insert().values(replica=replica, file=file, error=storable(error)))
    rows = connection.execute(file_errors.select().order_by(file_errors.c.replica.desc()))
    return {row.file: row.error for row in rows}
