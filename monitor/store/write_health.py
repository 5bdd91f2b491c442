"""Tracks whether the store takes writes. Reads go on working while it is locked or its disk is full."""

import threading
import time
from typing import NamedTuple

from sqlalchemy import exc

_FAILURE_LIFETIME = 10.0
"""For this many seconds, a successful write by another thread does not clear an out-of-space failure."""
_STORE_FAILURES = exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError


class _FailedWrite(NamedTuple):
    cause: str
    at: float
    transient: bool
    """Whether a successful write by any thread shows that it is over."""


class WriteHealth:
    """Records each thread's last failed write.

    Any successful write clears the failures, except another thread's recent failure for lack of space: a
    small write may succeed on a disk that is too full for a large one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: dict[str, _FailedWrite] = {}

    @property
    def failure(self) -> str | None:
        """The cause of the newest failure that is not known to be over."""
        with self._lock:
            return max(self._failures.values(), key=lambda one: one.at).cause if self._failures else None

    @property
    def failed_at(self) -> float | None:
        """When that was, by `time.monotonic`."""
        with self._lock:
            return max((one.at for one in self._failures.values()), default=None)

    def failed(self, error: exc.SQLAlchemyError, cause: str) -> None:
        if isinstance(error, _STORE_FAILURES):
            with self._lock:
                failure = _FailedWrite(cause, time.monotonic(), not _out_of_space(error))
                self._failures[threading.current_thread().name] = failure

    def succeeded(self) -> None:
        if self._failures:
            own, recent = threading.current_thread().name, time.monotonic() - _FAILURE_LIFETIME
            with self._lock:
                self._failures = {
                    writer: one
                    for writer, one in self._failures.items()
                    if writer != own and not one.transient and one.at > recent
                }


def _out_of_space(error: exc.SQLAlchemyError) -> bool:
    driver = getattr(error, "orig", None)
    sqlite, postgresql = getattr(driver, "sqlite_errorname", ""), getattr(driver, "sqlstate", None)
    return sqlite.startswith(("SQLITE_FULL", "SQLITE_IOERR")) or postgresql == "53100"
