"""Large tables, saved so that each dump writes about as much as has changed.

The scheme is that of Rosenblum and Ousterhout (1992), "The design and implementation of a log-structured file
system", ACM Transactions on Computer Systems 10(1). Changed rows are written together in a new part, called a
segment. A segment is deleted once none of its rows is current, and one that is small or mostly outdated has
its current rows moved into a new one.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Ints
from rules.core.hashing import mixed
from rules.core.sorted_runs import run_first, run_starts
from rules.state.blobs import pack, unpack, with_columns_in_order
from rules.state.errors import reading
from rules.state.named_blob_tree import Parts, by_first_name, prefixed

Table: TypeAlias = NDArray[Any]
"""A structured array."""

_LARGEST = 2**18  # the bytes of rows in a full segment
_SMALLEST = 2**9  # a segment of fewer bytes is cheaper to rewrite than to list in a manifest
_NONE = 0  # Means "no segment". Segment numbers therefore start at 1, while part names start at 0.


class Segments:
    """The saved form of a table whose rows keep their numbers. The owner holds the table itself.

    A segment has the arrays `rows`, their `numbers`, and its `dump` number. Of two versions of a row,
    that of the later dump is current.
    """

    def __init__(self) -> None:
        self._home = np.empty(0, np.int32)  # for each row, the segment that holds its current version
        self._numbers: dict[int, NDArray[np.int32]] = {}  # for each segment, its rows, outdated or not
        self._current = np.zeros(1, np.int64)  # for each segment, how many of its rows are current
        self._dumps = 0

    def dump(self, changed: Ints, row_bytes: int, read: Callable[[Ints], Table]) -> Parts:
        """The parts that save the rows with these distinct numbers. `read` returns any rows by number."""
        if not len(changed):
            return {}
        self._reserve(int(changed.max()) + 1)
        self._current -= np.bincount(self._home[changed], minlength=len(self._current))
        self._home[changed] = _NONE
        full = max(_LARGEST // row_bytes, 1)
        replaced = self._worth_replacing(len(changed), _SMALLEST // row_bytes, full)
        numbers = np.concatenate([changed, *map(self._remove, replaced)])
        parts: Parts = dict.fromkeys(map(_name, replaced))
        self._dumps, segment = self._dumps + 1, 1
        for start in range(0, len(numbers), full):
            while segment in self._numbers:
                segment += 1
            some = numbers[start : start + full]
            self._home[some], self._numbers[segment] = segment, some.astype(np.int32)
            if segment >= len(self._current):
                self._current = np.pad(self._current, (0, segment))
            self._current[segment] = len(some)
            parts[_name(segment)] = pack_segment(read(some), self._numbers[segment], self._dumps)
        return parts

    def load(self, parts: Mapping[str, bytes], columns: Sequence[str]) -> Table:
        """The table, with each row at its number. There must be at least one part."""
        segments = []
        for name, blob in parts.items():
            with reading(name):
                arrays = unpack(blob, "rows", "numbers", "dump")
                rows = with_columns_in_order(arrays["rows"], columns)
                segments.append((int(arrays["dump"]), int(name) + 1, arrays["numbers"], rows))
        self._reserve(max(int(numbers.max()) for _, _, numbers, _ in segments) + 1)
        table = np.zeros(len(self._home), segments[0][-1].dtype)
        for self._dumps, number, numbers, rows in sorted(segments, key=lambda segment: segment[:2]):
            table[numbers], self._home[numbers], self._numbers[number] = rows, number, numbers
        self._current = np.bincount(self._home, minlength=max(self._numbers) + 1)
        return table

    def clear(self) -> Parts:
        """The parts that delete the whole table."""
        names, self._numbers, self._home = self._numbers, {}, self._home[:0]
        return dict.fromkeys(map(_name, names))

    def _reserve(self, rows: int) -> None:
        if rows > len(self._home):
            self._home = np.append(self._home, np.full(rows - len(self._home), _NONE, np.int32))

    def _worth_replacing(self, changed: int, few: int, full: int) -> list[int]:
        """Choose the segments whose current rows are rewritten along with the `changed` rows of this dump.

        Merging segments of similar size keeps their number low. Replacing those that are at least half
        outdated keeps the stored size under about twice the table's. The rows that are moved are limited to a
        full segment, or to the number of changed rows if that is larger.
        """
        current = self._current.tolist()
        replaced, moved = [], 0
        for segment in sorted(self._numbers, key=current.__getitem__):
            rows, written = current[segment], changed + moved
            small = rows <= max(written * 2, few) and written + rows <= full
            outdated = 2 * rows <= len(self._numbers[segment]) and moved + rows <= max(changed, full)
            if small or outdated:
                replaced.append(segment)
                moved += rows
        return replaced

    def _remove(self, segment: int) -> NDArray[np.int32]:
        """Forget a segment, and return the numbers of its current rows."""
        numbers = self._numbers.pop(segment)
        current: NDArray[np.int32] = numbers[self._home[numbers] == segment]
        return current


def _name(segment: int) -> str:
    return str(segment - 1)


def pack_segment(rows: Table, numbers: NDArray[np.int32], dump: int) -> bytes:
    return pack(rows=rows, numbers=numbers, dump=np.array(dump))


class RowSet:
    """The saved form of a table whose rows move about. `dump` finds the new ones by their hashes.

    The order of the rows is not saved. A new row takes the number of one that has gone, and a number that is
    left over is saved as a row of zero bytes. The table itself must therefore have no such row.
    """

    def __init__(self) -> None:
        self._segments = Segments()
        self._hashes = np.empty(0, np.uint64)  # by number; 0 for a number that is free

    def dump(self, rows: Table | None) -> Parts:
        """The parts that save the table as it is now. None stands for an empty one."""
        if rows is None or not len(rows):
            self._hashes = self._hashes[:0]
            return self._segments.clear()
        hashes, order = _sorted_hashes(rows)
        found = np.minimum(np.searchsorted(hashes, self._hashes), len(rows) - 1)
        stays = hashes[found] == self._hashes
        # For each number, the index of its row, or -1.
        index = np.append(np.where(stays, order[found], -1), np.full(max(len(rows) - len(stays), 0), -1))
        new = np.delete(np.arange(len(rows)), index[index >= 0])
        index[np.flatnonzero(index < 0)[: len(new)]] = new
        before, by_row = self._hashes, np.zeros(len(rows) + 1, np.uint64)
        by_row[order] = hashes
        self._hashes = by_row[index]

        def read(numbers: Ints) -> Table:
            some = rows.take(index[numbers])
            some[index[numbers] < 0] = np.zeros((), rows.dtype)
            return some

        differs = np.append(self._hashes[: len(before)] != before, np.ones(len(index) - len(before), bool))
        return self._segments.dump(np.flatnonzero(differs), rows.itemsize, read)

    def load(self, parts: Mapping[str, bytes], columns: Sequence[str]) -> Table:
        """The rows. There must be at least one part."""
        table = self._segments.load(parts, columns)
        used = np.flatnonzero(_words(table).any(axis=1))
        rows = table.take(used)
        hashes, order = _sorted_hashes(rows)
        self._hashes = np.zeros(len(table), np.uint64)
        self._hashes[used[order]] = hashes
        return rows


class RowSets:
    """A `RowSet` for each of many pages, such as one for each hour. Pages are added and deleted whole."""

    def __init__(self) -> None:
        self._pages: dict[int, RowSet] = defaultdict(RowSet)

    def dump(self, changed: Mapping[int, Table | None]) -> Parts:
        """The parts that save these pages as they are now. None stands for one that has gone."""
        parts: Parts = {}
        for page, rows in changed.items():
            parts |= prefixed(str(page), self._pages[page].dump(rows))
            if rows is None:
                del self._pages[page]
        return parts

    def load(self, parts: Mapping[str, bytes], columns: Sequence[str]) -> dict[int, Table]:
        tables = {}
        for page, own in by_first_name(parts).items():
            with reading(page):
                tables[int(page)] = self._pages[int(page)].load(own, columns)
        return tables


def _words(rows: Table) -> NDArray[np.uint64]:
    """The bytes of each row, padded to whole 64-bit words."""
    words = np.zeros((len(rows), -(-rows.itemsize // 8)), np.uint64)
    words.view(np.uint8)[:, : rows.itemsize] = np.ascontiguousarray(rows)[:, None].view(np.uint8)
    return words


def _sorted_hashes(rows: Table) -> tuple[NDArray[np.uint64], Ints]:
    """A distinct hash for each row, even where rows are equal, in sorted order; and the row of each."""
    words = _words(rows)
    salts = mixed(np.arange(words.shape[1], dtype=np.uint64), 1)
    hashes = np.einsum("ij->i", mixed(words ^ salts))
    order = np.argsort(hashes)
    if not (starts := run_starts(hashes[order])).all():
        hashes[order] += (np.arange(len(rows)) - run_first(starts)).astype(np.uint64)
    return hashes[order], order
