"""The queue of notices to send. Any replica may claim any row. The rows of one `thread` are sent in order.

An enforcer has one thread for each slice of a switch, whose newest row is the desired state. Such rows are
added and settled under `kills_and_cooldowns.lock`.
"""

import secrets
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from alerting.notice import NOTICE, Notice
from monitor.model.decision_effects import OutboxMessage
from monitor.store.database import clock
from monitor.store.table_metadata import Serial, metadata
from rules.core.quantities import show_time

CLAIM = 10.0
"""Seconds after which another replica may take a row whose claim is not renewed."""

outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("id", Serial, primary_key=True),
    sa.Column("receiver", sa.Text, nullable=False),
    sa.Column("thread", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False, index=True),
    sa.Column("event", sa.Text, nullable=False),
    sa.Column("notice", sa.JSON, nullable=False),
    sa.Column("at", sa.Double, nullable=False),
    # One of pending, sent, failed, and superseded: not delivered, and overtaken by a later notice.
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("queued", sa.Double, nullable=False),
    # When the row is next tried or, once sent, repeated. While it is claimed, when the claim expires.
    sa.Column("due", sa.Double, index=True),
    sa.Column("claim", sa.Text),
    sa.Column("attempts", sa.Integer, nullable=False, default=0),
    sa.Column("error", sa.Text),
    sa.Column("memo", sa.JSON(none_as_null=True)),
    # For an enforcer's row: the receiver's `target` at the last attempt.
    sa.Column("target", sa.Text),
    sa.Index(None, "receiver", "thread", "id"),
    sa.Index(None, "state", "receiver"),
)
_SWITCH_EVENTS = "engaged", "released"
_ENDINGS = "closed", "released"
_other = outbox.alias("other")
_same_thread = (_other.c.receiver == outbox.c.receiver) & (_other.c.thread == outbox.c.thread)
IS_NEWEST = ~sa.exists().where(_same_thread, _other.c.id > outbox.c.id)
ENFORCES = outbox.c.event.in_(_SWITCH_EVENTS) & (outbox.c.thread != outbox.c.key)
"""Selects the kills and releases for enforcers. Those for people have the notice's key as their thread."""
_first_in_thread = ~sa.exists().where(_same_thread, _other.c.id < outbox.c.id, _other.c.due.is_not(None))
_counts = (
    sa.select(
        outbox.c.receiver,
        outbox.c.state,
        sa.func.count(),
        sa.func.min(outbox.c.queued),
        sa.func.max(outbox.c.error),
    )
    .where(outbox.c.state.in_(["pending", "failed"]))
    .group_by(outbox.c.state, outbox.c.receiver)
)
_ready = sa.select(outbox.c.receiver).where(outbox.c.due <= sa.bindparam("now"), _first_in_thread)


@dataclass(frozen=True)
class Claimed:
    """A row that this replica is delivering."""

    id: int
    receiver: str
    claim: str
    notice: Notice
    repeat: bool
    """Whether it was delivered before, and is now being repeated or checked."""
    attempts: int
    age: float
    """Seconds since it was queued."""
    memo: dict[str, Any]
    """What the receiver saved on earlier attempts in this thread, such as a Deployment's replica count."""
    thread: str
    enforces: bool
    """Whether it is a kill or a release for an enforcer."""
    failing: bool
    """Whether its last attempt failed too."""


def add(connection: sa.Connection, messages: list[OutboxMessage]) -> None:
    if not messages:
        return
    now = clock(connection)
    for receiver, thread, notice, hold in messages:
        earlier = _of_thread(receiver, thread)
        if notice.event != "opened":
            idle = earlier.where(outbox.c.claim.is_(None))
            connection.execute(idle.where(outbox.c.state == "sent", outbox.c.due >= 0).values(due=None))
            connection.execute(earlier.where(outbox.c.state == "failed").values(state="superseded"))
        content = {"key": notice.key, "event": notice.event, "at": notice.at, "notice": NOTICE.encode(notice)}
        queued = {"state": "pending", "queued": now, "due": now + hold}
        connection.execute(outbox.insert(), {"receiver": receiver, "thread": thread} | content | queued)
        if notice.event in _SWITCH_EVENTS:
            _drop_overtaken(connection, receiver, thread, now)


def _drop_overtaken(connection: sa.Connection, receiver: str, thread: str, now: float) -> None:
    """Drop the kills and releases that a newer one has made stale, so that they neither act nor delay it.

    A recent kill that has not failed is still sent before its release. Notices to people are never dropped
    because of their age: each kill has its own thread for them, so a later kill cannot queue behind a
    release.
    """
    failed = sa.exists().where(_same_thread, _other.c.key == outbox.c.key, _other.c.error.is_not(None))
    late = ENFORCES & ((outbox.c.attempts > 0) | (outbox.c.queued < now - CLAIM))
    idle = (outbox.c.state == "pending") & outbox.c.claim.is_(None)
    waiting = _of_thread(receiver, thread).where(idle, ~IS_NEWEST)
    stale = waiting.where((outbox.c.event == "released") | failed | late)
    connection.execute(stale.values(state="superseded", due=None))


def held(connection: sa.Connection, event: str) -> list[tuple[int, Notice]]:
    """The ids and notices of the rows with this event that are on hold, and that no replica has tried."""
    untried = (outbox.c.attempts == 0) & outbox.c.claim.is_(None) & (outbox.c.due > clock(connection))
    query = sa.select(outbox.c.id, outbox.c.notice).where(
        outbox.c.state == "pending", outbox.c.event == event, untried
    )
    return [(id, NOTICE.decode(notice)) for id, notice in connection.execute(query.with_for_update())]


def release(connection: sa.Connection, id: int, notice: Notice) -> None:
    """Send a `held` row now, with this notice in place of its own."""
    changed = {"notice": NOTICE.encode(notice), "due": clock(connection)}
    connection.execute(outbox.update().where(outbox.c.id == id).values(changed))


def ready(connection: sa.Connection) -> set[str]:
    """The receivers that have a row to claim."""
    return set(connection.scalars(_ready, {"now": clock(connection)}))


def claim(
    connection: sa.Connection, replica: str, receiver: str, only_endings: bool, target: str | None = None
) -> Claimed | None:
    """The receiver's next row: new notices before retries, and those before repeats."""
    now = clock(connection)
    query = sa.select(outbox, ENFORCES.label("enforces"), IS_NEWEST.label("newest"))
    query = query.where(outbox.c.receiver == receiver, outbox.c.due <= now, _first_in_thread)
    if only_endings:
        # A kill that its release has overtaken is taken too, but only to be dropped.
        query = query.where(outbox.c.event.in_(_ENDINGS) | (ENFORCES & ~IS_NEWEST))
    query = query.order_by(outbox.c.state, outbox.c.attempts > 0, outbox.c.due, outbox.c.id).limit(1)
    while row := connection.execute(query.with_for_update(skip_locked=True, of=outbox)).first():
        update = outbox.update().where(outbox.c.id == row.id)
        # An expired claim's request may still arrive. Send that kill again first, so it is a duplicate.
        needed = row.state == "pending" and (row.claim is not None or row.queued >= now - CLAIM)
        if not row.enforces or row.newest or (row.event == "engaged" and needed and not only_endings):
            break
        state = "sent" if row.state == "sent" else "superseded"
        connection.execute(update.values(state=state, due=None, claim=None))
    else:
        return None
    token, notice = f"{replica}/{secrets.token_hex(12)}", NOTICE.decode(row.notice)
    connection.execute(update.values(claim=token, due=now + CLAIM, target=target if row.enforces else None))
    memo = _memo(connection, row.thread, outbox.c.receiver == receiver)
    if row.enforces:
        notice = replace(notice, data=notice.data | {"sequence": int(row.queued * 1e6)})
        if not memo and target:
            # A receiver that was renamed takes over what it remembered under its old name.
            same_kill = outbox.c.key == row.key
            memo = _memo(connection, row.thread, same_kill & (outbox.c.target == target))
            connection.execute(update.values(memo=memo))
    return Claimed(
        id=row.id,
        receiver=receiver,
        claim=token,
        notice=notice,
        repeat=row.state == "sent",
        attempts=row.attempts,
        age=now - row.queued,
        memo=memo or {},
        thread=row.thread,
        enforces=bool(row.enforces),
        failing=row.error is not None,
    )


def _memo(connection: sa.Connection, thread: str, among: sa.ColumnElement[bool]) -> dict[str, Any] | None:
    memos = sa.select(outbox.c.memo).where(among, outbox.c.thread == thread, outbox.c.memo.is_not(None))
    memo: dict[str, Any] | None = connection.scalar(memos.order_by(outbox.c.id.desc()).limit(1))
    return memo


def recover(connection: sa.Connection, replica: str) -> None:
    """A replica that starts need not wait for the claims that it held when it died."""
    left = outbox.c.due.is_not(None) & outbox.c.claim.startswith(f"{replica}/", autoescape=True)
    connection.execute(outbox.update().where(left).values(claim=None, due=clock(connection)))


def renew(connection: sa.Connection, rows: list[Claimed]) -> None:
    for row in rows:
        connection.execute(_ours(row).values(due=clock(connection) + CLAIM))


def remember(connection: sa.Connection, row: Claimed, memo: dict[str, Any]) -> bool:
    """Save the receiver's memo. Returns False if the claim was lost."""
    return connection.execute(_ours(row).values(memo=memo)).rowcount == 1


def settle(
    connection: sa.Connection, row: Claimed, state: str, error: str | None, again_in: float | None
) -> None:
    """Record an attempt, unless another replica has taken the row over."""
    is_newest = sa.select(IS_NEWEST).select_from(outbox).where(outbox.c.id == row.id)
    if state != "pending" and not connection.scalar(is_newest):
        state, again_in = "superseded" if state == "failed" else state, None
    due = None if again_in is None else clock(connection) + again_in
    attempts = row.attempts + (not row.repeat)
    settled = _ours(row).values(state=state, error=error, due=due, claim=None, attempts=attempts)
    if not connection.execute(settled).rowcount and row.enforces:
        _repeat_newer(connection, row)
    if state == "pending" and row.notice.event in _SWITCH_EVENTS:
        _drop_overtaken(connection, row.receiver, row.thread, clock(connection))


def _repeat_newer(connection: sa.Connection, late: Claimed) -> None:
    """Queue the thread's newest row again, after an older row's request outlasted its claim.

    The older request may have reached the enforcer last, and undone the newer one.
    """
    newer = _of_thread(late.receiver, late.thread).where(outbox.c.id > late.id, IS_NEWEST)
    connection.execute(newer.values(state="pending", due=clock(connection), claim=None))


def resend(connection: sa.Connection, receivers: list[str]) -> int:
    """Queue failed rows again. Only the newest of a thread, so that none can undo a later notice.

    Kills and releases that wait for their next attempt get it now.
    """
    now = clock(connection)
    waiting = outbox.update().where(ENFORCES, outbox.c.state == "pending", outbox.c.claim.is_(None))
    made_due = connection.execute(waiting.where(outbox.c.receiver.in_(receivers)).values(due=now)).rowcount
    update = outbox.update().where(outbox.c.state == "failed", IS_NEWEST, outbox.c.receiver.in_(receivers))
    queued = connection.execute(update.values(state="pending", due=now, queued=now, attempts=0)).rowcount
    return made_due + queued


def counts(connection: sa.Connection) -> list[tuple[str, str, int, float, str | None]]:
    """Of the rows that are pending or failed: receiver, state, how many, the oldest's time, and an error."""
    return [(receiver, state, n, at, error) for receiver, state, n, at, error in connection.execute(_counts)]


def about(connection: sa.Connection, keys: list[str]) -> list[dict[str, Any]]:
    query = outbox.select().where(outbox.c.key.in_(keys)).order_by(outbox.c.id)
    shown = ("receiver", "event", "state", "attempts", "error")
    return [
        {"at": show_time(row.at), "summary": row.notice["title"]}
        | {name: getattr(row, name) for name in shown}
        for row in connection.execute(query)
    ]


def abandon(connection: sa.Connection, known: list[str], before: float) -> None:
    """Give up on the rows of receivers that the file no longer has."""
    orphans = outbox.update().where(outbox.c.receiver.not_in(known), outbox.c.due < before)
    gone = {"state": "failed", "error": "the receiver is no longer declared", "due": None, "claim": None}
    connection.execute(orphans.where(outbox.c.state == "pending").values(gone))
    connection.execute(orphans.values(due=None))


def prune(connection: sa.Connection, before: float) -> None:
    """Delete the rows that were queued before this time and are no longer scheduled.

    An enforcer's row or a row with a memo stays until a closing or release has been sent in its thread, since
    a memo may hold the replica count to which a Deployment must be restored.
    """
    ended = sa.exists().where(
        _same_thread,
        _other.c.id >= outbox.c.id,
        _other.c.state == "sent",
        _other.c.event.in_(_ENDINGS),
    )
    old = outbox.delete().where(outbox.c.queued < before, outbox.c.due.is_(None))
    connection.execute(old.where((outbox.c.memo.is_(None) & ~ENFORCES) | ended))


def _of_thread(receiver: str, thread: str) -> sa.Update:
    return outbox.update().where(outbox.c.receiver == receiver, outbox.c.thread == thread)


def _ours(row: Claimed) -> sa.Update:
    return outbox.update().where(outbox.c.id == row.id, outbox.c.claim == row.claim)
