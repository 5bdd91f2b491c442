"""The open alert groups of each source, and when each source was last evaluated."""

from collections.abc import Iterable

import orjson
import sqlalchemy as sa

from monitor.model.alert_group import ALERT_GROUP, AlertGroup
from monitor.store.database import clock, upsert
from monitor.store.table_metadata import metadata

groups = sa.Table(
    "alert_groups",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("source", sa.Text, nullable=False, index=True),
    sa.Column("record", sa.Text, nullable=False),
)
evaluations = sa.Table(
    "evaluations",
    metadata,
    sa.Column("source", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
)


def stored(connection: sa.Connection, source: str | None) -> dict[str, str]:
    """The groups of one source, or of all with None, as JSON text by key.

    `save` compares with this text, so that it writes only the groups that changed.
    """
    query = groups.select() if source is None else groups.select().where(groups.c.source == source)
    return {row.key: row.record for row in connection.execute(query.order_by(groups.c.key))}


def parse(texts: dict[str, str]) -> dict[str, AlertGroup]:
    return {key: ALERT_GROUP.decode(orjson.loads(text)) for key, text in texts.items()}


def names(connection: sa.Connection, source: str) -> set[str]:
    return {group.name for group in parse(stored(connection, source)).values()}


def save(connection: sa.Connection, before: dict[str, str], after: dict[str, AlertGroup]) -> None:
    texts = {
        key: orjson.dumps(ALERT_GROUP.encode(group), option=orjson.OPT_SERIALIZE_NUMPY).decode()
        for key, group in after.items()
    }
    changed = (key for key, text in texts.items() if text != before.get(key))
    rows = [{"key": key, "source": after[key].source, "record": texts[key]} for key in changed]
    upsert(connection, groups, rows)
    for key in before.keys() - after.keys():
        connection.execute(groups.delete().where(groups.c.key == key))


def any_open(connection: sa.Connection, source: str) -> bool:
    return connection.scalar(sa.select(groups.c.key).where(groups.c.source == source).limit(1)) is not None


def note_evaluated(connection: sa.Connection, source: str) -> None:
    upsert(connection, evaluations, [{"source": source, "at": clock(connection)}])


def longest_unevaluated(connection: sa.Connection, sources: Iterable[str]) -> float:
    """The most seconds that any of these sources has gone without an evaluation by some replica."""
    times: dict[str, float] = {row.source: row.at for row in connection.execute(evaluations.select())}
    return clock(connection) - min(times.get(source, 0.0) for source in sources)
