"""Queues the records of one feed, and posts them in batches from a thread."""

import logging
import math
import random
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from guardband.connection import THREAD_PREFIX, Connection
from guardband.errors import Error, Refused
from guardband.json_lines import MAX_RECORD, encode

log = logging.getLogger("guardband")

LINGER = 0.1  # seconds for which a batch that is not full waits for more
MAX_PAUSE = 2.0  # seconds between attempts
TIMEOUT = 30.0  # seconds for one attempt
WARN_EVERY = 10.0  # seconds between two warnings of one sort
MAX_BATCH = 50_000  # records
OVERHEAD = 64  # bytes of memory that a queued line takes beyond its length

# The daemon will never take this body. Other refusals, such as a wrong token, end once someone fixes them.
_BAD_BODY = (400, 413, 415, 422)


class Counts(NamedTuple):
    """What became of the records that this process has logged. Each is in exactly one count."""

    accepted: int = 0
    """Stored by the daemon."""
    queued: int = 0
    """Not yet acknowledged."""
    rejected: int = 0
    """Refused by the daemon, as for a missing id."""
    dropped: int = 0
    """Given up by the client: the queue was full, the client closed, or the record could not be encoded."""


class Sender:
    """Sends records in order. A batch is retried under one `Idempotency-Key` until the daemon has it."""

    def __init__(self, connection: Connection, path: str, noun: str, max_bytes: int) -> None:
        self._connection, self._path, self._noun, self._max_bytes = connection, path, noun, max_bytes
        # The lock is reentrant so that a signal handler may log. It is never held during I/O.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._lines: deque[str] = deque()
        self._bytes = self._added = self._accepted = self._rejected = self._abandoned = 0
        self._flush_until = 0
        self._dropped: Counter[str] = Counter()
        self._reported: Counter[str] = Counter()
        # Warnings are rate-limited. These are the rejections that none has reported yet, and the last cause.
        self._unlogged, self._unlogged_cause = 0, ""
        self._reporting = threading.RLock()
        self._warned_at: dict[str, float] = {}
        self._closed = False
        threading.Thread(target=self._run, name=THREAD_PREFIX + noun, daemon=True).start()

    def add(self, record: Mapping[str, object]) -> None:
        try:
            line = encode(record)
        except Exception as error:  # a value's own methods may raise anything
            return self._drop(f"they cannot be encoded ({type(error).__name__}), or are over 1 MB")
        with self._lock:
            if not self._closed and self._bytes + len(line) <= self._max_bytes:
                self._bytes += len(line) + OVERHEAD
                self._lines.append(line)
                self._added += 1  # last, since a signal handler may flush between any two of these lines
                if len(self._lines) == 1:
                    self._changed.notify_all()
                return None
        return self._drop("the client is closed" if self._closed else "the queue is full (`max_queue_mib`)")

    def counts(self) -> Counts:
        with self._lock:
            queued = self._added - self._settled - self._abandoned
            return Counts(self._accepted, queued, self._rejected, self._dropped.total())

    def flush(self, deadline: float) -> bool:
        """Wait until the daemon has answered for all that is queued now, or `time.monotonic` passes this."""
        with self._lock:
            wanted = self._flush_until = self._added
            self._changed.notify_all()
            timeout = None if deadline == math.inf else deadline - time.monotonic()
            self._changed.wait_for(lambda: self._settled >= wanted or self._closed, timeout)
            return self._settled >= wanted

    def flush_before_end(self, deadline: float) -> None:
        """Flush for a process that a signal is about to end. It stays open, as the process may yet go on."""
        if not self.flush(deadline) and (unsent := self.counts().queued):
            log.warning("guardband: the process is ending, and will lose %d unsent %s", unsent, self._noun)
        self._report_drops(now=True)

    def close(self) -> None:
        """Give up what is still queued."""
        with self._lock:
            if not self._closed and (unsent := self._added - self._settled):
                self._abandoned = unsent
                self._dropped["the daemon had not taken them when the client closed"] += unsent
            self._closed = True
            self._lines.clear()
            self._changed.notify_all()
        self._report_drops(now=True)

    @property
    def _settled(self) -> int:
        return self._accepted + self._rejected

    def _drop(self, why: str) -> None:
        with self._lock:
            self._dropped[why] += 1
        # While the sender is open, its thread logs the drops, since a log handler could block the caller.
        if self._closed:
            self._report_drops()

    def _run(self) -> None:
        while not self._closed:
            if batch := self._next_batch():
                accepted = self._post(batch)
                with self._lock:
                    if not self._closed:
                        self._bytes -= sum(map(len, batch)) + OVERHEAD * len(batch)
                        self._accepted += accepted
                        self._rejected += len(batch) - accepted
                        self._changed.notify_all()
            self._report_drops()

    def _next_batch(self) -> list[str]:
        def urgent() -> bool:
            return self._closed or self._flush_until > self._settled or self._bytes > MAX_RECORD

        with self._lock:
            if self._changed.wait_for(lambda: self._lines or self._closed, timeout=1):
                self._changed.wait_for(urgent, LINGER)
            batch: list[str] = []
            bytes_left, lines = MAX_RECORD + 1, self._lines
            while lines and len(batch) < MAX_BATCH and (bytes_left := bytes_left - len(lines[0]) - 1) >= 0:
                batch.append(lines.popleft())
            return batch

    def _post(self, batch: list[str]) -> int:
        """Post a batch, with retries, and return how many records the daemon accepted.

        The body is JSON Lines, so that one bad record does not get the others rejected.
        """
        body = "\n".join(batch).encode()
        headers = {"Content-Type": "application/x-ndjson", "Idempotency-Key": uuid.uuid4().hex}
        pause = 0.05
        while not self._closed:
            try:
                reply = self._connection.request(
                    "POST", self._path, content=body, headers=headers, timeout=TIMEOUT
                )
                return self._accepted_in(reply)
            except Exception as error:  # the thread must outlive anything
                if isinstance(error, Refused) and error.status in _BAD_BODY:
                    self._report_rejection(len(batch), f"refused {len(batch)} {self._noun}", str(error))
                    return 0
                if not self._closed and self._may_warn("failed"):
                    log.warning("guardband: cannot send %s, and will keep trying: %s", self._noun, error)
            self._report_drops()
            time.sleep(pause * _jitter.uniform(0.5, 1))
            pause = min(2 * pause, MAX_PAUSE)
        return 0

    def _accepted_in(self, reply: Any) -> int:
        if not isinstance(reply, dict) or "accepted" not in reply:
            raise Error(f"{self._connection.url} gave no receipt, so it may not be guardband")
        if reply["rejected"] or reply["unreadable"]:
            unreadable = sum(reply["unreadable"].values())
            what = f"rejected {reply['rejected']} {self._noun}, and could not read {unreadable} values"
            self._report_rejection(reply["rejected"], what, "; ".join(reply["reasons"][:3]))
        return int(reply["accepted"])

    def _report_rejection(self, count: int, what: str, cause: str) -> None:
        with self._reporting:
            if self._may_warn("rejected"):
                log.warning("guardband: the daemon %s: %s", what, cause)
            elif count:
                self._unlogged, self._unlogged_cause = self._unlogged + count, cause

    def _report_drops(self, now: bool = False) -> None:
        with self._reporting:  # so that `close` does not return while the thread has yet to log
            with self._lock:
                new = self._dropped - self._reported
            if new and (now or self._may_warn("dropped")):
                self._reported += new
                for why, count in new.items():
                    log.warning("guardband: dropped %d %s, because %s", count, self._noun, why)
            if self._unlogged and (now or self._may_warn("rejected")):
                count, self._unlogged = self._unlogged, 0
                log.warning(
                    "guardband: the daemon rejected %d more %s: %s", count, self._noun, self._unlogged_cause
                )

    def _may_warn(self, sort: str) -> bool:
        """Whether a warning of this sort may be logged now. If so, the wait for the next one starts."""
        if due := time.monotonic() - self._warned_at.get(sort, -math.inf) >= WARN_EVERY:
            self._warned_at[sort] = time.monotonic()
        return due


# Use a separate generator, so that retries do not disturb the user's seeded `random` sequence.
_jitter = random.SystemRandom()
