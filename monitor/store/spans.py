"""Marks by which each OTLP call counts once. They are receipts, and are pruned as such."""

import time
from dataclasses import dataclass

import sqlalchemy as sa

from monitor.store.database import Database, insert
from monitor.store.receipts import receipts, row

_STEP = 5_000  # keys in one query


@dataclass(frozen=True)
class StoredMarks:
    database: Database
    namespace: str
    keep_longer: float = 0.0
    """Seconds by which these marks outlive other receipts."""

    def claim(self, marks: dict[bytes, bytes]) -> set[bytes]:
        """Give each mark to the owner beside it, unless it has one. Return those that belong to another."""
        if not marks:
            return set()
        prefix, received = self._prefix, time.time() + self.keep_longer
        rows = [row(prefix + mark, marks[mark], received, {}) for mark in sorted(marks)]
        with self.database.write() as connection:
            add = insert(connection, receipts).on_conflict_do_nothing().returning(receipts.c.key)
            added = set(connection.execute(add, rows).scalars())
        held = self.owners([mark for mark in marks if prefix + mark not in added])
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

    @property
    def _prefix(self) -> bytes:
        return f"{self.namespace} ".encode()
