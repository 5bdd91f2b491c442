"""The outbox rows that carry a switch's desired state to its enforcers."""

from collections.abc import Iterable

import sqlalchemy as sa

from monitor.model.enforcer_delivery import Deliveries, EnforcerDelivery
from monitor.model.kill import Kill
from monitor.store.acting.outbox import ENFORCES, IS_NEWEST, outbox
from monitor.store.database import chunks, clock

_current = outbox.select().where(ENFORCES, IS_NEWEST)
# Two queries, so that each has an index to use however long the outbox's history is.
_of_kills = _current.where(outbox.c.key.in_(sa.bindparam("keys", expanding=True)))
_of_releases = _current.where(outbox.c.state.in_(["pending", "failed"]), outbox.c.event == "released")


def load(connection: sa.Connection, kills: Iterable[Kill]) -> Deliveries:
    """The deliveries of these kills, and of every release that is not confirmed."""
    keys = [kill.key for kill in kills if kill.enforced]
    rows = list(connection.execute(_of_releases))
    for some in chunks(keys):
        rows += connection.execute(_of_kills, {"keys": some})
    return {
        (row.thread, row.receiver): EnforcerDelivery(
            id=row.id,
            receiver=row.receiver,
            slice_key=row.thread,
            key=row.key,
            event=row.event,
            switch=row.notice["name"],
            slice=row.notice["slice"],
            state=row.state,
            error=row.error,
            scheduled=row.due is not None,
            target=row.target,
        )
        for row in rows
    }


def send_again(connection: sa.Connection, delivery: EnforcerDelivery) -> None:
    """Mark it unconfirmed and due now. The result of an attempt that is under way is then ignored."""
    connection.execute(_row(delivery).values(state="pending", due=clock(connection), claim=None))


def make_due(connection: sa.Connection, delivery: EnforcerDelivery) -> None:
    """Schedule the delivery's next attempt or check for now, unless an attempt is under way."""
    connection.execute(_row(delivery).where(outbox.c.claim.is_(None)).values(due=clock(connection)))


def suspend(connection: sa.Connection, delivery: EnforcerDelivery) -> None:
    """Stop trying and checking, until `send_again` or `make_due`."""
    state = "sent" if delivery.confirmed else "superseded"
    connection.execute(_row(delivery).values(state=state, due=None, claim=None))


def set_target(connection: sa.Connection, delivery: EnforcerDelivery, target: str) -> None:
    connection.execute(_row(delivery).where(outbox.c.target.is_(None)).values(target=target))


def _row(delivery: EnforcerDelivery) -> sa.Update:
    return outbox.update().where(outbox.c.id == delivery.id)
