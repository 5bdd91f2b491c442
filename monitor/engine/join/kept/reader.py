"""Reads kept events, with their labels, as the frames that the join once passed to the constraints."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.columns import ARRIVAL, KEPT_AT, conform, keys, stacked
from monitor.engine.join.kept.fields import Completeness, KeptFields, labelled_name
from monitor.engine.join.log.segment import Segment
from monitor.engine.join.log.segment_list import SegmentList
from rules.core.frame import ID, SIGN, TIME, Frame, numbers, where, with_columns
from rules.core.sorted_runs import group_order, run_ends
from rules.model.constraint import Constraint


@dataclass(frozen=True)
class KeptReader:
    """A snapshot of a source's kept rows: the events, or with `labelled=True` those of one feed of truth.

    A range is of the events' TIME, from `start` to just before `stop`. `fields` chooses among the declared
    fields, and the internal columns always come along.
    """

    fields: KeptFields
    events: SegmentList
    labelled: Mapping[str, SegmentList]
    completeness: Mapping[str, Completeness]
    """For `@events`, `@labelled` and each field that is kept."""
    offenders: Mapping[str, Frame]
    feed: str = ""
    """The `Schema.feed` that `labelled` reads."""

    def of(self, rule: Constraint) -> "KeptReader":
        """The same snapshot, with the labelled rows that this constraint counts."""
        return replace(self, feed=rule.narrowed(self.fields.source).feed)

    def read(
        self,
        start: float = -math.inf,
        stop: float = math.inf,
        *,
        labelled: bool = False,
        fields: Collection[str] | None = None,
    ) -> Frame:
        """One row for each event, as last corrected, in the order of arrival."""
        schema = self._schema(labelled, fields)
        frames = [_within(segment, schema, start, stop) for segment in self._segments(labelled, start, stop)]
        return standing(self.completed(stacked(frames, schema)))

    def batches(
        self,
        start: float = -math.inf,
        stop: float = math.inf,
        *,
        labelled: bool = False,
        fields: Collection[str] | None = None,
    ) -> Iterator[Frame]:
        """Signed rows, a segment at a time. The row that a negative one retracts may no longer be kept."""
        schema = self._schema(labelled, fields)
        for segment in self._segments(labelled, start, stop):
            if len(frame := self.completed(_within(segment, schema, start, stop))):
                yield frame

    def end(self, labelled: bool = False) -> int:
        """The position after the last row."""
        return self._log(labelled).end

    def count(self, start: float = -math.inf, stop: float = math.inf, labelled: bool = False) -> int:
        """An upper bound on the number of rows that `read` returns, computed without reading them."""
        return sum(map(len, self._segments(labelled, start, stop)))

    def cuts(self, start: float, stop: float, labelled: bool, rows: int) -> list[float]:
        """Times that split a range into parts of about this many rows."""
        ends = sorted((one.value_range(TIME)[1], len(one)) for one in self._segments(labelled, start, stop))
        parts = np.cumsum([count for _, count in ends], dtype=np.int64) // rows
        times = {ends[last][0] for last in np.flatnonzero(np.diff(parts, prepend=0))}
        return sorted(time for time in times if start < time < stop)

    def since(self, labelled: bool = False, fields: Collection[str] = ()) -> float:
        """The TIME after which all events are kept with these fields, or infinity if they are not kept."""
        names = (f"@{labelled_name(self.feed)}" if labelled else "@events", *fields)
        known = self.completeness
        return max(known[name]["since"] if name in known else math.inf for name in names)

    def incomplete_fields(self, start: float) -> set[str]:
        """The fields whose values cannot all be read back from the kept events of this time and later."""
        first, known = max(start, self.since()), self.completeness
        whole = {name for name, kept in known.items() if kept["since"] <= first and kept["until"] < start}
        return self.fields.source.all_fields.keys() - (whole - self.fields.hashed)

    def last_arrival(self, labelled: bool = False) -> float:
        return max((segment.value_range(ARRIVAL)[1] for segment in self._log(labelled)), default=-math.inf)

    def spared(self, incident: str) -> Frame | None:
        """The offenders of the open incident with this key that the limit on size would have dropped."""
        frame = self.offenders.get(incident)
        return None if frame is None else frame.drop_columns([ARRIVAL])

    def completed(self, frame: Frame) -> Frame:
        """Stored rows as they are shown. Labelled rows whose event is no longer kept are left out."""
        if KEPT_AT in frame.column_names:
            at = numbers(frame, KEPT_AT)
            frame = where(frame, np.isnan(at) | self.events.has(np.nan_to_num(at).astype(np.int64)))
            frame = with_event_columns(frame, self.events).drop_columns([KEPT_AT])
        signs = {SIGN: frame[SIGN].fill_null(1.0)}
        return with_columns(self.fields.shown(frame), signs).drop_columns([ARRIVAL])

    def _log(self, labelled: bool) -> SegmentList:
        return self.labelled[self.feed] if labelled else self.events

    def _segments(self, labelled: bool, start: float, stop: float) -> list[Segment]:
        low, log = math.nextafter(start, -math.inf), self._log(labelled) if self.fields.duration else ()
        return [segment for segment in log if segment.may_have(TIME, low, stop)]

    def _schema(self, labelled: bool, fields: Collection[str] | None) -> pa.Schema:
        schema = self._log(labelled).schema
        if fields is None:
            return schema
        return pa.schema(one for one in schema if one.name.partition("@")[0] in ("", *fields))


def with_event_columns(frame: Frame, events: SegmentList) -> Frame:
    """Fill in the null cells of rows that have a KEPT_AT from the kept event at that position."""
    at = numbers(frame, KEPT_AT)
    if not (shared := ~np.isnan(at)).any():
        return frame
    stored = set(events.schema.names) - {SIGN}
    if not (names := [name for name in frame.column_names if name in stored and frame[name].null_count]):
        return frame
    wanted = [TIME, *(name for name in names if name != TIME)]
    if shared.all() and (at[1:] > at[:-1]).all():
        found = events.rows(at.astype(np.int64), wanted)
    else:
        positions, index = np.unique(at[shared].astype(np.int64), return_inverse=True)
        row = np.zeros(len(frame), np.int64)
        row[shared] = index
        found = events.rows(positions, wanted).take(pa.array(row, mask=~shared))
    partly = [name for name in names if frame[name].null_count < len(frame)]
    filled = {
        name: pc.coalesce(frame[name], found[name]) if name in partly else found[name] for name in names
    }
    return with_columns(frame, filled)


def standing(frame: Frame) -> Frame:
    """The signed rows that add an event and are not retracted by its next row."""
    if (retracts := numbers(frame, SIGN) < 0).any():
        stands = ~retracts
        if ID in frame.column_names:
            order, starts = group_order(keys(with_columns(frame, {ID: frame[ID].fill_null(0)}), ID))
            stands[order[np.roll(retracts[order], -1) & ~run_ends(starts)]] = False
        frame = where(frame, stands)
    return frame.drop_columns([SIGN])


def _within(segment: Segment, schema: pa.Schema, start: float, stop: float) -> Frame:
    frame = conform(segment.uncached(schema.names), schema)
    times = numbers(frame, TIME)
    return where(frame, (times >= start) & (times < stop))
