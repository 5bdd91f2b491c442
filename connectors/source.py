"""The interface of a connector: its settings, its reader, and the batches that it returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator

from connectors.ignored_records import NONE_IGNORED, Ignored
from rules.core.frame import Frame
from rules.core.quantities import Duration, parse_duration
from rules.model.rejected_row_sample import RejectedRows
from rules.spec.source_schema import Schema
from rules.state import check_names
from rules.state.errors import reading


@dataclass(frozen=True)
class Batch:
    """Typed rows, with an account of all that was wrong with the input."""

    frame: Frame
    rejected: int = 0
    """Rows left out: those with a bad id or time, and those that could not be parsed."""
    unreadable: dict[str, int] = field(default_factory=dict)
    """For each field, how many kept rows held a value that could not be read."""
    reasons: tuple[str, ...] = ()
    """The first few reasons for rejected rows and unreadable values, each naming its row."""
    cursor: Any = None
    """Plain JSON: where to read on from, once this batch is stored."""
    details: dict[str, Any] = field(default_factory=dict)
    """Plain JSON for the source's status, such as selectors that never matched. The newest is shown."""
    rejected_rows: RejectedRows = ()
    """The fields of those rejected rows that could be parsed."""
    ignored: Ignored = NONE_IGNORED

    def with_lost(self, rows: int, why: str) -> "Batch":
        """Count rows that could not be read as rejected, so that enough of them are a blind spot."""
        if not rows:
            return self
        reasons = (f"{rows:,} of the rows {why}", *self.reasons)
        return replace(self, rejected=self.rejected + rows, reasons=reasons)


class SourceError(Exception):
    """A read failed. The message names the cause and holds no secret."""


class TooMuch(SourceError):
    """A reply was past a limit of ours or of the server, and a smaller request may succeed."""


class Reader(ABC):
    """A connection to a pulled source. One thread uses it at a time; failures are `SourceError`."""

    @abstractmethod
    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        """Yield batches of bounded size from `cursor` (None at first) until caught up.

        At least one batch is yielded, even if it is empty.

        The caller stores each batch with its cursor before it asks for the next. When it cannot, it drops the
        iterator and later reads again from the last stored cursor.
        """

    @abstractmethod
    def probe(self) -> str:
        """Check that the source answers, consuming nothing, and say in a few words what was found."""

    def close(self) -> None:  # noqa: B027 - most readers hold nothing
        """Close any connections."""


class Source(Schema):
    """A source's settings. Unless it is a `Pulled`, its events are pushed to the HTTP API."""

    type: str

    def for_reference(self, columns: Container[str] = ()) -> "Source":
        """Return the settings for reading a reference with these columns. It needs no id, time or step."""
        time = self.time if self.time and self.time in columns else None
        return self.model_copy(update={"id": (), "time": time, "step": None})

    def labels(self, feed: str = "") -> "Source":
        """Return a label feed as a separate source, with the truth fields and the label's time column."""
        from connectors import SOURCES

        truth = self.feeds[feed]
        keys: dict[str, Any] = {"type": "http", "id": self.id, "timezone": self.timezone, "time": truth.time}
        if truth.time:
            keys["time_format"] = self.time_format
        keys |= {"decimal": self.decimal} | (truth.from_ or {})
        kind = SOURCES[str(keys["type"])]
        if issubclass(kind, Pulled):
            # A label counts at its event's time, so an old one cannot be mistaken for current traffic.
            keys.setdefault("start", "beginning")
        return kind.model_validate(keys | {"fields": truth.fields})


def _start(value: Any) -> str:
    _start_time(str(value), 0.0, "UTC")
    return str(value)


def _start_time(start: str, now: float, timezone: str) -> float:
    if start in ("beginning", "end"):
        return now if start == "end" else -math.inf
    with suppress(ValueError):
        return now - parse_duration(start)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(start)
        return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone)).timestamp()
    raise ValueError(
        f"{start[:60]!r} is no start; write beginning, end, a duration such as 7d, "
        "or a time such as 2026-03-01T00:00:00Z"
    )


class Pulled(Source):
    """A source that guardband reads for itself."""

    cursor_keys: ClassVar[tuple[str, ...]]
    """The keys that every cursor of this connector has."""
    optional_cursor_keys: ClassVar[tuple[str, ...]] = ()

    every: Duration = 15.0
    """How often it is read."""
    start: Annotated[str, BeforeValidator(_start)] | None = None
    """Where the first read begins: `beginning`, `end`, a time, or a duration before now."""
    timeout: Duration = 30.0
    """How long one request or statement may take."""
    per_replica: bool | None = None
    """Whether each replica of a fleet reads it for itself, with its own cursor."""

    @property
    def read_every(self) -> float:
        return self.every

    @property
    def starts_at_end(self) -> bool:
        """Whether the first read skips the existing rows.

        By default it does so only if rows have no time or step, since old rows would then be mistaken for
        current traffic.
        """
        return self.start == "end" if self.start else not (self.timed or self.step)

    def start_time(self, now: float) -> float | None:
        """`start` in seconds since the epoch: -inf for `beginning`, `now` for `end`, and None if unset."""
        return None if self.start is None else _start_time(self.start, now, self.timezone)

    def read_by_each_replica(self) -> bool | None:
        """Whether every replica reads this source separately, or None if the user must say.

        With a shared store, None is a configuration error that `per_replica` resolves.
        """
        return bool(self.per_replica)

    @classmethod
    def check_cursor(cls, cursor: Any) -> None:
        """Raise `StateError` for a stored cursor that would be misread, and so skip or repeat events."""
        with reading("cursor"):
            check_names("key", cursor, cls.cursor_keys, cls.optional_cursor_keys)

    def rewind_cursor(self, cursor: dict[str, Any], now: float) -> dict[str, Any]:
        """Repair a cursor that was stored while the clock was ahead, so that it has no time after `now`."""
        return cursor

    @abstractmethod
    def reader(self, folder: Path) -> Reader:
        """A reader that has not connected yet. Relative paths start at `folder`."""
