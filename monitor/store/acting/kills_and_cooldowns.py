"""The tables of kills and retraining cooldowns, which all sources and replicas share under one lock."""

import sqlalchemy as sa

from monitor.model.kill import KILL, Kill
from monitor.store.database import insert, upsert
from monitor.store.table_metadata import metadata

kills = sa.Table(
    "kills",
    metadata,
    sa.Column("place", sa.Text, primary_key=True),
    sa.Column("record", sa.JSON, nullable=False),
)
cooldowns = sa.Table(
    "cooldowns",
    metadata,
    sa.Column("receiver", sa.Text, primary_key=True),
    sa.Column("at", sa.Double, nullable=False),
)
revisions = sa.Table(
    "acting_revision",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("number", sa.BigInteger, nullable=False),
)


def lock(connection: sa.Connection) -> None:
    """Lock until the commit, so that two replicas cannot both engage, retrain or reorder messages."""
    first = insert(connection, revisions).values(id=1, number=1)
    connection.execute(
        first.on_conflict_do_update(index_elements=["id"], set_={"number": revisions.c.number + 1})
    )


def revision(connection: sa.Connection) -> int:
    """A counter that grows each time `lock` is taken, and so whenever a switch may have changed."""
    return connection.scalar(sa.select(revisions.c.number)) or 0


def load(connection: sa.Connection) -> dict[str, Kill]:
    return {place: KILL.decode(record) for place, record in connection.execute(kills.select())}


def save(connection: sa.Connection, before: dict[str, Kill], after: dict[str, Kill]) -> None:
    changed = (kill for place, kill in after.items() if kill != before.get(place))
    upsert(connection, kills, [{"place": kill.slice_key, "record": KILL.encode(kill)} for kill in changed])
    for place in before.keys() - after.keys():
        connection.execute(kills.delete().where(kills.c.place == place))


def retrained(connection: sa.Connection) -> dict[str, float]:
    return {row.receiver: row.at for row in connection.execute(cooldowns.select())}


def save_retrained(connection: sa.Connection, times: dict[str, float]) -> None:
    upsert(connection, cooldowns, [{"receiver": name, "at": at} for name, at in times.items()])
