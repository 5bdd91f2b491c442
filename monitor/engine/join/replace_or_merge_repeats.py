"""Treats the rows of one id as versions of one event, under `on_repeat: replace` and `merge`."""

import math
from collections.abc import Callable

import numpy as np

from monitor.engine.join.columns import (
    ARRIVAL,
    DUE,
    FIRST_SEEN,
    IS_FIRST,
    KEPT_AT,
    KEY,
    cells,
    equality_codes,
    event_columns,
    event_keys,
    join_schema,
    keys,
    last_of_each,
    stacked,
)
from monitor.engine.join.kept.pointers_to_kept_events import PointerLog
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.log.append_log import AppendLog
from monitor.model.feeds_and_deliveries import sorted_by
from rules.core.frame import (
    ENTERED,
    ID,
    KNOWN,
    SIGN,
    STEP,
    TIME,
    Frame,
    Ints,
    Mask,
    numbers,
    present,
    where,
    with_columns,
)
from rules.core.hashing import Keys
from rules.core.sorted_runs import (
    distinct,
    group_order,
    last_marked,
    previous,
    run_ends,
    run_first,
    run_starts,
    running_max,
)
from rules.spec.source_schema import Schema, label_time


class RepeatedEvents:
    """Keeps each event's latest version. A version counts from its DUE, and retracts the one before it."""

    def __init__(self, source: Schema, kept: KeptEvents) -> None:
        self._merge, self._timed, self._kept = source.on_repeat == "merge", source.timed, kept
        self._merge_wait = source.complete_within or 0.0
        self._label_times = [label_time(feed) for feed in source.truths or [""]]
        self._content = [*source.all_fields, *self._label_times, *([STEP] if source.step else [])]
        own = (*event_columns(source), *self._label_times, KEY, ARRIVAL, FIRST_SEEN, IS_FIRST, DUE)
        self._schema = join_schema(source.all_fields, *own)
        self.counted = PointerLog(join_schema(source.all_fields, *own, KEPT_AT), kept)
        """The versions that have been output. The caller of `take` adds them, with their KEPT_AT."""
        self._incomplete = AppendLog(self._schema, KEY)  # merged parts whose DUE has not come
        self._still_waiting = AppendLog(self._schema, KEY)  # see `cap`
        self.components = {
            "versions_waiting": self._still_waiting,
            "versions": self.counted,
            "versions_incomplete": self._incomplete,
        }

    def last_due(self) -> float:
        segments = *self.counted.segments, *self._incomplete.segments
        return max((segment.value_range(DUE)[1] for segment in segments), default=-math.inf)

    def forget(self, now: float, remember: float) -> None:
        for log in (self.counted, self._still_waiting):
            log.forget(FIRST_SEEN, now - max(remember, self._merge_wait))
        self._incomplete.forget(DUE, math.nextafter(now, math.inf))

    def cap(self, most: int, max_rows: int, is_waiting: Callable[[Keys], Mask] | None) -> bool:
        """Keep the `most` newest versions, and those whose KEY `is_waiting`.

        Returns whether any rows were evicted.

        A waiting event's label may come in a later version, which is accepted only if the previous version is
        still stored. Evicting that version would lose only the slow labels, and so bias the sample.
        """
        if len(dropped := self.counted.cap(most)) and is_waiting:
            self._still_waiting.add(self._kept.with_kept(where(dropped, is_waiting(keys(dropped, KEY)))))
        return len(dropped) + len(self._still_waiting.cap(max_rows)) + len(self._incomplete.cap(max_rows)) > 0

    def take(self, frame: Frame | None, since: float, now: float) -> Frame | None:
        """Signed rows for new rows, and for stored ones whose `complete_within` ended after `since`."""
        logs = self.components.values()
        newly_due = np.concatenate([keys(log.between(DUE, since, now, only=KEY), KEY) for log in logs])
        if frame is None:
            if not len(newly_due):
                return None
            frame = self._incomplete.empty
        first_seen = numbers(frame, FIRST_SEEN)
        key, due = event_keys(keys(frame, ID), first_seen), first_seen + self._merge_wait
        frame = with_columns(frame, {KEY: key, DUE: due})
        repeats = keys(frame, KEY)[numbers(frame, IS_FIRST) == 0]
        wanted = distinct(np.concatenate([repeats, newly_due]))
        stored = stacked((log.newest(wanted) for log in logs if len(log) and len(wanted)), self._schema)
        earlier = last_of_each(sorted_by(stored, ARRIVAL), KEY)
        both = stacked([earlier, frame], self._schema)
        order, starts = group_order(keys(both, KEY))
        # A repeat is dropped if the version that it would retract has been forgotten.
        accepted = ((order < len(earlier)) | (numbers(both, IS_FIRST)[order] == 1))[run_first(starts)]
        if self._timed and not self._merge:
            time = numbers(both, TIME)[order]
            accepted &= time == running_max(time, starts)
        order, starts = order[accepted], starts[accepted]
        rows = self._filled(both.take(order), starts)
        changed = self._changed(rows, starts)
        rows, order, starts = where(rows, changed), order[changed], starts[changed]
        last = np.flatnonzero(run_ends(starts) & (order >= len(earlier)) & (numbers(rows, DUE) > now))
        self._incomplete.add(rows.take(last[np.argsort(order[last])]))
        return self._signed(rows, order, starts, order < len(earlier), since, now)

    def _filled(self, rows: Frame, starts: Mask) -> Frame:
        """Give each version what it inherits from earlier ones: times and, in a merge, missing values."""
        if starts.all():
            return rows
        columns = {KNOWN: running_max(numbers(rows, KNOWN), starts)}
        if self._merge or not self._timed:
            columns[TIME] = numbers(rows, TIME)[run_first(starts)]
        if self._merge:
            for name in self._content:
                given = ~np.isnan(numbers(rows, name)) if name in self._label_times else present(rows, name)
                columns[name] = cells(rows, name, last_marked(given, starts))
        return with_columns(rows, columns)

    def _changed(self, rows: Frame, starts: Mask) -> Mask:
        """Mark the versions that differ from the one before them."""
        changed = starts.copy()
        if len(repeated := np.flatnonzero(~(starts & run_ends(starts)))):
            columns = rows.select([TIME, *self._content]).take(repeated).columns
            changed[repeated] |= run_starts(*map(equality_codes, columns))
        return changed

    def _signed(
        self, rows: Frame, order: Ints, starts: Mask, earlier: Mask, since: float, now: float
    ) -> Frame:
        """Emit two rows for each version that starts to count: the previous one's retraction, then itself.

        An event's first version has no retraction.
        """
        arrival, due = numbers(rows, ARRIVAL), numbers(rows, DUE)
        already_output = earlier & (due <= since)
        visible = due <= now
        if self._merge:
            visible &= already_output | run_ends(starts) | (np.roll(arrival, -1) > due)
            known = np.minimum(numbers(rows, TIME), numbers(rows, FIRST_SEEN)) + self._merge_wait
            arrival, known = np.maximum(arrival, due), np.maximum(numbers(rows, KNOWN), known)
        else:
            known = numbers(rows, KNOWN)
        before = previous(last_marked(visible, starts), starts, -1)
        new = np.flatnonzero(visible & ~already_output)
        new = new[np.lexsort((order[new], arrival[new]))]
        pairs = np.stack([before[new], new], axis=1).ravel()
        emitted = pairs >= 0
        caused_by, sign = new.repeat(2)[emitted], np.tile([-1.0, 1.0], len(new))[emitted]
        times = {KNOWN: known[caused_by], ARRIVAL: arrival[caused_by], ENTERED: due[caused_by]}
        marks = {SIGN: sign, IS_FIRST: 1.0 * (before[caused_by] < 0)}
        return with_columns(rows.take(pairs[emitted]), times | marks)
