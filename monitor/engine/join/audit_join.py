"""The label join under `sampling: audit`.

Only the sampled events wait for a label. They form a queue, from which reviewers lease them.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.engine.join.audit_sampler import AuditSampler, eligible, no_chances, with_chances
from monitor.engine.join.columns import ARRIVAL, IS_FIRST, KEY, event_keys, keys
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.label_join import LabelJoin
from monitor.engine.join.label_wait_watermark import Progress, Watermark
from monitor.engine.join.log.append_log import AppendLog
from monitor.engine.join.timelines_to_rows import LEASED
from rules.core.frame import CHANCE, ID, REF, Frame, Mask, numbers, where
from rules.core.hashing import Keys, mixed
from rules.core.quantities import DAY
from rules.spec.source_schema import Schema

ROUNDS = 16
"""Input without times is audited in this many rounds, each guided by the earlier rounds' answers."""


class AnswerCounts(NamedTuple):
    """What will happen to the answers in an audit sheet. Each answer is in exactly one count."""

    new: int = 0
    repeated: int = 0
    """Answers to an audit that already has one, perhaps in the same sheet. The audit counts once."""
    expired: int = 0
    unknown_id: int = 0
    not_drawn: int = 0


class AuditJoin(LabelJoin):
    def __init__(self, source: Schema, known_ids: KnownIds, live: bool, kept: KeptEvents) -> None:
        super().__init__(source, known_ids, live, kept)
        self._known_ids, self._sampler = known_ids, AuditSampler(self._truth)
        # A lease is committed between ticks, so the rows that it produces wait here for the next tick.
        self._leased_rows = AppendLog(self.output_schema, None)
        # A replay buffers rows here until it can sample them. It needs the whole input if that has no times,
        # and otherwise all rows that share the first arrival time.
        self._held: list[tuple[Frame, Frame, float]] = []
        self.components |= {"auditor": self._sampler, "owed": self._leased_rows}

    def take(self, versions: Frame | None, posted: Frame | None, since: float, now: float) -> list[Frame]:
        self._held.append((self._with_keys(versions), posted or self._future_labels.empty, since))
        if self._incomplete(now, delivered=versions is not None or posted is not None):
            return []
        held, self._held = self._held, []
        all_versions, all_posted, starts = zip(*held, strict=True)
        versions, posted = _concatenated(all_versions), _concatenated(all_posted)
        return (self._audit if self._timed else self._audit_sample)(versions, posted, starts[0], now)

    def lease(self, count: int, now: float, slice: Mapping[str, str]) -> list[dict[str, Any]]:
        """Lease up to `count` audits: expired leases first, then new audits within the day's budget.

        The queue is ordered by a hash, so an event's content affects whether it is leased only through the
        `slice` filter. Every series must lie wholly inside or wholly outside `slice`.
        """
        assert self._truth.per_day is not None
        queue = self.waiting.unanswered(now)
        for name, value in slice.items():
            wanted = value if self._source.event_fields[name].type == "text" else float(value == "true")
            queue = queue.filter(pc.equal(queue[name], wanted))
        queue = queue.take(np.argsort(mixed(keys(queue, KEY), 2)))
        if self._counts["day"] != now // DAY:
            self._counts["day"], self._counts["leased_today"] = int(now // DAY), 0
        leased = numbers(queue, LEASED)
        expired = np.flatnonzero(leased <= now)[:count]
        budget = min(count - len(expired), self._truth.per_day - self._counts["leased_today"])
        fresh = np.flatnonzero(np.isnan(leased))[: max(budget, 0)]
        self._counts["leased_today"] += len(fresh)
        audits = queue.take(np.append(expired, fresh))
        # No time passes in a lease, so the watermarks stay where they are.
        waits, answers = (Watermark(level, level) for level in (self._wait_watermark, self._label_watermark))
        progress = Progress(waits, self.forgotten, answers)
        if (rows := self.waiting.lease(audits, progress, now)) is not None:
            self._leased_rows.add(self._output_rows(rows, now))
        return self._as_records(audits)

    def preview_answers(self, ids: Keys, now: float) -> AnswerCounts:
        first_seen = self._known_ids.first_seen(ids, np.full(len(ids), now), self._merge_wait)
        unknown, expired = np.isnan(first_seen), first_seen < now - self._within
        in_time = ~unknown & ~expired
        audits, answers = np.unique(event_keys(ids[in_time], first_seen[in_time]), return_counts=True)
        drawn = self.waiting.has_event(audits)
        new = int((drawn & ~self.waiting.has_label(audits)).sum())
        repeated, not_drawn = int(answers[drawn].sum()) - new, int(answers[~drawn].sum())
        return AnswerCounts(new, repeated, int(expired.sum()), int(unknown.sum()), not_drawn)

    def counts(self) -> dict[str, Any]:
        today = self._counts["leased_today"] if self._wait_watermark < (self._counts["day"] + 1) * DAY else 0
        return super().counts() | {"drawn": self._counts["drawn"], "leased_today": today}

    def _may_wait(self, versions: Frame, now: float) -> Mask:
        """Only the events that were drawn wait, with any later versions."""
        drawn: Mask = ~np.isnan(numbers(versions, CHANCE))
        self._counts["drawn"] += int(drawn.sum())
        return np.where(numbers(versions, IS_FIRST) == 1, drawn, True)

    def _refers_to_kept(self, waiting: Mask) -> bool:
        """Always store a copy, since audits are few and a reviewer must see all of their fields."""
        return False

    def _unleased_watermark(self, versions: Frame, labels: Frame) -> Watermark:
        """Advance the watermark of answers that arrived without a lease.

        Such an answer may have been chosen for what it says. To avoid that bias, every audit drawn before it
        counts from then on, answered or not, as a leased audit does.
        """
        return self._advance_labels(self.waiting.unleased_answers(versions, labels))

    def _output_rows(self, rows: Frame, now: float) -> Frame:
        self._sampler.note_answers(rows)
        return super()._output_rows(rows, now)

    def _incomplete(self, now: float, delivered: bool) -> bool:
        """Whether a replay must hold its rows back, because it has not seen enough to sample them."""
        if not self._timed:
            return now <= 0
        if self._live or self._sampler.begun or not delivered:
            return False
        return bool(numbers(self._held[0][0], ARRIVAL).min(initial=math.inf) == now)

    def _audit(self, versions: Frame, posted: Frame, since: float, now: float) -> list[Frame]:
        """Sample and join. Whenever the sampler is about to learn, first join all that arrived earlier."""
        rows, chances, done = [self._leased_rows.cap(0)], no_chances(versions), 0
        arrival = numbers(versions, ARRIVAL)
        for time in self._sampler.draw(versions, chances, self._live):
            cut, until = int(np.searchsorted(arrival, time)), max(since, math.nextafter(time, -math.inf))
            at = int(np.searchsorted(numbers(posted, ARRIVAL), time))
            earlier, posted = posted.slice(0, at), posted.slice(at)
            rows += self._join(with_chances(versions[done:cut], chances[done:cut]), earlier, since, until)
            done, since = cut, until
        return rows + self._join(with_chances(versions[done:], chances[done:]), posted, since, now)

    def _audit_sample(self, versions: Frame, posted: Frame, since: float, now: float) -> list[Frame]:
        """Audit input that has no times, in rounds.

        Hashed ids decide the order, so the file's order does not matter.
        """
        rows, size, shuffle = [], int(eligible(versions).sum()), mixed(keys(versions, ID), 3)
        order = np.argsort(shuffle, kind="stable")
        rounds, posted_rounds = shuffle[order] % ROUNDS, mixed(keys(posted, ID), 3) % ROUNDS
        for round_ in range(ROUNDS):
            in_round = versions.take(order[rounds == round_])
            in_round = with_chances(in_round, self._sampler.draw_sample(in_round, size))
            rows += self._join(in_round, where(posted, posted_rounds == round_), since, now)
            since = now
        return rows

    def _as_records(self, audits: Frame) -> list[dict[str, Any]]:
        fields = self._source.event_fields

        def cell(name: str, value: Any) -> Any:
            if value is None or fields[name].type == "text":
                return value
            return None if not math.isfinite(value) else bool(value) if fields[name].type == "bool" else value

        return [
            {"id": row[REF]} | {name: cell(name, row[name]) for name in fields if name != "id"}
            for row in audits.select([REF, *fields]).to_pylist()
        ]


def _concatenated(frames: Sequence[Frame]) -> Frame:
    with_rows = [frame for frame in frames if len(frame)] or frames[:1]
    return pa.concat_tables(with_rows, promote_options="default").combine_chunks()
