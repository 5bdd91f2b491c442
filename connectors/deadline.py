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
"""The seconds that a reader gets to process a batch, on top of the timeouts of its requests."""

T = TypeVar("T")


def run_with_deadline(work: Callable[[], T], seconds: float) -> Future[T]:
    """Run `work` in a thread, and wait up to `seconds` for it.

    If it takes longer, the future is not yet `done`. A thread cannot be stopped, so the work continues.
    """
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
    """Wraps a reader with a deadline. A reader that hangs is abandoned, and the next read opens a new one.

    One batch may legitimately take many requests, so the deadline doubles after each hang: a slow source
    eventually gets through, and a dead one costs few threads.
    """

    def __init__(self, source: Pulled, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._reader: Reader | None = None
        self._time_allowed = self._default_time = 2 * source.timeout + GRACE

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
        self._time_allowed = max(self._default_time, 2 * slowest)

    def probe(self) -> str:
        return self._timed(self._opened().probe)

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader:
            run_with_deadline(reader.close, self._default_time)

    def _opened(self) -> Reader:
        self._reader = self._reader or self._source.reader(self._folder)
        return self._reader

    def _timed(self, work: Callable[[], T], clean_up: Callable[[], None] = lambda: None) -> T:
        reader, waited = self._opened(), self._time_allowed
        if (outcome := run_with_deadline(work, waited)).done():
            return outcome.result()

        def release() -> None:
            clean_up()
            reader.close()

        outcome.add_done_callback(lambda _: run_with_deadline(release, 0))
        self._reader, self._time_allowed = None, max(min(2 * waited, HOUR), waited)
        raise SourceError(f"a read hung, and was given up after {show_duration(waited)}")


def _batches(reader: Reader, cursor: Any, now: float) -> Generator[Batch, None, None]:
    """Wrap the read in a generator, so that it can be closed and starts only at the first timed `next`."""
    yield from reader.read(cursor, now)
