"""A running clock that starts at a chosen moment, for tests whose outcome follows the date or the hour."""

import time

_real_time = time.time


def set_clock(monkeypatch, moment):
    """From now on `time.time` runs on from `moment`, in this process only. PostgreSQL keeps the real time."""
    offset = moment - int(_real_time())  # Whole seconds keep the daemon's timers in step with its ticks.
    monkeypatch.setattr(time, "time", lambda: _real_time() + offset)
