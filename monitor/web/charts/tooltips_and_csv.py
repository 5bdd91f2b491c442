"""Formats the charts' numbers as tooltips and as CSV."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from monitor.presentation.audit_sheet import as_cell
from monitor.presentation.events_as_json_and_csv import csv_text
from monitor.presentation.phrases import counted, show_bounds, show_moment
from monitor.web.charts.line_data import MAX_INTERVALS, Line
from monitor.web.charts.plots import Plot
from rules.core.quantities import DAY, show_number, show_time
from rules.core.safe_text import plain

COLUMNS = ["chart", "line", "from", "to", "n", "estimate", "lower", "upper"]


def readouts(plot: Plot) -> dict[str, Any]:
    """For the page's script: the plot's ends, and the start, end and text of each point that it can show."""
    main = plot.lines[0] if plot.lines[0].known or not plot.traffic else plot.traffic
    if main.step:
        starts = np.unique(np.concatenate([main.at, *(one.at for one in plot.lines if one.step)]))
    else:
        starts = main.at[np.isfinite(main.values)]
        starts = starts[::-1][:: math.ceil(len(starts) / MAX_INTERVALS) or 1][::-1]
    points = [[at, at + main.step, _readout(plot, at, main.step)] for at in starts.tolist()]
    return {"since": float(plot.since), "until": float(plot.until), "points": points}


def as_csv(plots: list[Plot]) -> str:
    """One row for each point of each line. A sample of a window has no `from`."""
    return csv_text([COLUMNS, *(row for plot in plots for row in _rows(plot))])


def _readout(plot: Plot, at: float, step: float) -> str:
    when = show_moment(at)
    if step:
        end = "%Y-%m-%d %H:%M" if step >= DAY else "%H:%M"
        when = f"{show_moment(at, '%Y-%m-%d %H:%M')} to {show_moment(at + step, end)} UTC"
    texts = [when]
    for line in plot.lines:
        if (index := _index(line, at, step)) is not None:
            _, estimate, lower, upper = _figures(line, index)
            bounds = show_bounds(lower, upper, plot.percent)
            texts.append(
                f"{plain(line.label)}: {show_number(estimate, plot.percent)}{bounds and f' ({bounds})'}"
            )
    if plot.traffic and (index := _index(plot.traffic, at, step)) is not None:
        texts.append(counted(round(plot.traffic.values[index]), "event"))
    return "\n".join(texts)


def _index(line: Line, at: float, step: float) -> int | None:
    """The line's interval that holds `at`, or its last sample in the `step` from there."""
    index = int(np.searchsorted(line.at, at if line.step else at + step, "right")) - 1
    covers = index >= 0 and (line.at[index] + line.step > at if line.step else line.at[index] >= at)
    return index if covers and np.isfinite(line.values[index]) else None


def _figures(line: Line, index: int) -> list[float | None]:
    columns = line.n, line.values, *(line.bounds or (None, None))
    return [float(one[index]) if one is not None and np.isfinite(one[index]) else None for one in columns]


def _rows(plot: Plot) -> Iterator[list[Any]]:
    traffic = [plot.traffic] if plot.traffic and not plot.lines[0].step else []
    for line in (*plot.lines, *(one._replace(n=one.values, values=one.values * np.nan) for one in traffic)):
        for index, at in enumerate(line.at.tolist()):
            times = show_time(at) if line.step else None, show_time(at + line.step)
            yield [plot.title, as_cell(line.label), *times, *_figures(line, index)]
