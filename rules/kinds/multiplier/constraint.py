"""`multiplier`: diagnoses the Lagrange multiplier that a trainer reports."""

from collections.abc import Iterator

import pydantic

from rules.core.quantities import Number
from rules.kinds.multiplier.evidence import MultiplierEvidence
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence
from rules.model.interval_history import IntervalFigure, mean_of
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Settings
from rules.spec.source_schema import Schema


class Reported(Settings):
    of: Expression
    """The multiplier."""
    excess: Expression
    """How far the trainer's constraint is exceeded, as in `cost - 25`; negative when it is met."""
    readings: int = pydantic.Field(200, ge=4, le=10_000)
    """How many readings a diagnosis covers. It must outlast the run's swings."""
    cap: Number | None = pydantic.Field(None, gt=0)
    """The highest value that the trainer lets the multiplier take."""


class Multiplier(Constraint):
    kind = "multiplier"
    sparse = True
    charted_by_step = True

    multiplier: Reported

    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        yield ("multiplier", "of"), self.multiplier.of
        yield ("multiplier", "excess"), self.multiplier.excess

    def measure(self) -> str:
        return f"multiplier {self.multiplier.of}"

    def requirement(self, schema: Schema) -> str:
        excess = self.multiplier.excess
        return f"{self.measure()} must not be negative, nor keep growing while {excess} is above 0"

    def why_no_automatic_kill(self) -> str | None:
        return "a multiplier's diagnosis is a heuristic and no proof; use `mode: approval`"

    def assumptions(self) -> Iterator[str]:
        yield "The diagnosis is a rule of thumb on dependent readings, not a proof."

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        return mean_of(lambda rows: rows.values(self.multiplier.of))

    def evidence(self, context: Context) -> Evidence:
        reported = self.multiplier
        return MultiplierEvidence(context, reported.of, reported.excess, reported.readings, reported.cap)
