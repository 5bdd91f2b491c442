"""Containers for per-series state, which are saved in pages of many series."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from rules.core.frame import Ints
from rules.state.blobs import pack, unpack_rows
from rules.state.errors import reading
from rules.state.parts import Parts

# The number of series in one saved part. It is small enough that a single change writes little, and large
# enough that a change in every series needs few SQL rows.
PAGE = 64
NARROW_PAGE = 16 * PAGE  # for state that has only a few numbers for each series


class Columns:
    """A few numbers for each series, as arrays that are changed in place. `dump` finds what changed.

    The keywords are the stored names of the columns.
    """

    def __init__(self, **defaults: float) -> None:
        self._blank = np.array([tuple(defaults.values())], [(name, float) for name in defaults])
        self._rows = self._blank[:0]
        self._saved = self._rows.copy()

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self._rows[name]

    def reserve(self, series: Ints | int) -> None:
        """Make room for these series. Arrays that were handed out before may be stale afterwards."""
        missing = (int(np.max(series, initial=-1)) // PAGE + 1) * PAGE - len(self._rows)
        if missing > 0:
            self._rows = np.concatenate([self._rows, self._blank.repeat(missing)])

    def clear(self, series: Ints | int) -> None:
        self.reserve(series)
        self._rows[series] = self._blank[0]

    def dump(self) -> Parts:
        pages = [slice(start, start + NARROW_PAGE) for start in range(0, len(self._rows), NARROW_PAGE)]
        changed = [page for page in pages if self._rows[page].tobytes() != self._saved[page].tobytes()]
        if changed:
            self._saved = self._rows.copy()
        return {str(page.start // NARROW_PAGE): pack(rows=self._rows[page]) for page in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        for page, blob in parts.items():
            with reading(page):
                start, rows = int(page) * NARROW_PAGE, unpack_rows(blob, self._blank.dtype)
            self.reserve(start + len(rows) - 1)
            self._rows[start : start + len(rows)] = rows
        self._saved = self._rows.copy()


class Records(dict[int, Any]):
    """A JSON value for each series. After changing one in place, or deleting it, `touch` it."""

    def __init__(self) -> None:
        super().__init__()
        self._changed: set[int] = set()

    def __setitem__(self, series: int, value: Any) -> None:
        super().__setitem__(series, value)
        self.touch(series)

    def touch(self, series: int) -> None:
        self._changed.add(series // PAGE)

    def remove(self, series: Iterable[int]) -> None:
        for one in series:
            if self.pop(one, None) is not None:
                self.touch(one)

    def dump(self) -> Parts:
        parts: Parts = {}
        for page in self._changed:
            items = [(s, self[s]) for s in range(page * PAGE, (page + 1) * PAGE) if s in self]
            parts[str(page)] = orjson.dumps(items, option=orjson.OPT_SERIALIZE_NUMPY) if items else None
        self._changed.clear()
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        for page, blob in parts.items():
            with reading(page):
                self.update(orjson.loads(blob))
