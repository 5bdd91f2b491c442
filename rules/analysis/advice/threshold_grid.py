"""Lists every threshold worth trying, and computes what each one does to sums over the events."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from rules.core.errors import InputError
from rules.core.frame import CHANCE, Floats, Frame, Ints, numbers, with_columns
from rules.core.signs_and_arrivals import signs
from rules.core.sorted_runs import run_starts
from rules.model.slice_numbering import slice_keys
from rules.spec.expressions import Expression
from rules.spec.source_schema import Field

MAX_GROUPS = 200


class ScoredEvents(NamedTuple):
    """Events that have a score."""

    frame: Frame
    decision: str
    weight: Floats
    order: Ints
    """The rows, sorted by `point`."""
    point: Ints
    """For each row in that order, the first point of its group at which its decision is true."""
    version: str | None

    def either_way(self, expression: Expression) -> Floats:
        """Two rows of values: with the decision false, and with it true."""
        ways = (0.0, 1.0) if self.decision in expression.names else (0.0,)
        frames = (with_columns(self.frame, {self.decision: np.full(len(self.frame), way)}) for way in ways)
        return np.broadcast_to(
            [expression.evaluate(frame, self.version) for frame in frames], (2, len(self.frame))
        )


class ThresholdGrid:
    """All candidate thresholds, in one array. A point is an index into it.

    A group's points are consecutive, from `starts`. They descend from a threshold above all of its scores,
    through each distinct score.
    """

    def __init__(
        self, frames: list[Frame], score: str, decision: str, per: dict[str, Field], version: str | None
    ) -> None:
        keyed = [slice_keys(frame, per) for frame in frames]
        keys = sorted({"".join(key) for _, some in keyed for key in some})
        if len(keys) > MAX_GROUPS:
            raise InputError(f"--per gives {len(keys):,} groups, and advise takes at most {MAX_GROUPS}")
        self.groups: list[str | None] = [*keys] if per else [None]
        number_of = {key: number for number, key in enumerate(keys)}
        group = np.concatenate(
            [np.array([number_of["".join(key)] for key in some], np.int16)[codes] for codes, some in keyed]
        )
        scores = np.concatenate([numbers(frame, score) for frame in frames])
        order = np.argsort(-scores)
        order = order[np.argsort(group[order], kind="stable")]
        group, scores = group[order], scores[order]
        distinct = run_starts(group, scores)
        point: Ints = np.cumsum(distinct, dtype=np.int64) + group.astype(np.int64)
        group_tops = run_starts(group)
        self.starts: Ints = np.append(point[group_tops] - 1, point[-1] + 1)
        self.thresholds = np.empty(self.starts[-1])
        self.thresholds[point] = scores
        highest = scores[group_tops]
        self.thresholds[self.starts[:-1]] = np.maximum(highest + 1, np.nextafter(highest, np.inf))
        self.samples, first = [], 0
        for frame in frames:
            own = (order >= first) & (order < first + len(frame))
            rows = order[own] - first
            self.samples.append(ScoredEvents(frame, decision, _weights(frame), rows, point[own], version))
            first += len(frame)

    def group_of(self, points: Ints) -> Ints:
        return np.searchsorted(self.starts, points, side="right") - 1


def _weights(frame: Frame) -> Floats:
    """Each row's sign, divided by its inclusion probability if labels were sampled unequally."""
    if CHANCE not in frame.column_names:
        return signs(frame)
    chance = numbers(frame, CHANCE)
    return signs(frame) / np.where(chance > 0, chance, np.inf)


class ThresholdSums:
    """Sums over events, each a linear function of a mixture of thresholds. The first is the constant 1."""

    def __init__(self, grid: ThresholdGrid) -> None:
        self.grid = grid
        self.base, self.today = np.ones(1), np.ones(1)
        """Each sum with every decision false, and with the recorded decisions (NaN if some are missing)."""
        self._increments = [sparse.csr_array((1, len(grid.thresholds)))]

    def add(self, sample: ScoredEvents, cell: Ints, cells: int, values: Floats) -> Ints:
        """Add a sum for each cell, of `values` as `either_way` returns them. Returns the sums' indices."""
        off, change = values[0] * sample.weight, (values[1] - values[0]) * sample.weight
        moved = change[sample.order] != 0
        rows = sample.order[moved]
        shape = cells, len(self.grid.thresholds)
        self._increments.append(
            sparse.csr_array((change[rows], (cell[rows], sample.point[moved])), shape=shape)
        )
        base = np.bincount(cell, off, cells)
        recorded = np.where(change != 0, change * numbers(sample.frame, sample.decision), 0)
        self.today = np.append(self.today, base + np.bincount(cell, recorded, cells))
        self.base = np.append(self.base, base)
        return np.arange(len(self.base) - cells, len(self.base))

    def seal(self) -> None:
        """Prepare for `changes` and `costs`. No more sums may be added."""
        self._matrix = sparse.vstack(self._increments, format="csr")
        self._offsets = np.arange(len(self.base)) * len(self.grid.thresholds)
        self._keys = self._offsets.repeat(np.diff(self._matrix.indptr)) + self._matrix.indices
        self._running = np.append(0, np.cumsum(self._matrix.data, dtype=np.longdouble))

    def changes(self, points: Ints) -> Floats:
        """A column for each point: what choosing it adds to each sum."""
        group_tops = self.grid.starts[self.grid.group_of(points)]
        last, first = (
            np.searchsorted(self._keys, self._offsets[:, None] + r, "right") for r in (points, group_tops)
        )
        changes: Floats = (self._running[last] - self._running[first]).astype(float)
        return changes

    def costs(self, prices: Floats) -> list[Floats]:
        """For each group, what each of its points adds to the sums, weighted by these prices."""
        priced = np.asarray(prices @ self._matrix)
        return [np.cumsum(steps) for steps in np.split(priced, self.grid.starts[1:-1])]
