"""`kkt`: whether a trainer's latest checkpoint meets the Karush-Kuhn-Tucker conditions."""

import math
from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pydantic

from rules.core.frame import Floats
from rules.core.quantities import Number, show_number
from rules.deterministic.latest_reading import BAD, GOOD, UNSURE, LatestReading
from rules.deterministic.ordered_readings import known
from rules.deterministic.reading_array_operations import ROUNDING
from rules.model.constraint import Constraint, Limit
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.interval_history import IntervalFigure, mean_of
from rules.model.status_details import Details
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Schema

_MEANING = {
    "feasibility": "a constraint is broken, so this is no solution",
    "sign": "an inequality's multiplier is negative; project it onto 0 after each dual step",
    "slackness": "a constraint that is not at its limit has a price, so the dual steps have not settled",
    "stationarity": "the Lagrangian's gradient is not 0, so the primal steps have not settled",
    "duality_gap": "the objective lies above the dual value, so a better solution may exist",
}
_IMPOSSIBLE = (
    "the dual value lies above a feasible objective, which is impossible; one of them is computed wrongly"
)


class TermDetails(TypedDict):
    name: str
    multiplier: float
    excess: float


class KktDetails(Details, total=False):
    lagrangian: float | None
    duality_gap: float | None
    failed: list[str]
    residuals: dict[str, float | None]
    binding: list[str]
    terms: list[TermDetails]


class Term(Settings):
    multiplier: Expression
    excess: Expression
    """At most 0 for an inequality that is met; 0 for an equality."""
    name: str | None = None
    """What to call it in the details. Default: its `excess`."""


class KktSettings(Settings):
    objective: Expression
    """The value that is minimised."""
    inequalities: tuple[Term, ...] = pydantic.Field((), max_length=1000)
    equalities: tuple[Term, ...] = pydantic.Field((), max_length=1000)
    dual: Expression | None = None
    """The dual function's value, for `duality_gap`."""
    gradient_norm: Expression | None = None
    """The norm of the Lagrangian's gradient, for `stationarity`."""


class Kkt(Constraint):
    kind = "kkt"
    sparse = True

    kkt: KktSettings
    tolerance: Number = pydantic.Field(1e-6, ge=0)
    """The largest residual with which a check passes."""

    @property
    def limit(self) -> Limit:
        return Limit(None, self.tolerance)

    @property
    def passes_up_to(self) -> float:
        return self.tolerance * (1 + ROUNDING)

    @property
    def needed(self) -> int:
        """How many of its expressions, from the first, a checkpoint must have values for."""
        return 1 + 2 * (len(self.kkt.inequalities) + len(self.kkt.equalities))

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("kkt", "objective"), self.kkt.objective
        for key in ("inequalities", "equalities"):
            for index, term in enumerate(getattr(self.kkt, key)):
                yield ("kkt", key, index, "multiplier"), term.multiplier
                yield ("kkt", key, index, "excess"), term.excess
        for key in ("gradient_norm", "dual"):
            if expression := getattr(self.kkt, key):
                yield ("kkt", key), expression

    def measure(self) -> str:
        return f"largest KKT residual of {self.kkt.objective}"

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        if len(list(self.expressions())) == 1:
            yield Problem(
                ("kkt",), "nothing to check: give `inequalities`, `equalities`, `dual` or `gradient_norm`"
            )

    def residuals(self, values: Floats) -> dict[str, Floats]:
        """Each KKT condition's residual at each checkpoint; NaN where a value that it needs is missing.

        `values` has a column for each of `expressions`.
        """
        multiplier, excess = values[:, 1 : self.needed : 2], values[:, 2 : self.needed : 2]
        count = len(self.kkt.inequalities)
        with np.errstate(all="ignore"):
            violation = np.hstack([excess[:, :count], np.abs(excess[:, count:])])
            residuals = {
                "feasibility": violation.max(axis=1, initial=0),
                "sign": (-multiplier[:, :count]).max(axis=1, initial=0) + 0.0,  # -0.0 becomes 0.0
                "slackness": np.abs(multiplier * excess)[:, :count].max(axis=1, initial=0),
            }
            if self.kkt.gradient_norm:
                residuals["stationarity"] = np.abs(values[:, self.needed])
            if self.kkt.dual:
                # Only a feasible point's objective is bound to lie above the dual value.
                gap, feasible = values[:, 0] - values[:, -1], residuals["feasibility"] <= self.passes_up_to
                residuals["duality_gap"] = np.where(feasible, np.abs(gap), np.maximum(gap, 0))
        return residuals

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        def largest_residual(rows: Rows) -> Floats:
            values = np.column_stack([rows.values(expression) for _, expression in self.expressions()])
            largest = np.fmax.reduce(list(self.residuals(values).values()))
            return np.where(np.isfinite(values[:, : self.needed]).all(axis=1), largest, np.nan)

        return mean_of(largest_residual)

    def evidence(self, context: Context) -> Evidence:
        return KktEvidence(self, context)


class KktEvidence(LatestReading):
    """A reading's columns: the objective, each term's multiplier and excess, any gradient norm, any dual."""

    def __init__(self, constraint: Kkt, context: Context) -> None:
        self._kkt, self._tolerance = constraint.kkt, constraint.passes_up_to
        self._terms = (*self._kkt.inequalities, *self._kkt.equalities)
        self._needed, self._residuals = constraint.needed, constraint.residuals
        expressions = [expression for _, expression in constraint.expressions()]
        super().__init__(context, 0.0, expressions[: self._needed], expressions[self._needed :])

    def standing(self, values: Floats) -> Floats:
        residuals = np.array(list(self._residuals(values).values()))
        passed = np.where(np.isnan(residuals).any(axis=0), UNSURE, GOOD)
        standing = np.where((residuals > self._tolerance).any(axis=0), BAD, passed)
        return np.where(np.isfinite(values[:, : self._needed]).all(axis=1), standing, np.nan)

    def describe(self, values: Floats) -> list[Reading]:
        residuals = self._residuals(values)
        rows = zip(values.tolist(), np.array(list(residuals.values())).T.tolist(), strict=True)
        return [self._described(row, dict(zip(residuals, checks, strict=True))) for row, checks in rows]

    def _described(self, values: list[float], residuals: dict[str, float]) -> Reading:
        pairs = zip(self._terms, values[1 : self._needed : 2], values[2 : self._needed : 2], strict=True)
        terms: list[TermDetails] = [
            {"name": term.name or str(term.excess), "multiplier": multiplier, "excess": excess}
            for term, multiplier, excess in pairs
        ]
        failed = [check for check, residual in residuals.items() if residual > self._tolerance]
        gap = values[0] - values[-1] if self._kkt.dual else math.nan
        details: KktDetails = {
            "lagrangian": known(values[0] + sum(term["multiplier"] * term["excess"] for term in terms)),
            "duality_gap": known(gap),
            "failed": failed,
            "residuals": {check: known(residual) for check, residual in residuals.items()},
            "binding": [term["name"] for term in terms if abs(term["excess"]) <= self._tolerance],
            "terms": terms,
        }
        if failed:
            meaning = _IMPOSSIBLE if failed[0] == "duality_gap" and gap < 0 else _MEANING[failed[0]]
            listed = ", ".join(f"{check} ({show_number(residuals[check])})" for check in failed)
            details["summary"] = f"Fails {listed}: {meaning}."
        elif unchecked := [check for check, residual in residuals.items() if math.isnan(residual)]:
            details["summary"] = f"The checkpoint has no usable value for {' or '.join(unchecked)}."
        else:
            details["summary"] = f"Passes {', '.join(residuals)}."
        worst = max(residual for residual in residuals.values() if not math.isnan(residual))
        return Reading(1, not failed, known(worst), details=details)
