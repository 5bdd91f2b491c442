"""Events that wait for their truth, and the labels that they got."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.columns import (
    ARRIVAL,
    BORN,
    DUE,
    FIRST,
    KEY,
    UNTIL,
    among,
    distinct,
    event_columns,
    grouped,
    keys,
    layout,
    stacked,
)
from monitor.engine.join.event_timelines import CLOSES, LEASED, WANTED, EventTimelines, Facts, Reached
from monitor.engine.join.watermark import Progress, Watermark
from rules.core.frame import (
    CHANCE,
    ENTERED,
    FLOOR,
    KNOWN,
    TIME,
    Floats,
    Frame,
    Mask,
    numbers,
    where,
    with_columns,
)
from rules.core.sorted_runs import run_first
from rules.spec.schema import Schema


class WaitingEvents:
    """`within` is how long a label may take, and `keep` how long after its birth an event can change."""

    def __init__(
        self, source: Schema, labels: pa.Schema, within: float, keep: float, counts: Counter[str]
    ) -> None:
        assert source.truth is not None
        self._truth, self._within, self._keep, self._counts = source.truth, within, keep, counts
        more = {"outcome": [ENTERED], "audit": [ENTERED, CHANCE, FLOOR, LEASED]}
        self._fixed = [DUE, CLOSES, *more.get(self._truth.sampling, [])]
        own = (*event_columns(source), KEY, ARRIVAL, UNTIL, WANTED, *self._fixed)
        self.events = AppendLog(layout(source.event_fields, *own), KEY)
        self.labels = AppendLog(labels, KEY)

    def take(self, versions: Frame, labels: Frame, progress: Progress) -> Frame | None:
        """Signed rows for new versions of events, for labels that have a KEY, and for time's passing."""
        new, first = self._records(versions), numbers(versions, FIRST) == 1
        self._counts["waiting"] += int(numbers(new, WANTED)[first].sum())
        changing = [keys(labels, KEY), keys(new, KEY)[~first]]
        for column, front in ((DUE, progress.waits), (ENTERED, progress.answers)):
            if front.level > -np.inf:
                changing.append(keys(self.events.between(column, front.passed, front.level), KEY))
                changing.append(keys(new, KEY)[numbers(new, column) <= front.level])
        if not len(touched := distinct(np.concatenate(changing))):
            self.events.add(new)
            return None
        old = self.events.newest(touched)
        old = where(old, numbers(old, UNTIL) >= progress.forgotten)
        if not first.all():
            new = self._continued(old, new, first)
        self.events.add(new)
        events = Facts(stacked([old, where(new, among(keys(new, KEY), touched))], old.schema), len(old))
        return self._step(events, labels, progress)

    def lease(self, audits: Frame, progress: Progress, now: float, until: float) -> Frame | None:
        """Note the lease of these waiting events. The first one makes an event count, as unusable."""
        times = {LEASED: until, ARRIVAL: now, KNOWN: now}
        leased = with_columns(audits, {name: np.full(len(audits), time) for name, time in times.items()})
        self.events.add(leased)
        fresh = np.isnan(numbers(audits, LEASED))
        if not fresh.any():
            return None
        both = stacked([where(audits, fresh), where(leased, fresh)], audits.schema)
        return self._step(Facts(both, int(fresh.sum())), self.labels.empty, progress)

    def unasked(self, versions: Frame, labels: Frame) -> Floats:
        """The steps of a `Watermark`, from those of these labels that answer an audit which nobody leased."""
        if not len(labels):
            return np.empty((0, 3))
        first = self._records(where(versions, numbers(versions, FIRST) == 1))
        audits = stacked([self.events.newest(distinct(keys(labels, KEY))), first], self.events.schema)
        audits = audits.select([DUE, LEASED, KNOWN]).take(pc.index_in(labels[KEY], audits[KEY]))
        arrival, known = numbers(labels, ARRIVAL), np.maximum(numbers(labels, KNOWN), numbers(audits, KNOWN))
        steps = np.stack([numbers(labels, BORN), arrival, known], axis=1)
        steps = steps[(arrival <= numbers(audits, DUE)) & np.isnan(numbers(audits, LEASED))]
        return steps[np.lexsort((steps[:, 2], steps[:, 1]))]

    def waiting(self, events: Frame, passed: float) -> Frame:
        """The last versions of those of these events that still wait for a label."""
        events = self.events.newest(distinct(keys(events, KEY)))
        events = where(events, numbers(events, UNTIL) > passed)
        unlabelled = np.isnan(self.labels.values(keys(events, KEY), UNTIL))
        return where(events, unlabelled & (numbers(events, DUE) > passed) & (numbers(events, WANTED) == 1))

    def forget(self, progress: Progress, most: int) -> bool:
        """Let go of what can no longer change, and say whether `most` rows forced more out."""
        for log in (self.events, self.labels):
            log.forget(UNTIL, progress.forgotten)
        if len(gone := self.events.cap(most)):
            open_ = (numbers(gone, DUE) > progress.waits.passed) & (numbers(gone, WANTED) == 1)
            key = distinct(keys(gone, KEY)[open_])
            lost = int(
                (np.isnan(self.events.values(key, UNTIL)) & np.isnan(self.labels.values(key, UNTIL))).sum()
            )
            self._counts.update(waiting=-lost, unlabelled=lost)
        labels = self.labels.cap(most)
        # An event that has lost its labels would count a second time, so it is closed to all changes.
        if len(labels) and len(orphans := self.events.newest(distinct(keys(labels, KEY)))):
            self.events.add(with_columns(orphans, {UNTIL: np.full(len(orphans), -np.inf)}))
        return bool(len(gone) or len(labels))

    def _records(self, versions: Frame) -> Frame:
        if not len(versions):
            return self.events.empty
        born, sampling = numbers(versions, BORN), self._truth.sampling
        start = born if sampling == "audit" else numbers(versions, TIME)
        due = {"outcome": start + self._truth.within, "audit": born + self._truth.within}
        times = {DUE: due.get(sampling, born + self._within), CLOSES: start + self._within}
        entered = np.maximum(times[DUE], born) if sampling == "outcome" else born
        times |= {UNTIL: born + self._keep, ENTERED: entered}
        return stacked([with_columns(versions, times)], self.events.schema)

    def _continued(self, old: Frame, new: Frame, first: Mask) -> Frame:
        """Later versions keep the deadlines and the chance of the first, and go if that was not kept."""
        both = stacked([old, new], old.schema)
        order, starts = grouped(keys(both, KEY))
        root = np.empty(len(both), np.int64)
        root[order] = order[run_first(starts)]
        root = root[len(old) :]
        rooted = np.concatenate([np.ones(len(old), bool), first])[root]
        return where(with_columns(new, {name: both[name].take(root) for name in self._fixed}), rooted)

    def _step(self, events: Facts, labels: Frame, progress: Progress) -> Frame:
        old = self.labels.every(distinct(keys(events.frame, KEY)[: events.old]))
        both = Facts(stacked([old, labels], old.schema), len(old))
        reached = _reached(events, DUE, progress.waits), _reached(events, ENTERED, progress.answers)
        history = EventTimelines(self._truth, events, both, *reached, self._counts)
        self.labels.add(history.admit(self._within))
        return history.rows()


def _reached(events: Facts, column: str, front: Watermark) -> Reached:
    """Each event's first row here stands for it. A new one may be reached as it arrives."""
    key = keys(events.frame, KEY)
    time = numbers(events.frame, column) if front.level > -np.inf else np.full(len(key), np.inf)
    before = (time <= front.passed) & (np.arange(len(key)) < events.old)
    rows = np.flatnonzero((time <= front.level) & ~before)
    if len(rows):
        rows = rows[pc.index_in(pa.array(key[rows]), pa.array(key)).to_numpy() == rows]
    arrival, known = front.reaches(time[rows])
    if column == DUE:
        arrival, known = np.maximum(arrival, time[rows]), np.maximum(known, time[rows])
    return Reached(key[rows], np.maximum(arrival, numbers(events.frame, ARRIVAL)[rows]), known, before)
