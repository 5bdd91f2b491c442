"""Queues the command that closes incidents, for whichever replica holds their source.

An operation queues it in its own transaction, so it runs even if the replica that took the request dies.
"""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from monitor.daemon.operations.preconditions import Author
from monitor.store.acting.incidents import RESOLVED_BY
from monitor.store.sources import command_queue
from rules.model.statuses_and_incidents import Incident


class QueuedResolve(NamedTuple):
    """A command that closes incidents."""

    source: str
    key: str
    why: str
    at: float


def resolved_by(author: Author) -> str:
    return f"{RESOLVED_BY} {author.who}: {author.reason}"


def queue(
    connection: sa.Connection, incidents: Sequence[Incident], why: str, now: float
) -> list[QueuedResolve]:
    """One command for each source."""
    queued = []
    for source in dict.fromkeys(one.source for one in incidents):
        arguments = {"keys": [one.key for one in incidents if one.source == source], "why": why}
        key = command_queue.ask(connection, source, command_queue.RESOLVE, arguments, now)
        queued.append(QueuedResolve(source, key, why, now))
    return queued


def being_resolved(connection: sa.Connection) -> dict[str, QueuedResolve]:
    """The commands that have not run yet, by the keys of their incidents."""
    return {
        key: QueuedResolve(row.source, row.key, row.arguments["why"], row.asked_at)
        for row in command_queue.pending(connection)
        if row.name == command_queue.RESOLVE
        for key in row.arguments["keys"]
    }
