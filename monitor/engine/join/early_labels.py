"""Matches labels to their events, and keeps a label that arrives first until its event does."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.columns import ARRIVAL, FIRST_SEEN, IS_FIRST, KEY, UNTIL, event_keys, keys, stacked
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.log.append_log import AppendLog
from rules.core.frame import ID, Frame, numbers, where, with_columns
from rules.core.sorted_runs import distinct


class EarlyLabels:
    """Holds each early label for up to `within` + `merge_wait` seconds, until its event is ready.

    An event is ready `merge_wait` seconds after its first row arrives.
    """

    def __init__(
        self, schema: pa.Schema, known_ids: KnownIds, within: float, merge_wait: float, counts: Counter[str]
    ) -> None:
        self._known_ids, self._within, self._merge_wait, self._counts = known_ids, within, merge_wait, counts
        self.log = AppendLog(schema, ID)

    def pair(self, labels: Frame, events: Frame, since: float, now: float) -> Frame:
        """The labels whose event is known by `now`, with that event's KEY and FIRST_SEEN."""
        matched = labels
        if len(labels):
            arrival = numbers(labels, ARRIVAL)
            first_seen = self._known_ids.first_seen(keys(labels, ID), arrival, self._merge_wait)
            until = np.where(arrival == -np.inf, np.inf, arrival + self._within + self._merge_wait)
            labels = with_columns(labels, {FIRST_SEEN: first_seen, UNTIL: until})
            matched, early = where(labels, ~np.isnan(first_seen)), where(labels, np.isnan(first_seen))
            self.log.add(early)
            self._counts["early"] += len(early)
        paired = stacked([self._released_by(events), matched], self.log.schema)
        self.drop(self.log.between(UNTIL, np.nextafter(since, -np.inf), np.nextafter(now, -np.inf)))
        self.log.forget(UNTIL, now)
        if not len(paired):
            return paired
        if self._within == np.inf or len(paired) > len(matched):
            paired = _in_event_order(paired, events)
        return with_columns(paired, {KEY: event_keys(keys(paired, ID), numbers(paired, FIRST_SEEN))})

    def drop(self, labels: Frame) -> int:
        """Count as expired those of these labels whose event never arrived, and return their number."""
        if not len(labels):
            return 0
        first_seen = self._known_ids.first_seen(keys(labels, ID), numbers(labels, UNTIL), self._merge_wait)
        lost = int(np.isnan(first_seen).sum())
        self._counts.update(early=-lost, expired=lost)
        return lost

    def _released_by(self, events: Frame) -> Frame:
        """The waiting labels that belong to these events. Each takes its event's ARRIVAL."""
        if not len(self.log) or not len(events):
            return self.log.empty
        events = where(events.select([ID, ARRIVAL, FIRST_SEEN, IS_FIRST]), numbers(events, IS_FIRST) == 1)
        labels = self.log.every(distinct(keys(events, ID)))
        if not len(labels):
            return labels
        events = events.take(pc.index_in(labels[ID], events[ID]))
        arrival = numbers(events, ARRIVAL)
        in_time = (numbers(labels, ARRIVAL) <= arrival) & (arrival <= numbers(labels, UNTIL))
        self._counts["early"] -= int(in_time.sum())
        return where(with_columns(labels, {ARRIVAL: arrival, FIRST_SEEN: events[FIRST_SEEN]}), in_time)


def _in_event_order(labels: Frame, events: Frame) -> Frame:
    """Put the labels that arrive together with their events in the order of those events.

    The result then does not depend on where batches end.
    """
    row = pc.index_in(labels[ID], events[ID]).fill_null(-1).to_numpy()
    together = numbers(labels, ARRIVAL) == np.append(numbers(events, ARRIVAL), np.nan)[row]
    return labels.take(np.argsort(np.where(together, row, -1), kind="stable"))
