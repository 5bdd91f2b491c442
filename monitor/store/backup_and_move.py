"""Backs a store up, and moves one from SQLite to PostgreSQL."""

import os
import tempfile
from pathlib import Path

import sqlalchemy as sa

from monitor.config import Config
from monitor.store.database import Database, reporting_failures
from monitor.store.migrate import migrate, newest, version
from monitor.store.sources.leases import replicas
from monitor.store.table_metadata import all_tables
from rules.core.errors import InputError

_BYTES_PER_INSERT = 16 * 2**20


def backup(database: Database, target: Path) -> None:
    """Write a consistent snapshot of a store, which may be in use, to a SQLite file.

    Only the file's owner can read it.
    """
    if target.exists():
        raise InputError(f"{target} exists; a backup overwrites nothing")
    with reporting_failures(database):
        found = _existing(database)
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".guardband-") as folder:
                draft = Path(folder).absolute() / "backup.db"
                _write(database, found, draft)
                draft.chmod(0o600)
                with draft.open("rb") as written:
                    os.fsync(written.fileno())
                draft.rename(target)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}") from None


def move(source: Database, target: Database, config: Config) -> int:
    """Copy a SQLite store that no daemon is using into an empty store, in one transaction.

    Returns the number of rows copied.
    """
    with reporting_failures(source):
        _existing(source)
        source.claim()
        migrate(source, config)
    with reporting_failures(target):
        migrate(target, config)
        return _copy(source, target)


def _existing(database: Database) -> str:
    found = None if database.file and not database.file.exists() else version(database)
    if found is None:
        raise InputError(f"there is no store at {database} yet")
    return found


def _write(database: Database, found: str, file: Path) -> None:
    if database.file:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("VACUUM INTO ?", (str(file),))
    elif found == newest():
        with Database(f"sqlite:///{file.name}", file.parent) as copy:
            migrate(copy)
            _copy(database, copy)
    else:
        raise InputError(
            f"{database} has the older format {found}; back it up with the version that runs on it"
        )


def _copy(source: Database, target: Database) -> int:
    tables, total = all_tables().sorted_tables, 0
    with source.read() as reading, target.write() as writing:
        if any(writing.execute(sa.select(1).select_from(table).limit(1)).first() for table in tables):
            raise InputError(f"{target} already holds guardband's data; move into an empty database")
        for table in (table for table in tables if table is not replicas):
            rows, size = [], 0
            for row in reading.execute(table.select().execution_options(yield_per=16)).mappings():
                rows.append(dict(row))
                size += 1024 + sum(len(value) for value in row.values() if isinstance(value, bytes))
                total += 1
                if size > _BYTES_PER_INSERT:
                    writing.execute(table.insert(), rows)
                    rows, size = [], 0
            if rows:
                writing.execute(table.insert(), rows)
            if target.shared and (serial := table.autoincrement_column) is not None:
                sequence = sa.func.pg_get_serial_sequence(table.name, serial.name)
                writing.execute(sa.select(sa.func.setval(sequence, sa.func.max(serial))))
    return total
