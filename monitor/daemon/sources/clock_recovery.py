"""Recovers from a clock that was ahead and has been set back.

Otherwise evaluation and delivery would stop until the clock reached the stored times again.
"""

from dataclasses import replace
from functools import partial

import sqlalchemy as sa

from monitor.config import Config
from monitor.engine.saved_state.clock_rewind import Rewind
from monitor.store.acting import incidents
from monitor.store.acting.load_and_save_state import deciding
from monitor.store.acting.outbox import outbox
from monitor.store.database import clock
from monitor.store.sources import checkpoints
from monitor.store.sources.chart_samples import history
from monitor.store.sources.cursors import cursors
from monitor.store.sources.interval_sums import intervals
from monitor.store.sources.past_limits import limit_edits
from rules.core.quantities import MINUTE
from rules.spec.source_schema import Schema

EARLIEST = 1_735_689_600
"""The start of 2025. A clock that shows an earlier time is unset, and rewinding to it loses all evidence."""


def tolerance(config: Config) -> float:
    """If the clock went back by no more than this, the daemon simply waits for it to catch up."""
    return min(2 * config.lease, MINUTE)


def was_ahead(connection: sa.Connection, config: Config, ticked: float, now: float) -> bool:
    """Whether the last tick lies in the future, by both this replica's clock and the database's."""
    return now > EARLIEST and ticked - max(now, clock(connection)) > tolerance(config)


def rewind_source(connection: sa.Connection, source: str, schema: Schema, rewind: Rewind) -> None:
    """Move a source's stored times, and those of waiting notices, back to the present."""
    now = rewind.now
    stored = checkpoints.load(connection, source, join=True)
    for changed in rewind.parts(stored, schema, partial(checkpoints.fetch, connection, source)):
        checkpoints.save(connection, source, changed)
    with deciding(connection, source, now) as (state, _):
        state.retrained = {name: min(at, now) for name, at in state.retrained.items()}
        for group in state.groups.values():
            group.notified_at = {name: min(at, now) for name, at in group.notified_at.items()}
            group.created_at, group.changed_at = min(group.created_at, now), min(group.changed_at, now)
    incidents.save(
        connection,
        (
            replace(
                one,
                opened_at=rewind.time(one.opened_at),
                closed_at=one.closed_at and rewind.time(one.closed_at),
                findings=tuple(replace(f, at=f.at and rewind.time(f.at)) for f in one.findings),
            )
            for one in incidents.newest(connection, since=now)
            if one.source == source and one.opened_at
        ),
    )
    for table in (history, intervals, limit_edits):
        connection.execute(table.delete().where(table.c.at > now + MINUTE))
    for column in (outbox.c.due, outbox.c.queued, cursors.c.behind_from, cursors.c.behind_until):
        connection.execute(column.table.update().where(column > now + MINUTE).values({column.name: now}))
