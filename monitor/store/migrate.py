"""Brings a store up to this version's format."""

from functools import cache
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config as AlembicConfig
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from monitor.config import Config
from monitor.store.database import Database
from rules.core.errors import InputError

VERSION_TABLE = "guardband_version"
_SCRIPTS = Path(__file__).with_name("migrations")
_LOCK = int.from_bytes(b"guardbnd")


def migrate(database: Database, config: Config | None = None) -> None:
    """Create or upgrade the store's tables, in one transaction.

    Replicas that start together take turns. `config` is needed only to upgrade a store of an older format.
    """
    database.check_folder()
    if database.file and not database.file.exists():
        database.file.touch(0o600)  # it will hold users' events
    found = version(database)
    if database.file:
        with database.engine.connect() as connection:
            if found is None:
                connection.exec_driver_sql("PRAGMA auto_vacuum = INCREMENTAL")
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    if found == newest():
        return
    assert config or found is None
    with database.write() as connection:
        if database.shared:
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))
        alembic = AlembicConfig(attributes={"connection": connection, "config": found and config})
        alembic.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        command.upgrade(alembic, "head")


def version(database: Database) -> str | None:
    """The store's format, or None if it is empty. One that this version does not know is refused."""
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        found = context.get_current_revision()
    if found is not None and found not in _revisions():
        raise InputError(
            f"the store {database} was written by a newer guardband (format {found}; this one knows up to "
            f"{newest()}); upgrade guardband, or restore a backup. It was left untouched"
        )
    return found


def newest() -> str:
    return _revisions()[0]


@cache
def _revisions() -> list[str]:
    return [script.revision for script in ScriptDirectory(_SCRIPTS).walk_revisions()]
