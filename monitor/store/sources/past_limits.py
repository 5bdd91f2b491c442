"""The limits that each constraint has had, so that pages show the one that applied at the time."""

from typing import NamedTuple

import sqlalchemy as sa

from monitor.engine.source_pipeline import SourcePipeline
from monitor.store.database import upsert
from monitor.store.table_metadata import metadata
from rules.model.constraint import Limit

KEPT = 100  # for each constraint

limit_edits = sa.Table(
    "limit_edits",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("identity", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, primary_key=True),
    sa.Column("low", sa.Double),
    sa.Column("high", sa.Double),
)


class LimitEdit(NamedTuple):
    at: float
    limit: Limit


def record(connection: sa.Connection, pipeline: SourcePipeline, now: float) -> None:
    """Add each of a pipeline's limits that differs from the last one stored."""
    for name, evaluator in pipeline.declared.items():
        limit, known = evaluator.constraint.limit, read(connection, name, evaluator.identity)
        if not known or known[-1].limit != limit:
            own = limit_edits.c.name == name
            newest = sa.select(limit_edits.c.at).where(own).order_by(limit_edits.c.at.desc()).limit(KEPT - 1)
            connection.execute(limit_edits.delete().where(own, limit_edits.c.at.not_in(newest)))
            row = {"name": name, "identity": evaluator.identity, "at": now}
            upsert(connection, limit_edits, [row | limit._asdict()])


def read(connection: sa.Connection, name: str, identity: str) -> list[LimitEdit]:
    """The stored limits of a constraint with this identity, the oldest first."""
    query = limit_edits.select().where(limit_edits.c.name == name, limit_edits.c.identity == identity)
    rows = connection.execute(query.order_by(limit_edits.c.at))
    return [LimitEdit(row.at, Limit(row.low, row.high)) for row in rows]
