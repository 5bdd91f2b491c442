"""The queue of commands for the replica that holds a source's lease, and their results."""

import uuid
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from monitor.store.table_metadata import metadata

commands = sa.Table(
    "commands",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("arguments", sa.JSON, nullable=False),
    sa.Column("asked_at", sa.Double, nullable=False),
    sa.Column("answer", sa.JSON(none_as_null=True)),
)

RESOLVE = "resolve_all"
"""The only command that never expires, since it is part of an operation that is already committed."""


def ask(connection: sa.Connection, source: str, name: str, arguments: dict[str, Any], now: float) -> str:
    """Returns the command's key."""
    key = uuid.uuid4().hex
    row = {"key": key, "source": source, "name": name, "arguments": arguments, "asked_at": now}
    connection.execute(commands.insert(), row)
    return key


def pending(connection: sa.Connection) -> Sequence[Any]:
    return connection.execute(commands.select().where(commands.c.answer.is_(None)).order_by("asked_at")).all()


def reply(connection: sa.Connection, key: str, answer: dict[str, Any]) -> None:
    connection.execute(commands.update().where(commands.c.key == key).values(answer=answer))


def answer(connection: sa.Connection, key: str) -> Any:
    return connection.scalar(sa.select(commands.c.answer).where(commands.c.key == key))


def withdraw(connection: sa.Connection, key: str) -> None:
    connection.execute(commands.delete().where(commands.c.key == key))
