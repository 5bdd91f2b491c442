"""Reads a source's kept events from the store, on any thread of any replica."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from monitor.config import Config
from monitor.engine.join.kept.fields import Completeness, KeptFields
from monitor.engine.join.kept.reader import KeptReader
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.log.segment import Storage
from monitor.store.database import Database
from monitor.store.sources import checkpoints
from rules.state import under

_PREFIX = "join/kept"


@contextmanager
def open_kept(database: Database, config: Config, source: str) -> Iterator[KeptReader]:
    """A reader of the events as of the last commit. It holds a connection, so keep the block short."""
    kept = KeptEvents(KeptFields(config.sources[source], config.constraints_on(source)), live=True)
    with database.read() as connection:
        kept.attach(Storage(partial(checkpoints.fetch, connection, source)).under(_PREFIX))
        kept.load(under(_PREFIX, checkpoints.load_under(connection, source, _PREFIX)))
        yield kept.reader()


def completeness(database: Database, config: Config, source: str) -> dict[str, Completeness]:
    """How completely each field is kept. Negative times become 0, since JSON cannot hold minus infinity."""
    with open_kept(database, config, source) as kept:
        return {
            name: Completeness(setting=one["setting"], since=max(one["since"], 0), until=max(one["until"], 0))
            for name, one in kept.completeness.items()
            if one["since"] < math.inf
        }
