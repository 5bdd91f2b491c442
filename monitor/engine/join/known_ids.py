"""Remembers the ids of events, and when each was first seen."""

from collections.abc import Callable

import numpy as np

from monitor.engine.join.columns import FIRST_SEEN, event_keys, join_schema, keys, stacked
from monitor.engine.join.log.append_log import AppendLog
from rules.core.frame import ID, Floats, Frame, Mask, numbers, where, with_columns
from rules.core.hashing import Keys
from rules.core.sorted_runs import distinct, group_order, last_marked, run_starts


class KnownIds:
    """An id names one event for `remember` seconds from its first arrival, and a new one after that."""

    def __init__(self, remember: float) -> None:
        self.remember = remember
        self.log = AppendLog(join_schema({}, ID, FIRST_SEEN), ID)
        self.still_waiting = AppendLog(self.log.schema, ID)
        """Ids that `log` had no room for, but that the sample of waiting events needs."""

    def forget(self, before: float, spare: int = 0) -> None:
        self.log.forget(FIRST_SEEN, before, spare)
        self.still_waiting.forget(FIRST_SEEN, before)

    def cap(self, most: int, now: float, needed: Callable[[Keys, Keys, Mask], Mask] | None) -> bool:
        """Keep the `most` newest ids and those that are `needed`.

        Returns whether the main log evicted an id that had not expired.

        `needed` is given the ids that would go, their events' KEY, and the marks of those not yet expired.
        """
        if not len(dropped := self.log.cap(most)):
            return False
        ids, first_seen = keys(dropped, ID), numbers(dropped, FIRST_SEEN)
        unexpired = first_seen + self.remember >= now
        if needed:
            self.still_waiting.add(where(dropped, needed(ids, event_keys(ids, first_seen), unexpired)))
        return bool(unexpired[-1])

    def register(self, frame: Frame, arrival: Floats) -> tuple[Floats, Mask]:
        """Remember these rows' ids. Returns each row's FIRST_SEEN, and whether it is its event's first."""
        ids = keys(frame, ID)
        order, _ = group_order(ids)
        ids, first_seen, first = ids[order], np.empty(len(ids)), np.zeros(len(ids), bool)
        first_seen[order] = self._latest(ids)
        new = ~(arrival[order] <= first_seen[order] + self.remember)
        order, ids = order[new], ids[new]
        first_rows = self._first_rows(run_starts(ids), arrival[order])
        first[order[first_rows]] = True
        first_seen[order] = arrival[order[first_rows]][np.cumsum(first_rows) - 1]
        entries = with_columns(frame.select([ID]), {FIRST_SEEN: first_seen})
        self.log.add(entries if first.all() else entries.filter(first))
        return first_seen, first

    def _latest(self, ids: Keys) -> Floats:
        first_seen = self.log.values(ids, FIRST_SEEN)
        if len(self.still_waiting):
            unknown = np.isnan(first_seen)
            first_seen[unknown] = self.still_waiting.values(ids[unknown], FIRST_SEEN)
        return first_seen

    def _first_rows(self, starts: Mask, arrival: Floats) -> Mask:
        """Mark the rows that start an event: the first of each id, and any after that id has expired."""
        if not len(arrival) or starts.all() or arrival.max() <= arrival.min() + self.remember:
            return starts
        # Complex numbers sort by their real part first, so this searches by run and then by arrival.
        run_and_arrival = np.cumsum(starts) + 1j * arrival
        after = np.searchsorted(run_and_arrival, run_and_arrival + 1j * self.remember, "right")
        first_rows, at = np.append(starts, True), np.flatnonzero(starts)
        while len(at := after[at][~first_rows[after[at]]]):
            first_rows[at] = True
        return first_rows[:-1]

    def first_seen(self, ids: Keys, at: Floats, delay: float) -> Floats:
        """For each id, the latest FIRST_SEEN that is at least `delay` before `at`, or NaN."""
        order, first_seen = np.argsort(ids), np.empty(len(ids))
        first_seen[order] = self._latest(ids[order])
        if len(rows := np.flatnonzero(first_seen + delay > at)):
            # The latest event is too recent. Sort the queries among all events of their ids, and take the
            # event that precedes each query.
            logs = self.still_waiting, self.log
            known = stacked((log.every(distinct(ids[rows])) for log in logs), self.log.schema)
            both = np.concatenate([keys(known, ID), ids[rows]])
            order = np.lexsort((np.concatenate([numbers(known, FIRST_SEEN) + delay, at[rows]]), both))
            found = last_marked(order < len(known), run_starts(both[order]))
            is_query = order >= len(known)
            times = np.append(numbers(known, FIRST_SEEN), np.nan)
            preceding = np.where(found < 0, -1, order[found])[is_query]
            first_seen[rows[order[is_query] - len(known)]] = times[preceding]
        return first_seen
