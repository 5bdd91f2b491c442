"""`on_repeat: replace` and `merge`: the rows of one id as versions of one event."""

import numpy as np

from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.columns import (
    ARRIVAL,
    BORN,
    DUE,
    FIRST,
    KEY,
    cells,
    codes,
    distinct,
    event_columns,
    event_keys,
    grouped,
    keys,
    latest,
    layout,
    stacked,
)
from rules.core.frame import (
    ENTERED,
    ID,
    KNOWN,
    LABEL_TIME,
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
from rules.core.sorted_runs import run_ends, run_first, run_starts, running_max
from rules.deterministic.runs import previous
from rules.spec.schema import Schema


class RepeatedEvents:
    """Keeps each event's last version. A version counts from its DUE, and takes the one before it back."""

    def __init__(self, source: Schema) -> None:
        self._merge, self._timed = source.on_repeat == "merge", source.timed
        self._hold = source.complete_within or 0.0
        self._content = [*source.all_fields, LABEL_TIME, *([STEP] if source.step else [])]
        own = (*event_columns(source), LABEL_TIME, KEY, ARRIVAL, BORN, FIRST, DUE)
        self.log = AppendLog(layout(source.all_fields, *own), KEY)

    def take(self, frame: Frame | None, since: float, now: float) -> Frame | None:
        """Signed rows, for new rows and for those whose hold ended after `since`."""
        ripe = self.log.between(DUE, since, now)
        if frame is None:
            if not len(ripe):
                return None
            frame = self.log.empty
        born = numbers(frame, BORN)
        frame = with_columns(frame, {KEY: event_keys(keys(frame, ID), born), DUE: born + self._hold})
        repeats = keys(frame, KEY)[numbers(frame, FIRST) == 0]
        kept = self.log.newest(distinct(np.concatenate([repeats, keys(ripe, KEY)])))
        both = stacked([kept, frame], self.log.schema)
        order, starts = grouped(keys(both, KEY))
        # Without the version that it would take back, a repeat can only be dropped.
        rooted = ((order < len(kept)) | (numbers(both, FIRST)[order] == 1))[run_first(starts)]
        if self._timed and not self._merge:
            time = numbers(both, TIME)[order]
            rooted &= time == running_max(time, starts)
        order, starts = order[rooted], starts[rooted]
        rows = self._filled(both.take(order), starts)
        changed = self._changed(rows, starts)
        rows, order, starts = where(rows, changed), order[changed], starts[changed]
        last = np.flatnonzero(run_ends(starts) & (order >= len(kept)))
        self.log.add(rows.take(last[np.argsort(order[last])]))
        return self._signed(rows, order, starts, order < len(kept), since, now)

    def _filled(self, rows: Frame, starts: Mask) -> Frame:
        if starts.all():
            return rows
        columns = {KNOWN: running_max(numbers(rows, KNOWN), starts)}
        if self._merge or not self._timed:
            columns[TIME] = numbers(rows, TIME)[run_first(starts)]
        if self._merge:
            for name in self._content:
                given = ~np.isnan(numbers(rows, name)) if name == LABEL_TIME else present(rows, name)
                columns[name] = cells(rows, name, latest(given, starts))
        return with_columns(rows, columns)

    def _changed(self, rows: Frame, starts: Mask) -> Mask:
        changed = starts.copy()
        if len(repeated := np.flatnonzero(~(starts & run_ends(starts)))):
            columns = rows.select([TIME, *self._content]).take(repeated).columns
            changed[repeated] |= run_starts(*map(codes, columns))
        return changed

    def _signed(self, rows: Frame, order: Ints, starts: Mask, kept: Mask, since: float, now: float) -> Frame:
        arrival, due = numbers(rows, ARRIVAL), numbers(rows, DUE)
        counted = kept & (due <= since)
        shown = due <= now
        if self._merge:
            shown &= counted | run_ends(starts) | (np.roll(arrival, -1) > due)
            known = np.minimum(numbers(rows, TIME), numbers(rows, BORN)) + self._hold
            arrival, known = np.maximum(arrival, due), np.maximum(numbers(rows, KNOWN), known)
        else:
            known = numbers(rows, KNOWN)
        before = previous(latest(shown, starts), starts, -1)
        new = np.flatnonzero(shown & ~counted)
        new = new[np.lexsort((order[new], arrival[new]))]
        pairs = np.stack([before[new], new], axis=1).ravel()
        real = pairs >= 0
        cause, sign = new.repeat(2)[real], np.tile([-1.0, 1.0], len(new))[real]
        times = {KNOWN: known[cause], ARRIVAL: arrival[cause], ENTERED: due[cause]}
        return with_columns(rows.take(pairs[real]), times | {SIGN: sign, FIRST: 1.0 * (before[cause] < 0)})
