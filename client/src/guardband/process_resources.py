"""Holds a client's connections, queues and threads. None survives a fork, so each process has its own."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Any

from guardband import sigterm_flush
from guardband.connection import Connection
from guardband.sender import Counts, Sender


class Background:
    def __init__(self, connection: Connection, max_bytes: int) -> None:
        # This import registers the exit handler, which then runs after any that the user registers later.
        from multiprocessing.util import Finalize

        self.connection, self._finalize = connection, Finalize
        self.senders: dict[str, Sender] = {}
        """One sender per feed, started at its first record, so that a failing feed blocks no other."""
        self._max_bytes = max_bytes
        self._finalizers: list[Any] = []
        self._lock = threading.RLock()
        self.stopped = threading.Event()
        """Setting it ends the thread that follows the switches."""

    def sender(self, source_path: str, feed: str, at_exit: Callable[[], object]) -> Sender:
        with self._lock:
            if feed not in self.senders:
                self.senders[feed] = Sender(self.connection, f"{source_path}/{feed}", feed, self._max_bytes)
                # Unlike `atexit`, this also runs when a child of `multiprocessing` ends.
                self._finalizers.append(self._finalize(None, at_exit, exitpriority=0))
                sigterm_flush.register(self.senders[feed])
                if self.stopped.is_set():
                    self.close()
            return self.senders[feed]

    def counts(self) -> Counts:
        each = [sender.counts() for sender in list(self.senders.values())]
        return Counts(*map(sum, zip(*each, strict=True)))

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        flushed = [sender.flush(deadline) for sender in list(self.senders.values())]
        return all(flushed)

    def close(self) -> None:
        with self._lock:
            self.stopped.set()
            for sender in self.senders.values():
                sender.close()
            while self._finalizers:
                self._finalizers.pop().cancel()
        with contextlib.suppress(OSError):
            self.connection.close()
