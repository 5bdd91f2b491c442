"""A trainer's readings by step, for the charts of a replay whose input has no time."""

from functools import cached_property

import numpy as np

from rules.core.frame import Floats
from rules.core.sorted_runs import run_ends, run_starts
from rules.deterministic.ordered_readings import steps_of
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.model.evidence import Rows

MOST = 1_000  # points of one line


class StepHistory:
    """Listens to one watch while it is played, and is asked only afterwards."""

    def __init__(self, evaluator: ConstraintEvaluator) -> None:
        self._slices = evaluator.slices
        self._expressions = [expression for _, expression in evaluator.constraint.expressions()]
        self._heard = [np.empty((0, 2 + len(self._expressions)))]

    def __call__(self, rows: Rows) -> None:
        table = np.column_stack([rows.series, steps_of(rows), *map(rows.values, self._expressions)])
        self._heard.append(table[(rows.sign > 0) & np.isfinite(table).all(axis=1)])

    def of(self, slice: dict[str, str]) -> Floats:
        """A row of rising steps, and one for each of the kind's expressions."""
        table = self._tables.get(tuple(slice.values()), self._heard[0])
        return table[_outline(table[:, 2]), 1:].T

    @cached_property
    def _tables(self) -> dict[tuple[str, ...], Floats]:
        """A resumed run repeats steps, and then the later reading stands."""
        table = np.concatenate(self._heard)
        table = table[np.lexsort((table[:, 1], table[:, 0]))]
        table = table[run_ends(run_starts(table[:, 0], table[:, 1]))]
        parts = np.split(table, np.flatnonzero(run_starts(table[:, 0]))[1:])
        return {tuple(self._slices.values(int(part[0, 0])).values()): part for part in parts if len(part)}


def _outline(values: Floats) -> list[int]:
    """Which points to draw: the ends, and each stretch's lowest and highest, so that no spike is lost."""
    every = np.arange(len(values))
    if len(values) <= MOST:
        return [*every]
    stretches = np.array_split(every, MOST // 2 - 1)
    extremes = (some[pick(values[some])] for some in stretches for pick in (np.argmin, np.argmax))
    return sorted({0, len(values) - 1, *extremes})
