"""What the daemon keeps, on SQLite or PostgreSQL."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.config.model import Config


def probe(config: "Config") -> str:
    """Say in a few words what the store holds, changing nothing. A failure is an `InputError`."""
    from monitor.store.database import Database, reporting_failures
    from monitor.store.migrate import newest, version

    with Database.of(config) as database, reporting_failures(database):
        if database.file and not database.file.exists():
            database.check_folder()
            return f"{database} will be created"
        found = version(database)
    return f"{database} is " + {None: "empty", newest(): "up to date"}.get(found, "due for an upgrade")
