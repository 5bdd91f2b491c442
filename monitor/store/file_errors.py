"""The replicas that could not load their edited file, and why."""

import sqlalchemy as sa

from monitor.store.schema import metadata
from monitor.store.sources import leases

file_errors = sa.Table(
    "file_errors",
    metadata,
    sa.Column("replica", sa.Text, primary_key=True),
    sa.Column("error", sa.Text, nullable=False),
)


def any_noted(connection: sa.Connection) -> bool:
    return connection.scalar(sa.select(file_errors.c.replica).limit(1)) is not None


def note(connection: sa.Connection, replica: str, error: str | None) -> str | None:
    """Record this replica's error, or that it has none. Returns that of any live replica."""
    others = [name for name in leases.alive(connection) if name != replica]
    connection.execute(file_errors.delete().where(file_errors.c.replica.not_in(others)))
    if error:
        text = error.replace("\0", "").encode(errors="replace").decode()
        connection.execute(file_errors.insert().values(replica=replica, error=text))
    first: str | None = connection.scalar(sa.select(file_errors.c.error).order_by("replica").limit(1))
    return first
