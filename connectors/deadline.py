"""Deadlines for calls that may never return, as to a frozen server, a stuck driver or a dead mount."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from connectors.source import Batch, Pulled, Reader, SourceError
from rules.core.quantities import HOUR, show_duration

GRACE = 10.0
"""Besides the timeouts of its requests, the seconds that a reader has for its own work on a batch."""

T = TypeVar("T")


def attempted(work: Callable[[], T], seconds: float) -> Future[T]:
    """Its outcome, which is not `done` if it takes longer. A thread cannot be ended, so then it goes on."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor's threads would keep the process from ending.
    threading.Thread(target=run, name=threading.current_thread().name, daemon=True).start()
    wait([outcome], seconds)
    return outcome


class Watched(Reader):
    """Leaves a reader that hangs behind, fails, and uses a new one next time.

    One batch may honestly take many requests, so the wait doubles after each hang: a slow source gets through
    in the end, and a dead one costs few threads.
    """

    def __init__(self, source: Pulled, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._reader: Reader | None = None
        self._patience = self._usual = 2 * source.timeout + GRACE

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        batches, slowest = _batches(self._opened(), cursor, now), 0.0
        try:
            while True:
                began = time.monotonic()
                batch = self._timed(lambda: next(batches, None), batches.close)
                slowest = max(slowest, time.monotonic() - began)
                if batch is None:
                    break
                yield batch
        except GeneratorExit:
            with suppress(SourceError):
                self._timed(batches.close)
            raise
        self._patience = max(self._usual, 2 * slowest)

    def probe(self) -> str:
        return self._timed(self._opened().probe)

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            attempted(reader.close, self._usual)

    def _opened(self) -> Reader:
        self._reader = self._reader or self._source.reader(self._folder)
        return self._reader

    def _timed(self, work: Callable[[], T], tidy: Callable[[], None] = lambda: None) -> T:
        reader, waited = self._opened(), self._patience
        if (outcome := attempted(work, waited)).done():
            return outcome.result()

        def release() -> None:
            tidy()
            reader.close()

        outcome.add_done_callback(lambda _: attempted(release, 0))
        self._reader, self._patience = None, max(min(2 * waited, HOUR), waited)
        raise SourceError(f"a read hung, and was given up after {show_duration(waited)}")


def _batches(reader: Reader, cursor: Any, now: float) -> Generator[Batch, None, None]:
    yield from reader.read(cursor, now)
