"""Stores the events that wait for their label, and the labels that they have received."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.columns import (
    ARRIVAL,
    DUE,
    FIRST_SEEN,
    IS_FIRST,
    KEPT_AT,
    KEY,
    UNTIL,
    event_columns,
    is_in,
    join_schema,
    keys,
    stacked,
)
from monitor.engine.join.kept.pointers_to_kept_events import PointerLog
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.label_wait_watermark import Progress, Watermark
from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.timelines_to_rows import (
    CLOSES,
    EXPECTS_LABEL,
    LEASED,
    EventTimelines,
    OldAndNew,
    Reached,
)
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
from rules.core.hashing import Keys
from rules.core.sorted_runs import distinct, group_order, run_first
from rules.spec.source_schema import Schema


class WaitingEvents:
    """A label may take `within` seconds, and an event can change for `keep` seconds after its FIRST_SEEN."""

    def __init__(
        self,
        source: Schema,
        labels: pa.Schema,
        within: float,
        keep: float,
        counts: Counter[str],
        kept: KeptEvents,
    ) -> None:
        assert source.truth is not None
        self._truth, self._within, self._keep, self._counts = source.truth, within, keep, counts
        by_sampling = {"outcome": [ENTERED], "audit": [ENTERED, CHANCE, FLOOR, LEASED]}
        self._inherited = [DUE, CLOSES, *by_sampling.get(self._truth.sampling, [])]
        own = (*event_columns(source), KEY, ARRIVAL, UNTIL, EXPECTS_LABEL, KEPT_AT, *self._inherited)
        self.events = PointerLog(join_schema(source.event_fields, *own), kept)
        self.labels = AppendLog(labels, KEY)

    def take(self, versions: Frame, labels: Frame, progress: Progress) -> Frame | None:
        """Signed rows caused by new versions of events, by labels that have a KEY, and by the watermarks."""
        new, first = self._with_deadlines(versions), numbers(versions, IS_FIRST) == 1
        self._counts["waiting"] += int(numbers(new, EXPECTS_LABEL)[first].sum())
        changing = [keys(labels, KEY), keys(new, KEY)[~first]]
        for column, watermark in ((DUE, progress.waits), (ENTERED, progress.answers)):
            if watermark.level > -np.inf:
                reached = self.events.between(column, watermark.passed, watermark.level, only=KEY)
                changing.append(keys(reached, KEY))
                changing.append(keys(new, KEY)[numbers(new, column) <= watermark.level])
        if not len(affected := distinct(np.concatenate(changing))):
            self.events.add(new)
            return None
        old = self.events.newest(affected)
        old = where(old, numbers(old, UNTIL) >= progress.forgotten)
        if not first.all():
            new = self._with_inherited_columns(old, new, first)
        self.events.add(new)
        events = OldAndNew(stacked([old, where(new, is_in(keys(new, KEY), affected))], old.schema), len(old))
        return self._signed_rows(events, labels, progress)

    def lease(self, audits: Frame, progress: Progress, now: float) -> Frame | None:
        """Record the lease of these audits.

        From its first lease until it is answered, an audit counts as an event with an unusable label.
        """
        times = {LEASED: now + self._truth.lease, ARRIVAL: now, KNOWN: now}
        leased = with_columns(audits, {name: np.full(len(audits), time) for name, time in times.items()})
        self.events.add(leased)
        fresh = np.isnan(numbers(audits, LEASED))
        if not fresh.any():
            return None
        both = stacked([where(audits, fresh), where(leased, fresh)], audits.schema)
        return self._signed_rows(OldAndNew(both, int(fresh.sum())), self.labels.empty, progress)

    def unleased_answers(self, versions: Frame, labels: Frame) -> Floats:
        """`Watermark.steps` for those of these labels that answer an audit that nobody leased."""
        if not len(labels):
            return np.empty((0, 3))
        first = self._with_deadlines(where(versions, numbers(versions, IS_FIRST) == 1))
        audits = stacked([self.events.newest(distinct(keys(labels, KEY))), first], self.events.schema)
        audits = audits.select([DUE, LEASED, KNOWN]).take(pc.index_in(labels[KEY], audits[KEY]))
        arrival, known = numbers(labels, ARRIVAL), np.maximum(numbers(labels, KNOWN), numbers(audits, KNOWN))
        steps = np.stack([numbers(labels, FIRST_SEEN), arrival, known], axis=1)
        steps = steps[(arrival <= numbers(audits, DUE)) & np.isnan(numbers(audits, LEASED))]
        return steps[np.lexsort((steps[:, 2], steps[:, 1]))]

    def has_event(self, event_keys: Keys) -> Mask:
        return ~np.isnan(self.events.values(event_keys, UNTIL))

    def has_label(self, event_keys: Keys) -> Mask:
        return ~np.isnan(self.labels.values(event_keys, UNTIL))

    def unanswered(self, now: float) -> Frame:
        """The last versions of the events that still wait for a label."""
        not_due = self.events.between(DUE, now, np.inf, only=KEY)
        events = self.events.newest(distinct(keys(not_due, KEY)))
        events = where(events, numbers(events, UNTIL) > now)
        return where(events, _may_get_label(events, now) & ~self.has_label(keys(events, KEY)))

    def forget(self, before: float, waits_ended: float, most: int) -> bool:
        """Drop the rows whose UNTIL is earlier than `before`, then cap each log at `most` rows.

        Returns whether the cap dropped any.
        """
        for log in (self.events, self.labels):
            log.forget(UNTIL, before)
        if len(dropped := self.events.cap(most)):
            key = distinct(keys(dropped, KEY)[_may_get_label(dropped, waits_ended)])
            lost = int((~self.has_event(key) & ~self.has_label(key)).sum())
            self._counts.update(waiting=-lost, unlabelled=lost)
        labels = self.labels.cap(most)
        # An event that has lost its labels would count a second time, so it is closed to all changes.
        if len(labels) and len(orphans := self.events.newest(distinct(keys(labels, KEY)))):
            self.events.add(with_columns(orphans, {UNTIL: np.full(len(orphans), -np.inf)}))
        return bool(len(dropped) or len(labels))

    def _with_deadlines(self, versions: Frame) -> Frame:
        if not len(versions):
            return self.events.empty
        first_seen, sampling = numbers(versions, FIRST_SEEN), self._truth.sampling
        start = first_seen if sampling == "audit" else numbers(versions, TIME)
        due = {"outcome": start + self._truth.within, "audit": first_seen + self._truth.within}
        times = {DUE: due.get(sampling, first_seen + self._within), CLOSES: start + self._within}
        entered = np.maximum(times[DUE], first_seen) if sampling == "outcome" else first_seen
        times |= {UNTIL: first_seen + self._keep, ENTERED: entered}
        return stacked([with_columns(versions, times)], self.events.schema)

    def _with_inherited_columns(self, old: Frame, new: Frame, first: Mask) -> Frame:
        """Give later versions the first one's deadlines and chance. Drop them if the first was not kept."""
        both = stacked([old, new], old.schema)
        order, starts = group_order(keys(both, KEY))
        first_version = np.empty(len(both), np.int64)
        first_version[order] = order[run_first(starts)]
        first_version = first_version[len(old) :]
        has_first_version = np.concatenate([np.ones(len(old), bool), first])[first_version]
        inherited = {name: both[name].take(first_version) for name in self._inherited}
        return where(with_columns(new, inherited), has_first_version)

    def _signed_rows(self, events: OldAndNew, labels: Frame, progress: Progress) -> Frame:
        old = self.labels.every(distinct(keys(events.frame, KEY)[: events.old]))
        both = OldAndNew(stacked([old, labels], old.schema), len(old))
        reached = _reached(events, DUE, progress.waits), _reached(events, ENTERED, progress.answers)
        timelines = EventTimelines(self._truth, events, both, *reached, self._counts)
        self.labels.add(timelines.admit(self._within, progress.closed))
        return timelines.rows()


def _may_get_label(events: Frame, after: float) -> Mask:
    found: Mask = (numbers(events, DUE) > after) & (numbers(events, EXPECTS_LABEL) == 1)
    return found


def _reached(events: OldAndNew, column: str, watermark: Watermark) -> Reached:
    """Find the events that a watermark over `column` reaches, each by its first row here.

    A new event may be reached as soon as it arrives.
    """
    key = keys(events.frame, KEY)
    if watermark.level == -np.inf:
        return Reached(np.zeros(0, np.int64), np.zeros(0), np.zeros(0), np.zeros(len(key), bool))
    time = numbers(events.frame, column)
    before = (time <= watermark.passed) & (np.arange(len(key)) < events.old)
    rows = np.flatnonzero((time <= watermark.level) & ~before)
    if len(new := rows[rows >= events.old]):  # An event has at most one old row.
        is_first = pc.index_in(pa.array(key[new]), pa.array(key)).to_numpy() == new
        rows = np.append(rows[rows < events.old], new[is_first])
    arrival, known = watermark.reaches(time[rows])
    if column == DUE:
        arrival, known = np.maximum(arrival, time[rows]), np.maximum(known, time[rows])
    return Reached(rows, np.maximum(arrival, numbers(events.frame, ARRIVAL)[rows]), known, before)
