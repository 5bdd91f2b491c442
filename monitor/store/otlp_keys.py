"""Keys that deduplicate OTLP calls and link spans. They are stored and pruned with the receipts."""

import time
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa

from monitor.store.database import Database
from monitor.store.idempotency_keys import receipts

_STEP = 5_000  # keys in one query
_ROWS_PER_INSERT = 256
_AFTER_ANY_MARK = b"\xff" * 64


@dataclass(frozen=True)
class StoredMarks:
    database: Database
    namespace: str
    keep_longer: float = 0.0
    """Seconds by which these marks outlive other receipts."""

    def claim(self, marks: dict[bytes, bytes]) -> set[bytes]:
        """Store each mark's owner, unless it has one already. Return the marks that have another owner."""
        if not marks:
            return set()
        prefix, received = self._prefix, time.time() + self.keep_longer
        rows = [(prefix + mark, marks[mark], received) for mark in sorted(marks)]
        with self.database.write() as connection:
            starts = range(0, len(rows), _ROWS_PER_INSERT)
            inserted = sum(_insert(connection, rows[at : at + _ROWS_PER_INSERT]) for at in starts)
        if inserted == len(rows):
            return set()
        held = self.owners(list(marks))
        return {mark for mark, owner in held.items() if owner != marks[mark]}

    def owners(self, marks: list[bytes]) -> dict[bytes, bytes]:
        """The owner of each of these marks that has one."""
        if not marks:
            return {}
        prefix, held = self._prefix, sa.select(receipts.c.key, receipts.c.fingerprint)
        keys = [prefix + mark for mark in marks]
        with self.database.read() as connection:
            return {
                key.removeprefix(prefix): owner
                for at in range(0, len(keys), _STEP)
                for key, owner in connection.execute(held.where(receipts.c.key.in_(keys[at : at + _STEP])))
            }

    def starting_with(self, prefixes: list[bytes]) -> list[tuple[bytes, bytes]]:
        """The prefix and the owner of each mark that has one of these prefixes, which are of one length."""
        if not prefixes:
            return []
        own, found = slice(len(self._prefix), len(self._prefix) + len(prefixes[0])), []
        ranges = [(self._prefix + one, self._prefix + one + _AFTER_ANY_MARK) for one in prefixes]
        with self.database.read() as connection:
            slot = _slot(connection)
            for at in range(0, len(ranges), _ROWS_PER_INSERT):
                some = ranges[at : at + _ROWS_PER_INSERT]
                within = " OR ".join([f"key BETWEEN {slot} AND {slot}"] * len(some))
                query = f"SELECT key, fingerprint FROM receipts WHERE {within}"
                rows = connection.exec_driver_sql(query, tuple(chain.from_iterable(some)))
                found += [(bytes(key)[own], bytes(owner)) for key, owner in rows]
        return found

    @property
    def _prefix(self) -> bytes:
        return f"{self.namespace} ".encode()


def _slot(connection: sa.Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"


def _insert(connection: sa.Connection, rows: list[tuple[bytes, bytes, float]]) -> int:
    """Returns how many rows were new. Plain SQL, since SQLAlchemy's parameters cost more than the insert."""
    slot = _slot(connection)
    values = ", ".join([f"({slot}, {slot}, {slot}, '{{}}')"] * len(rows))
    statement = (
        f"INSERT INTO receipts (key, fingerprint, received, reply) VALUES {values} ON CONFLICT DO NOTHING"
    )
    return connection.exec_driver_sql(statement, tuple(chain.from_iterable(rows))).rowcount
