"""One source's deliveries into signed rows, for the daemon and for a replay alike."""

import math
from typing import Any

import numpy as np

from connectors.source import Source
from monitor.engine.join.answers import Outcomes
from monitor.engine.join.audited import Audited
from monitor.engine.join.columns import ARRIVAL, BORN, FIRST, Keys, event_columns
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.label_join import LabelJoin
from monitor.engine.join.repeated_events import RepeatedEvents
from monitor.model.feeds import Delivery, Joined, in_order, sorted_by
from rules.core.frame import ENTERED, KNOWN, SIGN, Frame, numbers, where, with_columns
from rules.core.quantities import DAY, LONGEST
from rules.model.health_causes import HealthCause
from rules.state import UNUSED, Parts, dump_all, load_all, pack_json, unpack_json

SPARE_IDS = 100_000
"""With truth, this many ids outlive their time, so that a very late label is not taken for an early one."""
_OPTIONAL = {"seen", "versions", "random", "outcome", "weighted", "audit"}
"""The groups of parts that an edit of the source can make unnecessary."""


class Joiner:
    """Ids, waits and leases age by a row's arrival: the daemon's clock if `live`, or else the row's KNOWN."""

    def __init__(self, source: Source, live: bool) -> None:
        self._source, self._live, self._timed = source, live, live or source.timed
        truth = source.truth
        self._seen = KnownIds(
            max(source.remember_ids, truth.within if truth else 0) if self._timed else math.inf
        )
        self._versions = RepeatedEvents(source) if source.on_repeat != "ignore" else None
        self._truths = (
            (Audited if self._sampling() == "audit" else LabelJoin)(source, self._seen, live)
            if truth
            else None
        )
        self._now = self._crowded_at = -math.inf
        self._duplicates = 0
        # With truth, events wait for the labels of the same stretch of time, which are handed over next.
        self._held: Frame | None = None
        self._events: list[Frame] = []
        self._labelled: list[Frame] = []
        self._saved = b""
        self._deleted: Parts = {}

    @property
    def clock(self) -> float:
        """No row that has come out so far has an ENTERED after this."""
        return self._now

    @property
    def ids(self) -> int:
        """How many are remembered, which `max_ids` caps."""
        return len(self._seen.log)

    def take(self, delivery: Delivery) -> Joined:
        """The delivery is in the order of KNOWN. Its rows may come out of the next call, or of `advance`."""
        if not self._source.id:
            return Joined(delivery.frame)
        frame = delivery.frame
        if self._live:
            arrival = np.full(len(frame), max(delivery.received, self._now))
        else:
            arrival = numbers(frame, KNOWN) if self._timed else np.zeros(len(frame))
        frame = with_columns(frame, {ARRIVAL: arrival})
        if delivery.feed == "labels":
            self._step(frame, delivery.received if self._live else -math.inf)
        elif len(frame):
            self._settle()
            self._held = self._met(frame)
            if not self._truths:
                self._step()
        return self._out()

    def advance(self, now: float) -> Joined:
        """What the passing of time releases. A replay with no time calls it once, with 0: all is due."""
        if self._source.id:
            self._step(now=now if self._timed else 3 * LONGEST)
        return self._out()

    def lease(self, count: int, now: float) -> list[dict[str, Any]]:
        """Up to `count` drawn events to label, each as its `id` and fields. Call it only after `advance`."""
        return self._truths.lease(count, now) if isinstance(self._truths, Audited) else []

    def outcomes(self, ids: Keys, now: float) -> Outcomes:
        """What would become of audit answers with these hashed ids, if they arrived now."""
        if not isinstance(self._truths, Audited):
            return Outcomes(not_drawn=len(ids))
        born = self._seen.born(ids, np.full(len(ids), now), self._source.complete_within or 0.0)
        return self._truths.outcomes(ids, born, now)

    def ends(self) -> float:
        """When the last of the rows taken so far becomes known; a replay should go on until then."""
        self._settle()
        merging = self._versions.log.between(BORN, -math.inf, math.inf) if self._versions else None
        born = -math.inf if merging is None else float(numbers(merging, BORN).max(initial=-math.inf))
        labelled = self._truths.last_arrival() if self._truths else -math.inf
        return max(born + (self._source.complete_within or 0), labelled)

    def counts(self) -> dict[str, Any]:
        """`duplicates`, and with truth `labels`: `joined`, `waiting`, `expired` and more."""
        self._settle()
        return {"duplicates": self._duplicates} | ({"labels": self._truths.counts()} if self._truths else {})

    def problems(self, now: float) -> dict[HealthCause, str]:
        """What is wrong now, as a message for each cause."""
        problems = self._truths.problems(now) if self._truths else {}
        if now - self._crowded_at <= DAY:
            problems[HealthCause.MAX_IDS] = (
                f"More than {self._source.max_ids:,} ids or labels had to be kept, so the oldest were "
                "forgotten early: their repeats would count twice, and their labels not at all. Raise "
                "`max_ids`, or shorten `remember_ids` and `truth.within`."
            )
        return problems

    def dump(self) -> Parts:
        """The parts that changed since the last call. Call it only after `advance`."""
        parts, self._deleted = self._deleted | dump_all(**self._components()), {}
        if self._source.id:
            truths = {self._sampling(): self._truths.state()} if self._truths else {}
            state = pack_json(
                now=self._now, crowded_at=self._crowded_at, duplicates=self._duplicates, truths=truths
            )
            if state != self._saved:
                parts["state"] = self._saved = state
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        """Resume. What was kept under another `sampling`, or for a key that is gone, is deleted."""
        components = self._components()
        logs = {name: blob for name, blob in parts.items() if name != "state"}
        current = {name.partition("/")[0] for name in components}
        load_all(logs, **components, **dict.fromkeys(_OPTIONAL - current, UNUSED))
        prefixes = tuple(f"{name}/" for name in components)
        self._deleted = {name: None for name in logs if not name.startswith(prefixes)}
        if "state" in parts:
            self._saved = parts["state"]
            saved = unpack_json(self._saved, "now", "crowded_at", "duplicates", "truths")
            self._now, self._crowded_at = saved["now"], saved["crowded_at"]
            self._duplicates = saved["duplicates"]
            if self._truths and self._sampling() in saved["truths"]:
                self._truths.resume(saved["truths"][self._sampling()])

    def _sampling(self) -> str:
        return self._source.truth.sampling if self._source.truth else ""

    def _components(self) -> dict[str, Any]:
        components: dict[str, Any] = {"seen": self._seen.log} if self._source.id else {}
        if self._versions:
            components["versions"] = self._versions.log
        if self._truths:
            components |= {f"{self._sampling()}/{name}": log for name, log in self._truths.components.items()}
        return components

    def _met(self, frame: Frame) -> Frame:
        born, first = self._seen.meet(frame, numbers(frame, ARRIVAL))
        self._duplicates += len(frame) - int(first.sum())
        return with_columns(frame, {BORN: born, FIRST: 1.0 * first})

    def _settle(self) -> None:
        if self._held is not None:
            self._step()

    def _step(self, labels: Frame | None = None, now: float = -math.inf) -> None:
        """Move the clock on, over the held events and these labels."""
        events, self._held, since = self._held, None, self._now
        last = [numbers(frame, ARRIVAL)[-1] for frame in (events, labels) if frame is not None and len(frame)]
        now = self._now = float(max(since, now, *last))
        if self._versions:
            events = self._versions.take(events, since, now)
        elif events is not None:
            events = where(events, numbers(events, FIRST) == 1)
        if events is not None and len(events):
            shown = [*self._source.all_fields, *event_columns(self._source), SIGN, ENTERED]
            self._events.append(events.select([name for name in events.column_names if name in shown]))
            if self._versions:
                events = where(events, numbers(events, SIGN) > 0)
        if self._truths:
            self._labelled += self._truths.take(events, labels, since, now)
        self._forget(now)

    def _forget(self, now: float) -> None:
        seen, most, crowded = self._seen, self._source.max_ids, False
        if self._truths:
            crowded = self._truths.forget(most)
            seen.log.forget(BORN, self._truths.forgotten - 2 * seen.remember, SPARE_IDS)
        else:
            seen.log.forget(BORN, now - seen.remember)
        if len(gone := seen.log.cap(most)):
            crowded |= bool(numbers(gone, BORN)[-1] + seen.remember >= now)
        if self._versions:
            self._versions.log.forget(BORN, now - max(seen.remember, self._source.complete_within or 0))
            crowded |= len(self._versions.log.cap(most)) > 0
        if crowded:
            self._crowded_at = now

    def _out(self) -> Joined:
        frames = [self._ordered(frames) for frames in (self._events, self._labelled)]
        self._events, self._labelled = [], []
        return Joined(*frames)

    def _ordered(self, frames: list[Frame]) -> Frame | None:
        if not (frames := [frame for frame in frames if len(frame)]):
            return None
        if not self._timed:
            frames = [with_columns(frame, {KNOWN: np.zeros(len(frame))}) for frame in frames]
        return sorted_by(frames[0], KNOWN) if len(frames) == 1 else in_order(frames)
