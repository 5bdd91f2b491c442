"""`guardband backup` and `move`: copy a store out to a SQLite file, or in from one."""

from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_FILE, RulesFile
from monitor.cli.output import say


def backup(
    to: Annotated[Path, typer.Option("--to", "--output", "-o", help="The SQLite file to write.")],
    file: RulesFile = DEFAULT_FILE,
) -> None:
    """Copy the store into a SQLite file, while the daemon runs.

    Example: guardband backup --to monday.db
    """
    from monitor.config.reading.last_good_includes import load_before_store
    from monitor.store import backup_and_move as copying
    from monitor.store.database import Database

    with Database.of(load_before_store(file, secrets=False)) as database:
        copying.backup(database, to)
    say(f"Copied {database} to {to} ({to.stat().st_size / 2**20:,.1f} MiB).")


def move(
    source: Annotated[Path, typer.Option("--from", help="A stopped daemon's SQLite store, or a backup.")],
    file: RulesFile = DEFAULT_FILE,
) -> None:
    """Copy a SQLite store into the configured `store`.

    Use it to move to PostgreSQL, or to restore a backup.

    The configured store must be empty.

    Example: guardband move --from guardband.db
    """
    from monitor.config import load
    from monitor.store import backup_and_move as copying
    from monitor.store.database import Database

    config = load(file, secrets=False)
    with Database.of(config) as target, Database(f"sqlite:///{source.name}", source.parent) as old:
        rows = copying.move(old, target, config)
    say(f"Copied {rows:,} rows from {old} to {target}.")
