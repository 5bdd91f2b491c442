"""Gives each label to its event, keeping it until that has come."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.columns import ARRIVAL, BORN, FIRST, KEY, UNTIL, distinct, event_keys, keys, stacked
from monitor.engine.join.known_ids import KnownIds
from rules.core.frame import ID, Frame, Mask, numbers, where, with_columns


class EarlyLabels:
    """A label waits `within` for its event. An event is there `hold` after its birth."""

    def __init__(
        self, schema: pa.Schema, seen: KnownIds, within: float, hold: float, counts: Counter[str]
    ) -> None:
        self._seen, self._within, self._hold, self._counts = seen, within, hold, counts
        self.log = AppendLog(schema, ID)

    def pair(self, labels: Frame, events: Frame, since: float, now: float) -> Frame:
        """The labels that have an event by now, with its KEY and BORN."""
        known = labels
        if len(labels):
            arrival = numbers(labels, ARRIVAL)
            born = self._seen.born(keys(labels, ID), arrival, self._hold)
            until = np.where(arrival == -np.inf, np.inf, arrival + self._within + self._hold)
            labels = with_columns(labels, {BORN: born, UNTIL: until})
            known, early = where(labels, ~np.isnan(born)), where(labels, np.isnan(born))
            self.log.add(early)
            self._counts["early"] += len(early)
        paired = stacked([self._met(events), known], self.log.schema)
        self.drop(self.log.between(UNTIL, np.nextafter(since, -np.inf), np.nextafter(now, -np.inf)))
        self.log.forget(UNTIL, now)
        if not len(paired):
            return paired
        if self._within == np.inf or len(paired) > len(known):
            paired = _in_turn(paired, events)
        return with_columns(paired, {KEY: event_keys(keys(paired, ID), numbers(paired, BORN))})

    def drop(self, labels: Frame) -> int:
        """Count those of these labels as expired whose event never came."""
        if not len(labels):
            return 0
        lost = int(self._unmet(labels).sum())
        self._counts.update(early=-lost, expired=lost)
        return lost

    def _unmet(self, labels: Frame) -> Mask:
        return np.isnan(self._seen.born(keys(labels, ID), numbers(labels, UNTIL), self._hold))

    def _met(self, events: Frame) -> Frame:
        if not len(self.log) or not len(events):
            return self.log.empty
        events = where(events.select([ID, ARRIVAL, BORN, FIRST]), numbers(events, FIRST) == 1)
        labels = self.log.every(distinct(keys(events, ID)))
        if not len(labels):
            return labels
        events = events.take(pc.index_in(labels[ID], events[ID]))
        arrival = numbers(events, ARRIVAL)
        met = (numbers(labels, ARRIVAL) <= arrival) & (arrival <= numbers(labels, UNTIL))
        self._counts["early"] -= int(met.sum())
        return where(with_columns(labels, {ARRIVAL: arrival, BORN: events[BORN]}), met)


def _in_turn(labels: Frame, events: Frame) -> Frame:
    """Labels that were there with their events take those events' order, however the feeds were cut."""
    row = pc.index_in(labels[ID], events[ID]).fill_null(-1).to_numpy()
    together = numbers(labels, ARRIVAL) == np.append(numbers(events, ARRIVAL), np.nan)[row]
    return labels.take(np.argsort(np.where(together, row, -1), kind="stable"))
