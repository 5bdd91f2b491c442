"""Periodic work. Each job has a thread of its own, and one APScheduler schedule wakes them all."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from apscheduler.executors.debug import DebugExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler
from sqlalchemy.exc import SQLAlchemyError

from monitor.store.database import cause

log = logging.getLogger(__name__)


def new_schedule() -> Any:
    """A scheduler whose jobs only wake workers, and so cannot hang. A late job still runs, but only once."""
    return BackgroundScheduler(
        timezone=UTC,
        executors={"default": DebugExecutor()},
        job_defaults={"misfire_grace_time": None, "coalesce": True},
    )


class Worker:
    """Runs a job on starting, at each multiple of `every` seconds since the epoch, and when woken.

    An exception is logged and does not end the thread. The timed runs start `early` seconds before each
    multiple, and `last` runs once after the worker is stopped.
    """

    def __init__(
        self,
        name: str,
        job: Callable[[], None],
        schedule: Any,
        every: float,
        *,
        early: float = 0.0,
        last: Callable[[], None] | None = None,
    ) -> None:
        self._job, self._last, self._every, self._early = job, last, every, early
        self._woken, self._stopping = threading.Event(), threading.Event()
        self._failure: str | None = None
        self._timer = schedule.add_job(self.wake, "interval", **_interval(every, early))
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    @property
    def stopping(self) -> bool:
        return self._stopping.is_set()

    def start(self) -> None:
        self._thread.start()
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    def pause(self, seconds: float) -> None:
        """Sleep within a job. It returns early if the worker is stopped."""
        self._stopping.wait(seconds)

    def reschedule(self, every: float) -> None:
        self._every = every
        with suppress(JobLookupError):  # it has been stopped
            self._timer.reschedule("interval", **_interval(every, self._early))

    def stop(self) -> None:
        """Ask the thread to end once the current run has finished."""
        if not self.stopping:
            self._stopping.set()
            self.wake()
            with suppress(JobLookupError):
                self._timer.remove()

    def join(self, timeout: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(timeout, 0))

    def _run(self) -> None:
        while True:
            # The timer follows the wall clock, so it stops firing when that is set back. This timeout is
            # monotonic, and restarts the timer.
            if not self._woken.wait(min(2 * self._every + 1, threading.TIMEOUT_MAX)):
                self.reschedule(self._every)
            self._woken.clear()
            if self.stopping:
                break
            self._attempt(self._job)
        if self._last:
            self._attempt(self._last)

    def _attempt(self, job: Callable[[], None]) -> None:
        """Run the job. A failure is logged when it begins or changes, not on every run."""
        failure, about = None, {"job": self._thread.name}
        try:
            job()
        except SQLAlchemyError as error:
            if (failure := cause(error)) != self._failure:
                log.error("the store failed", extra=about | {"cause": failure})
        except Exception as error:
            if (failure := repr(error)) != self._failure:
                log.exception("a job failed", extra=about)
        if self._failure and not failure:
            log.info("working again", extra=about)
        self._failure = failure


def stop_all(workers: list[Worker], deadline: float) -> None:
    """Stop the workers, and wait for them until a `time.monotonic` deadline, since one may hang."""
    for worker in workers:
        worker.stop()
    for worker in workers:
        worker.join(deadline - time.monotonic())


def _interval(every: float, early: float) -> dict[str, Any]:
    return {"seconds": every, "start_date": datetime.fromtimestamp(every - early, UTC)}
