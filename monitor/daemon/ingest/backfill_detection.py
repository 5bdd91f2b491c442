"""Tells a sender who is posting history from one who is live, only late, or done."""

import math
from typing import NamedTuple

from monitor.engine.source_pipeline import News
from monitor.model.feeds import Delivery
from rules.core.frame import TIME, numbers
from rules.core.quantities import MINUTE
from rules.model.verdicts import Transition

OLD = 5 * MINUTE
"""An event that is older than this when it arrives is history."""
PAUSE = 3.0, 30.0
"""A sender who pauses for a tick is done, but the pause is at least and at most this many seconds."""
HEADWAY = 2
"""How many times faster than the clock a backlog's events must advance. A late stream only keeps pace."""


class _Progress(NamedTuple):
    at: float
    reach: float
    """The newest time in the history that had arrived by then."""


class BackfillDetector:
    """Nobody says that more is coming, so every doubt is settled in favour of paging."""

    def __init__(self) -> None:
        self._live = -math.inf  # when current events last arrived
        self._first = self._last = _Progress(-math.inf, 0.0)
        self._at_proof: _Progress | None = None

    def note(self, delivery: Delivery, every: float) -> None:
        if delivery.feed != "events":
            return
        at, times = delivery.received, numbers(delivery.frame, TIME)
        history = times[times < at - OLD]  # posts of both sorts may have been stored as one batch
        if len(history) < len(times):
            self._live = at
        if len(history):
            newest = float(history.max())
            if at - self._last.at > _pause(every):
                self._first = self._last = _Progress(at, newest)
                self._at_proof = None
            self._last = _Progress(at, max(self._last.reach, newest))

    def hear(self, news: News, now: float) -> None:
        """Beside live traffic, only a proof from history is worth waiting on, and a current one ends that."""
        if proofs := [one.at or now for one in news if isinstance(one, Transition) and one.event != "closed"]:
            self._at_proof = (self._at_proof or self._last) if max(proofs) < now - OLD else None

    def catching_up(self, now: float, every: float) -> bool:
        if now - self._last.at > _pause(every) or not self._gaining(self._first):
            return False
        alone = now - self._live > _pause(every)
        return alone or (self._at_proof is not None and self._gaining(self._at_proof))

    def _gaining(self, since: _Progress) -> bool:
        return self._last.reach - since.reach >= HEADWAY * (self._last.at - since.at)


def _pause(every: float) -> float:
    return min(max(every, PAUSE[0]), PAUSE[1])
