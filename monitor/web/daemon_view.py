"""Builds the view model of a running daemon."""

import time
from functools import cache

from monitor.daemon.daemon import Daemon
from monitor.engine.history.replay_recording import ReplayRecording
from monitor.engine.status_json import ordered_statuses
from monitor.store.sources import past_limits
from monitor.store.sources.chart_samples import StoredHistory
from monitor.store.sources.interval_sums import StoredIntervals
from monitor.web.view_model import ViewModel
from rules.model.statuses_and_incidents import Incident


def view_of(daemon: Daemon) -> ViewModel:
    """Build the view model. If the store is unreadable, it has the last known statuses and no history."""
    snapshot = daemon.snapshot()
    errors = {
        "file_error": daemon.reloader.error,
        "store_error": snapshot.store_error or daemon.intake.failure,
    }
    state = {"sources": daemon.sources(snapshot), "daemon": errors} | daemon.acting.status()
    statuses, now = ordered_statuses(snapshot.config, snapshot.statuses), time.time()
    if snapshot.read_error:
        no_history = ReplayRecording()
        return ViewModel(snapshot.config, statuses, state, now, no_history, no_history)

    def incidents(name: str | None, most: int) -> list[Incident]:
        found = daemon.incidents(open=True, name=name, limit=most)
        return found + daemon.incidents(open=False, name=name, limit=most - len(found))

    def limits(name: str, identity: str) -> list[past_limits.LimitEdit]:
        with daemon.database.read() as connection:
            return past_limits.read(connection, name, identity)

    return ViewModel(
        snapshot.config,
        statuses,
        state,
        now,
        history=StoredHistory(daemon.database),
        intervals=StoredIntervals(daemon.database, now),
        incident=cache(daemon.incident),
        incidents=incidents,
        timeline=daemon.acting.timeline,
        limit_edits=cache(limits),
    )
