"""Runs a pipeline over historical data, in event time. Nothing is stored or sent."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from connectors.source import Batch
from monitor.engine.source_pipeline import News, SourcePipeline
from monitor.model.feeds_and_deliveries import Delivery, Feed, in_order, stamped
from rules.core.frame import KNOWN, TIME, Frame, numbers
from rules.evaluation.ticks import next_tick
from rules.model.statuses_and_incidents import Incident, Status, Transition

# Reads a feed from its start. It is called again if the rows turn out not to be in the order of time.
Input = Callable[[], Iterable[Batch]]

MAX_REASONS = 5
OBSERVED_TICKS = 60
"""For an observer, the time from the first row to the newest gets about this many ticks."""
OBSERVED_READ_AHEAD = 128 * 2**20
"""For an observer, this many bytes are read before the first tick, so that the ticks are spread over more of
the period. Otherwise the first batch alone would get as many as the whole needs."""


class Observer(Protocol):
    def begin(self, pipeline: SourcePipeline) -> None:
        """A replay is starting. This is called again if it restarts because its input was out of order."""

    def ticked(self, pipeline: SourcePipeline, now: float) -> None: ...


class Period(NamedTuple):
    """The times of the first and the last event."""

    first: float
    last: float

    @staticmethod
    def covering(periods: "Iterable[Period | None]") -> "Period | None":
        known = [period for period in periods if period]
        return Period(min(p.first for p in known), max(p.last for p in known)) if known else None


@dataclass
class ReplayResult:
    """The result of replaying one source."""

    pipeline: SourcePipeline
    ended: bool
    """Whether it stopped because its input ended, which does not count as silence."""
    end: float = 0.0
    news: News = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    """What the readers found wrong: `unreadable`, `reasons` and their details."""
    period: Period | None = None
    """None if the events have no times, or there are none."""

    def status(self) -> list[Status]:
        return self.pipeline.status(self.end, self.ended)

    def incidents(self) -> list[Incident]:
        """Every incident that opened, each with the proof that opened it."""
        kept = (news for news in self.news if isinstance(news, Transition) and news.event != "worse")
        return list({news.incident.key: news.incident for news in kept}.values())

    def counts(self) -> dict[str, Any]:
        return self.pipeline.counts() | self.notes


class _OutOfOrder(Exception):
    """A feed's row belongs to a tick that has already been evaluated."""

    def __init__(self, feed: Feed) -> None:
        self.feed = feed


def replay(
    new_pipeline: Callable[[], SourcePipeline],
    inputs: dict[Feed, Input],
    every: float,
    until: float | None = None,
    observer: Observer | None = None,
) -> ReplayResult:
    """Replay a source up to the first tick after its last row, or up to `until`, ignoring later rows.

    A feed that is sorted by time is streamed in constant memory. One that is not is read again in full and
    sorted, so the result never depends on the order.
    """
    unsorted: set[Feed] = set()
    while True:
        result = ReplayResult(new_pipeline(), ended=until is None)
        feeds = [_Stream(feed, read, feed in unsorted, result.notes) for feed, read in inputs.items()]
        try:
            _play(result, feeds, every, until, observer)
        except _OutOfOrder as error:
            unsorted.add(error.feed)
        else:
            result.period = Period.covering(feed.period for feed in feeds)
            result.news += result.pipeline.conclude(result.end)
            return result


class _Stream:
    """Reads one feed, and buffers the rows that have not been replayed yet."""

    def __init__(self, feed: Feed, read: Input, sort: bool, notes: dict[str, Any]) -> None:
        self.feed, self._notes = feed, notes
        self._waiting: Frame | None = None
        self._rejected = 0
        self._rejected_rows: list[tuple[dict[str, Any], int]] = []
        self.reached = -math.inf
        self.done = False
        self.period: Period | None = None
        self._frames = self._sorted(read()) if sort else map(self._frame, read())

    def read(self, evaluated_until: float) -> None:
        if (frame := next(self._frames, None)) is None:
            self.done = True
        elif len(frame):
            if numbers(frame, KNOWN).min() < evaluated_until:
                raise _OutOfOrder(self.feed)
            self._waiting = in_order([frame] if self._waiting is None else [self._waiting, frame])
            self.reached = float(numbers(self._waiting, KNOWN)[-1])
        elif self._waiting is None:
            self._waiting = frame

    @property
    def earliest(self) -> float:
        """The KNOWN of the first buffered row. For labels with no time, it is minus infinity."""
        return float(numbers(self._waiting, KNOWN)[0]) if self._waiting else math.inf

    @property
    def buffered_bytes(self) -> int:
        return self._waiting.nbytes if self._waiting else 0

    def before(self, time: float) -> list[Delivery]:
        """Remove and return the buffered rows that were known before this time."""
        if self._waiting is None:
            return []
        known = numbers(self._waiting, KNOWN)
        cut = int(np.searchsorted(known, time))
        if not cut and not self._rejected:
            return []
        due, self._waiting = self._waiting.slice(0, cut), self._waiting.slice(cut)
        rejected, self._rejected = self._rejected, 0
        sample, self._rejected_rows = self._rejected_rows, []
        return [Delivery(self.feed, due, float(known[cut - 1]) if cut else -math.inf, rejected, sample)]

    def _frame(self, batch: Batch) -> Frame:
        self._rejected += batch.rejected
        self._rejected_rows += batch.rejected_rows
        self._notes.update(batch.details)
        for name, count in batch.unreadable.items():
            unreadable = self._notes.setdefault("unreadable", {})
            unreadable[name] = unreadable.get(name, 0) + count
        if batch.reasons:
            self._notes["reasons"] = [*self._notes.get("reasons", ()), *batch.reasons][:MAX_REASONS]
        if self.feed == "events" and len(batch.frame) and TIME in batch.frame.column_names:
            times = numbers(batch.frame, TIME)
            self.period = Period.covering([self.period, Period(float(times.min()), float(times.max()))])
        return stamped(batch.frame, self.feed, None)

    def _sorted(self, batches: Iterable[Batch]) -> Iterator[Frame]:
        frame = in_order([self._frame(batch) for batch in batches])
        return (frame.slice(start, 200_000) for start in range(0, len(frame), 200_000))


def _play(
    result: ReplayResult, feeds: list[_Stream], every: float, until: float | None, observer: Observer | None
) -> None:
    """Read whichever feed is furthest behind, and evaluate each tick once all feeds have passed it."""
    pipeline, evaluated, first = result.pipeline, -math.inf, math.inf
    stop = math.inf if until is None else until
    if observer:
        observer.begin(pipeline)

    def take(before: float) -> None:
        pipeline.take([delivery for feed in feeds for delivery in feed.before(before)])

    def tick(now: float) -> None:
        result.news += pipeline.tick(now)
        result.end = now
        if observer:
            observer.ticked(pipeline, now)

    def tick_up_to(end: float) -> None:
        """Evaluate some ticks before `end`, so that an observer sees more than the end of a long period."""
        nonlocal first
        first = min([first, *(feed.earliest for feed in feeds if feed.earliest > -math.inf)])
        if first < end:
            step = every * math.ceil((end - first) / OBSERVED_TICKS / every)
            for index in range(math.floor(max(first, evaluated) / step) + 1, math.ceil(end / step)):
                if evaluated < (now := round(index * step / every) * every) < end - every / 2:
                    take(now)
                    tick(now)

    def reading_ahead() -> bool:
        wanted = observer and pipeline.timed and evaluated == -math.inf
        return bool(wanted) and sum(feed.buffered_bytes for feed in feeds) < OBSERVED_READ_AHEAD

    while unfinished := [feed for feed in feeds if not feed.done]:
        min(unfinished, key=lambda feed: feed.reached).read(evaluated)
        reached = min(stop, min((feed.reached for feed in feeds if not feed.done), default=-math.inf))
        if reached == -math.inf or reading_ahead():
            continue
        # Every feed has been read up to `reached`, so all rows of the ticks before it are available.
        if pipeline.timed and (complete := float(next_tick(reached, every)) - every) > evaluated:
            if observer:
                tick_up_to(complete)
            take(complete)
            tick(evaluated := complete)
        elif reached < stop:
            # This tick spans several batches. Taking the rows now keeps memory use flat.
            take(math.nextafter(reached, math.inf))
    last = max((feed.reached for feed in feeds), default=-math.inf)
    if observer and pipeline.timed:
        tick_up_to(min(stop, last))
    take(stop)
    last = max(last, pipeline.joiner.ends())
    if not pipeline.timed or (until is None and last == -math.inf):
        tick(0.0)
    else:
        tick(float(next_tick(last, every)) if until is None else until)
