"""Each source's checkpoint blobs, and the lease epoch that says which replica may write them."""

from typing import Any

import sqlalchemy as sa

from monitor.engine.join.log.segment import ROWS
from monitor.store.database import upsert
from monitor.store.table_metadata import metadata
from rules.state import Parts
from rules.state.checkpoint_manifests import HOLDER_ONLY
from rules.state.errors import StateError

sources = sa.Table(
    "sources",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text),
    sa.Column("epoch", sa.BigInteger, nullable=False, default=0),
    sa.Column("revision", sa.BigInteger, nullable=False, default=0),
    sa.Column("ticked", sa.Double),
    sa.Column("report", sa.JSON, nullable=False, default={}),
)

parts = sa.Table(
    "parts",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("blob", sa.LargeBinary, nullable=False),
)


class Fenced(Exception):
    """The write was refused because another replica has taken over the source or the cursor."""


def fence(connection: sa.Connection, source: str, epoch: int, **values: Any) -> None:
    """Change the source's row, and so lock it, unless the lease has passed to another holder."""
    mine = sources.update().where(sources.c.name == source, sources.c.epoch == epoch)
    if not connection.execute(mine.values({"epoch": epoch} | values)).rowcount:
        raise Fenced


def head(connection: sa.Connection, source: str) -> Any:
    """The source's row, or None."""
    return connection.execute(sources.select().where(sources.c.name == source)).first()


def load(connection: sa.Connection, source: str, *, join: bool) -> dict[str, bytes]:
    """Load a source's saved parts.

    With `join=False`, those of the join and the reference are left out, since only the lease's holder needs
    them. The parts with the rows of sealed segments are returned empty; `fetch` reads them on demand.
    """
    large = (parts.c.name.startswith(f"{group}/") for group in HOLDER_ONLY)
    return _load(connection, source, sa.true() if join else ~sa.or_(*large))


def load_under(connection: sa.Connection, source: str, prefix: str) -> dict[str, bytes]:
    """As `load`, but only the parts under this prefix."""
    return _load(connection, source, parts.c.name.startswith(f"{prefix}/"))


def fetch(connection: sa.Connection, source: str, name: str) -> bytes:
    query = sa.select(parts.c.blob).where(parts.c.source == source, parts.c.name == name)
    blob: bytes | None = connection.execute(query).scalar()
    if blob is None:
        raise StateError(f"lacks the part {name!r}")
    return blob


def _load(connection: sa.Connection, source: str, condition: sa.ColumnElement[bool]) -> dict[str, bytes]:
    sealed = parts.c.name.startswith("join/") & parts.c.name.endswith(ROWS)
    blob = sa.case((sealed, sa.literal(b"", sa.LargeBinary)), else_=parts.c.blob).label("blob")
    query = sa.select(parts.c.name, blob).where(parts.c.source == source, condition)
    return {part.name: part.blob for part in connection.execute(query.execution_options(yield_per=16))}


def save(connection: sa.Connection, source: str, changed: Parts) -> None:
    if gone := [{"gone": name} for name, blob in changed.items() if blob is None]:
        delete = parts.delete().where(parts.c.source == source, parts.c.name == sa.bindparam("gone"))
        connection.execute(delete, gone)
    rows = ({"source": source, "name": name, "blob": blob} for name, blob in changed.items())
    upsert(connection, parts, [row for row in rows if row["blob"] is not None])


def rename(connection: sa.Connection, source: str, new_names: dict[str, str]) -> None:
    if new_names:
        chosen = parts.update().where(parts.c.source == source, parts.c.name == sa.bindparam("old"))
        names = [{"old": old, "new": new} for old, new in new_names.items()]
        connection.execute(chosen.values(name=sa.bindparam("new")), names)
