"""Writes posted batches to the inbox. Posts that arrive together share one commit."""

import asyncio
import logging
import queue
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import pyarrow as pa
from sqlalchemy import Connection
from sqlalchemy.exc import IntegrityError, SQLAlchemyError

from connectors.decode.typed_frames import typed_records
from connectors.source import Batch, Source
from monitor.config import Config
from monitor.daemon.ingest.inbox_rows import posted_rows
from monitor.model.feeds_and_deliveries import Feed
from monitor.store import idempotency_keys
from monitor.store.database import STORE_TIMEOUT, Database, cause
from monitor.store.sources import inbox
from rules.core.errors import InputError

log = logging.getLogger(__name__)

_HUNG = "the store is not answering"
_MAX_GROUP = 1_000
# A commit costs as much as several small posts. So after a group of at least `_BUSY_GROUP` posts, the writer
# waits `_LINGER` seconds for the next group to fill.
_BUSY_GROUP, _LINGER = 5, 0.003


class Busy(Exception):
    """Nothing was taken, and the sender should try again."""


class Unavailable(Busy):
    """The store, or the replica that judges a source, did not answer."""


class KeyReused(InputError):
    """An `Idempotency-Key` came back with another body."""


class IdempotencyKey(NamedTuple):
    """A post's `Idempotency-Key`, hashed."""

    digest: bytes
    fingerprint: bytes
    """A checksum of the body."""


PostReply = dict[str, Any]


@dataclass(slots=True)
class Post:
    source: str
    feed: Feed
    settings: Source
    rows: Batch | list[Any]
    """A batch, or a small post's raw records. The writer converts many posts at once, which is cheaper."""
    key: IdempotencyKey | None = None
    outcome: PostReply | Exception | None = None
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Intake:
    def __init__(self, database: Database, config: Callable[[], Config]) -> None:
        self._database, self._config = database, config
        self._queue: queue.SimpleQueue[Post | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
        self._backlog: Counter[str] = Counter()
        self._measured_at = self._commit_began = 0.0
        self._loop: asyncio.AbstractEventLoop | None = None
        self._failure: str | None = None

    @property
    def failure(self) -> str | None:
        """Why posts are not being stored, if they are not."""
        return _HUNG if self.hung() else self._failure

    def start(self) -> None:
        pa.array([0.0])  # Arrow imports pandas at its first use, which no post should wait for
        self._thread.start()

    def stop(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._queue.put(None)
            self._thread.join(timeout)

    async def take(self, post: Post) -> PostReply:
        """Hand a post to the writing thread, and wait until it is committed or refused."""
        if self.hung():
            raise Unavailable(_HUNG)
        self._loop = asyncio.get_running_loop()
        self._queue.put(post)
        await post.settled.wait()
        if isinstance(post.outcome, Exception):
            raise post.outcome
        assert post.outcome is not None
        return post.outcome

    def full(self, source: str) -> bool:
        """Whether this source's inbox has reached `limits.inbox_mib`. It may query the store."""
        if time.monotonic() - self._measured_at > 1:
            with self._database.read() as connection:
                self._backlog = Counter({name: b.size for name, b in inbox.backlogs(connection).items()})
            self._measured_at = time.monotonic()
        return self._backlog[source] >= self._config().limits.inbox_mib * 2**20

    def append(self, connection: Connection, rows: list[dict[str, Any]]) -> None:
        inbox.append(connection, rows)
        for row in rows:
            self._backlog[row["source"]] += row["size"]

    def hung(self) -> bool:
        """Whether a commit of posts has taken so long that further ones are refused."""
        return 0 < self._commit_began < time.monotonic() - 2 * STORE_TIMEOUT

    def _run(self) -> None:
        busy = False
        while True:
            group = [self._queue.get()]
            if busy:
                time.sleep(_LINGER)
            while len(group) < _MAX_GROUP and not self._queue.empty():
                group.append(self._queue.get())
            posts = [post for post in group if post]
            busy, self._commit_began = len(posts) >= _BUSY_GROUP, time.monotonic()
            self._store_group(posts)
            self._commit_began = 0.0
            if self._loop and not self._loop.is_closed():
                self._loop.call_soon_threadsafe(_wake, posts)
            if len(posts) < len(group):
                return

    def _store_group(self, posts: list[Post]) -> None:
        """Give every post its outcome, whatever goes wrong."""
        try:
            for post in posts:
                if self.full(post.source):
                    post.outcome = Busy(f"too much of {post.source} waits to be judged (`limits.inbox_mib`)")
            _convert_records(posts)
            if taken := [post for post in posts if post.outcome is None]:
                try:
                    self._commit(taken)
                except IntegrityError:  # another replica took the same key just now
                    self._commit(taken)
                self._failure = None
        except Exception as error:
            failure = cause(error) if isinstance(error, SQLAlchemyError) else repr(error)
            if failure != self._failure:
                log.error(
                    "cannot store events",
                    extra={"cause": failure},
                    exc_info=not isinstance(error, SQLAlchemyError),
                )
            self._failure = failure
            for post in posts:
                post.outcome = post.outcome or Unavailable(f"the store cannot take events: {failure}")

    def _commit(self, posts: list[Post]) -> None:
        """Store the posts in one transaction, and set their outcomes only once that is committed."""
        outcomes: list[tuple[Post, PostReply | Exception]] = []
        with self._database.write() as connection:
            now, rows, new_receipts = time.time(), [], []
            known = idempotency_keys.find(connection, [post.key.digest for post in posts if post.key])
            for feed_posts in _by_feed(posts):
                batches, repeated = [], 0
                for post in feed_posts:
                    assert isinstance(post.rows, Batch)
                    if post.key and (receipt := known.get(post.key.digest)):
                        outcomes.append((post, again := _repeated_reply(post.key, receipt)))
                        repeated += again["accepted"] if isinstance(again, dict) else 0
                        continue
                    batches.append(post.rows)
                    outcomes.append((post, reply := reply_to(post.rows)))
                    if post.key:
                        known[post.key.digest] = idempotency_keys.row(*post.key, now, reply)
                        new_receipts.append(known[post.key.digest])
                first = feed_posts[0]
                rows += posted_rows(first.source, first.feed, first.settings, batches, now, repeated)
            idempotency_keys.add(connection, new_receipts)
            self.append(connection, rows)
        for post, outcome in outcomes:
            post.outcome = outcome


def _wake(posts: list[Post]) -> None:
    for post in posts:
        post.settled.set()


def _by_feed(posts: list[Post]) -> list[list[Post]]:
    groups = defaultdict(list)
    for post in posts:
        groups[post.source, post.feed, id(post.settings)].append(post)
    return list(groups.values())


def _convert_records(posts: list[Post]) -> None:
    """Convert each feed's raw records to a frame at once, or post by post if any record is bad."""
    now = time.time()
    raw = [post for post in posts if post.outcome is None and isinstance(post.rows, list)]
    for feed_posts in _by_feed(raw):
        lists = [post.rows for post in feed_posts if isinstance(post.rows, list)]
        whole = _converted([record for records in lists for record in records], feed_posts[0].settings, now)
        clean = isinstance(whole, Batch) and not (whole.rejected or whole.unreadable or whole.details)
        start = 0
        for post, records in zip(feed_posts, lists, strict=True):
            if isinstance(whole, Batch) and clean:
                post.rows = replace(whole, frame=whole.frame.slice(start, len(records)))
                start += len(records)
            elif isinstance(alone := _converted(records, post.settings, now), Batch):
                post.rows = alone
            else:
                post.outcome = alone


def _converted(records: list[Any], settings: Source, now: float) -> Batch | Exception:
    """Return a failure instead of raising it, so that it cannot affect other senders' posts."""
    try:
        return typed_records(records, settings, now=now)
    except Exception as error:
        return error


def reply_to(batch: Batch) -> PostReply:
    return {
        "accepted": len(batch.frame),
        "rejected": batch.rejected,
        "unreadable": batch.unreadable,
        "reasons": batch.reasons,
    }


def _repeated_reply(key: IdempotencyKey, receipt: dict[str, Any]) -> PostReply | Exception:
    if receipt["fingerprint"] != key.fingerprint:
        return KeyReused("this Idempotency-Key was used for another body; give each batch a key of its own")
    reply: PostReply = receipt["reply"] | {"repeated": True}
    return reply
