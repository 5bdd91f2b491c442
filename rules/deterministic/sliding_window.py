"""Sums over a sliding window, in bounded memory.

The rows of one series that fall in one time interval, a grain, are summed in one cell. Negative amounts get a
cell of their own. A cell leaves the window with its newest row, or with its oldest if it is negative, so a
sum is never too low. Cells are kept and saved in blocks of time, so a tick touches only the newest block and
the oldest.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_starts, run_sums
from rules.model.constraint import EXACT_TOLERANCE
from rules.model.evidence import Context, Rows
from rules.model.status_details import Details
from rules.state import Columns, Parts, RowSets
from rules.wording.unusable_values import out_of_range_in_window, unusable_in_window

SUMS = ("n", "amount", "unusable", "beyond")
_CELL = np.dtype(
    [("series", "i8"), ("slot", "i8"), *((name, "f8") for name in ("first", "last", "tick", *SUMS))]
)
_BLOCKS = 256

WindowCells = NDArray[Any]


class Moves(NamedTuple):
    """What came into and left each series' window at each tick, sorted by series and tick."""

    series: Ints
    tick: Floats
    arrived: Floats
    left: Floats
    beyond: Floats
    """The change in the number of values that are out of range."""
    unusable: Floats
    """The change in the number of values that are unusable."""
    heard: Floats
    """Above 0 where a usable row arrived."""


class SlidingWindow:
    """`totals` holds each series' `SUMS` over the window, which is cut into about `grains` intervals."""

    def __init__(self, context: Context, grains: int) -> None:
        self._context = context
        self.grain = math.ceil(context.window / grains / context.every) * context.every
        self.totals = Columns(**dict.fromkeys(SUMS, 0))
        self._blocks: dict[int, WindowCells] = {}
        self._due: dict[int, float] = {}  # by block, the first tick at which one of its cells leaves
        self._new: list[WindowCells] = []
        self._changed: set[int] = set()
        self._saved = RowSets()

    def add(self, rows: Rows, amounts: Floats) -> None:
        """Queue rows for the next `advance`. An amount that is not finite is unusable."""
        usable = np.isfinite(amounts)
        amounts = np.where(usable, amounts, 0)
        # Even slots hold positive amounts, and odd ones negative amounts.
        slot = np.floor(rows.time / self.grain).astype(np.int64) * 2 + (amounts < 0)
        order = np.argsort(rows.series, kind="stable")
        starts = run_starts(rows.series[order], slot[order], rows.tick[order])
        at = np.flatnonzero(starts)
        cells = np.empty(len(at), _CELL)
        for name, key in (("series", rows.series), ("slot", slot), ("tick", rows.tick)):
            cells[name] = key[order[at]]
        cells["first"] = np.minimum.reduceat(rows.time[order], at)
        cells["last"] = np.maximum.reduceat(rows.time[order], at)
        for name, column in zip(SUMS, (usable, amounts, ~usable, rows.beyond & usable), strict=True):
            cells[name] = run_sums((column * rows.sign)[order], starts)
        self._new.append(cells)
        self.totals.reserve(rows.series)

    def advance(self, now: float, clock: Floats) -> Moves | None:
        """Add the queued rows, remove the cells that have expired by `now`, and return those changes.

        `clock` is indexed by series, and a row with an earlier tick is moved up to it. The result is None if
        no cell was added or expired.
        """
        new = _joined(self._new)
        self._new.clear()
        new["tick"] = np.minimum(np.maximum(new["tick"], clock[new["series"]]), now)
        new = new[self._leaves(new) > new["tick"]]
        touched = {block for block, due in self._due.items() if due <= now}
        touched |= self._blocks.keys() & set(np.unique(self._block(new)).tolist())
        if not touched and not len(new):
            return None
        cells = self._merged(_joined([*map(self._pop_block, sorted(touched)), new]))
        gone = cells[self._leaves(cells) <= now]
        self._store(cells[self._leaves(cells) > now])
        if touched - self._blocks.keys():
            self._recount()  # so that rounding does not pile up
        else:
            self._count(new, 1)
            self._count(gone, -1)
        return _moves(new, gone, self._leaves(gone))

    def cells(self) -> WindowCells:
        """All cells within the window, block by block."""
        return _joined([self._blocks[key] for key in sorted(self._blocks)])

    def since(self) -> Floats:
        """The time of each series' oldest row; infinite if it has none."""
        oldest = np.full(len(self.totals), np.inf)
        for cells in self._blocks.values():
            np.minimum.at(oldest, cells["series"], cells["first"])
        return oldest

    def forget(self, series: Ints | int) -> None:
        cells = self.cells()
        for block in np.unique(self._block(cells[np.isin(cells["series"], series)])).tolist():
            some = self._pop_block(block)
            self._store(some[~np.isin(some["series"], series)])
        self.totals.clear(series)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        return self._saved.dump({key: self._blocks.get(key) for key in changed})

    def load(self, parts: dict[str, bytes]) -> None:
        """Restore the cells, and recompute their slots and blocks, since the window may have been edited."""
        blocks = self._saved.load(parts, _CELL.names or ())
        cells = _joined(list(blocks.values()))
        cells = cells[np.lexsort((cells["tick"], cells["slot"], cells["series"]))]
        cells["slot"] = np.floor(cells["first"] / self.grain).astype(np.int64) * 2 + cells["slot"] % 2
        self._store(cells)
        self._changed |= blocks.keys()
        self.totals.reserve(cells["series"])
        self._recount()

    def _tick_after(self, time: Floats) -> Floats:
        ticks: Floats = np.floor((time + self._context.window) / self._context.every) + 1
        return ticks * self._context.every

    def _leaves(self, cells: WindowCells) -> Floats:
        """The tick at which each cell leaves the window."""
        return self._tick_after(np.where(cells["slot"] % 2, cells["first"], cells["last"]))

    def _block(self, cells: WindowCells) -> Ints:
        blocks: Ints = cells["slot"] // (2 * math.ceil(self._context.window / self.grain / _BLOCKS))
        return blocks

    def _merged(self, cells: WindowCells) -> WindowCells:
        """One cell for each series and slot."""
        # A row so late that its cell may already have left is not merged into it. Otherwise the result would
        # depend on when the ticks were judged.
        late = cells["tick"] >= self._tick_after(cells["slot"] // 2 * self.grain)
        apart = np.where(late, cells["tick"], 0)
        order = np.lexsort((apart, cells["slot"], cells["series"]))
        cells = cells[order]
        at = np.flatnonzero(run_starts(cells["series"], cells["slot"], apart[order]))
        merged = cells[at]
        merged["first"] = np.minimum.reduceat(cells["first"], at)
        merged["last"] = np.maximum.reduceat(cells["last"], at)
        for name in SUMS:
            merged[name] = np.add.reduceat(cells[name], at)
        return merged

    def _pop_block(self, block: int) -> WindowCells:
        self._changed.add(block)
        del self._due[block]
        return self._blocks.pop(block)

    def _store(self, cells: WindowCells) -> None:
        cells = cells[np.argsort(self._block(cells), kind="stable")]
        blocks, at = np.unique(self._block(cells), return_index=True)
        for block, some in zip(blocks.tolist(), np.split(cells, at)[1:], strict=True):
            self._blocks[block], self._due[block] = some.copy(), float(self._leaves(some).min())
            self._changed.add(block)

    def _count(self, cells: WindowCells, sign: int) -> None:
        for name in SUMS:
            self.totals[name][:] += sign * np.bincount(cells["series"], cells[name], len(self.totals))

    def _recount(self) -> None:
        self.totals.clear(np.arange(len(self.totals)))
        self._count(self.cells(), 1)


def _joined(parts: list[WindowCells]) -> WindowCells:
    """Concatenate cells. This goes through bytes, since NumPy would compare the dtype of every part."""
    return np.concatenate([np.empty(0, np.uint8), *(part.view(np.uint8) for part in parts)]).view(_CELL)


def _moves(new: WindowCells, gone: WindowCells, left_at: Floats) -> Moves:
    series, tick = np.append(new["series"], gone["series"]), np.append(new["tick"], left_at)
    order = np.lexsort((tick, series))
    starts = run_starts(series[order], tick[order])
    columns = (
        np.append(new["amount"], np.zeros(len(gone))),
        np.append(np.zeros(len(new)), gone["amount"]),
        np.append(new["beyond"], -gone["beyond"]),
        np.append(new["unusable"], -gone["unusable"]),
        np.append((new["n"] > 0) | (new["amount"] != 0), np.zeros(len(gone))),
    )
    return Moves(series[order][starts], tick[order][starts], *(run_sums(c[order], starts) for c in columns))


def doubts(n: float, unusable: float, beyond: float) -> Details:
    """The status details about a window's unusable and out-of-range values.

    They include a summary only if there are too many such values for the constraint to hold.
    """
    details: Details = {}
    if unusable > 0.5:
        details["unusable"] = round(unusable)
        details["summary"] = unusable_in_window(unusable)
    if beyond > 0.5:
        details["out_of_range"] = round(beyond)
        details["summary"] = out_of_range_in_window(beyond)
    if round(unusable + beyond) <= EXACT_TOLERANCE * (n + unusable):
        details.pop("summary", None)
    return details
