"""Turns one source's deliveries into signed rows, in the daemon and in a replay alike."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from connectors.source import Source
from monitor.engine.join.all_label_joins import NAMED, FeedJoins
from monitor.engine.join.audit_join import AnswerCounts, AuditJoin
from monitor.engine.join.columns import ARRIVAL, FIRST_SEEN, IS_FIRST, event_columns
from monitor.engine.join.kept.fields import KeptFields
from monitor.engine.join.kept.writer import KeptEvents, OpenIncidents
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.log.disk_capacity import IDS_IN_MEMORY, SHARE, ids_that_fit
from monitor.engine.join.log.segment import Segment, Storage
from monitor.engine.join.replace_or_merge_repeats import RepeatedEvents
from monitor.engine.join.reused_id_detection import StuckIds
from monitor.model.feeds_and_deliveries import Delivery, Joined, in_order, sorted_by, truth_of
from monitor.presentation import pipeline_health_messages as messages
from rules.core.frame import ENTERED, KNOWN, SIGN, Frame, numbers, where, with_columns
from rules.core.hashing import Keys
from rules.core.quantities import DAY, LONGEST
from rules.model.constraint import Constraint
from rules.model.health_alert_causes import HealthCause
from rules.state import UNUSED, Parts, dump_all, load_all, pack_json, unpack_json

SPARE_IDS = 100_000
"""On a source with labels, the newest ids, up to this many, are remembered even after they expire.

A very late label is then not mistaken for one that arrived before its event.
"""
ROWS_PER_EVENT = 10
"""The logs of event versions and of labels may hold this many times `max_ids` rows.

The limit is generous because dropping any of these rows would bias the sample.
"""
_OPTIONAL_PARTS = {
    *("seen", "seen_waiting", "versions", "versions_waiting", "versions_incomplete"),
    *("random", "outcome", "weighted", "audit"),
}
"""The groups of parts that an edit of the source can make unnecessary."""


class Joiner:
    """Drops repeats, applies later versions of events, and joins labels.

    Ids, waits and leases age by a row's arrival: the daemon's clock if `live`, or else the row's KNOWN.
    The source's `constraints` decide what is kept of its events.
    """

    def __init__(
        self,
        source: Source,
        live: bool,
        constraints: Iterable[Constraint] = (),
        storage: Storage | None = None,
    ) -> None:
        self._source, self._live, self._timed = source, live, live or source.timed
        self._storage = storage or Storage()
        self.kept = KeptEvents(KeptFields(source, constraints), live)
        self._known_ids = KnownIds(max(source.remember_ids, source.longest_wait) if self._timed else math.inf)
        self._repeated_events = RepeatedEvents(source, self.kept) if source.on_repeat != "ignore" else None
        self._joins = FeedJoins(self._known_ids, live, self.kept)
        self.clock = -math.inf
        """The time up to which input has been processed. No output row so far has a later ENTERED."""
        self._over_capacity_at = -math.inf
        self._duplicates = 0
        self.stuck_ids = StuckIds(source)
        # With truth, events are held until the labels of the same period arrive in the next call.
        self._held: Frame | None = None
        self._events: list[Frame] = []
        self._labelled: dict[str, list[Frame]] = defaultdict(list)
        self._saved = b""
        self._deleted: Parts = {}
        components: dict[str, Any] = {"kept": self.kept}
        if source.id:
            components |= {"seen": self._known_ids.log, "seen_waiting": self._known_ids.still_waiting}
        if self._repeated_events:
            components |= self._repeated_events.components
        self._components = components = components | self._joins.components()
        self._logs = {
            name: one for name, one in components.items() if isinstance(one, AppendLog | KeptEvents)
        }
        for name, log in self._logs.items():
            log.attach(self._storage.under(name))
        self._in_memory_limit = source.max_ids if "max_ids" in source.model_fields_set else IDS_IN_MEMORY
        self._max_ids = source.max_ids if live else self._in_memory_limit
        self._set_capacity(self._max_ids)

    @property
    def ids(self) -> int:
        """How many ids are remembered. `max_ids` limits this."""
        return len(self._known_ids.log)

    @property
    def behind(self) -> bool:
        """Whether more output is due than one call returns, so that `advance` should be called again."""
        return any(join.behind for join in self._joins)

    def fit(self, max_kept: int, spare_in_store: int | None) -> None:
        """Set the limits on kept events and on remembered ids from the free disk space.

        `max_kept` is the most bytes that kept events may take. `spare_in_store` is the free bytes for the
        store, or None if the store is on another machine.
        """
        self._storage.cache.recheck()
        self.kept.max_bytes = max_kept
        if spare_in_store is not None:
            room = self.kept.size_besides(self._referring_segments()) + spare_in_store
            self.kept.max_bytes = min(max_kept, int(SHARE * room))
        logs = [one.segments for one in self._logs.values() if isinstance(one, AppendLog)]
        fitting = ids_that_fit([*logs, *self.kept.shared_logs], self._storage.cache, spare_in_store)
        self._set_capacity(self._in_memory_limit if fitting is None else min(self._max_ids, fitting))
        self._storage.cache.free_reserve()

    def trim_kept(self, now: float, incidents: OpenIncidents) -> None:
        self.kept.trim(now, self._referring_segments(), incidents)

    def take(self, delivery: Delivery, *others: Delivery) -> Joined:
        """Join a delivery that is sorted by KNOWN. Its rows may only be returned by a later call.

        Pass the labels of all feeds of truth for one period in a single call, as `delivery` and `others`.
        """
        if not self._source.id:
            self.kept.add_events(delivery.frame, delivery.received)
            return Joined(delivery.frame)
        if delivery.feed != "events":
            labels = {truth_of(one.feed): self._with_arrival(one) for one in (delivery, *others)}
            self._step(labels, max(one.received for one in (delivery, *others)) if self._live else -math.inf)
        elif len(delivery.frame):
            frame = self._with_arrival(delivery)
            self._flush_held_events()
            self._held = self._with_first_seen(frame)
            if not self._joins:
                self._step()
        return self._take_output()

    def advance(self, now: float) -> Joined:
        """Return the rows that become due by `now`. A replay with no time calls it once, to get all."""
        if self._source.id:
            self._step(now=now if self._timed else 3 * LONGEST)
        return self._take_output()

    def lease(
        self, count: int, now: float, feed: str = "", slice: Mapping[str, str] | None = None
    ) -> list[dict[str, Any]]:
        """Up to `count` drawn events to label, each as its `id` and fields. Call it only after `advance`."""
        join = self._joins.by_feed.get(feed)
        return join.lease(count, now, slice or {}) if isinstance(join, AuditJoin) else []

    def outcomes(self, ids: Keys, now: float, feed: str = "") -> AnswerCounts:
        """What would happen to audit answers with these hashed ids, if they arrived now."""
        if isinstance(join := self._joins.by_feed.get(feed), AuditJoin):
            return join.preview_answers(ids, now)
        return AnswerCounts(not_drawn=len(ids))

    def ends(self) -> float:
        """When the last of the rows taken so far becomes known. A replay should continue until then."""
        self._flush_held_events()
        last_due = self._repeated_events.last_due() if self._repeated_events else -math.inf
        return max([last_due, *(join.last_arrival() for join in self._joins)])

    def counts(self) -> dict[str, Any]:
        """The counts of repeated rows, as `duplicates` or `merged`, and of each feed's labels."""
        self._flush_held_events()
        key = "merged" if self._source.on_repeat == "merge" else "duplicates"
        return {"duplicates": 0, key: self._duplicates} | self._joins.counts()

    def problems(self, now: float) -> dict[HealthCause, str]:
        """What is wrong now, as a message for each cause."""
        problems = {cause: text for join in self._joins for cause, text in join.problems(now).items()}
        if now - self._over_capacity_at <= DAY:
            sampling = any(join.counts().get("not_sampled") for join in self._joins)
            problems[HealthCause.MAX_IDS] = messages.too_many_ids(self.capacity, self._max_ids, sampling)
        if error := self._storage.cache.error:
            problems[HealthCause.CACHE] = messages.CACHE_UNWRITABLE.format(error=error)
        return problems

    def dump(self) -> Parts:
        """The parts that changed since the last call. Call it only after `advance`."""
        parts, self._deleted = self._deleted | dump_all(**self._components), {}
        if self._source.id:
            truths = self._joins.state()
            state = pack_json(
                now=self.clock, crowded_at=self._over_capacity_at, duplicates=self._duplicates, truths=truths
            )
            if state != self._saved:
                parts["state"] = self._saved = state
        if parts:
            self._clean_cache()
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the saved state.

        Parts that an edit of the source has made unnecessary, such as those of another `sampling`, are
        deleted by the next `dump`.
        """
        logs = {name: blob for name, blob in parts.items() if name != "state"}
        current = {name.partition("/")[0] for name in self._components}
        optional = _OPTIONAL_PARTS | {name.partition("/")[0] for name in logs if name.startswith(NAMED)}
        load_all(logs, **self._components, **dict.fromkeys(optional - current, UNUSED))
        prefixes = tuple(f"{name}/" for name in self._components)
        self._deleted = {name: None for name in logs if not name.startswith(prefixes)}
        if "state" in parts:
            self._saved = parts["state"]
            saved = unpack_json(self._saved, "now", "crowded_at", "duplicates", "truths")
            self.clock, self._over_capacity_at = saved["now"], saved["crowded_at"]
            self._duplicates = saved["duplicates"]
            self._joins.resume(saved["truths"])
        self._clean_cache()

    def _set_capacity(self, ids: int) -> None:
        self.capacity = ids
        """How many ids there is room for."""
        for join in self._joins:
            join.capacity = ids

    def _referring_segments(self) -> list[Segment]:
        versions = self._repeated_events.counted.segments if self._repeated_events else ()
        waiting = (segment for join in self._joins for segment in join.waiting.events.segments)
        return [*waiting, *versions]

    def _clean_cache(self) -> None:
        if (cache := self._storage.cache).names:
            cache.keep_only({name for log in self._logs.values() for name in log.cache_files()})

    def _with_arrival(self, delivery: Delivery) -> Frame:
        frame = delivery.frame
        if self._live:
            arrival = np.full(len(frame), max(delivery.received, self.clock))
        else:
            arrival = numbers(frame, KNOWN) if self._timed else np.zeros(len(frame))
        return with_columns(frame, {ARRIVAL: arrival})

    def _with_first_seen(self, frame: Frame) -> Frame:
        first_seen, first = self._known_ids.register(frame, numbers(frame, ARRIVAL))
        self._duplicates += len(frame) - int(first.sum())
        if not self._repeated_events:
            self.stuck_ids.note(frame, ~first)
        return with_columns(frame, {FIRST_SEEN: first_seen, IS_FIRST: 1.0 * first})

    def _flush_held_events(self) -> None:
        if self._held is not None:
            self._step()

    def _step(self, labels: Mapping[str, Frame] | None = None, now: float = -math.inf) -> None:
        """Process the held events and these labels, and advance the clock past them and to `now`."""
        events, self._held, since = self._held, None, self.clock
        frames = (events, *(labels or {}).values())
        last = [numbers(frame, ARRIVAL)[-1] for frame in frames if frame is not None and len(frame)]
        now = self.clock = float(max(since, now, *last))
        if self._repeated_events:
            events = self._repeated_events.take(events, since, now)
        elif events is not None:
            events = where(events, numbers(events, IS_FIRST) == 1)
        if events is not None and len(events):
            passed_on = [*self._source.all_fields, *event_columns(self._source), SIGN, ENTERED]
            self._events.append(events.select([name for name in events.column_names if name in passed_on]))
            events = self.kept.add_events(events, now)
            if self._repeated_events:
                events = where(events, numbers(events, SIGN) > 0)
                self._repeated_events.counted.add(events)
        for feed, rows in self._joins.take(events, labels or {}, since, now):
            if len(rows):
                self._labelled[feed].append(rows)
        self._forget(now)

    def _forget(self, now: float) -> None:
        """Drop expired state, and note whether a lack of room forced out any that had not expired."""
        known_ids, joins, most, over_capacity = self._known_ids, self._joins, self.capacity, False
        max_rows = ROWS_PER_EVENT * self._max_ids
        if joins:
            over_capacity = joins.forget(max_rows)
            known_ids.forget(min(join.forgotten for join in joins) - 2 * known_ids.remember, SPARE_IDS)
        else:
            known_ids.forget(now - known_ids.remember)
        over_capacity |= known_ids.cap(most, now, partial(joins.needed_ids, now=now) if joins else None)
        known_ids.still_waiting.cap(max_rows)
        if self._repeated_events:
            self._repeated_events.forget(now, known_ids.remember)
            over_capacity |= self._repeated_events.cap(most, max_rows, joins.is_waiting if joins else None)
        if over_capacity:
            self._over_capacity_at = now

    def _take_output(self) -> Joined:
        events = self._ordered(self._events) if self._events else None
        labelled = {feed: self._ordered(frames) for feed, frames in self._labelled.items()}
        self._events, self._labelled = [], defaultdict(list)
        return Joined(events, labelled)

    def _ordered(self, frames: list[Frame]) -> Frame:
        if not self._timed:
            frames = [with_columns(frame, {KNOWN: np.zeros(len(frame))}) for frame in frames]
        return sorted_by(frames[0], KNOWN) if len(frames) == 1 else in_order(frames)
