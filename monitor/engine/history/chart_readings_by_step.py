"""A trainer's readings by step, for the charts of a replay whose input has no time."""

from functools import cached_property

import numpy as np

from rules.core.frame import Floats
from rules.core.sorted_runs import run_ends, run_starts
from rules.deterministic.ordered_readings import steps_of
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.evidence import Rows

MAX_POINTS = 1_000  # points of one line


class StepHistory:
    """Collects the rows that one evaluator receives during a replay. Read it only after the replay."""

    def __init__(self, evaluator: ConstraintEvaluator) -> None:
        self._slices = evaluator.slices
        self._expressions = [expression for _, expression in evaluator.constraint.expressions()]
        self._chunks = [np.empty((0, 2 + len(self._expressions)))]

    def __call__(self, rows: Rows) -> None:
        table = np.column_stack([rows.series, steps_of(rows), *map(rows.values, self._expressions)])
        self._chunks.append(table[(rows.sign > 0) & np.isfinite(table).all(axis=1)])

    def of(self, slice: dict[str, str]) -> Floats:
        """A series' readings: one row of increasing steps, then a row for each of the kind's expressions."""
        table = self._tables.get(tuple(slice.values()), self._chunks[0])
        return table[_points_to_draw(table[:, 2]), 1:].T

    @cached_property
    def _tables(self) -> dict[tuple[str, ...], Floats]:
        """The readings of each slice. Where a resumed run repeats a step, the later reading is kept."""
        table = np.concatenate(self._chunks)
        table = table[np.lexsort((table[:, 1], table[:, 0]))]
        table = table[run_ends(run_starts(table[:, 0], table[:, 1]))]
        parts = np.split(table, np.flatnonzero(run_starts(table[:, 0]))[1:])
        return {tuple(self._slices.values(int(part[0, 0])).values()): part for part in parts if len(part)}


def _points_to_draw(values: Floats) -> list[int]:
    """Downsample to the end points and the lowest and highest of each stretch, so no spike is lost."""
    every = np.arange(len(values))
    if len(values) <= MAX_POINTS:
        return [*every]
    stretches = np.array_split(every, MAX_POINTS // 2 - 1)
    extremes = (some[pick(values[some])] for some in stretches for pick in (np.argmin, np.argmax))
    return sorted({0, len(values) - 1, *extremes})
