"""Connects a source's pipeline to the store and to this replica's disk."""

import hashlib
import math
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from monitor.config import Config
from monitor.engine.join.log.disk_cache import DiskCache, spare_bytes
from monitor.engine.join.log.segment import Storage
from monitor.store import retention
from monitor.store.database import Database
from monitor.store.sources import checkpoints


def cache_folder(database: Database, config: Config) -> Path:
    """A folder that holds nothing but this replica's cache, with a subfolder for each source."""
    if database.file and not config.cache.folder:
        return database.file.with_name(f"{database.file.name}.cache")
    parent = config.folder / (config.cache.folder or os.environ.get("TMPDIR") or "/var/tmp")
    replica = hashlib.sha256(f"{os.geteuid()} {database} {config.listen}".encode()).hexdigest()[:12]
    return parent / f"guardband-{replica}.cache"


def storage_of(database: Database, config: Config, source: str, on_fetch: Callable[[], None]) -> Storage:
    """The pipeline's storage: parts are fetched from the store, and cached on this replica's disk.

    `on_fetch` is called at each fetch to report progress, since refilling a large cache takes minutes.
    """

    def fetch(name: str) -> bytes:
        on_fetch()
        with database.read() as connection:
            return checkpoints.fetch(connection, source, name)

    max_bytes = (config.cache.max_mib or math.inf) * 2**20
    return Storage(fetch, DiskCache(cache_folder(database, config), source, max_bytes))


def spare_in_store(database: Database) -> int | None:
    """The bytes that are free for the store, or None if it is on another machine."""
    if not database.file:
        return None
    with database.read() as connection:
        return spare_bytes(database.file.parent) + retention.reusable(connection)


def remove_unused_caches(database: Database, config: Config, held: Collection[str]) -> None:
    """Delete the caches of the sources that this replica does not judge, since nothing expires them."""
    root = cache_folder(database, config)
    with suppress(OSError):
        for folder in [] if root.is_symlink() else root.iterdir():
            if folder.name not in held:
                shutil.rmtree(folder, ignore_errors=True)
