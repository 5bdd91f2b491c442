"""Holds numbers or JSON values for each series, and saves those that changed, many series to a part."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from rules.core.frame import Ints
from rules.state.errors import check_names, reading
from rules.state.incrementally_saved_tables import Segments
from rules.state.named_blob_tree import Parts

# The number of series in one saved part of `Records`, and the step by which `Columns` grows. It is small
# enough that a single change writes little, and large enough that a change in every series needs few SQL
# rows.
PAGE = 64


class Columns:
    """A few numbers for each series, as arrays that are changed in place. `dump` finds what changed.

    The keywords are the stored names of the columns.
    """

    def __init__(self, **defaults: float) -> None:
        self._blank = np.array([tuple(defaults.values())], [(name, float) for name in defaults])
        self._rows = self._blank[:0]
        self._saved = b""
        self._segments = Segments()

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
        saved, self._saved = self._saved, self._rows.tobytes()
        if saved == self._saved:
            return {}
        before = np.frombuffer(saved, np.uint64)
        changed = np.ones(len(self._rows), bool)
        changed[: len(saved) // self._rows.itemsize] = False
        differing = np.flatnonzero(np.frombuffer(self._saved, np.uint64, len(before)) != before)
        changed[differing * before.itemsize // self._rows.itemsize] = True
        return self._segments.dump(np.flatnonzero(changed), self._rows.itemsize, self._rows.take)

    def load(self, parts: dict[str, bytes]) -> None:
        if parts:
            rows = self._segments.load(parts, self._blank.dtype.names or ())
            self.reserve(len(rows) - 1)
            self._rows[: len(rows)] = rows
            self._saved = rows.tobytes()


class Scalars:
    """A few numbers that belong to no series. They are saved as the first row of `Columns`."""

    def __init__(self, **defaults: float) -> None:
        self._columns = Columns(**defaults)
        self.reset()

    def __getitem__(self, name: str) -> float:
        return float(self._columns[name][0])

    def __setitem__(self, name: str, value: float) -> None:
        self._columns[name][0] = value

    def reset(self) -> None:
        self._columns.clear(0)

    def dump(self) -> Parts:
        return self._columns.dump()

    def load(self, parts: dict[str, bytes]) -> None:
        self._columns.load(parts)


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
        check_names("part", parts, (), filter(str.isdecimal, parts))
        for page, blob in parts.items():
            with reading(page):
                self.update(orjson.loads(blob))
