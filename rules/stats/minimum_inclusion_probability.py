"""The minimum inclusion probability of a span, which bounds the weights in a test on sampled labels.

A label's *floor* is the lowest probability of being labelled that any event could have had at its time.
"""

import numpy as np

from rules.core.frame import Floats
from rules.core.sorted_runs import run_starts
from rules.state import SinglePart, pack, unpack

_STEPS_PER_DOUBLING = 64
_TICK, _TIME, _FLOOR = range(3)  # the rows of the record, which has one column for each tick


def rounded_down(floor: Floats) -> Floats:
    """Round floors down to a logarithmic grid, by at most about 1%, so that few values need recording."""
    steps = np.floor(np.log2(np.maximum(floor, 1e-15)) * _STEPS_PER_DOUBLING)
    rounded: Floats = 2 ** (steps / _STEPS_PER_DOUBLING)
    return rounded


class MinimumInclusion(SinglePart):
    """Records, for each tick, the newest event time so far and the lowest floor among that tick's labels.

    A span's minimum is taken over all ticks since the first label of an event in the span. Late labels of
    older events can make it lower than necessary, which is conservative.
    """

    def __init__(self) -> None:
        self._new: list[Floats] = []
        # The record starts with a column that precedes every tick and time, so that no search runs off it.
        self._set_rows(np.array([[-np.inf], [-np.inf], [0.0]]))

    def note(self, time: Floats, tick: Floats, floor: Floats) -> None:
        """Queue new labels for `admit`: each one's event time, tick and floor."""
        if len(time):
            self._new.append(np.array([tick, time, floor]))

    def admit(self, now: float) -> None:
        """Add the queued labels to the record, one column for each tick. No tick is after `now`."""
        if not self._new:
            return
        labels, self._new = np.concatenate(self._new, axis=1), []
        tick, time, floor = labels[:, np.argsort(labels[_TICK], kind="stable")]
        tick = np.minimum(tick, now)
        firsts = np.flatnonzero(run_starts(tick))
        new = np.array([tick[firsts], np.maximum.reduceat(time, firsts), np.minimum.reduceat(floor, firsts)])
        rows = np.concatenate([self._still_needed(), new], axis=1)
        # Neither ticks nor times may go back, since `lowest` searches both.
        rows[[_TICK, _TIME]] = np.maximum.accumulate(rows[[_TICK, _TIME]], axis=1)
        self._set_rows(rows)
        self.changed = True

    def lowest(self, start: Floats, tick: Floats) -> Floats:
        """The lowest floor of the spans from `start` on, as of `tick`, or 0 for a span with no label by then.

        The two arguments broadcast against each other. `tick` must not be earlier than the ticks of the
        latest `admit`, which may have dropped older columns.
        """
        # The span's columns run from the first that has an event from `start` on, to the last up to `tick`.
        first = np.searchsorted(self._rows[_TIME], start)
        end = np.searchsorted(self._rows[_TICK], tick, side="right")
        # Two overlapping ranges of length 2^level cover the columns from `first` up to `end`.
        level = np.log2(np.maximum(end - first, 1)).astype(np.int64)
        from_first = self._range_minima[level, np.minimum(first, end - 1)]
        up_to_end = self._range_minima[level, end - 2**level]
        return np.where(end > first, np.minimum(from_first, up_to_end), 0)

    def newest(self, tick: Floats) -> Floats:
        """The floor of the latest labels at each tick. No span's lowest floor is above it."""
        newest: Floats = self._rows[_FLOOR, np.searchsorted(self._rows[_TICK], tick, side="right") - 1]
        return newest

    def to_blob(self) -> bytes:
        return pack(rows=self._still_needed())

    def restore(self, blob: bytes) -> None:
        self._set_rows(unpack(blob, "rows")["rows"])

    def _still_needed(self) -> Floats:
        """The columns of the record whose floor is below all later ones.

        From now on, a span that includes a column also includes all later ones. So a column with a later
        floor that is as low can never decide a minimum, and is dropped.
        """
        # For each column but the last, the lowest floor of the columns after it.
        later_minimum = np.minimum.accumulate(self._rows[_FLOOR, :0:-1])[::-1]
        return self._rows[:, self._rows[_FLOOR] < np.append(later_minimum, np.inf)]

    def _set_rows(self, rows: Floats) -> None:
        """Store the record, and index it so that `lowest` finds the minimum of any range at once.

        The index is a sparse table: its level k holds the minimum of the 2^k floors from each column on.
        """
        levels = [rows[_FLOOR]]
        # Each level joins two ranges of the level below. Entries that wrap around the end are never read.
        while (reach := 2 ** (len(levels) - 1)) * 2 <= rows.shape[1]:
            levels.append(np.minimum(levels[-1], np.roll(levels[-1], -reach)))
        self._rows, self._range_minima = rows, np.array(levels)
