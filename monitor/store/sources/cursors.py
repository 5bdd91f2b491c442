"""How far each pulled feed has been read, and how its reads are going."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.store.database import insert
from monitor.store.sources.checkpoints import Fenced
from monitor.store.table_metadata import metadata
from rules.core.quantities import MINUTE

MAX_HOLD = 15 * MINUTE
"""A source that is still behind after this long may never catch up, so its pages are held no longer."""

cursors = sa.Table(
    "cursors",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("feed", sa.Text, primary_key=True),
    sa.Column("replica", sa.Text, primary_key=True),
    sa.Column("type", sa.Text, nullable=False),
    sa.Column("version", sa.BigInteger, nullable=False, default=0),
    sa.Column("cursor", sa.Text),
    sa.Column("read_at", sa.Double),
    sa.Column("tried_at", sa.Double, nullable=False),
    sa.Column("behind_from", sa.Double),
    sa.Column("behind_until", sa.Double),
    sa.Column("failures", sa.BigInteger, nullable=False, default=0),
    sa.Column("error", sa.Text),
    sa.Column("details", sa.JSON, nullable=False, default={}),
)
_HEALTH = sa.select(*(one for one in cursors.c if one.name != "cursor")).order_by(*cursors.primary_key)


class FeedKey(NamedTuple):
    source: str
    feed: str
    replica: str
    """Empty, unless each replica reads the feed for itself."""

    def matches(self) -> sa.ColumnElement[bool]:
        return sa.and_(*(cursors.c[name] == value for name, value in self._asdict().items()))


def begin(connection: sa.Connection, key: FeedKey, kind: str, now: float) -> Any:
    """The feed's row, which is created if it is new. One type of connector cannot read another's cursor."""
    connection.execute(cursors.delete().where(key.matches(), cursors.c.type != kind))
    if key.replica:  # After a move to several replicas, the first one takes over the old cursor.
        lone = cursors.update().where(key._replace(replica="").matches(), cursors.c.type == kind)
        connection.execute(lone.values(replica=key.replica))
    else:
        same = (cursors.c.source == key.source) & (cursors.c.feed == key.feed)
        connection.execute(cursors.delete().where(same, cursors.c.replica != ""))
    new = key._asdict() | {"type": kind, "tried_at": now}
    connection.execute(insert(connection, cursors).on_conflict_do_nothing(), new)
    return connection.execute(cursors.select().where(key.matches())).one()


def find(connection: sa.Connection, key: FeedKey, kind: str) -> Any:
    return connection.execute(cursors.select().where(key.matches(), cursors.c.type == kind)).first()


def advance(connection: sa.Connection, key: FeedKey, version: int, **values: Any) -> None:
    """Save the result of a read that started from this `version` of the cursor.

    Raises `Fenced` if another reader has advanced the cursor since.
    """
    unmoved = cursors.update().where(key.matches(), cursors.c.version == version)
    if not connection.execute(unmoved.values(version=version + 1, **values)).rowcount:
        raise Fenced


def note(connection: sa.Connection, key: FeedKey, **values: Any) -> None:
    connection.execute(cursors.update().where(key.matches()).values(**values))


def backlogs(connection: sa.Connection, source: str, tick: float) -> Sequence[float]:
    """The start time of each backlog that was still being read at this tick.

    A reader that has made no attempt for `MAX_HOLD` is ignored.
    """
    unfinished = cursors.c.behind_until.is_(None) | (cursors.c.behind_until >= tick)
    begun = (cursors.c.tried_at > tick - MAX_HOLD) & (cursors.c.behind_from < tick)
    query = sa.select(cursors.c.behind_from).where(cursors.c.source == source, begun, unfinished)
    return connection.scalars(query).all()


def failing(connection: sa.Connection, source: str, feed: str) -> Sequence[Any]:
    """The feed's readers whose last read failed."""
    failed = cursors.c.source == source, cursors.c.feed == feed, cursors.c.error.is_not(None)
    return connection.execute(_HEALTH.where(*failed)).all()


def health(connection: sa.Connection) -> Sequence[Any]:
    return connection.execute(_HEALTH).all()
