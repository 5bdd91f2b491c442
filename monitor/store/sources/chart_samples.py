"""Samples of every series for the charts, thinned with age.

A sample is stored in blocks, each for a range of series ids. Reading one series therefore takes one small
row for each sample, however many series there are.
"""

from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa

from monitor.engine.history.chart_samples import POINT, HistorySample, sample
from monitor.engine.source_pipeline import SourcePipeline
from monitor.store.database import Database
from monitor.store.table_metadata import metadata
from rules.core.frame import Floats, Mask

BLOCK = 200  # series in one row of the table
PER_DOUBLING = 32
"""At least this many samples are kept between any age and twice that age."""
MIN_PAUSE = 0.5  # seconds between samples
PAUSE = 0.03
"""The pause between samples is this many seconds times the number of series in the source.

This limits the share of CPU time that is spent on computing bounds.
"""
OVERHEAD = 8  # the fixed cost of sampling a constraint, as a number of series

history = sa.Table(
    "history",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, primary_key=True),
    sa.Column("first_id", sa.BigInteger, primary_key=True),
    sa.Column("last_id", sa.BigInteger, primary_key=True),
    sa.Column("versions", sa.JSON, nullable=False),
    sa.Column("points", sa.LargeBinary, nullable=False),
)


def due(database: Database, pipeline: SourcePipeline, now: float) -> dict[str, HistorySample]:
    """Take the samples that are due at this tick.

    Call it before the tick's commit, so that no lock is held meanwhile. If sampling all constraints would
    cost too much for one tick, those that have waited longest go first.
    """
    counts = {
        name: n + OVERHEAD
        for name, evaluator in pipeline.evaluators.items()
        if (n := len(evaluator.slices.all()))
    }
    pause, done, samples = max(MIN_PAUSE, PAUSE * sum(counts.values())), 0, {}
    newest = sa.select(sa.func.max(history.c.at)).where(history.c.name == sa.bindparam("name"))
    with database.read() as connection:
        last = {name: connection.scalar(newest, {"name": name}) or 0.0 for name in counts}
    for name in sorted(last, key=last.__getitem__):
        evaluator = pipeline.declared[name]
        if now - last[name] >= pause and done * PAUSE < evaluator.context.every:
            samples[name] = sample(evaluator, now)
            done += counts[name]
    return samples


def record(connection: sa.Connection, samples: dict[str, HistorySample]) -> None:
    for name, new in samples.items():
        add(connection, name, new)
        thin(connection, name, new.at)


def add(connection: sa.Connection, name: str, new: HistorySample) -> None:
    blocks = np.split(new.points, range(BLOCK, len(new.points), BLOCK))
    edges = [0, *(int(block["id"][0]) for block in blocks[1:]), 2**63]
    shared = {"name": name, "at": new.at, "versions": new.versions}
    rows = [
        shared | {"first_id": first, "last_id": end - 1, "points": block.tobytes()}
        for block, first, end in zip(blocks, edges, edges[1:], strict=False)
    ]
    connection.execute(history.insert(), rows)


def thin(connection: sa.Connection, name: str, now: float) -> None:
    own = history.c.name == name
    query = sa.select(history.c.at).where(own, history.c.first_id == 0).order_by(history.c.at)
    times = np.array(connection.scalars(query).all())
    if dropped := times[~kept(times, now)].tolist():
        connection.execute(history.delete().where(own, history.c.at.in_(dropped)))


def kept(times: Floats, now: float) -> Mask:
    """Mark the samples to keep: the first in each interval, where intervals double in length with age."""
    step = 2.0 ** np.floor(np.log2(np.maximum(now - times, MIN_PAUSE) / PER_DOUBLING))
    return np.append(True, times[1:] // step[1:] != times[:-1] // step[1:])


class StoredHistory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def samples(self, name: str, id: int, since: float, until: float) -> Sequence[HistorySample]:
        query = (
            sa.select(history.c.at, history.c.points, history.c.versions)
            .where(history.c.name == name, history.c.at.between(since, until))
            .where(history.c.first_id <= id, history.c.last_id >= id)
            .order_by(history.c.at)
        )
        with self._database.read() as connection:
            rows = connection.execute(query).all()
        return [HistorySample(at, np.frombuffer(points, POINT), versions) for at, points, versions in rows]
