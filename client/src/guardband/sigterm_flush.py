"""Sends what is queued before SIGTERM ends the process, since no exit handler runs then.

If the program has its own handler, that is left in place. Such a program ends with an ordinary exit, which
flushes the queue.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
import weakref
from typing import Any

from guardband.sender import Sender

TIMEOUT = 5.0  # seconds; Docker kills a container 10 seconds after SIGTERM, and Kubernetes after 30

_senders: "weakref.WeakValueDictionary[int, Sender]" = weakref.WeakValueDictionary()
_forking = threading.local()


def register(sender: Sender) -> None:
    _senders[id(sender)] = sender
    install()


def install() -> None:
    """Handle SIGTERM if nothing else does, which only the main thread may. It is safe to repeat."""
    server = getattr(signal.getsignal(signal.SIGTERM), "__self__", None)
    if isinstance(server, getattr(sys.modules.get("uvicorn.server"), "Server", ())):
        _flush_after_shutdown(server)
        return
    # These are raised outside the main thread or interpreter, and by a Python that lacks CPython's `ctypes`.
    with contextlib.suppress(ValueError, ImportError, AttributeError):
        import ctypes

        # Unlike `signal.getsignal`, this also sees a handler that a library has installed from C.
        handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        if not handler(signal.SIGTERM):
            signal.signal(signal.SIGTERM, _on_sigterm)


def _flush() -> None:
    deadline = time.monotonic() + TIMEOUT
    for reference in _senders.valuerefs():
        if sender := reference():
            sender.flush_before_end(deadline)


def _flush_after_shutdown(server: Any) -> None:
    """Make uvicorn's shutdown flush the queues.

    After its shutdown, uvicorn restores the previous handler and raises the signal again, which can end the
    process without running exit handlers.
    """
    original = server.shutdown

    async def shutdown(*arguments: Any, **options: Any) -> None:
        try:
            await original(*arguments, **options)
        finally:
            _flush()

    if getattr(original, "__module__", None) != __name__:
        server.shutdown = shutdown


def _on_sigterm(number: int, _frame: object) -> None:
    if signal.getsignal(number) is not _on_sigterm:
        # A later handler has called this one, as Lightning's does. That handler decides when to end.
        return _flush()
    signal.signal(number, lambda *_: None)  # `timeout` and some supervisors send the signal twice
    # The interrupted code may hold a lock that logging or `threading` needs, so the flush could deadlock. A
    # low-level watchdog thread exits the process if the flush does not finish in time.
    done = _thread.allocate_lock()
    done.acquire()
    try:
        _thread.start_new_thread(lambda: done.acquire(timeout=TIMEOUT + 2) or os._exit(128 + number), ())
        _flush()
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        # Only PID 1 in a container gets here, since it ignores a SIGTERM that has no handler. It keeps
        # running, as it would without this module.
        signal.signal(number, _on_sigterm)
        done.release()


def _before_fork() -> None:
    """Python discards a signal that reaches a handler during a fork, so SIGTERM waits until that is over."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})


def _after_fork() -> None:
    if signal.SIGTERM not in getattr(_forking, "mask", ()):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


def _in_child() -> None:
    """A child has nothing queued, so it needs no handler until it logs."""
    _senders.clear()
    if signal.getsignal(signal.SIGTERM) is _on_sigterm:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
