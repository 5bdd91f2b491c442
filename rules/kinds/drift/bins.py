"""Sorts a field's values into bins, so that a distribution is a short list of counts.

Bin 0 always holds the values that are missing or unreadable.
"""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from rules.core.frame import Floats, Frame, Mask, numbers, text
from rules.core.safe_text import one_line

Codes: TypeAlias = NDArray[np.uint8]

QUANTILES = 64
"""A numeric field is cut at this many quantiles of a sample. A frequent value gets a bin of its own."""
NAMED = 111
"""The number of categories that get their own bin. Further ones are hashed into the `POOLED` bins."""
POOLED = 16

_OUTER_STEPS = np.array([1 / 8, 1 / 4, 1 / 2, 1, 2, 4, 16, 256])  # in multiples of the sample's range
_CELLS = 2**14
_LONGEST_NAME = 60


class NumberBins:
    """Bin i + 1 holds the values above edge i - 1, up to and including edge i."""

    ordered = True

    def __init__(self, edges: Floats) -> None:
        self.edges = edges
        self.width = self.used = len(edges) + 2
        # A bin is coarse if it can hold more than one distinct value. Two distributions can differ within
        # such a bin without the counts showing it.
        self.coarse: Mask = np.ones(self.width, bool)
        self.coarse[0], self.coarse[2:-1] = False, edges[:-1] != _just_below(edges[1:])

    @classmethod
    def of(cls, sample: Floats, outer: bool) -> "NumberBins":
        """Bins at the quantiles of a sample. With `outer`, more bins lie beyond its range."""
        values = np.sort(np.clip(sample[~np.isnan(sample)], -1e300, 1e300)) + 0.0  # -0.0 becomes 0.0
        if not len(values):
            values = np.zeros(1)
        edges = np.unique(values[np.linspace(0, len(values) - 1, QUANTILES + 1).round().astype(int)])
        repeats = np.searchsorted(values, edges, "right") - np.searchsorted(values, edges)
        alone = (repeats > max(1, len(values) / QUANTILES / 4)) | (edges == values[0])
        steps = _OUTER_STEPS * (edges[-1] - edges[0] or abs(edges[0]) or 1) if outer else np.empty(0)
        more = _just_below(edges[alone]), edges[0] - steps, edges[-1] + steps
        return cls(np.unique(np.concatenate([edges, *more])))

    def codes(self, values: Floats) -> Codes:
        """The bin of each value.

        Most values are placed by a lookup table of equally wide cells, which takes a fifth of the time of a
        binary search.
        """
        cells = self._cell(values)
        codes: Codes = self._table.take(cells)
        unplaced = np.flatnonzero(codes == 0)
        if 2 * len(unplaced) > len(values):  # as with whole numbers, most of which are edges
            return self._near_edges(values, cells)
        codes[unplaced] = self._near_edges(values.take(unplaced), cells.take(unplaced))
        return codes

    def _near_edges(self, values: Floats, cells: NDArray[np.intp]) -> Codes:
        """The bins of values whose cell holds an edge. Only those past its second edge need a search."""
        edges, below = np.append(self.edges, np.inf), self._edges_below.take(cells)
        below += edges.take(below) < values
        further = np.flatnonzero(edges.take(below) < values)
        below[further] = np.searchsorted(self.edges, values[further])
        codes: Codes = (below + 1) * ~np.isnan(values)
        return codes

    @cached_property
    def _edges_below(self) -> Codes:
        """For each cell, the number of edges in the cells before it."""
        return np.searchsorted(self._cell(self.edges), np.arange(_CELLS)).astype(np.uint8)

    @cached_property
    def _table(self) -> Codes:
        """Each cell's bin, or 0 where the cell holds an edge or may hold a missing value."""
        table: Codes = self._edges_below + 1
        table[self._cell(self.edges)], table[0] = 0, 0
        return table

    def _cell(self, values: Floats) -> NDArray[np.intp]:
        """Each value's cell in the lookup table.

        The cells cover twice the range of the inner edges, so that few values are clipped to an end cell.
        """
        inner = len(self.edges) // 32
        low, high = self.edges[inner], self.edges[-1 - inner]
        with np.errstate(all="ignore"):
            scaled = values - (low - (high - low) / 2)
            scaled *= _CELLS / 2 / (high - low)
        np.fmax(scaled, 0, out=scaled)
        cells: NDArray[np.intp] = np.fmin(scaled, _CELLS - 1, out=scaled).astype(np.intp)
        return cells

    def as_record(self) -> dict[str, Any]:
        return {"edges": self.edges.tolist()}


class CategoryBins:
    """Categories get bins in the order in which they appear. They are known by their hash, and their names
    are kept only to be shown.
    """

    ordered = False

    def __init__(self, hashes: list[int], names: list[str], width: int = 1 + NAMED + POOLED) -> None:
        self._bins = {hashed: index for index, hashed in enumerate(hashes, 1)}
        self.names, self.width = names, width

    @property
    def used(self) -> int:
        """The number of leading bins that may have held a value. All later bins are empty."""
        return self.width if len(self.names) == NAMED else len(self.names) + 1

    @property
    def coarse(self) -> Mask:
        return np.arange(self.used) > NAMED

    def codes(self, frame: Frame, field: str, keep: bool | None) -> Codes:
        """Each row's bin. If the field's `keep` setting hides a category, it gets a name such as `#3`."""
        rows, values = text(frame, field)
        bins = [self._bin(value, keep) if value else 0 for value in values]
        return np.array(bins, np.uint8).take(rows)

    def _bin(self, value: str, keep: bool | None) -> int:
        hashed = xxh3_64_intdigest(value.encode())
        if hashed not in self._bins and len(self.names) < NAMED:
            self.names.append(category_name(value, keep) or f"#{len(self.names) + 1}")
            self._bins[hashed] = len(self.names)
        return self._bins.get(hashed) or 1 + NAMED + hashed % POOLED

    def as_record(self) -> dict[str, Any]:
        return {"hashes": list(self._bins), "names": self.names}


class BoolBins(CategoryBins):
    def __init__(self) -> None:
        super().__init__([], ["false", "true"], width=3)

    def codes(self, frame: Frame, field: str, keep: bool | None) -> Codes:
        values = numbers(frame, field)
        return np.add(values >= 0, values > 0, dtype=np.uint8)


Bins: TypeAlias = NumberBins | CategoryBins


def category_name(value: str, keep: bool | None) -> str | None:
    """The name to show for a category, or None to hide it. Unless `keep` is set, long text is hidden."""
    shown = len(value) <= _LONGEST_NAME if keep is None else keep
    return one_line(value, 4 * _LONGEST_NAME) if shown else None


def _just_below(values: Floats) -> Floats:
    below: Floats = np.nextafter(values, -np.inf)
    return below
