"""Readings of gauges and trainers, put in the order in which to judge them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import STEP, Floats, Ints, Mask, numbers, written
from rules.core.sorted_runs import previous, run_ends, run_starts, run_sums, scan
from rules.model.evidence import Context, Rows
from rules.model.status_details import Details
from rules.spec.expressions import Expression
from rules.state import Columns
from rules.wording.unusable_values import LATEST_UNUSABLE


def known(value: float) -> float | None:
    """The value, or None if it is NaN or infinite, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None


def steps_of(rows: Rows) -> Floats:
    """Each row's training step, or NaN if the source has none."""
    return numbers(rows.frame, STEP) if STEP in rows.frame.column_names else np.full(len(rows.time), np.nan)


class Readings(NamedTuple):
    series: Ints
    tick: Floats
    time: Floats
    step: Floats
    beyond: Mask
    """Whether some field of the reading lies outside its declared range."""
    values: Floats
    """A column for each expression."""

    def where(self, chosen: Any) -> "Readings":
        return Readings._make(column[chosen] for column in self)

    @staticmethod
    def join(parts: Sequence["Readings"]) -> "Readings":
        return Readings._make(np.concatenate(columns) for columns in zip(*parts, strict=True))


class ReadingQueue:
    """Collects readings until they are judged. A row that lacks one of the `needed` values is no reading."""

    def __init__(
        self, context: Context, needed: Sequence[Expression], more: Sequence[Expression] = ()
    ) -> None:
        self._needed, self._expressions = needed, (*needed, *more)
        self.stepped = context.schema.step is not None
        # By series: the count of unusable readings, and the time and the tick of the last that was judged.
        self.state = Columns(unusable=0, newest=-np.inf, clock=-np.inf)
        self._new: list[Readings] = []

    def add(self, rows: Rows) -> Floats:
        """Queue the rows that are readings, and return the values of every row."""
        values = np.column_stack([rows.values(expression) for expression in self._expressions])
        reading = rows.sign > 0  # a restated reading follows the row that takes the old one back
        for expression, column in zip(self._needed, values.T, strict=False):
            for name in expression.names:
                reading &= written(rows.frame, name) | ~np.isnan(column)
        readings = Readings(rows.series, rows.tick, rows.time, steps_of(rows), rows.beyond, values)
        self._new.append(readings.where(reading))
        self.state.reserve(rows.series)
        return values

    def take(self, now: float) -> Readings:
        """Empty the queue: the readings, by series and in the order in which to judge them.

        Without steps, a reading that is older than one already judged is dropped.
        """
        if not self._new:
            none, values = np.empty(0), np.empty((0, len(self._expressions)))
            return Readings(none.astype(np.int64), none, none, none, none.astype(bool), values)
        new, self._new = Readings.join(self._new), []
        new = new._replace(tick=np.minimum(np.maximum(new.tick, self.state["clock"][new.series]), now))
        if self.stepped:
            new = _sort_if_shuffled(new.where(np.lexsort((new.tick, new.series))))
        else:
            new = new.where(np.lexsort((new.time, new.tick, new.series)))
            newest_so_far = scan(np.maximum, new.time, run_starts(new.series))
            new = new.where(new.time >= np.maximum(newest_so_far, self.state["newest"][new.series]))
        ends = run_ends(run_starts(new.series))
        self.state["clock"][new.series[ends]] = new.tick[ends]
        # Cap the time at the tick, so that one reading from the future cannot hide those after it.
        self.state["newest"][new.series[ends]] = np.minimum(new.time[ends], new.tick[ends])
        return new

    def skip(self, series: Ints) -> None:
        """Add one to a series' count of unusable readings for each time that it occurs in `series`."""
        np.add.at(self.state["unusable"], series, 1)

    def details(self, series: int, broken: bool) -> Details:
        """The status details about a series' unusable readings. `broken` says that its latest is one."""
        count = int(self.state["unusable"][series])
        details: Details = {"unusable": count} if count else {}
        if broken:
            details["summary"] = LATEST_UNUSABLE
        return details


def _sort_if_shuffled(new: Readings) -> Readings:
    """Sort by step the readings of each tick that look like an unordered export.

    A step that goes back normally means a resumed run. But if a tick's steps are all different and go back
    often, their order means nothing.
    """
    starts = run_starts(new.series, new.tick)
    group = np.cumsum(starts) - 1
    falls = run_sums((new.step < previous(new.step, starts, -np.inf)).astype(float), starts)
    shuffled = (falls >= 2) & (falls > np.bincount(group) / 4)
    if not shuffled.any():
        return new
    by_step = np.lexsort((new.step, group))
    shuffled[group[~run_starts(group, new.step[by_step])]] = False
    return new.where(np.where(shuffled[group], by_step, np.arange(len(group))))
