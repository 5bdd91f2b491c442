"""Sums of each series by interval of event time. They give the history of a daemon or a replay by `step`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor.engine.history import series_id
from rules.core.sorted_runs import run_starts, run_sums
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.evidence import Rows
from rules.model.intervals import IntervalFigure, Terms
from rules.model.verdicts import json_time

_KEYS = (("id", "<i8"), ("at", "<f8"), ("part", "<i8"))
_SUMS = ("n", "numerator", "denominator")
CELL = np.dtype([*_KEYS, *((name, "<f8") for name in _SUMS)])
"""The sums of one part of a series, in the interval that starts `at`."""

Cells = NDArray[np.void]


class IntervalCollector:
    """Listens to an evaluator, and sums its rows in intervals of `width` seconds since the epoch."""

    def __init__(self, evaluator: ConstraintEvaluator, width: float) -> None:
        self.figure = evaluator.constraint.interval_figure(evaluator.context.schema)
        self.slices: dict[int, dict[str, str]] = {}
        """The slice of each id in the cells that have not been taken."""
        self._evaluator, self._width = evaluator, width
        self._cells: list[Cells] = []
        evaluator.listener = self._add

    def take(self) -> Cells:
        cells, self._cells, self.slices = self._cells, [], {}
        return cells[0] if len(cells) == 1 else merged(cells, self._width)

    def _add(self, rows: Rows) -> None:
        with np.errstate(all="ignore"):
            *sums, part = self.figure.terms(rows)
            usable = (rows.series >= 0) & np.isfinite(sum(sums))
        if not usable.any():
            return
        keys = rows.series, rows.time, np.zeros(len(usable), np.int64) if part is None else part
        columns = [*keys, *(rows.sign * column for column in sums)]
        cells = _summed([column[usable] for column in columns] if not usable.all() else columns, self._width)
        # A series' number may go to another slice later, so it is replaced by the id at once.
        series, index = np.unique(cells["id"], return_inverse=True)
        slices = list(map(self._evaluator.slices.values, series.tolist()))
        ids = [series_id(self._evaluator.identity, slice) for slice in slices]
        self.slices.update(zip(ids, slices, strict=True))
        cells["id"] = np.array(ids)[index]
        self._cells.append(cells)


def merged(cells: Iterable[Cells], width: float) -> Cells:
    """These cells added up in intervals of `width`, which must be a multiple of their own."""
    joined = np.frombuffer(b"".join(some.tobytes() for some in cells), CELL)
    return _summed([joined[name] for name in CELL.names or ()], width)


def interval_points(cells: Cells, step: float, figure: IntervalFigure) -> dict[int, list[dict[str, Any]]]:
    """For each series' id, the `at`, `n` and `estimate` of its intervals with events, the oldest first."""
    cells = merged([cells], step)
    cells = cells[cells["n"] > 1e-6]
    if not len(cells):
        return {}
    cells = cells[np.lexsort([cells[name] for name in ("part", "at", "id")])]
    starts = run_starts(cells["id"], cells["at"])
    with np.errstate(all="ignore"):
        estimates = figure.estimates(Terms(*(cells[name] for name in _SUMS)), starts)
    columns = cells["id"][starts], cells["at"][starts], run_sums(cells["n"], starts), estimates
    points: dict[int, list[dict[str, Any]]] = {}
    for id, at, n, estimate in zip(*(column.tolist() for column in columns), strict=True):
        points.setdefault(id, []).append({"at": json_time(at), "n": round(n), "estimate": estimate})
    return points


def _summed(columns: list[NDArray[Any]], width: float) -> Cells:
    """`columns` are those of `CELL`, with any time in the interval for `at`."""
    named = dict(zip(CELL.names or (), columns, strict=True))
    table = pa.table(named | {"at": np.floor(named["at"] / width) * width})
    grouped = table.group_by([name for name, _ in _KEYS], use_threads=False)
    sums = grouped.aggregate([(name, "sum") for name in _SUMS])
    cells = np.empty(len(sums), CELL)
    for name in sums.column_names:
        cells[name.removesuffix("_sum")] = sums[name].to_numpy()
    return cells
