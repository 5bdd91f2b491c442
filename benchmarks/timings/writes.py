"""The bytes of state that a tick writes when little has changed, in the daemon's engine.

Each slice has 30 ticks of history, spread over six days so that each fills a time bucket of its own. Then
every tick brings 100 events, in slices picked at random. The bytes are those of the changed parts and their
names, which is what the store is given. The figures are over 40 ticks. For the first case, the parts are also
saved in SQLite and in PostgreSQL, and the figure is the growth of each one's write-ahead log. That is just
after a checkpoint, when PostgreSQL logs whole pages.

A few ticks write more, because more changes: the first after midnight sums up the day of every series, and
under `unit`, one in eight hours merges the sums by cluster.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.support.figures import Figure, main
from monitor.store.database import Database
from monitor.store.migrate import migrate
from monitor.store.sources import checkpoints
from tests.support.servers.postgres import postgres
from tests.support.simulations.live_series import KINDS, LiveSeries

MB = 1e6


def figure(work, live):
    written = np.array([live.tick_of(100).written for _ in range(40)]) / MB
    stored = sum(len(blob or b"") for blob in live.parts.values()) / MB
    result = f"{written.mean():.2f} MB a tick, and {written.max():.2f} at worst, of {stored:,.0f} MB stored"
    return Figure(work, result, "3 MB a tick", written.mean() < 3)


def logged(database, changed):
    """The bytes that saving these parts adds to the write-ahead log."""

    def ask(statement):
        with database.engine.connect() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    position = "SELECT pg_current_wal_insert_lsn() - '0/0'"
    ask("CHECKPOINT" if database.shared else "PRAGMA wal_checkpoint(TRUNCATE)")
    before = ask(position) if database.shared else 0
    with database.write() as connection:
        checkpoints.save(connection, "s", changed)
    return int(ask(position) - before) if database.shared else Path(f"{database.file}-wal").stat().st_size


def in_stores(slices):
    live = LiveSeries([KINDS["mean"]], slices)
    saved = [{name: blob for name, blob in live.parts.items() if blob is not None}]
    saved += [live.tick_of(100) and live.changed for _ in range(40)]
    with tempfile.TemporaryDirectory() as folder, postgres() as server:
        for name, url in {"SQLite": "sqlite:///guardband.db", "PostgreSQL": server.database()}.items():
            with Database(url, Path(folder)) as database:
                migrate(database)
                written = np.array([logged(database, changed) for changed in saved][1:]) / MB
            work = f"100 events among {slices:,} slices: mean, in the log of {name}"
            result = f"{written.mean():.2f} MB a tick, and {written.max():.2f} at worst"
            yield Figure(work, result, "3 MB a tick", written.mean() < 3)


def measure(quick: bool) -> list[Figure]:
    slices, count = (500, 10) if quick else (20_000, 300)
    figures = [
        figure(f"100 events among {slices:,} slices: {name}", LiveSeries([KINDS[name]], slices))
        for name in ("mean", "mean of a number", "mean with unit", "gap", "total", "multiplier")
    ]
    many = [KINDS["mean with unit"] | {"at_most": 0.03 + n / 1e4} for n in range(count)]
    return [
        *figures,
        *in_stores(slices),
        figure(f"100 events under {count} constraints with `unit`", LiveSeries(many, 1)),
    ]


if __name__ == "__main__":
    main(measure)
