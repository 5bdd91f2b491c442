"""Batches that were acknowledged and are not judged yet.

A row is deleted in the same transaction that saves the state computed from it. The inbox therefore needs no
read position, which could skip a row that commits late.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from monitor.engine.join.log.segment import write_segment
from monitor.store.table_metadata import Serial, metadata
from rules.core.frame import Frame

inbox = sa.Table(
    "inbox",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("feed", sa.Text, nullable=False),
    sa.Column("received", sa.Double, nullable=False),
    sa.Column("events", sa.Integer, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("set_aside", sa.Boolean, nullable=False),
    sa.Column("account", sa.JSON, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.Index(None, "source", "id"),
)

_OVERHEAD = 1024  # Bytes added to each row's size, so that a limit in bytes also limits the number of rows.
# Bodies above this size are compressed, because a body is copied several times on its way to the store, and a
# large one is often mostly empty columns, which compress very well. It still counts at its uncompressed size,
# since judging it takes that much memory.
_COMPRESSED_FROM = 4 * 2**20
_INSERT = inbox.insert()


class Waiting(NamedTuple):
    id: int
    received: float
    size: int


class Backlog(NamedTuple):
    events: int = 0
    size: int = 0


def row(source: str, feed: str, received: float, frame: Frame, account: dict[str, Any]) -> dict[str, Any]:
    large = (size := frame.nbytes) > _COMPRESSED_FROM
    body = write_segment(frame, "lz4" if large else None)
    return {
        "source": source,
        "feed": feed,
        "received": received,
        "events": len(frame) + account.get("rejected", 0) + account.get("repeated", 0),
        "size": (size if large else len(body)) + _OVERHEAD,
        "set_aside": False,
        "account": account,
        "body": body,
    }


def frame_of(body: bytes) -> Frame:
    return pa.ipc.open_stream(body).read_all()


def append(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(_INSERT, rows)


def waiting(connection: sa.Connection, source: str, before: float, limit: int) -> list[Waiting]:
    query = sa.select(inbox.c.id, inbox.c.received, inbox.c.size).order_by(inbox.c.id).limit(limit)
    query = query.where(inbox.c.source == source, inbox.c.received < before, ~inbox.c.set_aside)
    return [Waiting(*found) for found in connection.execute(query)]


def fetch(connection: sa.Connection, ids: Sequence[int]) -> Sequence[Any]:
    return connection.execute(inbox.select().where(inbox.c.id.in_(ids)).order_by(inbox.c.id)).all()


def remove(connection: sa.Connection, ids: Sequence[int]) -> None:
    if ids:
        connection.execute(inbox.delete().where(inbox.c.id.in_(ids)))


def set_aside(connection: sa.Connection, batch: int) -> None:
    connection.execute(inbox.update().where(inbox.c.id == batch).values(set_aside=True))


def try_again(connection: sa.Connection, source: str) -> None:
    aside = inbox.update().where(inbox.c.source == source, inbox.c.set_aside)
    connection.execute(aside.values(set_aside=False))


def batches_set_aside(connection: sa.Connection, source: str) -> int:
    query = sa.select(sa.func.count()).where(inbox.c.source == source, inbox.c.set_aside)
    return connection.execute(query).scalar_one()


def backlogs(connection: sa.Connection) -> dict[str, Backlog]:
    """By source. Batches that were set aside count towards the size, but not towards the events."""
    events = sa.func.sum(sa.case((inbox.c.set_aside, 0), else_=inbox.c.events))
    found = connection.execute(
        sa.select(inbox.c.source, events, sa.func.sum(inbox.c.size)).group_by("source")
    )
    return {source: Backlog(int(events), int(size)) for source, events, size in found}


def rename_feed(connection: sa.Connection, source: str, old: str, new: str) -> None:
    connection.execute(inbox.update().where(inbox.c.source == source, inbox.c.feed == old).values(feed=new))
