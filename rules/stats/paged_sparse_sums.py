"""A sparse table of sums by 64-bit key, in pages that are discarded whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints, Mask
from rules.core.hashing import Keys
from rules.core.sorted_runs import run_starts, run_sums
from rules.state import Parts, Segments, SinglePart, pack_json, prefixed, unpack_json
from rules.state.errors import reading
from rules.state.named_blob_tree import by_first_name


class SumsPage:
    """One page of `KeyedSums`: rows in the order in which their keys came, and a sorted index of the keys.

    A row never moves, so only those marked `changed` need to be saved. `segments` does the saving.
    """

    def __init__(self, rows: NDArray[Any], segments: Segments) -> None:
        self.rows, self.segments = rows, segments
        self._order = np.argsort(rows["key"])
        self._keys = rows["key"][self._order]
        self.changed = np.zeros(len(rows), bool)

    def between(self, low: int, high: int) -> NDArray[Any]:
        """The rows whose keys lie from `low` up to, but not including, `high`."""
        first, end = np.searchsorted(self._keys, np.array([low, high], np.uint64))
        return self.rows.take(self._order[first:end])

    def find(self, keys: Keys) -> tuple[Mask, Ints]:
        """A mask of the keys that the page has, and for those the indexes of their rows."""
        at = np.searchsorted(self._keys, keys)
        found = at < len(self._keys)
        found[found] = self._keys[at[found]] == keys[found]
        return found, self._order[at[found]]

    def add(self, new: NDArray[Any]) -> None:
        """Add these rows' sums to the rows that have their keys, and append rows for unknown keys."""
        new = new.take(np.argsort(new["key"], kind="stable"))
        starts = run_starts(new["key"])
        sums, new = run_sums(new["sums"], starts), new.compress(starts)  # one row for each key
        new["sums"] = sums
        found, rows = self.find(new["key"])
        self.rows["sums"][rows] += sums[found]
        self.rows["line"][rows], self.changed[rows] = new["line"][found], True

        unknown = new.compress(~found & sums.any(axis=1))  # a new key with nothing to add needs no row
        if len(unknown):
            at = np.searchsorted(self._keys, unknown["key"])
            self._keys = np.insert(self._keys, at, unknown["key"])
            self._order = np.insert(self._order, at, len(self.rows) + np.arange(len(unknown)))
            # Through bytes, since NumPy copies structured rows field by field.
            self.rows = np.append(self.rows.view(np.uint8), unknown.view(np.uint8)).view(unknown.dtype)
            self.changed = np.append(self.changed, np.ones(len(unknown), bool))

    def dump(self) -> Parts:
        """The parts that save the rows which have changed since the last call."""
        changed = np.flatnonzero(self.changed)
        self.changed[changed] = False
        return self.segments.dump(changed, self.rows.itemsize, self.rows.take)


class KeyedSums:
    """Maps a page number, such as an hour, and a key to `width` sums.

    A row also records its accumulator (stored as `line`), so that all the sums of an accumulator can be
    dropped. A row whose sums have become 0 stays as long as its page.
    """

    def __init__(self, width: int) -> None:
        self._dtype = np.dtype([("key", "u8"), ("line", "i4"), ("sums", "f8", (width,))])
        self.pages: dict[int, SumsPage] = {}
        self._changed: set[int] = set()
        self._deleted: Parts = {}

    def get(self, page: Ints, key: Keys) -> Floats:
        """The sums of each pair of a page and a key, of shape (pair, width); 0 for an unknown pair."""
        sums = np.zeros((len(key), *self._dtype["sums"].shape))
        known = np.flatnonzero(np.isin(page, list(self.pages)))
        for number, some in _by_page(page[known]):
            found, rows = self.pages[number].find(key[known[some]])
            sums[known[some[found]]] = self.pages[number].rows["sums"][rows]
        return sums

    def add(self, page: Ints, key: Keys, accumulator: Ints, sums: Floats) -> None:
        """Add one row of `sums` to each pair of a page and a key. A pair may be repeated.

        A key must always come with the same accumulator, by which `drop` finds it.
        """
        new = np.empty(len(key), self._dtype)
        new["key"], new["line"], new["sums"] = key, accumulator, sums
        for number, some in _by_page(page):
            self._merge(number, new.take(some))

    def move(self, page: int, into: int) -> None:
        """Add the sums of `page`, which must exist, to a different page `into`, and discard `page`."""
        self._merge(into, self.pages[page].rows)
        self.discard(page)

    def discard(self, page: int) -> None:
        """Delete a page, if it exists. The next `dump` deletes its saved parts."""
        if gone := self.pages.pop(page, None):
            self._deleted |= prefixed(str(page), gone.segments.clear())
            self._changed.discard(page)

    def drop(self, accumulators: Ints) -> None:
        """Set these accumulators' sums to 0 in every page."""
        for number, page in self.pages.items():
            if len(gone := np.flatnonzero(np.isin(page.rows["line"], accumulators))):
                gone = gone[page.rows["sums"][gone].any(axis=1)]
                page.rows["sums"][gone], page.changed[gone] = 0, True
                self._changed.add(number)

    def dump(self) -> Parts:
        """The parts that delete the discarded pages and save the changed ones, under each page's number."""
        parts, self._deleted = self._deleted, {}
        while self._changed:
            number = self._changed.pop()
            parts |= prefixed(str(number), self.pages[number].dump())
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the pages that `dump` saved. Each part's name begins with its page's number."""
        for number, own in by_first_name(parts).items():
            with reading(number):
                segments = Segments()
                self.pages[int(number)] = SumsPage(segments.load(own, self._dtype.names or ()), segments)

    def _merge(self, page: int, new: NDArray[Any]) -> None:
        """Add rows to a page, which is created if it does not exist."""
        if page not in self.pages:
            self.pages[page] = SumsPage(np.empty(0, self._dtype), Segments())
        self.pages[page].add(new)
        self._changed.add(page)


class Expiry(SinglePart):
    """Finds the pages that have been idle for long. The owner adds each page that it changes to `used`."""

    def __init__(self) -> None:
        self.used: set[int] = set()
        self._last: dict[int, float] = {}  # by page, the time at which it was last found in `used`

    def due(self, now: float, after: float) -> list[int]:
        """Return, and stop tracking, the pages that have not changed for more than `after` seconds.

        A page that was added to `used` is taken to have changed at the `now` of the next call.
        """
        self._last |= dict.fromkeys(self.used, now)
        due = [page for page, last in self._last.items() if last < now - after]
        for page in due:
            del self._last[page]
        self.changed |= bool(self.used or due)
        self.used.clear()
        return due

    def to_blob(self) -> bytes:
        """Each page with its time of last use, under the stored name `hours`."""
        return pack_json(hours=sorted(self._last.items()))

    def restore(self, blob: bytes) -> None:
        self._last = dict(unpack_json(blob, "hours")["hours"])


def _by_page(page: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct page number, with the indexes at which it occurs."""
    order = np.argsort(page, kind="stable")
    firsts = np.flatnonzero(run_starts(page[order]))
    return zip(page[order[firsts]].tolist(), np.split(order, firsts[1:]), strict=False)
