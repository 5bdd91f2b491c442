"""Stores the keys that deduplicate OTLP calls and link spans, in the table of idempotency keys."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import sqlalchemy as sa
from xxhash import xxh32_digest

from monitor.store.database import Database, chunks, upsert
from monitor.store.idempotency_keys import receipts, row

_MARKS_PER_STATEMENT = 256
_AFTER_ANY_MARK = b"\xff" * 64


@dataclass(frozen=True)
class StoredMarks:
    """A key-value store within one `namespace`.

    Its keys are called marks. A mark's value is bytes, which usually identify the owner that claimed it.
    """

    database: Database
    namespace: str
    keep_longer: float = 0.0
    """How many seconds longer these marks are kept than ordinary idempotency keys."""

    def claim(self, marks: dict[bytes, bytes]) -> set[bytes]:
        """Store each mark's owner, unless it has one already. Return the marks that have another owner."""
        if not marks:
            return set()
        with self.database.write() as connection:
            held = self._held(connection, self._insert(connection, marks))
        return {mark for mark, owner in held.items() if owner != marks[mark]}

    def revise(self, marks: dict[bytes, bytes | None], merge: Callable[[bytes, bytes], bytes]) -> None:
        """Insert the marks that are new, and set each existing one to `merge(mark, stored value)`.

        A new mark whose given value is None is not inserted.
        """
        values = {mark: value for mark, value in marks.items() if value is not None}
        others = self.owners([mark for mark, value in marks.items() if value is None])
        if not (values or others):
            return
        with self.database.write() as connection:
            held = self._held(connection, [*self._insert(connection, values), *others], lock=True)
            received = time.time() + self.keep_longer
            merged = [row(self._prefix + mark, merge(mark, old), received, {}) for mark, old in held.items()]
            upsert(connection, receipts, merged)

    def owners(self, marks: list[bytes]) -> dict[bytes, bytes]:
        """The owner of each of these marks that has one."""
        if not marks:
            return {}
        with self.database.read() as connection:
            return self._held(connection, marks)

    def starting_with(self, prefixes: list[bytes]) -> list[tuple[bytes, bytes]]:
        """Find the marks that start with any of these prefixes, and return each one's prefix and owner.

        All prefixes must have the same length.
        """
        if not prefixes:
            return []
        own, found = slice(len(self._prefix), len(self._prefix) + len(prefixes[0])), []
        ranges = [(self._prefix + one, self._prefix + one + _AFTER_ANY_MARK) for one in prefixes]
        with self.database.read() as connection:
            slot = _slot(connection)
            for some in chunks(ranges, _MARKS_PER_STATEMENT):
                within = " OR ".join([f"key BETWEEN {slot} AND {slot}"] * len(some))
                query = f"SELECT key, fingerprint FROM receipts WHERE {within}"
                rows = connection.exec_driver_sql(query, tuple(chain.from_iterable(some)))
                found += [(bytes(key)[own], bytes(owner)) for key, owner in rows]
        return found

    def _held(self, connection: sa.Connection, marks: list[bytes], lock: bool = False) -> dict[bytes, bytes]:
        """Read the stored values of these marks, and with `lock` also lock their rows.

        Rows are always locked and inserted in the order of their keys, so that replicas cannot deadlock.
        """
        prefix, held = self._prefix, sa.select(receipts.c.key, receipts.c.fingerprint)
        if lock:
            held = held.order_by(receipts.c.key).with_for_update()
        return {
            key.removeprefix(prefix): owner
            for keys in chunks([prefix + mark for mark in sorted(marks)])
            for key, owner in connection.execute(held.where(receipts.c.key.in_(keys)))
        }

    def _insert(self, connection: sa.Connection, marks: dict[bytes, bytes]) -> list[bytes]:
        """Insert the marks that are new, and return those that already existed.

        It uses plain SQL, since building the statement with SQLAlchemy would double the cost.
        """
        prefix, received, slot = self._prefix, time.time() + self.keep_longer, _slot(connection)
        there = []
        for some in chunks(sorted(marks), _MARKS_PER_STATEMENT):
            rows = ", ".join([f"({slot}, {slot}, {slot}, '{{}}')"] * len(some))
            statement = (
                f"INSERT INTO receipts (key, fingerprint, received, reply) VALUES {rows} "
                "ON CONFLICT DO NOTHING RETURNING key"
            )
            values = [value for mark in some for value in (prefix + mark, marks[mark], received)]
            if len(inserted := connection.exec_driver_sql(statement, tuple(values)).all()) < len(some):
                new = {bytes(key) for (key,) in inserted}
                there += [mark for mark in some if prefix + mark not in new]
        return there

    @property
    def _prefix(self) -> bytes:
        """A 4-byte hash of the namespace, which starts every stored key.

        It is short because most of the time to store a mark is spent writing index pages.
        """
        return xxh32_digest(self.namespace.encode())


def _slot(connection: sa.Connection) -> str:
    return "?" if connection.dialect.paramstyle == "qmark" else "%s"
