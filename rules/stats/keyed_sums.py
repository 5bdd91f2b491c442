"""A sparse table of sums by 64-bit key, in pages that are discarded whole."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import Parts, RowSets, pack_json, unpack_json

Keys: TypeAlias = NDArray[np.uint64]


class KeyedSums:
    """Maps a page number, such as an hour, and a key to `width` sums.

    Each page is an array sorted by key. A row also records its accumulator (stored as `line`), so that all
    the rows of an accumulator can be dropped.
    """

    def __init__(self, width: int) -> None:
        self._dtype = np.dtype([("key", "u8"), ("line", "i4"), ("sums", "f8", (width,))])
        self.pages: dict[int, NDArray[Any]] = {}
        self._changed: set[int] = set()
        self._saved = RowSets()

    def get(self, page: Ints, key: Keys) -> Floats:
        """The sums of each pair of a page and a key, of shape (pair, width). They are 0 for an
        unknown pair.
        """
        sums = np.zeros((len(key), *self._dtype["sums"].shape))
        known = np.flatnonzero(np.isin(page, list(self.pages)))
        for number, some in _by_page(page[known]):
            rows, some = self.pages[number], known[some]
            at = np.minimum(np.searchsorted(rows["key"], key[some]), len(rows) - 1)
            found = rows["key"][at] == key[some]
            sums[some[found]] = rows["sums"][at[found]]
        return sums

    def add(self, page: Ints, key: Keys, accumulator: Ints, sums: Floats) -> None:
        """Add one row of `sums` to each pair of a page and a key. A pair may be repeated."""
        new = np.empty(len(key), self._dtype)
        new["key"], new["line"], new["sums"] = key, accumulator, sums
        for number, some in _by_page(page):
            self._merge(number, new[some])

    def move(self, page: int, into: int) -> None:
        """Add one page's sums to another page, and discard the first."""
        self._merge(into, self.pages[page])
        self.discard(page)

    def discard(self, page: int) -> None:
        if self.pages.pop(page, None) is not None:
            self._changed.add(page)

    def drop(self, accumulators: Ints) -> None:
        """Remove these accumulators' rows from every page."""
        for number, rows in list(self.pages.items()):
            if (gone := np.isin(rows["line"], accumulators)).any():
                self._replace_page(number, rows[~gone])

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return self._saved.dump({page: self.pages.get(page) for page in changed})

    def load(self, parts: dict[str, bytes]) -> None:
        for page, rows in self._saved.load(parts, self._dtype.names or ()).items():
            self.pages[page] = rows.take(np.argsort(rows["key"]))

    def _merge(self, page: int, new: NDArray[Any]) -> None:
        """Merge new rows into a page, adding up equal keys and removing rows whose sums are all 0."""
        rows = np.concatenate([self.pages[page], new]) if page in self.pages else new
        rows = rows.take(np.argsort(rows["key"], kind="stable"))
        starts = run_starts(rows["key"])
        merged = rows.compress(starts)
        merged["sums"] = run_sums(rows["sums"], starts)
        self._replace_page(page, merged.compress(merged["sums"].any(axis=1)))

    def _replace_page(self, page: int, rows: NDArray[Any]) -> None:
        self.discard(page)
        if len(rows):
            self.pages[page] = rows
            self._changed.add(page)


class Expiry:
    """Tracks when each page last changed, so that idle pages can be discarded. Add changed
    pages to `used`.
    """

    def __init__(self) -> None:
        self.used: set[int] = set()
        self._last: dict[int, float] = {}
        self._changed = False

    def due(self, now: float, after: float) -> list[int]:
        """Return, and stop tracking, the pages that have not changed for more than `after` seconds."""
        self._last |= dict.fromkeys(self.used, now)
        due = [page for page, last in self._last.items() if last < now - after]
        for page in due:
            del self._last[page]
        self._changed |= bool(self.used or due)
        self.used.clear()
        return due

    def dump(self) -> Parts:
        changed, self._changed = self._changed, False
        return {"all": pack_json(hours=sorted(self._last.items()))} if changed else {}

    def load(self, parts: dict[str, bytes]) -> None:
        if parts:
            self._last = dict(unpack_json(parts["all"], "hours")["hours"])


def _by_page(page: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct page number, with the indexes at which it occurs."""
    order = np.argsort(page, kind="stable")
    firsts = np.flatnonzero(run_starts(page[order]))
    return zip(page[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=False)
