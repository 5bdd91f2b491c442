"""Finds rows that were committed late, with a cursor value below the floor where each read starts.

Only the newest rows below the floor are watched. Fetching them on every read would be slow, so the database
just counts them. They are fetched again when the count rises, and periodically if the table has changed. A
row is identified by a hash of its cursor value and id, so an update to another column does not make it new.
"""

import base64
import bisect
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

from xxhash import xxh32_digest

from connectors.sql.cursor import from_text, to_text

WATCHED = 25_000
"""How many of the newest rows below the floor are watched. Whole blocks are kept, so it may be more."""
_BLOCKS = 10
_HASH_BYTES = 4


@dataclass
class _Block:
    """Rows that are forgotten together. Their cursors are at least `low`, and below the next block's."""

    low: Any
    hashes: bytes = b""
    keys: list[Any] = field(default_factory=list)
    """The keys of rows that are not hashed yet. In a long read, most are dropped before they need a hash."""

    def __len__(self) -> int:
        return len(self.hashes) // _HASH_BYTES + len(self.keys)


class LateRows:
    """The watched rows: hashes of the newest rows below the floor, in blocks from the oldest on."""

    def __init__(self, saved: Any, floor: Any) -> None:
        self._blocks, self._gone, self._floor = [_Block(floor)], 0, floor
        self._above: list[Any] = []  # the cursor and the id of this read's rows from the floor on
        if saved:
            self._blocks = [_Block(from_text(low), base64.b64decode(text)) for low, text in saved["blocks"]]
            self._gone = saved["gone"]

    @property
    def low(self) -> Any:
        """The lowest cursor that is watched, or None if all are."""
        return self._blocks[0].low

    @property
    def earlier_floor(self) -> Any:
        """The value to bind to `:cursor` in the user's query.

        It is an earlier floor, because with the current one `> :cursor` would miss rows equal to the floor.
        """
        return self._blocks[-1].low

    def surplus(self, rows: int) -> int:
        """Return `rows`, the database's count from `low` up to the floor, minus the expected count."""
        return rows - (sum(map(len, self._blocks)) - self._gone)

    def expect(self, rows: int) -> None:
        """Take this count of the database as the expected one, since rows may have been deleted."""
        self._gone -= self.surplus(rows)

    def finder(self, key: Sequence[int]) -> Callable[[Sequence[Any]], tuple[list[Any], int]]:
        """Return a function that finds the late rows when the watched range is read again.

        `key` holds the indexes of the cursor and id columns. The function returns the new rows, and the
        number of further new rows that cannot be identified because they share a key with a row already read.
        """
        hashes = b"".join(block.hashes for block in self._blocks)
        unmatched = Counter(hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES))

        def find(rows: Sequence[Any]) -> tuple[list[Any], int]:
            new, added = [], []
            for row, row_hash in zip(rows, _hashes([*map(_getter(key), rows)]), strict=True):
                if unmatched[row_hash]:
                    unmatched[row_hash] -= 1
                    continue
                added.append(row_hash)
                if row_hash not in unmatched:
                    new.append(row)
            self._blocks[-1].hashes += b"".join(added)
            return new, len(added) - len(new)

        return find

    def note(self, rows: Sequence[Any], key: Sequence[int], floor: Any) -> None:
        """Record the next rows of a read, which are sorted by cursor, and move to the new `floor`."""
        self._above += map(_getter(key), rows)
        if below := bisect.bisect_left(self._above, floor, key=itemgetter(0)):
            if len(self._blocks[-1]) * _BLOCKS >= WATCHED:
                self._blocks.append(_Block(self._floor))
            self._blocks[-1].keys += self._above[:below]
            del self._above[:below]
        self._floor = floor
        while sum(map(len, self._blocks[1:])) >= WATCHED:
            del self._blocks[0]

    def saved(self) -> dict[str, Any]:
        for block in self._blocks:
            block.hashes, block.keys = block.hashes + b"".join(_hashes(block.keys)), []
        blocks = [[to_text(block.low), base64.b64encode(block.hashes).decode()] for block in self._blocks]
        return {"blocks": blocks, "gone": self._gone}


def _getter(key: Sequence[int]) -> Callable[[Any], Any]:
    """Return a function that extracts a row's key as a tuple, whose first item is the cursor value."""
    return itemgetter(*key) if len(key) > 1 else itemgetter(slice(key[0], key[0] + 1))


def _hashes(keys: list[Any]) -> list[bytes]:
    if not keys:
        return []
    if getattr(keys[0][0], "tzinfo", None):  # Its text would depend on the session's time zone.
        keys = [(key[0].timestamp(), *key[1:]) for key in keys]
    template = "%s\0" * len(keys[0])
    return [xxh32_digest((template % tuple(key)).encode(errors="replace")) for key in keys]
