"""The linear program: a weight for each point of the threshold grid, summing to 1 in each group.

A million scores make a million columns, of which a solution needs only a few. So it is solved by column
generation: each round solves it over a small pool of points, then adds the points with the lowest reduced
cost, until none would help. The result equals that of the whole program.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

from rules.analysis.advice.linearise import Linearised
from rules.analysis.advice.threshold_grid import ThresholdSums
from rules.core.errors import InputError
from rules.core.frame import Floats, Ints, Mask
from rules.model.inequalities_for_advise import LinearForm

TOLERANCE = 1e-9
_UNMIXED_CANDIDATES = 120  # the grid points among which the best unmixed choice is sought


class Solution(NamedTuple):
    points: Ints
    weights: Floats
    sums: Floats
    value: float
    duals: Floats
    prices: Floats
    """The coefficient of each sum in the Lagrangian, from which the points' reduced costs follow."""


class ThresholdProgram:
    """Each row says `numerator <= end * denominator`; lower limits are negated to fit that form.

    `constraint` gives the index of the constraint that each row belongs to.
    """

    def __init__(self, sums: ThresholdSums, objective: LinearForm, limits: list[Linearised]) -> None:
        sums.seal()
        self._sums, self.grid = sums, sums.grid
        rows = [row for limit in limits for row in limit.rows]
        self.constraint = np.repeat(np.arange(len(limits)), [len(limit.rows) for limit in limits])
        self.side = np.array([row.side for row in rows], float)
        self.end = self.side * [row.end for row in rows]
        self.all_rows = np.ones(len(rows), bool)
        self.objective = self._matrix([objective]).toarray()[0]
        self._numerators = sparse.diags_array(self.side) @ self._matrix([row.numerator for row in rows])
        self._denominators = self._matrix([row.denominator for row in rows])
        starts = self.grid.starts
        spread = np.linspace(starts[:-1], starts[1:] - 1, max(2, 100 // len(starts)))
        self._pool = np.unique(spread.round().astype(np.int64))
        self._columns = sums.changes(self._pool)
        # The solver's tolerances are absolute, so the objective and the rows are scaled to about 1.
        self._scale = float(np.abs(self.objective @ self._columns).max()) or 1.0
        self._size = np.maximum(np.abs(self._numerators @ self._columns).max(axis=1), np.abs(self.end))
        self._size[self._size == 0] = 1

    def _matrix(self, linears: list[LinearForm]) -> sparse.csr_array:
        matrix = sparse.lil_array((len(linears), len(self._sums.base)))
        for row, linear in enumerate(linears):
            for place, factor in linear.items():
                matrix[row, place] = factor
        return matrix.tocsr()

    def denominators(self, sums: Floats) -> Floats:
        denominators: Floats = self._denominators @ sums
        return denominators

    def excesses(self, sums: Floats) -> Floats:
        """How far each row's figure lies beyond its end; minus infinity where it counts no event."""
        denominators = self.denominators(sums)
        with np.errstate(all="ignore"):
            figures = self._numerators @ sums / denominators
        return np.where(denominators < TOLERANCE, -np.inf, figures - self.end)

    def best(self) -> Solution:
        """The solution with the lowest objective. Call it only once all rows are known to be feasible."""
        return self._solve(self.all_rows, self.end)

    def feasible(self, rows: Mask) -> bool:
        return not rows.any() or self._solve(rows, self.end, self._size).value <= TOLERANCE

    def stretch(self, rows: Mask, unit: Floats) -> float:
        """The smallest t for which these rows are feasible with each end moved out by t times its unit.

        Rows whose unit is 0 must be feasible together. Where a denominator depends on the decision this is a
        fractional program, so it is solved again from each result (Dinkelbach's method).
        """
        moving, t, denominators = rows & (unit > 0), 0.0, np.ones(len(unit))
        for _ in range(30):
            solution = self._solve(rows, self.end + t * unit, unit * denominators)
            reached = float((self.excesses(solution.sums)[moving] / unit[moving]).max())
            if abs(solution.value) <= TOLERANCE or not np.isfinite(reached):
                break
            t, denominators = reached, np.maximum(self.denominators(solution.sums), 1e-6)
        return t

    def _rows(self, rows: Mask, ends: Floats) -> sparse.csr_array:
        """These rows as a matrix over the sums, whose product with them must be at most 0."""
        excess = self._numerators - sparse.diags_array(ends) @ self._denominators
        return sparse.csr_array(sparse.diags_array(1 / self._size) @ excess)[np.flatnonzero(rows)]

    def _membership(self, points: Ints) -> Floats:
        """By group and point, 1 where the point is one of the group's thresholds."""
        groups = np.arange(len(self.grid.groups))[:, None]
        membership: Floats = (self.grid.group_of(points) == groups).astype(float)
        return membership

    def _solve(self, rows: Mask, ends: Floats, slack_units: Floats | None = None) -> Solution:
        """Minimise the objective or, given `slack_units`, the rows' largest excess in those units."""
        matrix, base = self._rows(rows, ends), self._sums.base
        objective = self.objective / self._scale * (slack_units is None)
        slack = np.zeros(rows.sum()) if slack_units is None else (slack_units / self._size)[rows]
        while True:
            result = linprog(
                np.append(objective @ self._columns, slack_units is not None),
                A_ub=np.column_stack([matrix @ self._columns, -slack]),
                b_ub=-(matrix @ base),
                A_eq=np.pad(self._membership(self._pool), ((0, 0), (0, 1))),
                b_eq=np.ones(len(self.grid.groups)),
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
                    self.grid.starts, self._sums.costs(prices), result.eqlin.marginals, strict=False
                )
                if costs.min() < price - TOLERANCE
            ]
            if not len(new := np.setdiff1d(np.array(cheapest, np.int64), self._pool)):
                break
            self._pool = np.append(self._pool, new)
            self._columns = np.hstack([self._columns, self._sums.changes(new)])
        weights = result.x[:-1]
        used, sums = weights > TOLERANCE, base + self._columns @ weights
        duals = duals / self._size[rows] * self._scale
        return Solution(self._pool[used], weights[used], sums, float(result.fun), duals, prices)

    def best_single(self, best: Solution) -> tuple[Ints, Floats, bool] | None:
        """The best choice of one point for each group, its sums, and whether it is proved to be the best.

        A choice costs at least the best mixture's objective plus its points' reduced costs. So the search
        covers the points with the lowest reduced costs, and a sample of those near the mixture's own.
        """
        count = max(3, _UNMIXED_CANDIDATES // len(self.grid.groups))
        chosen, left_out = [self._pool], np.inf
        for start, costs in zip(self.grid.starts, self._sums.costs(best.prices), strict=False):
            ranked = np.argpartition(costs, min(count, len(costs) - 1))
            chosen.append(start + ranked[:count])
            if len(costs) > count:
                left_out = min(left_out, costs[ranked[count]] - costs.min())
        for group, (first, end) in enumerate(pairwise(self.grid.starts)):
            own = self.grid.group_of(best.points) == group
            mixed, centre = best.points[own], best.points[own] @ best.weights[own]
            away = np.geomspace(1, max(2, (end - first) / 50), max(3, count // 3))
            near = np.r_[np.linspace(mixed.min(), mixed.max(), count), centre, centre - away, centre + away]
            chosen.append(np.clip(near.round(), first, end - 1).astype(np.int64))
        points = np.unique(np.concatenate(chosen))
        columns, matrix = self._sums.changes(points), self._rows(self.all_rows, self.end)
        # Neighbouring points may differ by one event in a million, which is within the solver's tolerance, so
        # the problem is scaled up.
        zoom = 1000
        result = milp(
            self.objective / self._scale @ columns * zoom,
            integrality=np.ones(len(points), np.int64),
            bounds=Bounds(0, 1),
            constraints=[
                LinearConstraint(matrix @ columns * zoom, ub=-(matrix @ self._sums.base) * zoom),
                LinearConstraint(self._membership(points), 1, 1),
            ],
            options={"node_limit": 200, "mip_rel_gap": 0, "presolve": False},
        )
        if result.x is None:
            return None
        taken = result.x > 0.5
        sums = self._sums.base + columns[:, taken].sum(axis=1)
        worse = self.objective @ (sums - best.sums) / self._scale
        return points[taken], sums, bool(result.success and worse <= left_out + TOLERANCE)
