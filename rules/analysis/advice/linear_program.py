"""The linear program: a weight for each rung, summing to 1 in each group.

A million scores make a million columns, of which a solution needs a handful. So it is solved over a small
pool, to which each round adds the rungs that are cheapest at the last round's prices, until none helps
(column generation). The result is that of the whole program.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from rules.analysis.advice.linearise import Linearised
from rules.analysis.advice.threshold_grid import Sums
from rules.core.errors import InputError
from rules.core.frame import Floats, Ints, Mask
from rules.model.linear_limits import LinearForm

TOLERANCE = 1e-9
_SINGLES = 120  # rungs among which the best unmixed choice is sought


class Solution(NamedTuple):
    rungs: Ints
    weights: Floats
    sums: Floats
    value: float
    duals: Floats
    prices: Floats
    """What each sum costs in the Lagrangian."""


class Program:
    """Each row says `top <= end * bottom`, where lower limits have been mirrored."""

    def __init__(self, sums: Sums, objective: LinearForm, limits: list[Linearised]) -> None:
        sums.seal()
        self._sums, self._ladder = sums, sums.ladder
        rows = [row for limit in limits for row in limit.rows]
        self.owner = np.repeat(np.arange(len(limits)), [len(limit.rows) for limit in limits])
        self.side = np.array([row.side for row in rows], float)
        self.end = self.side * [row.end for row in rows]
        self.objective = self._matrix([objective]).toarray()[0]
        self._top = sparse.diags_array(self.side) @ self._matrix([row.numerator for row in rows])
        self._bottom = self._matrix([row.denominator for row in rows])
        starts = self._ladder.starts
        spread = np.linspace(starts[:-1], starts[1:] - 1, max(2, 100 // len(starts)))
        self._pool = np.unique(spread.round().astype(np.int64))
        self._columns = sums.changes(self._pool)
        # The solver's tolerances are absolute, so it is given figures of about 1.
        self.scale = float(np.abs(self.objective @ self._columns).max()) or 1.0
        self._size = np.maximum(np.abs(self._top @ self._columns).max(axis=1), np.abs(self.end))
        self._size[self._size == 0] = 1

    def _matrix(self, linears: list[LinearForm]) -> sparse.csr_array:
        matrix = sparse.lil_array((len(linears), len(self._sums.base)))
        for row, linear in enumerate(linears):
            for place, factor in linear.items():
                matrix[row, place] = factor
        return matrix.tocsr()

    def bottoms(self, sums: Floats) -> Floats:
        bottoms: Floats = self._bottom @ sums
        return bottoms

    def excesses(self, sums: Floats) -> Floats:
        """How far each row's figure lies beyond its end; minus infinity where it counts no event."""
        bottoms = self.bottoms(sums)
        with np.errstate(all="ignore"):
            return np.where(bottoms < TOLERANCE, -np.inf, self._top @ sums / bottoms - self.end)

    def best(self) -> Solution:
        """The least objective. Call it only once all rows are known to be feasible."""
        return self._solve(np.ones(len(self.end), bool), self.end)

    def feasible(self, rows: Mask) -> bool:
        return not rows.any() or self._solve(rows, self.end, self._size).value <= TOLERANCE

    def stretch(self, rows: Mask, unit: Floats) -> float:
        """The least t for which these rows are feasible with each end moved out by t times its unit.

        Rows whose unit is 0 must be feasible together. Where a bottom depends on the decision this is a
        fractional program, so it is solved again from each result (Dinkelbach's method).
        """
        moving, t, bottoms = rows & (unit > 0), 0.0, np.ones(len(unit))
        for _ in range(30):
            solution = self._solve(rows, self.end + t * unit, unit * bottoms)
            reached = float((self.excesses(solution.sums)[moving] / unit[moving]).max())
            if abs(solution.value) <= TOLERANCE or not np.isfinite(reached):
                break
            t, bottoms = reached, np.maximum(self.bottoms(solution.sums), 1e-6)
        return t

    def _rows(self, rows: Mask, ends: Floats) -> sparse.csr_array:
        matrix = sparse.diags_array(1 / self._size) @ (self._top - sparse.diags_array(ends) @ self._bottom)
        return sparse.csr_array(matrix)[np.flatnonzero(rows)]

    def _membership(self, rungs: Ints) -> Floats:
        groups = np.arange(len(self._ladder.groups))[:, None]
        membership: Floats = (self._ladder.group_of(rungs) == groups).astype(float)
        return membership

    def _solve(self, rows: Mask, ends: Floats, give: Floats | None = None) -> Solution:
        """Minimise the objective; or, with `give`, the multiple of it by which the rows are exceeded."""
        matrix, base = self._rows(rows, ends), self._sums.base
        objective = self.objective / self.scale * (give is None)
        slack = np.zeros(rows.sum()) if give is None else (give / self._size)[rows]
        while True:
            result = linprog(
                np.append(objective @ self._columns, give is not None),
                A_ub=np.column_stack([matrix @ self._columns, -slack]),
                b_ub=-(matrix @ base),
                A_eq=np.pad(self._membership(self._pool), ((0, 0), (0, 1))),
                b_eq=np.ones(len(self._ladder.groups)),
                bounds=[(0, None)] * len(self._pool) + [(-1, None)],
                method="highs-ds",
                options={"dual_feasibility_tolerance": TOLERANCE},
            )
            if not result.success or result.x is None or result.fun is None:
                raise InputError(
                    f"the solver gave up, perhaps on values of very different sizes: {result.message}"
                )
            duals = np.maximum(-result.ineqlin.marginals, 0)
            prices = objective + duals @ matrix
            cheapest = [
                start + int(costs.argmin())
                for start, costs, price in zip(
                    self._ladder.starts, self._sums.costs(prices), result.eqlin.marginals, strict=False
                )
                if costs.min() < price - TOLERANCE
            ]
            if not len(new := np.setdiff1d(np.array(cheapest, np.int64), self._pool)):
                break
            self._pool = np.append(self._pool, new)
            self._columns = np.hstack([self._columns, self._sums.changes(new)])
        weights = result.x[:-1]
        used, sums = weights > TOLERANCE, base + self._columns @ weights
        duals = duals / self._size[rows] * self.scale
        return Solution(self._pool[used], weights[used], sums, float(result.fun), duals, prices)

    def best_single(self, best: Solution) -> tuple[Ints, Floats, bool] | None:
        """One rung for each group, its sums, and whether no other choice can be better.

        A choice costs at least the best mixture's objective plus its rungs' reduced costs, so the search
        is among the rungs for which those are least, and a spread of those around the mixture's own.
        """
        count = max(3, _SINGLES // len(self._ladder.groups))
        chosen, left_out = [self._pool], np.inf
        for start, costs in zip(self._ladder.starts, self._sums.costs(best.prices), strict=False):
            ranked = np.argpartition(costs, min(count, len(costs) - 1))
            chosen.append(start + ranked[:count])
            if len(costs) > count:
                left_out = min(left_out, costs[ranked[count]] - costs.min())
        for group, (first, end) in enumerate(pairwise(self._ladder.starts)):
            own = self._ladder.group_of(best.rungs) == group
            mixed, centre = best.rungs[own], best.rungs[own] @ best.weights[own]
            away = np.geomspace(1, max(2, (end - first) / 50), max(3, count // 3))
            near = np.r_[np.linspace(mixed.min(), mixed.max(), count), centre, centre - away, centre + away]
            chosen.append(np.clip(near.round(), first, end - 1).astype(np.int64))
        rungs = np.unique(np.concatenate(chosen))
        columns, matrix = self._sums.changes(rungs), self._rows(np.ones(len(self.end), bool), self.end)
        # Neighbouring rungs differ by one event in a million, which is the size of the solver's tolerance.
        zoom = 1000
        result = milp(
            self.objective / self.scale @ columns * zoom,
            integrality=np.ones(len(rungs), np.int64),
            bounds=Bounds(0, 1),
            constraints=[
                LinearConstraint(matrix @ columns * zoom, ub=-(matrix @ self._sums.base) * zoom),
                LinearConstraint(self._membership(rungs), 1, 1),
            ],
            options={"node_limit": 200, "mip_rel_gap": 0, "presolve": False},
        )
        if result.x is None:
            return None
        taken = result.x > 0.5
        sums = self._sums.base + columns[:, taken].sum(axis=1)
        worse = self.objective @ (sums - best.sums) / self.scale
        return rungs[taken], sums, bool(result.success and worse <= left_out + TOLERANCE)
