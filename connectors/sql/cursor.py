"""Where a SQL source reads on from: a floor below the newest row, and which rows above it were read."""

import base64
import bisect
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from xxhash import xxh3_64_digest

from connectors.decode.times import per_second
from connectors.source import SourceError
from rules.core.quantities import DAY

MAX_OVERLAP_ROWS = 1_000_000

_TYPES: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "Decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "UUID": UUID,
    "str": str,
}
_UNSORTED = re.compile(r"[1-9][0-9]{0,7}$|[0-9]{1,2}([-/. ])([0-9]{1,2}|[A-Za-z]{3,9})\1[0-9]{2}")
"""Numbers, of which 10 sorts before 9, and dates that do not start with the year."""
_MARK = 8
_EPOCH_FROM = 1e8
"""A smaller number is no time."""


class Overlap(NamedTuple):
    amount: float
    timed: bool
    """Whether the amount is in seconds, and not in the cursor's own unit."""


def _moment(value: Any, zone: str) -> float | None:
    """The time that a date, or a date written as text, stands for."""
    if isinstance(value, date) or (isinstance(value, str) and value[4:5] == "-"):
        with suppress(ValueError):
            when = datetime.fromisoformat(str(value))
            return when.replace(tzinfo=when.tzinfo or ZoneInfo(zone)).timestamp()
    return None


def as_cursor(moment: float, like: Any, zone: str) -> Any:
    """A time in the form of the cursor's values, rounded down; None if they are no times."""
    if isinstance(like, int | float | Decimal):
        return math.floor(moment * per_second(like)) if like >= _EPOCH_FROM else None
    if _moment(like, zone) is None:
        return None
    offset = datetime.fromisoformat(str(like)).tzinfo
    when = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=moment)).astimezone(offset or ZoneInfo(zone))
    if isinstance(like, str):
        return when.isoformat(like[10:11] or " ")[: min(len(like), 19)]
    return when.replace(tzinfo=offset) if isinstance(like, datetime) else when.date()


def floor_below(value: Any, overlap: Overlap | None, now: float, zone: str) -> Any:
    """The lowest cursor that a row may have which commits after one with this value.

    A time counts as `now` at most, or one row stamped in the future would hide all that follow.
    """
    if type(value).__name__ not in _TYPES:
        raise SourceError(f"`cursor` must be a time, a number or text, and is a {type(value).__name__}")
    if isinstance(value, int | float | Decimal):
        if not math.isfinite(value):
            raise SourceError(f"`cursor` holds {value}; leave such rows out in the query")
        if overlap and overlap.timed:
            if value < _EPOCH_FROM:
                raise SourceError(f"`cursor` holds numbers such as {value}, so `overlap` must be a number")
            return as_cursor(min(float(value) / per_second(value), now) - overlap.amount, value, zone)
        like_epoch = _EPOCH_FROM <= value / per_second(value) <= now + DAY  # of which 1000 may be an instant
        usual = max(1000, 60 * per_second(value) * like_epoch)
        return math.floor(value) - math.ceil(overlap.amount if overlap else usual)
    moment = _moment(value, zone)
    if overlap and (moment is None or not overlap.timed):
        fix = "remove `overlap`" if moment is None else "`overlap` must be a duration such as 5m"
        raise SourceError(f"`cursor` holds values such as {str(value)[:40]!r}, so {fix}")
    if moment is None:
        if isinstance(value, str) and _UNSORTED.match(value):
            raise SourceError(
                f"`cursor` holds text such as {value[:40]!r}, which does not sort in the order of writing; "
                "cast it to a time or a number in the query"
            )
        return value
    return as_cursor(min(moment, now) - (overlap.amount if overlap else 60), value, zone)


class Position:
    """Rows from the floor on are read again, and known by a hash of their content."""

    def __init__(self, saved: Any) -> None:
        self.floor = _TYPES[saved["type"]](saved["floor"]) if saved and "floor" in saved else None
        seen = base64.b64decode(saved["seen"]) if saved else b""
        self._expected = Counter(seen[at : at + _MARK] for at in range(0, len(seen), _MARK))
        self._values: list[Any] = []
        self._marks: list[bytes] = []

    def advance(self, rows: Sequence[Any], column: int, floor: Any) -> Sequence[Any]:
        """Those of the next rows, in the order of `column`, that were not read before."""
        if isinstance(floor, str) and floor == rows[-1][column]:  # text that is no time
            self._check_order([row[column] for row in rows])
        if self.floor is None or floor > self.floor:
            self.floor = floor
        above = bisect.bisect_left(rows, self.floor, key=lambda row: row[column])
        marks = [_mark(row) for row in (rows if self._expected else rows[above:])]
        new = rows
        if self._expected:
            new = [row for row, mark in zip(rows, marks, strict=True) if not self._was_read(mark)]
        stale = bisect.bisect_left(self._values, self.floor)
        self._values[:stale], self._marks[:stale] = [], []
        self._values += [row[column] for row in rows[above:]]
        self._marks += marks[len(marks) - len(rows[above:]) :]
        if len(self._marks) > MAX_OVERLAP_ROWS:
            raise SourceError(
                f"over {MAX_OVERLAP_ROWS:,} rows lie within `overlap`; shorten it, or use a finer `cursor`"
            )
        return new

    def _check_order(self, values: list[Any]) -> None:
        """Under a collation that ignores case or punctuation, we could not tell which rows were read."""
        values = values if self.floor is None else [self.floor, *values]
        if set(map(type, values)) != {str} or values != sorted(values):
            raise SourceError(
                'the database does not sort `cursor` as plain text; select it with COLLATE "C" or BINARY, '
                "or use a time or a number"
            )

    def _was_read(self, mark: bytes) -> bool:
        """Equal rows are counted, so that one more of them is new."""
        copies = self._expected.pop(mark, 0)
        if copies > 1:
            self._expected[mark] = copies - 1
        return copies > 0

    def caught_up(self) -> None:
        """Rows that were expected and did not come have been changed or deleted."""
        self._expected.clear()

    def saved(self) -> dict[str, str]:
        seen = {"seen": base64.b64encode(b"".join([*self._marks, *self._expected.elements()])).decode()}
        if self.floor is None:
            return seen
        return {"floor": str(self.floor), "type": type(self.floor).__name__} | seen


def _mark(row: Any) -> bytes:
    """By `str`, since the `repr` of a time differs from one driver's version to the next."""
    return xxh3_64_digest("\0".join(map(str, row)).encode(errors="replace"))
