"""Writes the join's output to segments, and drops the segments that exceed the limits on age or size.

The daemon stores each event only once, here. Waiting events, latest versions and labelled rows refer to it by
its position, KEPT_AT. Waiting events and latest versions also store the values that may not be kept here.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.columns import ARRIVAL, KEPT_AT, conform, event_columns
from monitor.engine.join.kept.erase_unkept_fields import Erasure
from monitor.engine.join.kept.fields import Completeness, KeptFields, labelled_name
from monitor.engine.join.kept.reader import KeptReader, standing, with_event_columns
from monitor.engine.join.kept.spared_offenders import SparedOffenders
from monitor.engine.join.log.segment import Segment, Storage
from monitor.engine.join.log.segment_list import SegmentList
from rules.core.frame import (
    CHANCE,
    FLOOR,
    ID,
    KNOWN,
    REF,
    SIGN,
    STEP,
    TIME,
    Frame,
    numbers,
    where,
    with_columns,
)
from rules.core.quantities import HOUR
from rules.model.statuses_and_incidents import json_time
from rules.state import Parts, dump_all, load_all, pack_json, unpack_json
from rules.state.errors import reading

MAX_BYTES = 2**30


class OpenIncidents(Protocol):
    """Identifies the offending events of open incidents.

    These events are saved when their segment is dropped for lack of room.
    """

    def keys(self) -> Collection[str]: ...

    def wanted(self, feed: str | None) -> bool:
        """Whether any open incident is based on the labelled rows of this `Schema.feed`.

        With None, whether any is based on events.
        """

    def offenders(self, frame: Frame, feed: str | None) -> Mapping[str, Frame]:
        """Each incident's offenders among these rows, by its key."""


class _KeptLog(SegmentList):
    def __init__(self, schema: pa.Schema, duration: float) -> None:
        super().__init__(schema, Storage())
        self.duration = duration

    def close_if_old(self, now: float) -> None:
        """Close the open segments once their oldest row is older than an hour or a 16th of `duration`.

        Segments are dropped whole, so one that spanned a long time would keep its first rows for too long.
        """
        oldest = min((one.value_range(ARRIVAL)[0] for one in self.in_memory if not one.closed), default=now)
        if now - oldest > min(self.duration / 16, HOUR):
            self.close()

    def load(self, parts: dict[str, bytes], optional: Collection[str] = ()) -> None:
        super().load(parts, (ID, REF, STEP, CHANCE, FLOOR))


class KeptEvents:
    """A source's kept events and labelled rows.

    In the daemon they expire by their arrival time. A replay saves nothing to the store, so it drops rows
    only to stay within `max_bytes`.
    """

    def __init__(self, fields: KeptFields, live: bool) -> None:
        self.fields, self._live, source = fields, live, fields.source
        self.max_bytes = MAX_BYTES
        """The size limit. Events that wait for a label or can still change do not count towards it."""
        own = (*(name for name in event_columns(source) if source.id or name not in (ID, REF)), SIGN, ARRIVAL)
        with_wait = fields.duration and fields.duration + source.longest_wait
        self._events = _KeptLog(fields.schema(source.event_fields, *own), with_wait)
        self._labelled: dict[str, _KeptLog] = {}
        for feed, read in fields.by_feed.items():
            chances = (CHANCE, FLOOR) if read.truth and read.truth.weighted else ()
            schema = fields.schema(read.all_fields, *own, *chances, KEPT_AT)
            self._labelled[feed] = _KeptLog(schema, fields.duration)
        self._logs = {"events": self._events}
        self._logs |= {labelled_name(feed): log for feed, log in self._labelled.items()}
        # Without truth, the latest versions must not hold on to events for longer than `keep_events`.
        outlasts_versions = source.on_repeat != "ignore" and fields.duration >= source.remember_ids
        self._shared = live and (bool(self._labelled) or outlasts_versions)
        self._deleted: Parts = {}
        self._spared, self._erasure = SparedOffenders(), Erasure(fields, self._logs)
        self._since = dict.fromkeys(fields.settings, -math.inf)
        self._long_until = dict.fromkeys(fields.settings, -math.inf)
        self._saved = b""

    def attach(self, storage: Storage) -> None:
        for name, log in self._logs.items():
            log.storage = storage.under(name)

    @property
    def shared_logs(self) -> list[SegmentList]:
        """The log that waiting events and the latest versions refer to, if they do."""
        return [self._events] if self._shared else []

    def size_besides(self, referring: Iterable[Segment]) -> int:
        """The bytes that `max_bytes` limits: all but the events that these segments refer to."""
        return sum(one.size for segments in self._unreferenced(referring).values() for one in segments)

    def cache_files(self) -> list[str]:
        return [segment.file for segment in self._events.sealed]

    def reader(self) -> KeptReader:
        copies = self._events.copy(), {feed: log.copy() for feed, log in self._labelled.items()}
        return KeptReader(self.fields, *copies, self._completeness(), dict(self._spared.by_incident))

    @property
    def size(self) -> int:
        return sum(segment.size for log in self._logs.values() for segment in log)

    def summary(self) -> dict[str, Any]:
        """How many events are kept, in how many bytes, and from which time on."""
        earliest = min((segment.value_range(TIME)[0] for segment in self._events), default=math.inf)
        since = max(earliest, self._since.get("@events", math.inf))
        return {
            "events": sum(map(len, self._events)),
            "bytes": self.size,
            "since": json_time(since if math.isfinite(since) else None),
        }

    def add_events(self, frame: Frame, now: float) -> Frame:
        """Keep these rows. Returns them with their KEPT_AT, if other logs may refer to them."""
        if not self.fields.duration or not len(frame):
            return frame
        start = self._events.end
        self._add(self._events, frame, now)
        if not self._shared:
            return frame
        return with_columns(frame, {KEPT_AT: np.arange(len(frame), dtype=float) + start})

    def add_labelled(self, feed: str, frame: Frame, now: float) -> None:
        if self.fields.duration and len(frame):
            shared = ~np.isnan(numbers(frame, KEPT_AT))
            names = [*self.fields.source.event_fields, ID, REF] if shared.any() else []
            own = {name: _blanked(frame[name], shared, None) for name in names}
            self._add(self._labelled[feed], with_columns(frame, own), now)

    def without_kept(self, frame: Frame) -> Frame:
        """Blank the cells that `with_kept` can fill in again."""
        if not len(frame) or KEPT_AT not in frame.column_names:
            return frame
        if not (shared := ~np.isnan(numbers(frame, KEPT_AT))).any():
            return frame
        names = [*self.fields.source.event_fields, ID, REF, TIME, KNOWN]
        own = {name: _blanked(frame[name], shared, self.fields.withheld(frame, name)) for name in names}
        return with_columns(frame, own)

    def with_kept(self, frame: Frame) -> Frame:
        return with_event_columns(frame, self._events) if len(frame) else frame

    def trim(self, now: float, referring: Iterable[Segment], incidents: OpenIncidents) -> None:
        """Drop the segments that exceed the limits on age or size.

        Segments that the `referring` segments point to are never dropped.
        """
        if not self._live and self.size <= self.max_bytes:
            return
        if self._live:
            for log in self._logs.values():
                log.close_if_old(now)
        if self._spared.by_incident:
            self._spared.forget(incidents.keys(), now - self._events.duration if self._live else -math.inf)
        free = self._unreferenced(referring)
        for log, segments in free.items() if self._live else ():
            old = [one for one in segments if one.value_range(ARRIVAL)[1] <= now - log.duration]
            self._drop(log, old)
            gone = set(old)
            free[log] = [one for one in segments if one not in gone]
        sizes = {log: sum(segment.size for segment in segments) for log, segments in free.items()}
        while sum(sizes.values()) > max(self.max_bytes, 0):
            # Drop from the largest log first, to protect labels, which may be few and costly.
            log = max(sizes, key=sizes.__getitem__)
            oldest = free[log].pop(0)
            self._spare(log, oldest, incidents)
            self._drop(log, [oldest])
            sizes[log] -= oldest.size
        if self._erasure.state:
            self._erasure.free = {one for segments in free.values() for one in segments}

    def begin(self, at: float) -> None:
        """Record `at` as the start of each field or feed that was not kept before. Call it after `load`."""
        self._since = {name: at if since == math.inf else since for name, since in self._since.items()}

    def dump(self) -> Parts:
        parts, self._deleted = self._deleted | self._erasure.step(), {}
        parts |= dump_all(**self._logs, spared=self._spared, erasure=self._erasure.state)
        ends = {name: log.end for name, log in self._logs.items()}
        kept = self._completeness()
        if (state := pack_json(ends=ends, kept=kept)) != self._saved and (self._saved or kept):
            parts["state"] = self._saved = state
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        self._saved = parts.get("state", b"")
        labelled = (name for name in parts if name.startswith("labelled"))
        self._deleted = dict.fromkeys(name for name in labelled if name.split("/")[0] not in self._logs)
        current = {name: parts[name] for name in parts.keys() - {"state", *self._deleted}}
        load_all(current, **self._logs, spared=self._spared, erasure=self._erasure.state)
        self._since = dict.fromkeys(self.fields.settings, math.inf)
        if not self._saved:
            return
        with reading("state"):
            state = unpack_json(self._saved, "ends", "kept")
            for name, log in self._logs.items():
                log.end = state["ends"].get(name, 0)
            saved = state["kept"]
            for name, found in saved.items():
                if self.fields.continues(name, found["setting"]):
                    self._since[name], self._long_until[name] = found["since"], found["until"]
            if any(self.fields.settings.get(name) != saved[name]["setting"] for name in saved):
                self._spared.clear()  # They may hold what is no longer to be kept.
            if any(name not in self.fields.settings for name in saved if not name.startswith("@")):
                self._erasure.begin()

    def _unreferenced(self, referring: Iterable[Segment]) -> dict[_KeptLog, list[Segment]]:
        events = {self._events: _not_referred_to(list(self._events), referring)}
        return events | {log: [*log] for log in self._labelled.values()}

    def _completeness(self) -> dict[str, Completeness]:
        return {
            name: Completeness(setting=setting, since=self._since[name], until=self._long_until[name])
            for name, setting in self.fields.settings.items()
        }

    def _add(self, log: _KeptLog, frame: Frame, now: float) -> None:
        if self._live:
            log.close_if_old(now)
        arrival = np.full(len(frame), now) if self._live else frame[KNOWN]
        frame = frame.select([name for name in frame.column_names if name in log.schema.names])
        for name in self._long_until.keys() & set(frame.column_names) - self.fields.hashed:
            if (long := self.fields.too_long(frame, name)) is not None:
                last = pc.max(frame[TIME].filter(long)).as_py() or -math.inf
                self._long_until[name] = max(self._long_until[name], min(last, now))
        log.add(with_columns(self.fields.stored(frame), {ARRIVAL: arrival}))
        if not self._live:
            log.spill()

    def _drop(self, log: _KeptLog, segments: list[Segment]) -> None:
        if not segments:
            return
        # Cap event times at the arrival time. Otherwise dropping one event with a future time would mark all
        # events up to that time as not kept.
        newest = max(min(one.value_range(TIME)[1], one.value_range(ARRIVAL)[1]) for one in segments)
        names = [
            f"@{name}"
            for name, other in self._logs.items()
            if other is log
            or (log is self._events and len(_not_referred_to(segments, other)) < len(segments))
        ]
        self._since |= {name: max(self._since[name], newest) for name in names if name in self._since}
        log.remove(segments)

    def _spare(self, log: _KeptLog, segment: Segment, incidents: OpenIncidents) -> None:
        """Set aside the offenders that would be lost with this segment."""
        reader = self.reader()
        for feed, other in [(None, self._events), *self._labelled.items()]:
            if not incidents.wanted(feed):
                continue
            if other is log:
                lost = [conform(segment.frame(), log.schema)]
            else:
                lost = _referring_rows(other, segment) if log is self._events else []
            if lost:
                offenders = incidents.offenders(standing(reader.completed(pa.concat_tables(lost))), feed)
                self._spared.add(offenders, segment.value_range(ARRIVAL)[1])


def _referring_rows(labelled: _KeptLog, events: Segment) -> list[Frame]:
    return [
        where(frame, (numbers(frame, KEPT_AT) >= events.start) & (numbers(frame, KEPT_AT) < events.end))
        for one in labelled
        if one.may_have(KEPT_AT, events.start - 1, events.end - 1)
        for frame in [conform(one.frame(), labelled.schema)]
    ]


def _blanked(column: pa.ChunkedArray, rows: Any, left: Any) -> Any:
    """The column with `left` in the marked rows, or null if that is None."""
    left = pa.nulls(len(column), column.type) if left is None else left
    return left if rows.all() else pc.if_else(rows, left, column)


def _not_referred_to(segments: list[Segment], referring: Iterable[Segment]) -> list[Segment]:
    """Those of these segments of events that lie outside the range of KEPT_AT of every referring segment."""
    ranges = np.array(sorted([(-math.inf, -math.inf), *(one.value_range(KEPT_AT) for one in referring)]))
    reach = np.maximum.accumulate(ranges[:, 1])
    highest = reach[np.searchsorted(ranges[:, 0], [segment.end for segment in segments]) - 1]
    return [segment for segment, high in zip(segments, highest.tolist(), strict=True) if high < segment.start]
