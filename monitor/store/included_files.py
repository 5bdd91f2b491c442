"""The last valid contents of each included configuration file, stored without secrets."""

from typing import Any

import sqlalchemy as sa

from monitor.store.database import upsert
from monitor.store.table_metadata import metadata

included_files = sa.Table(
    "included_files",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("blocks", sa.JSON, nullable=False),
)


def load(connection: sa.Connection) -> dict[str, dict[str, Any]]:
    return {row.name: row.blocks for row in connection.execute(included_files.select())}


def save(connection: sa.Connection, files: dict[str, dict[str, Any]]) -> None:
    connection.execute(included_files.delete().where(included_files.c.name.not_in(list(files))))
    upsert(connection, included_files, [{"name": name, "blocks": files[name]} for name in sorted(files)])
