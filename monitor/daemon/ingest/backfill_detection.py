"""Decides whether a source is catching up on history. While it is, pages, retraining and kills wait.

`is_history` is the test for a single event. A poller applies it to each batch and notes the result beside its
cursor, since any replica may do the reading. `PostedHistory` applies it to posts. `BackfillDetector` combines
both with the depth of the inbox, and limits how long actions wait.
"""

import math
import time
from typing import Any, NamedTuple

import sqlalchemy as sa

from monitor.engine.source_pipeline import News
from monitor.model.feeds_and_deliveries import Delivery
from monitor.store.sources import cursors
from rules.core.frame import TIME, numbers
from rules.core.quantities import MINUTE
from rules.model.statuses_and_incidents import Transition

HISTORY_AGE = 5 * MINUTE
PAUSE = 3.0, 30.0
"""The minimum and maximum seconds of silence that end a backfill. Within this range, one tick is used."""
MIN_SPEED = 2
"""Event times must advance this many times faster than the clock for posts to count as a backfill.

This excludes a live stream that is merely delayed, whose times advance as fast as the clock.
"""


def is_history(times: Any, arrived: float, read_every: float = 0.0) -> Any:
    """Whether events with these times, one or an array, were already old when they arrived.

    `read_every` is a pulled feed's interval. Its live events can be a few intervals old.
    """
    return times < arrived - max(HISTORY_AGE, 3 * read_every)


class _HistoryRead(NamedTuple):
    arrived: float
    newest: float
    """The newest event time in the history that had arrived by then."""


class PostedHistory:
    """Distinguishes a sender who posts history from one who is live, delayed or finished.

    Senders do not mark the end of a backfill. When unsure, treat traffic as live, so that pages are sent.
    """

    def __init__(self) -> None:
        self._live_arrived = -math.inf
        self._first = self._latest = _HistoryRead(-math.inf, 0.0)
        self._at_proof: _HistoryRead | None = None

    def note_delivery(self, delivery: Delivery, tick_length: float) -> None:
        if delivery.feed != "events":
            return
        arrived, times = delivery.received, numbers(delivery.frame, TIME)
        history = times[is_history(times, arrived)]  # One batch can hold both live and old posts.
        if len(history) < len(times):
            self._live_arrived = arrived
        if len(history):
            newest = float(history.max())
            if arrived - self._latest.arrived > _pause(tick_length):
                self._first = self._latest = _HistoryRead(arrived, newest)
                self._at_proof = None
            self._latest = _HistoryRead(arrived, max(self._latest.newest, newest))

    def note_proofs(self, news: News, now: float) -> None:
        """Record whether the newest proof came from historical events.

        When history and live traffic arrive together, actions are held only after a proof from history. A
        later proof from live events ends the hold.
        """
        if proofs := [one.at or now for one in news if isinstance(one, Transition) and one.event != "closed"]:
            self._at_proof = (self._at_proof or self._latest) if is_history(max(proofs), now) else None

    def catching_up(self, now: float, tick_length: float) -> bool:
        pause = _pause(tick_length)
        if now - self._latest.arrived > pause or not self._outpaces_clock(self._first):
            return False
        only_history = now - self._live_arrived > pause
        return only_history or (self._at_proof is not None and self._outpaces_clock(self._at_proof))

    def _outpaces_clock(self, since: _HistoryRead) -> bool:
        return self._latest.newest - since.newest >= MIN_SPEED * (self._latest.arrived - since.arrived)


def _pause(tick_length: float) -> float:
    return min(max(tick_length, PAUSE[0]), PAUSE[1])


class BackfillState(NamedTuple):
    catching_up: bool
    """Whether notices, retraining and kills are held back."""
    unread: bool
    """Whether events are known to be waiting. If so, no constraint may be reported to hold."""


class BackfillDetector:
    """The backfill state of one source, on the replica that evaluates it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.posted = PostedHistory()
        self._behind_since: float | None = None

    def state(
        self, connection: sa.Connection, now: float, tick_length: float, inbox_remains: bool
    ) -> BackfillState:
        """The state at a tick. `inbox_remains` says that the inbox held too much for one commit."""
        ages = [now - began for began in cursors.backlogs(connection, self._source, now)]
        known_backlog = inbox_remains or any(age < cursors.MAX_HOLD for age in ages)
        overdue_backlog = any(age >= cursors.MAX_HOLD for age in ages)
        catching_up = self.actions_wait(known_backlog or self.posted.catching_up(now, tick_length))
        return BackfillState(catching_up, unread=(catching_up and known_backlog) or overdue_backlog)

    def actions_wait(self, behind: bool) -> bool:
        """Record whether the source is behind, and return whether actions should be held back.

        They are held for at most `MAX_HOLD` from the time at which the source fell behind.
        """
        self._behind_since = (self._behind_since or time.time()) if behind else None
        return self._behind_since is not None and time.time() - self._behind_since < cursors.MAX_HOLD
