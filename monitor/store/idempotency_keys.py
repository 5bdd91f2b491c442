"""The replies to posts that carried an `Idempotency-Key`."""

from typing import Any

import sqlalchemy as sa

from monitor.store.table_metadata import metadata

receipts = sa.Table(
    "receipts",
    metadata,
    sa.Column("key", sa.LargeBinary, primary_key=True),
    sa.Column("fingerprint", sa.LargeBinary, nullable=False),
    sa.Column("received", sa.Double, nullable=False, index=True),
    sa.Column("reply", sa.JSON, nullable=False),
)


def row(key: bytes, fingerprint: bytes, received: float, reply: dict[str, Any]) -> dict[str, Any]:
    return {"key": key, "fingerprint": fingerprint, "received": received, "reply": reply}


def find(connection: sa.Connection, keys: list[bytes]) -> dict[bytes, dict[str, Any]]:
    if not keys:
        return {}
    found = connection.execute(receipts.select().where(receipts.c.key.in_(keys))).mappings()
    return {receipt["key"]: dict(receipt) for receipt in found}


def add(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    """Fails with `IntegrityError` if another replica took one of the keys meanwhile."""
    if rows:
        connection.execute(receipts.insert(), sorted(rows, key=lambda receipt: receipt["key"]))
