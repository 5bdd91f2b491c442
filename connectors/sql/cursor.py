"""The cursor of a SQL source, which records how far its query has been read.

Transactions commit out of order, so each read starts from the "floor", a value somewhat below the newest
row's. The cursor holds the floor, and hashes of the rows already read from there on, so that they are
skipped.
"""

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

from connectors.decode.time_column import per_second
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
"""Matches text that sorts in the wrong order: numbers ("10" < "9"), and dates without the year first."""
_HASH_BYTES = 8
_EPOCH_FROM = 1e8
"""A smaller number is not taken for an epoch time."""


class Overlap(NamedTuple):
    amount: float
    timed: bool
    """Whether the amount is in seconds, and not in the cursor's own unit."""


def _timestamp(value: Any, zone: str) -> float | None:
    """The time that a date, or a date written as text, stands for."""
    if isinstance(value, date) or (isinstance(value, str) and value[4:5] == "-"):
        with suppress(ValueError):
            when = datetime.fromisoformat(str(value))
            return when.replace(tzinfo=when.tzinfo or ZoneInfo(zone)).timestamp()
    return None


def as_cursor(moment: float, like: Any, zone: str) -> Any:
    """A time in the same form as the cursor value `like`, rounded down. None if that is not a time."""
    if isinstance(like, int | float | Decimal):
        return math.floor(moment * per_second(like)) if like >= _EPOCH_FROM else None
    if _timestamp(like, zone) is None:
        return None
    offset = datetime.fromisoformat(str(like)).tzinfo
    when = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=moment)).astimezone(offset or ZoneInfo(zone))
    if isinstance(like, str):
        return when.isoformat(like[10:11] or " ")[: min(len(like), 19)]
    return when.replace(tzinfo=offset) if isinstance(like, datetime) else when.date()


def floor_below(value: Any, overlap: Overlap | None, now: float, zone: str) -> Any:
    """The lowest cursor value that a row may have if it commits after a row with this value.

    A time is capped at `now`, or one row stamped in the future would hide all that follow.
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
        # In epoch milliseconds or finer, an overlap of 1000 would be too short, so those get a minute.
        like_epoch = _EPOCH_FROM <= value / per_second(value) <= now + DAY
        default_overlap = max(1000, 60 * per_second(value) * like_epoch)
        return math.floor(value) - math.ceil(overlap.amount if overlap else default_overlap)
    moment = _timestamp(value, zone)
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


def to_text(value: Any) -> list[str] | None:
    """A cursor value as plain JSON."""
    return None if value is None else [type(value).__name__, str(value)]


def from_text(saved: Sequence[str] | None) -> Any:
    """A cursor value as it was before it was saved."""
    return _TYPES[saved[0]](saved[1]) if saved else None


class Position:
    """Rows from the floor on are read again, and known by a hash of their content."""

    def __init__(self, saved: Any) -> None:
        self.floor = from_text((saved["type"], saved["floor"])) if saved and "floor" in saved else None
        seen = base64.b64decode(saved["seen"]) if saved else b""
        self._expected = Counter(seen[at : at + _HASH_BYTES] for at in range(0, len(seen), _HASH_BYTES))
        self._values: list[Any] = []
        self._hashes: list[bytes] = []

    def advance(self, rows: Sequence[Any], column: int, floor: Any) -> Sequence[Any]:
        """Those of the next rows, in the order of `column`, that were not read before."""
        if isinstance(floor, str) and floor == rows[-1][column]:  # text that is not a time
            self._check_order([row[column] for row in rows])
        if self.floor is None or floor > self.floor:
            self.floor = floor
        above = bisect.bisect_left(rows, self.floor, key=lambda row: row[column])
        hashes = [_row_hash(row) for row in (rows if self._expected else rows[above:])]
        new = rows
        if self._expected:
            new = [row for row, row_hash in zip(rows, hashes, strict=True) if not self._was_read(row_hash)]
        stale = bisect.bisect_left(self._values, self.floor)
        self._values[:stale], self._hashes[:stale] = [], []
        self._values += [row[column] for row in rows[above:]]
        self._hashes += hashes[len(hashes) - len(rows[above:]) :]
        if len(self._hashes) > MAX_OVERLAP_ROWS:
            raise SourceError(
                f"over {MAX_OVERLAP_ROWS:,} rows lie within `overlap`; shorten it, or use a finer `cursor`"
            )
        return new

    def _check_order(self, values: list[Any]) -> None:
        """Raise if the database sorts the text differently from Python.

        Under a collation that ignores case or punctuation, the floor cannot show which rows were read.
        """
        values = values if self.floor is None else [self.floor, *values]
        if set(map(type, values)) != {str} or values != sorted(values):
            raise SourceError(
                'the database does not sort `cursor` as plain text; select it with COLLATE "C" or BINARY, '
                "or use a time or a number"
            )

    def _was_read(self, row_hash: bytes) -> bool:
        """Whether this row was read before. Identical rows are counted, so that an extra copy is new."""
        copies = self._expected.pop(row_hash, 0)
        if copies > 1:
            self._expected[row_hash] = copies - 1
        return copies > 0

    def caught_up(self) -> None:
        """Forget the known rows that this read did not return, since they were changed or deleted."""
        self._expected.clear()

    def saved(self) -> dict[str, str]:
        seen = {"seen": base64.b64encode(b"".join([*self._hashes, *self._expected.elements()])).decode()}
        if self.floor is None:
            return seen
        return {"floor": str(self.floor), "type": type(self.floor).__name__} | seen


def _row_hash(row: Any) -> bytes:
    """Hashes the `str` of each value, since the `repr` of a time differs between versions of a driver."""
    return xxh3_64_digest("\0".join(map(str, row)).encode(errors="replace"))
