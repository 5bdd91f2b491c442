"""Sums of each series by interval of event time. They give the history of a daemon or a replay by `step`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor.engine.history.chart_samples import series_id
from rules.core.frame import Floats, Ints
from rules.core.sorted_runs import run_starts, run_sums
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.evidence import Rows
from rules.model.interval_history import IntervalFigure, Terms
from rules.model.statuses_and_incidents import json_time
from rules.stats.spans.time_buckets import group

_KEYS = (("id", "<i8"), ("at", "<f8"), ("part", "<i8"))
_SUMS = ("n", "numerator", "denominator", "squares", "squared_weights")
CELL = np.dtype([*_KEYS, *((name, "<f8") for name in _SUMS)])
"""The sums for one series in the interval that starts at `at`.

A series has one cell for each `part`, such as a group or a bin of values (see `Terms.part`).
"""

IntervalCells = NDArray[np.void]


class IntervalSource(Protocol):
    def finest(self, name: str, since: float) -> float:
        """The shortest interval width, in seconds, at which a constraint's sums are kept back to `since`."""

    def cells(self, name: str, ids: Sequence[int], step: float, since: float, until: float) -> IntervalCells:
        """The cells of these series in the intervals of `step` that overlap `since` to `until`."""


class Intervals(NamedTuple):
    """The figures of the intervals that have events, sorted by series and time. NaN stands for none."""

    id: Ints
    at: Floats
    n: Floats
    estimate: Floats
    lower: Floats
    upper: Floats


class IntervalCollector:
    """Listens to an evaluator, and sums its rows in intervals of `width` seconds since the epoch."""

    def __init__(self, evaluator: ConstraintEvaluator, width: float) -> None:
        self.figure = evaluator.constraint.interval_figure(evaluator.context.schema)
        self.new_slices: dict[int, dict[str, str]] = {}
        """The slice of each id that was first seen since the last `take`."""
        self.cells: list[IntervalCells] = []
        self._evaluator, self.width = evaluator, width
        self._ids = np.zeros(0, np.int64)  # by series; 0 if it is not known
        evaluator.listener = self._add

    def take(self) -> IntervalCells:
        cells, self.cells, self.new_slices = self.cells, [], {}
        return cells[0] if len(cells) == 1 else merged(cells, self.width)

    def _add(self, rows: Rows) -> None:
        facets = self._evaluator.slices.facets.size
        self._learn_ids(facets, rows.series)
        with np.errstate(all="ignore"):
            *terms, part = self.figure.terms(rows)
            usable = (rows.series >= 0) & np.isfinite(sum(terms))
        if not usable.any():
            return
        some = slice(None) if usable.all() else usable
        series, start = rows.series[some], np.floor(rows.time[some] / self.width) * self.width
        accumulator = series
        if part is not None:
            codes = pa.array(part[some]).dictionary_encode().indices.to_numpy()
            accumulator = series * (int(codes.max()) + 1) + codes
        cell, row = group(accumulator, start, np.zeros(len(series)))
        cells = np.zeros(len(row), CELL)
        cells["at"], cells["part"] = start[row], 0 if part is None else part[some][row]
        for name, term in zip(_SUMS, terms, strict=True):
            cells[name] = np.bincount(cell, (rows.sign * term)[some])
        # A row carries the number of its first facet's series, but counts for every facet. The series of the
        # other facets have the numbers that follow.
        cells = cells.repeat(facets)
        cells["id"] = self._ids[series[row, None] + np.arange(facets)].ravel()
        self.cells.append(cells)

    def _learn_ids(self, facets: int, of_rows: Ints) -> None:
        """Compute the ids of the new series among these rows.

        A series with no `seen` time is new. It may reuse the number of a removed series, so any id that is
        cached for that number is replaced.
        """
        slices, seen = self._evaluator.slices, self._evaluator.slices.times["seen"]
        if len(seen) > len(self._ids):
            self._ids = np.pad(self._ids, (0, len(seen) - len(self._ids)))
        series = (np.flatnonzero(np.bincount(of_rows + 1)[1:])[:, None] + np.arange(facets)).ravel()
        for new in series[np.isnan(seen[series]) | (self._ids[series] == 0)].tolist():
            values = slices.values(new)
            self._ids[new] = id = series_id(self._evaluator.identity, values)
            self.new_slices[id] = values


def merged(cells: Iterable[IntervalCells], width: float) -> IntervalCells:
    """These cells added up in intervals of `width`, which must be a multiple of their own."""
    joined = np.frombuffer(b"".join(some.tobytes() for some in cells), CELL)
    columns = {name: joined[name] for name in CELL.names or ()}
    table = pa.table(columns | {"at": np.floor(joined["at"] / width) * width})
    grouped = table.group_by([name for name, _ in _KEYS], use_threads=False)
    sums = grouped.aggregate([(name, "sum") for name in _SUMS])
    result = np.empty(len(sums), CELL)
    for name in sums.column_names:
        result[name.removesuffix("_sum")] = sums[name].to_numpy()
    return result


def overlapping(
    cells: IntervalCells, ids: Sequence[int], step: float, since: float, until: float
) -> IntervalCells:
    own = cells[np.isin(cells["id"], ids)]
    starts = own["at"] // step * step
    found: IntervalCells = own[(starts + step > since) & (starts < until)]
    return found


def interval_figures(cells: IntervalCells, step: float, figure: IntervalFigure) -> Intervals:
    """With an infinite `step`, all of a series' cells make one interval."""
    if np.isinf(step):
        cells, step = cells.copy(), 1.0
        cells["at"] = 0
    cells = merged([cells], step)
    cells = cells[cells["n"] > 1e-6]
    if not len(cells):
        return Intervals(np.zeros(0, np.int64), *np.zeros((5, 0)))
    cells = cells[np.lexsort([cells[name] for name in ("part", "at", "id")])]
    starts = run_starts(cells["id"], cells["at"])
    sums = Terms(*(cells[name] for name in (*_SUMS, "part")))
    with np.errstate(all="ignore"):
        estimates = figure.estimates(sums, starts)
        lower, upper = (np.where(np.isnan(estimates), np.nan, end) for end in figure.bounds(sums, starts))
    return Intervals(
        cells["id"][starts], cells["at"][starts], run_sums(sums.n, starts), estimates, lower, upper
    )


def interval_points(
    cells: IntervalCells, step: float, figure: IntervalFigure
) -> dict[int, list[dict[str, Any]]]:
    """For each series' id, its intervals with events as the API gives them, the oldest first."""
    columns = (column.tolist() for column in interval_figures(cells, step, figure))
    points: dict[int, list[dict[str, Any]]] = {}
    for id, at, n, estimate, lower, upper in zip(*columns, strict=True):
        point = {"at": json_time(at), "n": round(n), "estimate": estimate, "lower": lower, "upper": upper}
        points.setdefault(id, []).append(point)
    return points
