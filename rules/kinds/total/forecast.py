"""Forecasts when a budget runs out, if spending keeps its pace and old spending leaves the window."""

import numpy as np

from rules.core.frame import Floats
from rules.core.sorted_runs import run_ends, run_starts, scan
from rules.deterministic.reading_array_operations import ROUNDING
from rules.deterministic.sliding_window import WindowCells


def forecast(
    cells: WindowCells, size: int, budget: float, window: float, now: float
) -> tuple[Floats, Floats]:
    """For each of `size` series, the pace per second and the time it runs out; NaN where there is none.

    The pace is that of the later half of the time which the series' rows cover.
    """
    pace, runs_out = np.full(size, np.nan), np.full(size, np.nan)
    if not len(cells):
        return pace, runs_out
    order = np.lexsort((cells["last"], cells["series"]))
    series, time, amount, n = (cells[name][order] for name in ("series", "last", "amount", "n"))
    starts = run_starts(series)
    first, newest = np.zeros(size), np.zeros(size)
    first[series[starts]], newest[series[starts]] = time[starts], time[run_ends(starts)]
    in_later_half = time > (first + newest)[series] / 2
    middle = first.copy()
    np.maximum.at(middle, series[~in_later_half], time[~in_later_half])
    with np.errstate(all="ignore"):
        pace = np.bincount(series, amount * in_later_half, size) / (newest - middle)
        row_interval = (newest - middle) / np.bincount(series, n * in_later_half, size)
        # Rows report at intervals; once the next is overdue, spending has paused.
        spending_from = np.maximum(newest, now - 2 * row_interval)[series]
        spent = np.bincount(series, amount, size)[series] - (scan(np.add, amount, starts) - amount)
        reached = spending_from + (budget + ROUNDING * abs(budget) - spent) / pace[series]
    # `reached` is when the budget is spent if this cell is the oldest that is still in the window.
    in_time = np.flatnonzero((pace[series] > 0) & (reached < time + window - row_interval[series]))
    in_time = in_time[run_starts(series[in_time])]
    runs_out[series[in_time]] = np.maximum(np.round(reached[in_time]), now)
    return pace, runs_out
