"""The sums of every series by minute, hour and day of event time, for the history by `step`.

A tick only appends its sums by minute, as one *pending* row for each constraint. Now and then a constraint's
pending rows are added to its rows of each width, of which there is one for each interval.
"""

import math
import secrets
import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from monitor.engine.history.interval_sums import CELL, IntervalCells, IntervalCollector, merged, overlapping
from monitor.engine.source_pipeline import SourcePipeline
from monitor.store.database import Database, chunks
from monitor.store.table_metadata import metadata
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.core.sorted_runs import run_starts

KEPT_FOR = {MINUTE: DAY, HOUR: math.inf, DAY: math.inf}
"""How long the intervals of each width are kept, in seconds. `retention.incidents` applies as well."""
MAX_BYTES = 16 * 2**20
"""The size limit for the intervals of one constraint and width. Beyond it, the oldest are dropped."""
MAX_PENDING = 4 * 2**20  # bytes
_TICK_BYTES = MAX_PENDING // 64  # a pending row counts as at least this many bytes
_PENDING = 0.0

intervals = sa.Table(
    "intervals",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("width", sa.Double, primary_key=True),
    # The start of the interval, or a pending row's tick.
    sa.Column("at", sa.Double, primary_key=True),
    # It tells apart the pending rows of one tick, and is 0 in other rows.
    sa.Column("number", sa.BigInteger, primary_key=True),
    # An empty value marks that this interval and all earlier ones were dropped, so that late events do not
    # recreate them with incomplete sums.
    sa.Column("cells", sa.LargeBinary, nullable=False),
)


class IntervalWriter:
    """Stores the sums of the rows that a pipeline counts, in each tick's transaction.

    A new pipeline needs a new writer.
    """

    def __init__(self, pipeline: SourcePipeline) -> None:
        self._collectors = {name: IntervalCollector(one, MINUTE) for name, one in pipeline.declared.items()}
        # Each constraint's counter starts at a different value, so that they are not all merged in the same
        # tick.
        self._pending = Counter({name: zlib.crc32(name.encode()) % MAX_PENDING for name in self._collectors})

    def record(self, connection: sa.Connection, now: float) -> None:
        new = {name: one.take().tobytes() for name, one in self._collectors.items() if one.cells}
        shared = {"width": _PENDING, "at": now, "number": secrets.randbits(63)}
        if new:
            connection.execute(intervals.insert(), [shared | {"name": n, "cells": c} for n, c in new.items()])
        for name, blob in new.items():
            self._pending[name] += max(len(blob), _TICK_BYTES)
            if self._pending[name] >= MAX_PENDING:
                merge_pending(connection, name, now)
                self._pending[name] = 0


def merge_pending(connection: sa.Connection, name: str, now: float) -> None:
    pending = connection.scalars(intervals.delete().where(_of(name, _PENDING)).returning(intervals.c.cells))
    cells = merged(map(_cells, pending), MINUTE)
    for width, kept_for in KEPT_FOR.items():
        cells = merged([cells], width)
        recent = (cells["at"] >= now - kept_for) & (cells["at"] > _dropped_until(connection, name, width))
        if recent.any():
            _add(connection, name, width, cells[recent])
        _drop_oldest(connection, name, width, now - kept_for)


class StoredIntervals:
    """Reads the stored intervals, leaving out any that are partly dropped or expired at `now`."""

    def __init__(self, database: Database, now: float) -> None:
        self._database, self._now = database, now

    def finest(self, name: str, since: float) -> float:
        with self._database.read() as connection:
            return next((w for w in KEPT_FOR if self._kept_from(connection, name, w) <= since), DAY)

    def cells(self, name: str, ids: Sequence[int], step: float, since: float, until: float) -> IntervalCells:
        width = max(width for width in KEPT_FOR if step % width == 0)
        first, end = since // step * step, math.ceil(until / step) * step
        wanted = _of(name, width) & (intervals.c.at >= first) & (intervals.c.at < end)
        with self._database.read() as connection:
            # One statement reads both sorts of rows, since a tick may merge them in between.
            query = sa.select(intervals.c.cells).where(wanted | _of(name, _PENDING))
            blobs, kept_from = connection.scalars(query).all(), self._kept_from(connection, name, width)
        cells = overlapping(_cells(b"".join(blobs)), ids, step, since, until)
        whole: IntervalCells = cells[cells["at"] // step * step >= kept_from]
        return whole

    def _kept_from(self, connection: sa.Connection, name: str, width: float) -> float:
        return max(self._now - KEPT_FOR[width], _dropped_until(connection, name, width) + width)


def _add(connection: sa.Connection, name: str, width: float, cells: IntervalCells) -> None:
    stored: list[bytes] = []
    for times in chunks(np.unique(cells["at"]).tolist()):
        touched = _of(name, width) & intervals.c.at.in_(times)
        stored += connection.scalars(intervals.delete().where(touched).returning(intervals.c.cells))
    cells = merged([cells, *map(_cells, stored)], width)
    cells = cells[np.argsort(cells["at"], kind="stable")]
    rows = [
        {"name": name, "width": width, "at": float(some["at"][0]), "number": 0, "cells": some.tobytes()}
        for some in np.split(cells, np.flatnonzero(run_starts(cells["at"]))[1:])
    ]
    connection.execute(intervals.insert(), rows)


def _drop_oldest(connection: sa.Connection, name: str, width: float, before: float) -> None:
    own, at = _of(name, width), intervals.c.at
    connection.execute(intervals.delete().where(own, at < before))
    newer_bytes = sa.func.sum(sa.func.length(intervals.c.cells)).over(order_by=at.desc())
    sizes = sa.select(at, newer_bytes.label("bytes")).where(own).subquery()
    last = connection.scalar(sa.select(sa.func.max(sizes.c.at)).where(sizes.c.bytes > MAX_BYTES))
    if last is not None:
        connection.execute(intervals.delete().where(own, at < last))
        connection.execute(intervals.update().where(own, at == last).values(cells=b""))


def _dropped_until(connection: sa.Connection, name: str, width: float) -> float:
    """The start of the newest interval that was dropped for lack of room."""
    oldest = sa.select(intervals.c.at, sa.func.length(intervals.c.cells)).where(_of(name, width))
    at, size = connection.execute(oldest.order_by(intervals.c.at).limit(1)).first() or (0, 1)
    return -math.inf if size else float(at)


def _of(name: str, width: float) -> sa.ColumnElement[bool]:
    return (intervals.c.name == name) & (intervals.c.width == width)


def _cells(blob: bytes) -> IntervalCells:
    return np.frombuffer(blob, CELL)
