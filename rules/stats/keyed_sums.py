"""Sparse sums by key, in pages that are saved and dropped whole."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import Parts, pack, pack_json, unpack_json, unpack_rows

Keys: TypeAlias = NDArray[np.uint64]


class KeyedSums:
    """Each page holds rows sorted by key. A row also names its line, so that a line can be dropped."""

    def __init__(self, width: int) -> None:
        self._dtype = np.dtype([("key", "u8"), ("line", "i4"), ("sums", "f8", (width,))])
        self.pages: dict[int, NDArray[Any]] = {}
        self._changed: set[int] = set()

    def get(self, page: Ints, key: Keys) -> Floats:
        """The sums of these keys, which are zero for a key that has none."""
        sums = np.zeros((len(key), *self._dtype["sums"].shape))
        known = np.flatnonzero(np.isin(page, list(self.pages)))
        for number, some in _by_page(page[known]):
            rows, some = self.pages[number], known[some]
            at = np.minimum(np.searchsorted(rows["key"], key[some]), len(rows) - 1)
            found = rows["key"][at] == key[some]
            sums[some[found]] = rows["sums"][at[found]]
        return sums

    def add(self, page: Ints, key: Keys, line: Ints, sums: Floats) -> None:
        new = np.empty(len(key), self._dtype)
        new["key"], new["line"], new["sums"] = key, line, sums
        for number, some in _by_page(page):
            self._add(number, new[some])

    def move(self, page: int, into: int) -> None:
        self._add(into, self.pages[page])
        self.discard(page)

    def discard(self, page: int) -> None:
        if self.pages.pop(page, None) is not None:
            self._changed.add(page)

    def drop(self, lines: Ints) -> None:
        for number, rows in list(self.pages.items()):
            if (gone := np.isin(rows["line"], lines)).any():
                self._keep(number, rows[~gone])

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return {str(page): pack(rows=self.pages[page]) if page in self.pages else None for page in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        self.pages = {int(page): unpack_rows(blob, self._dtype) for page, blob in parts.items()}

    def _add(self, page: int, new: NDArray[Any]) -> None:
        rows = np.concatenate([self.pages[page], new]) if page in self.pages else new
        rows = rows.take(np.argsort(rows["key"], kind="stable"))
        starts = run_starts(rows["key"])
        merged = rows.compress(starts)
        merged["sums"] = run_sums(rows["sums"], starts)
        self._keep(page, merged.compress(merged["sums"].any(axis=1)))

    def _keep(self, page: int, rows: NDArray[Any]) -> None:
        self.discard(page)
        if len(rows):
            self.pages[page] = rows
            self._changed.add(page)


class Expiry:
    """When each page was last changed. Add a page to `used` when it changes."""

    def __init__(self) -> None:
        self.used: set[int] = set()
        self._last: dict[int, float] = {}
        self._changed = False

    def due(self, now: float, after: float) -> list[int]:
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
    order = np.argsort(page, kind="stable")
    firsts = np.flatnonzero(run_starts(page[order]))
    return zip(page[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=False)
