"""Which ids are known, and since when."""

import numpy as np

from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.columns import BORN, Keys, distinct, grouped, keys, latest, layout
from rules.core.frame import ID, Floats, Frame, Mask, numbers, with_columns
from rules.core.sorted_runs import run_starts


class KnownIds:
    """An id names one event for `remember` seconds from its first arrival, and a new one after that."""

    def __init__(self, remember: float) -> None:
        self.remember = remember
        self.log = AppendLog(layout({}, ID, BORN), ID)

    def meet(self, frame: Frame, arrival: Floats) -> tuple[Floats, Mask]:
        """For each row, when its event was born, and whether the row is the event's first."""
        ids = keys(frame, ID)
        order, _ = grouped(ids)
        ids, born, first = ids[order], np.empty(len(ids)), np.zeros(len(ids), bool)
        born[order] = self.log.values(ids, BORN)
        new = ~(arrival[order] <= born[order] + self.remember)
        order, ids = order[new], ids[new]
        births = self._births(run_starts(ids), arrival[order])
        first[order[births]] = True
        born[order] = arrival[order[births]][np.cumsum(births) - 1]
        noted = with_columns(frame.select([ID]), {BORN: born})
        self.log.add(noted if first.all() else noted.filter(first))
        return born, first

    def _births(self, starts: Mask, arrival: Floats) -> Mask:
        """The first row of each run, then the first that comes too late to be its repeat, and so on."""
        if not len(arrival) or starts.all() or arrival.max() <= arrival.min() + self.remember:
            return starts
        # Complex numbers sort by their real part first.
        place = np.cumsum(starts) + 1j * arrival
        after = np.searchsorted(place, place + 1j * self.remember, "right")
        births, at = np.append(starts, True), np.flatnonzero(starts)
        while len(at := after[at][~births[after[at]]]):
            births[at] = True
        return births[:-1]

    def born(self, ids: Keys, at: Floats, delay: float) -> Floats:
        """When each id's last event was born, among those born at least `delay` before `at`; or NaN."""
        order, born = np.argsort(ids), np.empty(len(ids))
        born[order] = self.log.values(ids[order], BORN)
        if len(rows := np.flatnonzero(born + delay > at)):
            known = self.log.every(distinct(ids[rows]))
            both = np.concatenate([keys(known, ID), ids[rows]])
            order = np.lexsort((np.concatenate([numbers(known, BORN) + delay, at[rows]]), both))
            found = latest(order < len(known), run_starts(both[order]))
            asked = order >= len(known)
            times = np.append(numbers(known, BORN), np.nan)
            born[rows[order[asked] - len(known)]] = times[np.where(found < 0, -1, order[found])[asked]]
        return born
