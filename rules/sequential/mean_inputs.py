"""What is averaged (an expression, a named metric or counted rows), and its conversion to points."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any, TypeAlias

import numpy as np
from pydantic import Discriminator, Tag, model_validator

from rules.core.frame import Floats, Frame, Ints, Mask
from rules.core.sorted_runs import reflected_sum, run_ends, run_starts, run_sums
from rules.model.bounded_constraint import Bounded
from rules.model.event_contributions import IncidentRows
from rules.model.evidence import Context, Folded, Rows
from rules.sequential.base import Sums
from rules.sequential.mean_evidence import MeanTest
from rules.sequential.named_metric import NamedMetric
from rules.spec.expressions import Expression
from rules.spec.settings_base import KeyPath, Problem, Settings
from rules.spec.source_schema import Range, Schema
from rules.state import Columns
from rules.stats.sufficient_statistics import Points, accumulate
from rules.stats.unit_interval_scale import Scale
from rules.wording.evidence_notes import true_positive_share


class Counted(Settings):
    """Rows that each stand for many events: counters, a GROUP BY, or sites that share no raw data."""

    count: Expression | None = None
    """How many of the row's events were hits."""
    sum: Expression | None = None
    """The sum of the row's values, which needs a `range`."""
    total: Expression
    """How many events the row stands for."""

    @model_validator(mode="after")
    def _has_one_numerator(self) -> "Counted":
        if (self.count is None) == (self.sum is None):
            raise ValueError("give either `count` or `sum`, with `total`")
        return self

    @property
    def amount(self) -> Expression:
        amount = self.count or self.sum
        assert amount is not None
        return amount

    def __str__(self) -> str:
        return f"{self.amount} / {self.total}"


def _form(value: Any) -> str:
    return "<counted>" if isinstance(value, dict | Counted) else "<expression>"


# Tags in angle brackets are not keys of the file, so they are left out of an error's path.
Averaged = Annotated[
    Annotated[Expression, Tag("<expression>")] | Annotated[Counted, Tag("<counted>")], Discriminator(_form)
]

Measured: TypeAlias = Expression | Counted | NamedMetric


def expressions_of(of: Measured, path: KeyPath) -> Iterator[tuple[KeyPath, Expression]]:
    if isinstance(of, Expression):
        yield path, of
    elif isinstance(of, NamedMetric):
        yield path, of.expression()
    else:
        yield (*path, "count" if of.count else "sum"), of.amount
        yield (*path, "total"), of.total


def is_rate(of: Measured, schema: Schema) -> bool:
    if isinstance(of, NamedMetric):
        return of.is_rate
    return of.type(schema.all_fields) == "bool" if isinstance(of, Expression) else of.count is not None


def is_binary(of: Measured, schema: Schema) -> bool:
    """Whether the short form of the sufficient statistics is used.

    Using it for a counted `sum` is conservative, because log(1 + kx) is never below x log(1 + k).
    """
    return isinstance(of, Counted) or is_rate(of, schema)


def row_sizes(of: Measured, frame: Frame, schema: Schema) -> Floats | None:
    """How many events each row stands for, or None if that is one each."""
    return of.total.evaluate(frame, schema.version) if isinstance(of, Counted) else None


def row_means(of: Measured, scale: Scale, rows: IncidentRows) -> Floats:
    """Each row's value, or the mean of the events that it stands for, clipped to the range."""
    if isinstance(of, Expression):
        return np.clip(rows.values(of), *scale)
    if isinstance(of, NamedMetric):
        value, weight = of.values(rows.frame, rows.schema)
        return np.where(weight > 0, np.clip(value, *scale), np.nan)
    total = rows.values(of.total)
    return np.clip(rows.values(of.amount) / np.where((total > 0) & (total < np.inf), total, np.nan), *scale)


def row_figure(of: Measured) -> str:
    """The name of the figure that the plain mean of `row_means` gives."""
    if not isinstance(of, NamedMetric):
        return f"mean of {of}"
    if of.average:
        pooled = "false_positive_rate" if of.name == "false_positive_rate" else "accuracy"
        return str(of.model_copy(update={"name": pooled, "average": None}))
    if of.name == "f1":
        return true_positive_share(of.counts_only)
    return str(of.model_copy(update={"name": "mae"}) if of.name == "rmse" else of)


def scale_of(of: Measured, declared: Range | None, schema: Schema) -> Scale | None:
    """The value's range: [0, 1] for a rate, else the constraint's `range`, else that of a lone field."""
    if isinstance(of, NamedMetric):
        return of.scale(declared, schema)
    if is_rate(of, schema):
        return Scale()
    if not declared and isinstance(of, Expression) and of.field:
        declared = schema.all_fields[of.field].range
    return Scale(*declared) if declared else None


def range_problems(of: Measured, declared: Range | None, schema: Schema, path: KeyPath) -> Iterator[Problem]:
    """Mistakes in the declared range. Call it only after the expressions have passed their own checks."""
    if isinstance(of, NamedMetric):
        yield from of.problems(declared, schema, path)
        if of.scale(declared, schema) is None:
            message = (
                f"this {of.name} needs `range: [0, largest error]`; only a plain `at_most` can do without"
            )
            yield Problem(path, message, depends_on=("range",))
    elif scale_of(of, declared, schema) is None:
        yield Problem(
            path,
            f"the mean of `{of}` needs `range: [lowest, highest]`, on the constraint or its field, since no "
            "bound holds without one; a `quantile` needs none",
            depends_on=("range",),
        )
    elif declared not in (None, (0, 1)) and is_rate(of, schema):
        yield Problem(("range",), f"`{of}` is a rate, whose range is always [0, 1]")


def unit_problems(of: Measured, unit: str | None) -> Iterator[Problem]:
    if unit and isinstance(of, NamedMetric) and of.average:
        yield Problem(("unit",), "a macro average cannot be counted by `unit`; limit each `class` instead")


def as_points(rows: Rows, accumulator: Ints, x: Floats, n: Floats | None = None) -> Points:
    """One point for each row. `x` holds scaled values, which are clipped and flagged if outside [0, 1]."""
    inside = np.clip(x, 0, 1)
    beyond = (x < 0) | (x > 1)
    if rows.beyond.any():
        beyond |= rows.beyond & ~np.isnan(x)
    events = rows.sign if n is None else rows.sign * n
    return Points(accumulator, rows.time, rows.tick, events, inside, beyond)


def plain_sums(binary: bool) -> Sums:
    return lambda points, _, cell, cells: accumulate(points, cell, cells, binary)


class ComputedMeanTest(MeanTest):
    """The mean of a value that a kind computes itself.

    `value` returns each row's value, mapped onto [0, 1] by `scale`, or NaN if the row has none. Set `binary`
    if every such value is 0 or 1, so that fewer sums are stored.
    """

    def __init__(
        self,
        constraint: Bounded,
        context: Context,
        binary: bool,
        scale: Scale,
        value: Callable[[Rows], Floats],
    ) -> None:
        super().__init__(constraint, context, binary, scale)
        self._value = value

    def fold(self, rows: Rows) -> Folded:
        x = self._value(rows)
        counted = self.record(as_points(rows, rows.series, x), rows)
        return Folded(~np.isnan(x), self.offending(x), self.excess(counted))


class MeanInputs:
    """Turns rows into points, with the state that counters need."""

    def __init__(self, of: Measured, scale: Scale, context: Context) -> None:
        self._of, self._scale, self._schema = of, scale, context.schema
        self.layout = of.layout if isinstance(of, NamedMetric) else None
        self._counters = isinstance(of, Counted) and bool(of.total.names & context.schema.metrics.keys())
        self._carried = Columns(excess=0)
        self.binary = is_binary(of, context.schema)

    def points(self, rows: Rows, accumulator: Ints) -> tuple[Points, Rows | None, Floats]:
        """Returns the points, the `units_of` for `record`, and each row's scaled value or NaN."""
        if isinstance(self._of, Expression):
            x = self._scale.scaled(rows.values(self._of))
            points = as_points(rows, accumulator, x)
        elif isinstance(self._of, NamedMetric):
            x, weight = self.weighed(rows)
            return as_points(rows, accumulator, x, weight).where(weight > 0), rows.subset(weight > 0), x
        else:
            amount, total = rows.values(self._of.amount), rows.values(self._of.total)
            valid = np.isfinite(total) & (total >= 0)
            total = np.where(valid, total, 1)
            low, high = self._scale
            count = np.where(valid, amount - total * low, np.nan) / (high - low)  # the sum of scaled values
            with np.errstate(all="ignore"):
                x = count / total
            if self._counters:
                return self._carry(as_points(rows, accumulator, x, total), count), None, x
            # A row that stands for no events but has hits is out of range. Count it once, so that it is seen.
            points = as_points(rows, accumulator, x, np.where((total == 0) & (count != 0), 1, total))
        return points, rows, x

    def weighed(self, rows: Rows) -> tuple[Floats, Floats]:
        """For a named metric, each row's scaled value and weight. A row that it leaves out has weight 0."""
        assert isinstance(self._of, NamedMetric)
        value, weight = self._of.values(rows.frame, self._schema)
        with np.errstate(over="ignore"):
            return np.where(rows.unsure, np.nan, self._scale.scaled(value)), np.maximum(weight, rows.unsure)

    def counts(self, rows: Rows) -> Mask:
        """The rows that the figure counts."""
        some = isinstance(self._of, NamedMetric) and self._of.counts_only
        return self.weighed(rows)[1] > 0 if some else np.ones(len(rows.sign), bool)

    def summed(self, rows: Rows | None) -> Sums:
        """How to sum the points into cells, given the rows that `points` returned with them."""
        if not (isinstance(self._of, NamedMetric) and self.layout):
            return plain_sums(self.binary)
        assert rows is not None
        metric, (predicted, actual) = self._of, self._of.classes_of(rows.frame, self._schema)

        def sums(points: Points, chosen: Mask | slice, cell: Ints, cells: int) -> Floats:
            n = np.where(np.isnan(points.x), 0, points.n)
            by_class = metric.class_sums(predicted[chosen], actual[chosen], n, cell, cells)
            return np.column_stack([accumulate(points, cell, cells, True), *by_class])

        return sums

    def _carry(self, points: Points, count: Floats) -> Points:
        """Cap each count at its total, and carry the excess into the next increment.

        Counters are read at slightly different instants, so a count can run ahead of its total.
        """
        valid: Mask = np.isfinite(count)
        unusable = points._replace(x=np.full(len(count), np.nan)).where(~valid)
        order = np.flatnonzero(valid)[np.lexsort((points.time[valid], points.accumulator[valid]))]
        points = points.where(order)
        instants = run_starts(points.accumulator, points.time)
        hits, total = run_sums(count[order], instants), run_sums(points.n, instants)
        points = points.where(instants)
        firsts = run_starts(points.accumulator)
        self._carried.reserve(points.accumulator)
        carried = self._carried["excess"]
        hits[firsts] += carried[points.accumulator[firsts]]
        excess = reflected_sum(hits - total, firsts)
        hits += np.where(firsts, 0, np.roll(excess, 1)) - excess
        carried[points.accumulator[firsts]] = excess[run_ends(firsts)]
        x = np.clip(hits / np.maximum(total, 1e-300), 0, 1)
        capped = points._replace(n=total, x=x, beyond=hits < -1e-9).where(total > 0)
        return Points._make(np.concatenate(columns) for columns in zip(capped, unusable, strict=True))

    def forget(self, accumulators: Ints) -> None:
        self._carried.clear(accumulators)

    def components(self) -> dict[str, object]:
        return {"carried": self._carried}
