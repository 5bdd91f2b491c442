"""Pulled sources, read the way the daemon reads them."""

import json
import time
from pathlib import Path

from connectors import SOURCES


def source(**keys):
    settings = SOURCES[keys["type"]].model_validate(keys)
    assert not list(settings.problems())
    return settings


def problems(**keys):
    return " | ".join(p.message for p in SOURCES[keys["type"]].model_validate(keys).problems())


class Pull:
    """Keeps what the store would: every row, and the last cursor as JSON."""

    def __init__(self, settings, folder=Path()):
        self.settings, self.folder = settings, folder
        self.reader = settings.reader(folder)
        self.cursor, self.rows, self.batches = None, [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.reader.close()

    def store(self, batch):
        self.cursor = json.loads(json.dumps(batch.cursor, allow_nan=False))
        self.settings.check_cursor(self.cursor)
        self.batches.append(batch)
        self.rows += batch.frame.to_pylist()

    def read(self, now=None):
        """The rows that one read adds."""
        before = len(self.rows)
        for batch in self.reader.read(self.cursor, time.time() if now is None else now):
            self.store(batch)
        return self.rows[before:]

    def restart(self, settings=None):
        self.reader.close()
        self.settings = settings or self.settings
        self.reader = self.settings.reader(self.folder)

    def total(self, field):
        return sum(row[field] or 0 for row in self.rows)

    @property
    def details(self):
        return self.batches[-1].details
