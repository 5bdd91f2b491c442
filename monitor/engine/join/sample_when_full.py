"""Chooses the events that wait for a label, when there is no room for all of them.

Evicting the oldest events would lose exactly those whose labels are about to arrive. Instead, a random share
of events is admitted on arrival, before any label is known, and these wait for the full time. Labels are not
weighted by that share, so it is kept as steady as the traffic allows.

Each id hashes to a number between 0 and 1, its draw, and is admitted if the draw is below the share.
"""

import math

import numpy as np

from monitor.engine.join.columns import draws
from rules.core.frame import Mask
from rules.core.hashing import Keys
from rules.state import Parts, check_names, pack_json, unpack_json

PERIODS = 256
"""The time for which an event is held is divided into this many periods, for counting arrivals."""
FULL = 0.9
"""The fraction of the capacity that the admitted events should fill."""
FORECAST_FROM = 0.1
"""The traffic forecast is ignored until the events amount to this fraction of the capacity."""
MIN_PERIODS = 3
"""The forecast needs at least this many whole periods of traffic."""
LATE = PERIODS // 16
"""Events are assumed to leave this many periods late, which lowers the share gradually as the room fills."""
HEADROOM = 2
"""A safety factor for sources on which a later row of an event can bring its label.

An evicted id is still remembered if its draw is below this many times the steady share of admitted events.
"""
_SALT = 4


class Admission:
    """`held_for` is how many seconds an admitted event takes up room.

    If `live`, sampling begins as soon as the traffic is expected to fill the room. A replay may end first.
    """

    def __init__(self, held_for: float, live: bool) -> None:
        self._length, self._live = held_for / PERIODS, live
        self._period = 0
        self._counts = np.zeros((2, PERIODS), np.int64)  # offered and admitted, with the present period last
        self._lowest_forgotten = np.ones(PERIODS)  # the lowest draw of the ids forgotten in each period
        self._changed = False
        self.sampling = False
        """Set when an event was refused."""

    def admitted(self, ids: Keys, now: float, held: int, capacity: int) -> Mask:
        """Mark the new events that may wait, given that `held` rows do so already."""
        self._move_to(now)
        before = max(int(self._counts[0].sum()), held)
        forecast = self._forecast() if self._live and before > FORECAST_FROM * capacity else 0
        certain = 0 if forecast > capacity else max(0, int(FULL * capacity) - before)
        self._counts[0, -1] += len(ids)
        admitted = np.arange(len(ids)) < certain
        if certain < len(ids):
            share = self._share(len(ids), before + len(ids), held + certain, capacity)
            admitted |= draws(ids, _SALT) < share
        if (lowest := self._lowest_forgotten.min()) < 1:
            admitted &= draws(ids, _SALT) < lowest
        self.sampling |= not admitted.all()
        self._counts[1, -1] += admitted.sum()
        self._changed = True
        return admitted

    def might_admit(self, ids: Keys, capacity: int) -> Mask:
        """Mark the ids that could be admitted soon, if they were forgotten and then came again."""
        if not (offered := int(self._counts[0].sum())):
            return np.zeros(len(ids), bool)
        return draws(ids, _SALT) < HEADROOM * FULL * capacity / self._expected(offered)

    def exclude(self, forgotten: Keys, now: float) -> None:
        """For the next `held_for` seconds, admit only ids whose draw is below that of all `forgotten` ids.

        A later row of a forgotten id looks like a new event. If it came to bring a label, admitting it would
        choose an event for what its label says.
        """
        self._move_to(now)
        self._lowest_forgotten[-1] = draws(forgotten, _SALT).min(initial=self._lowest_forgotten[-1])
        self._changed |= len(forgotten) > 0

    def dump(self) -> Parts:
        if not self._changed:
            return {}
        self._changed, counts = False, self._counts[:, -self._elapsed() :].tolist()
        lowest = self._lowest_forgotten.tolist() if self._lowest_forgotten.min() < 1 else [1]
        return {"offered": pack_json(length=self._length, period=self._period, counts=counts, lowest=lowest)}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["offered"])
        if parts:
            saved = unpack_json(parts["offered"], "length", "period", "counts", "lowest")
            if saved["length"] == self._length:
                self._period = saved["period"]
                self._counts[:, -len(saved["counts"][0]) :] = saved["counts"]
                self._lowest_forgotten[:] = saved["lowest"]

    def _move_to(self, now: float) -> None:
        """If the clock was set back, the counts stay as they are."""
        period = int(now // self._length) if math.isfinite(self._length) else 0
        if (steps := min(period - self._period, PERIODS)) > 0:
            self._counts = np.roll(self._counts, -steps, axis=1)
            self._counts[:, -steps:] = 0
            self._lowest_forgotten = np.append(self._lowest_forgotten[steps:], np.ones(steps))
        self._period = period

    def _elapsed(self) -> int:
        """The number of periods from the first that had events to the present one."""
        return PERIODS - int(np.argmax(self._counts[0] > 0))

    def _forecast(self) -> float:
        """A low estimate of the events in a whole wait. A backfill or a daily batch is not extrapolated."""
        offered = self._counts[0, -self._elapsed() :]
        if len(whole := np.sort(offered[1:-1])) < MIN_PERIODS:
            return 0
        return float(offered.sum() + whole[len(whole) // 3] * (PERIODS - len(offered)))

    def _expected(self, offered: int) -> float:
        """The events in a whole wait, at the rate of those that were offered so far."""
        return offered * PERIODS / self._elapsed() if math.isfinite(self._length) else offered

    def _share(self, new: int, offered: int, held: int, capacity: int) -> float:
        """The largest share of events that can be admitted steadily for `held_for` seconds.

        It allows for the room that held events free as they leave.
        """
        expected = self._expected(offered)
        leaving = np.concatenate([np.zeros(LATE), self._counts[1, :-LATE]])
        room = (capacity - held + np.cumsum(leaving)) * PERIODS / np.arange(1, PERIODS + 1)
        steady = min(FULL * capacity, float(room.min())) / expected
        return max(min(steady, (capacity - held) / 2 / new), capacity / 100 / expected)
