"""The lowest chance of being labelled that any event of a span could have had."""

import numpy as np

from rules.core.frame import Floats
from rules.core.sorted_runs import run_starts
from rules.state import Parts, check_names, pack, unpack

_STEPS = 64  # for each doubling


def rounded_down(floor: Floats) -> Floats:
    """To within 1%, which keeps the record of floors short."""
    rounded: Floats = 2 ** (np.floor(np.log2(np.maximum(floor, 1e-15)) * _STEPS) / _STEPS)
    return rounded


class MinimumInclusion:
    """For each tick, the newest event time so far and the lowest floor among that tick's labels.

    A span gets the lowest floor of the ticks since a label of its own time first came. Late labels of older
    events may make that lower than it need be, which is cautious.
    """

    def __init__(self) -> None:
        self._new: list[Floats] = []
        self._changed = False
        self._keep(np.array([[-np.inf], [-np.inf], [0.0]]))

    def note(self, time: Floats, tick: Floats, floor: Floats) -> None:
        if len(time):
            self._new.append(np.array([tick, time, floor]))

    def admit(self, now: float) -> None:
        """Take in what was noted. Of earlier ticks, only those lower than all later ones still matter."""
        if not self._new:
            return
        new, self._new = np.concatenate(self._new, axis=1), []
        tick, time, floor = new[:, np.argsort(new[0], kind="stable")]
        firsts = np.flatnonzero(run_starts(tick := np.minimum(tick, now)))
        new = np.array([tick[firsts], np.maximum.reduceat(time, firsts), np.minimum.reduceat(floor, firsts)])
        rows = np.concatenate([self._lasting(), new], axis=1)
        rows[:2] = np.maximum.accumulate(rows[:2], axis=1)
        self._keep(rows)
        self._changed = True

    def lowest(self, start: Floats, tick: Floats) -> Floats:
        """0 for a span that had no label by then."""
        first, end = np.searchsorted(self._rows[1], start), np.searchsorted(self._rows[0], tick, side="right")
        level = np.log2(np.maximum(end - first, 1)).astype(np.int64)
        lowest = np.minimum(
            self._least[level, np.minimum(first, end - 1)], self._least[level, end - 2**level]
        )
        return np.where(end > first, lowest, 0)

    def newest(self, tick: Floats) -> Floats:
        newest: Floats = self._rows[2, np.searchsorted(self._rows[0], tick, side="right") - 1]
        return newest

    def dump(self) -> Parts:
        changed, self._changed = self._changed, False
        return {"all": pack(rows=self._lasting())} if changed else {}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["all"])
        if parts:
            self._keep(unpack(parts["all"], "rows")["rows"])

    def _lasting(self) -> Floats:
        later = np.minimum.accumulate(self._rows[2, :0:-1])[::-1]
        return self._rows[:, self._rows[2] < np.append(later, np.inf)]

    def _keep(self, rows: Floats) -> None:
        """Level k holds the least of the 2**k floors from each on, so two look-ups cover any range."""
        levels = [rows[2]]
        while (reach := 2 ** (len(levels) - 1)) * 2 <= rows.shape[1]:
            levels.append(np.minimum(levels[-1], np.roll(levels[-1], -reach)))
        self._rows, self._least = rows, np.array(levels)
