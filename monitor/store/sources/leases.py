"""Which replica judges which source. A replica holds its sources for as long as its heartbeat lasts."""

from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.store.database import clock, insert, upsert
from monitor.store.sources.checkpoints import head, sources
from monitor.store.table_metadata import metadata

replicas = sa.Table(
    "heartbeats",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("expires", sa.Double, nullable=False),
    sa.Column("sources", sa.JSON, nullable=False),
)

# A replica that has been gone for this many leases no longer keeps a source from being removed.
_FORGET_AFTER_LEASES = 20

# Ends the transactions of expired replicas. A frozen one would otherwise keep its locks.
_END_FROZEN = sa.text(
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() "
    "AND usename = current_user AND application_name = ANY(:names) AND pid <> pg_backend_pid() "
    "AND xact_start < clock_timestamp() - make_interval(secs => :lease)"
)


class HeldLeases(NamedTuple):
    held: dict[str, int]
    """The epoch of each source that this replica holds."""
    removed: list[str]
    """Sources in the store that no replica's file declares."""


def renew(
    connection: sa.Connection, replica: str, declared: Collection[str], held: dict[str, int], lease: float
) -> HeldLeases:
    """Renew the heartbeat, take free sources while this replica is the least loaded, and shed any excess."""
    now = clock(connection)
    upsert(connection, replicas, [{"name": replica, "expires": now + lease, "sources": list(declared)}])
    remembered = replicas.c.expires > now - _FORGET_AFTER_LEASES * lease
    fleet = connection.execute(replicas.select().where(remembered)).all()
    live = {member.name: member.sources for member in fleet if member.expires > now}
    gone = [f"guardband {member.name}"[:63] for member in fleet if member.name not in live]
    if gone and connection.dialect.name == "postgresql":
        connection.execute(_END_FROZEN, {"names": gone, "lease": lease})
    rows = _rows(connection, declared)
    load = Counter(row.holder for row in rows if row.name in live.get(row.holder, ()))
    mine: dict[str, int] = {}
    for row in (row for row in rows if row.name in declared):
        least = min(load[name] for name, known in live.items() if row.name in known)
        if row.holder == replica and held.get(row.name) == row.epoch:
            if load[replica] > least + 1 and _assign(connection, row, None):
                load[replica] -= 1
            else:
                mine[row.name] = row.epoch
        elif row.holder == replica:  # from before a restart, or handed over
            mine |= _assign(connection, row, replica)
        elif row.name not in live.get(row.holder, ()) and load[replica] == least:
            mine |= _assign(connection, row, replica)
            load[replica] += 1
    known = {name for member in fleet for name in member.sources}
    return HeldLeases(mine, [row.name for row in rows if row.name not in known])


def hand_over(connection: sa.Connection, replica: str, source: str) -> None:
    """Pass a source that this replica holds to another that declares it, if there is one."""
    others = replicas.select().where(replicas.c.name != replica, replicas.c.expires > clock(connection))
    able = [other.name for other in connection.execute(others) if source in other.sources]
    if able and (row := head(connection, source)) and row.holder == replica:
        _assign(connection, row, able[0])


def leave(connection: sa.Connection, replica: str) -> None:
    """Expire this replica's heartbeat, so that the others take over at once."""
    connection.execute(replicas.update().where(replicas.c.name == replica).values(expires=clock(connection)))


def alive(connection: sa.Connection) -> list[str]:
    query = sa.select(replicas.c.name).where(replicas.c.expires > clock(connection))
    return sorted(connection.scalars(query))


def _rows(connection: sa.Connection, declared: Collection[str]) -> list[Any]:
    query = sa.select(sources.c.name, sources.c.holder, sources.c.epoch).order_by(sources.c.name)
    rows = list(connection.execute(query))
    if missing := sorted(set(declared) - {row.name for row in rows}):
        new = [{"name": name} for name in missing]
        connection.execute(insert(connection, sources).on_conflict_do_nothing(), new)
        rows = list(connection.execute(query))
    return rows


def _assign(connection: sa.Connection, row: Any, holder: str | None) -> dict[str, int]:
    """Give the source to `holder` in a new epoch, unless another replica just did, or is committing."""
    same = sa.select(sources.c.name).where(sources.c.name == row.name, sources.c.epoch == row.epoch)
    if not connection.execute(same.with_for_update(skip_locked=True)).first():
        return {}
    connection.execute(
        sources.update().where(sources.c.name == row.name).values(holder=holder, epoch=row.epoch + 1)
    )
    return {row.name: row.epoch + 1}
