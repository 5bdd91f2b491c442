"""`sampling: audit`: only drawn events wait for a label, in a queue that labellers lease from."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from monitor.engine.join.answers import Outcomes, outcomes
from monitor.engine.join.append_log import AppendLog
from monitor.engine.join.auditor import Auditor, eligible, unchosen, with_chances
from monitor.engine.join.columns import ARRIVAL, DUE, FIRST, KEY, Keys, keys
from monitor.engine.join.event_timelines import LEASED
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.label_join import LabelJoin
from monitor.engine.join.watermark import Progress, Watermark
from rules.core.frame import CHANCE, ID, REF, Floats, Frame, Mask, numbers, where
from rules.core.hashing import mixed
from rules.core.quantities import DAY
from rules.spec.schema import Schema

ROUNDS = 16
"""A sample with no time is audited in this many parts, each guided by the answers to those before it."""


class Audited(LabelJoin):
    def __init__(self, source: Schema, seen: KnownIds, live: bool) -> None:
        super().__init__(source, seen, live)
        self._auditor = Auditor(self._truth)
        # A lease is committed between ticks, so the rows that it gives wait here for the next.
        self._owed = AppendLog(self._shown, None)
        # What a replay must see whole before it draws: a sample with no time, or else its first instant.
        self._held: list[tuple[Frame, Frame | None, float]] = []
        self.components |= {"auditor": self._auditor, "owed": self._owed}

    def take(self, versions: Frame | None, posted: Frame | None, since: float, now: float) -> list[Frame]:
        self._held.append((self._prepared(versions), posted, since))
        if self._incomplete(now, delivered=versions is not None or posted is not None):
            return []
        held, self._held = self._held, []
        versions, since = _together([frame for frame, _, _ in held]), held[0][2]
        posted = _together([self._ahead.empty, *(frame for _, frame, _ in held if frame is not None)])
        return (self._audit if self._timed else self._audit_sample)(versions, posted, since, now)

    def lease(self, count: int, now: float) -> list[dict[str, Any]]:
        """Lapsed leases first, then new audits as far as the day's budget goes, in the order of a hash."""
        assert self._truth.per_day is not None
        queue = self._pairs.waiting(self._pairs.events.between(DUE, now, math.inf), now)
        queue = queue.take(np.argsort(mixed(keys(queue, KEY), 2)))
        if self._tally["day"] != now // DAY:
            self._tally["day"], self._tally["leased_today"] = int(now // DAY), 0
        leased = numbers(queue, LEASED)
        lapsed = np.flatnonzero(leased <= now)[:count]
        room = min(count - len(lapsed), self._truth.per_day - self._tally["leased_today"])
        fresh = np.flatnonzero(np.isnan(leased))[: max(room, 0)]
        self._tally["leased_today"] += len(fresh)
        audits = queue.take(np.append(lapsed, fresh))
        if (rows := self._pairs.lease(audits, self._standstill(), now, now + self._truth.lease)) is not None:
            self._owed.add(self._finished(rows, now))
        return self._described(audits)

    def outcomes(self, ids: Keys, born: Floats, now: float) -> Outcomes:
        return outcomes(ids, born, self._pairs, now - self._within)

    def counts(self) -> dict[str, Any]:
        today = self._tally["leased_today"] if self._passed < (self._tally["day"] + 1) * DAY else 0
        return super().counts() | {"drawn": self._tally["drawn"], "leased_today": today}

    def _kept(self, versions: Frame) -> Mask:
        drawn: Mask = ~np.isnan(numbers(versions, CHANCE))
        self._tally["drawn"] += int(drawn.sum())
        return np.where(numbers(versions, FIRST) == 1, drawn, True)

    def _answers(self, versions: Frame, labels: Frame) -> Watermark:
        """An answer that no lease asked for may have been picked for what it says. So all audits that were
        drawn before it count from then on, as leased ones do."""
        answers = Watermark.moved(self._reach, self._pairs.unasked(versions, labels))
        self._reach = answers.level
        return answers

    def _standstill(self) -> Progress:
        return super()._standstill()._replace(answers=Watermark(self._reach, self._reach))

    def _finished(self, rows: Frame, now: float) -> Frame:
        self._auditor.hear(rows)
        return super()._finished(rows, now)

    def _incomplete(self, now: float, delivered: bool) -> bool:
        if not self._timed:
            return now <= 0
        if self._live or self._auditor.begun or not delivered:
            return False
        return bool(numbers(self._held[0][0], ARRIVAL).min(initial=math.inf) == now)

    def _audit(self, versions: Frame, posted: Frame, since: float, now: float) -> list[Frame]:
        rows, chances, done = [self._owed.cap(0)], unchosen(versions), 0
        arrival = numbers(versions, ARRIVAL)
        for time in self._auditor.draw(versions, chances, self._live):
            cut, until = int(np.searchsorted(arrival, time)), max(since, math.nextafter(time, -math.inf))
            at = int(np.searchsorted(numbers(posted, ARRIVAL), time))
            earlier, posted = posted.slice(0, at), posted.slice(at)
            rows += self._join(with_chances(versions[done:cut], chances[done:cut]), earlier, since, until)
            done, since = cut, until
        return rows + self._join(with_chances(versions[done:], chances[done:]), posted, since, now)

    def _audit_sample(self, versions: Frame, posted: Frame, since: float, now: float) -> list[Frame]:
        """Ids decide the parts, and the order within them, so that the file's order does not matter."""
        rows, size, shuffle = [], int(eligible(versions).sum()), mixed(keys(versions, ID), 3)
        order = np.argsort(shuffle, kind="stable")
        rounds, posted_rounds = shuffle[order] % ROUNDS, mixed(keys(posted, ID), 3) % ROUNDS
        for part in range(ROUNDS):
            some = versions.take(order[rounds == part])
            some = with_chances(some, self._auditor.draw_sample(some, size))
            rows += self._join(some, where(posted, posted_rounds == part), since, now)
            since = now
        return rows

    def _described(self, audits: Frame) -> list[dict[str, Any]]:
        fields = self._source.event_fields

        def cell(name: str, value: Any) -> Any:
            if value is None or fields[name].type == "text":
                return value
            return None if not math.isfinite(value) else bool(value) if fields[name].type == "bool" else value

        return [
            {"id": row[REF]} | {name: cell(name, row[name]) for name in fields if name != "id"}
            for row in audits.select([REF, *fields]).to_pylist()
        ]


def _together(frames: list[Frame]) -> Frame:
    some = [frame for frame in frames if len(frame)] or frames[:1]
    return pa.concat_tables(some, promote_options="default").combine_chunks()
