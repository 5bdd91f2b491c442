"""The keys that every kind of constraint shares, and what a kind must provide."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import pydantic

from rules.core.frame import Floats, Frame
from rules.core.quantities import DAY, Duration, Number, show_number
from rules.model.event_contributions import Contributions, IncidentRows
from rules.model.evidence import Context, Evidence, Reading, Rows
from rules.model.inequalities_for_advise import AdviceEvents, LinearLimits, NotLinear
from rules.model.interval_history import IntervalFigure, mean_of, no_estimates
from rules.model.slice_numbering import Computed, Facets
from rules.spec.expressions import Expression
from rules.spec.rule_labels import RuleLabels, label_problems
from rules.spec.settings_base import KeyPath, Name, Names, Problem, Settings
from rules.spec.source_schema import Field, Schema, Truth, field_problems
from rules.state.constraint_digest import identity

EXACT_TOLERANCE = 0.001
"""The share of rows that may go unjudged under a constraint that a single row could violate."""


class Limit(NamedTuple):
    """The values that are allowed, ends included. None leaves an end open."""

    low: float | None
    high: float | None

    @property
    def sides(self) -> dict[int, float]:
        """Each limited end: +1 for the high one, -1 for the low."""
        return {side: end for side, end in ((1, self.high), (-1, self.low)) if end is not None}

    def excess(self, value: float) -> float:
        """How far a value lies beyond the limit; negative when it is inside."""
        low, high = self
        if low is None:
            return 0.0 if high is None else value - high
        return low - value if high is None else max(value - high, low - value)

    def safest(self, lowest: float, highest: float) -> float:
        """The value in this range that lies furthest inside the limit."""
        return lowest if self.low is None else highest if self.high is None else (self.low + self.high) / 2

    def headroom(self, estimate: float | None, lowest: float, highest: float) -> float:
        """The share of values that, at the worst end of their range, would take `estimate` to the limit."""
        if estimate is None:
            estimate = self.safest(lowest, highest)
        worst = {1: highest, -1: lowest}
        shares = [
            side * (end - estimate) / max(side * (worst[side] - estimate), 1e-300)
            for side, end in self.sides.items()
            if side * (worst[side] - end) > 0
        ]
        return max(0.0, min(shares, default=1.0))

    def show(self, percent: bool = False) -> str:
        low, high = (show_number(end, percent, more_digits=3) for end in self)
        if self.low is None:
            return "" if self.high is None else f"at most {high}"
        return f"at least {low}" if self.high is None else f"between {low} and {high}"

    def as_json(self) -> dict[str, float | None]:
        return {"at_least": self.low, "at_most": self.high}


def _normalised(by: tuple[str, ...]) -> tuple[str, ...]:
    """Normalise the expressions in `by`, because their text is used as a key in slices."""
    return tuple(entry if entry.isidentifier() else Expression(entry).normal for entry in by)


class Constraint(Settings):
    """Something that must stay true. A kind adds the key that bears its name."""

    kind: ClassVar[str]
    # The keys, besides the kind's own, that define what is measured. Editing one discards the evidence.
    measures: ClassVar[tuple[str, ...]] = ("where", "by")

    # Whether it judges the latest reading, so that a row without a value is simply no reading.
    sparse: ClassVar[bool] = False

    # Whether its figure is its first expression's latest value, so that a replay can chart it by step. Any
    # further expression is charted as an excess over 0.
    charted_by_step: ClassVar[bool] = False

    name: Name
    source: str
    description: str | None = pydantic.Field(None, max_length=1000)
    """What it is for, in a sentence or two. Notices and pages show it."""
    labels: RuleLabels = pydantic.Field({})
    """Such as `team: search`. They reach notices, metrics and the dashboard's filter."""
    where: Expression | None = None
    """Which events count."""
    by: Annotated[Names, pydantic.AfterValidator(_normalised)] = ()
    """Fields or expressions that split the events into slices, each with its own verdict and incident."""
    window: Duration | None = pydantic.Field(None, ge=1)
    """How far back evidence reaches. Default: 7d, plus the truth's delay; with bounds, up to a year while a
    series has little traffic."""
    max_slices: int = pydantic.Field(1000, gt=0, le=100_000)
    """Further slices share one overflow series, which notifies and never holds."""
    hard: bool = False
    """Critical severity, and allows `kill`."""
    weight: Number = pydantic.Field(1.0, ge=0)
    """A soft constraint's penalty is its weight times its excess."""
    proxy: str | None = None
    """The constraint that is this one's cheap stand-in."""
    notify: Names = ()
    retrain: str | None = None
    kill: str | None = None
    runbook: str | None = None

    @abstractmethod
    def expressions(self) -> Iterator[tuple[KeyPath, Expression]]:
        """The kind's own expressions, each with its path in the file. All must give a number or a bool."""

    @abstractmethod
    def measure(self) -> str:
        """What is measured, in a few words, as in `mean of harmful`."""

    @abstractmethod
    def evidence(self, context: Context) -> Evidence:
        """Fresh evidence for all of this constraint's series."""

    @property
    def limit(self) -> Limit:
        return Limit(None, None)

    @property
    def slot_hold(self) -> float:
        """For how many seconds a retired slice keeps its slot, and so its share of the alpha."""
        return 0.0

    @property
    def uses_reference(self) -> bool:
        """Whether it is compared with its source's `reference`. See `Evidence.take_reference`."""
        return False

    @property
    def uses_releases(self) -> bool:
        """Whether it is compared with an earlier version. See `Context.releases`."""
        return False

    def is_rate(self, schema: Schema) -> bool:
        """Whether it measures how often something is true."""
        return False

    def in_percent(self, schema: Schema) -> bool:
        """Whether people read its figures as percentages."""
        return self.is_rate(schema)

    def unusable_tolerance(self, schema: Schema, reading: Reading | None) -> float:
        """The largest share of unjudged rows that cannot hide a violation in a series with this reading.

        Without a reading or an estimate, return the tolerance of a series that is as far inside the limit as
        possible.
        """
        return 0.5 if self.sparse else EXACT_TOLERANCE

    def row_sizes(self, frame: Frame, schema: Schema) -> Floats | None:
        """How many events each row stands for, if rows are pre-aggregated. NaN where that is unknown."""
        return None

    def contributions(self, rows: IncidentRows) -> Contributions | None:
        """Each event's contribution to an incident, and which offend. None if the kind judges readings."""
        return None

    def interval_figure(self, schema: Schema) -> IntervalFigure:
        """How to compute the figure for one interval of a chart. By default events are only counted."""
        expressions = [expression for _, expression in self.expressions()]

        def usable(rows: Rows) -> Floats:
            return np.zeros(len(rows.sign)) + sum(0 * rows.values(one) for one in expressions)

        return mean_of(usable)._replace(estimates=no_estimates)

    def is_baseline(self, values: dict[str, str], schema: Schema) -> bool:
        """Whether this slice is what the others are compared with, and so has no series of its own."""
        return False

    def names(self) -> frozenset[str]:
        """The fields that its expressions and `where` read."""
        used = [expression.names for _, expression in self.expressions()]
        return frozenset(self.where.names if self.where else ()).union(*used)

    def needs_truth(self, schema: Schema) -> bool:
        return bool(self.feeds(schema))

    def feeds(self, schema: Schema) -> list[str]:
        """The feeds of truth that it reads."""
        return schema.feeds_with(self.names() | self.by_names())

    def narrowed(self, schema: Schema) -> Schema:
        """The schema with only the truth feeds that this constraint reads. A kind's methods receive this."""
        return schema.narrowed(*self.feeds(schema)) if schema.truths else schema

    def truth_settings(self, schema: Schema) -> Truth | None:
        """The settings of the labels that it reads; None if it reads none."""
        return self.narrowed(schema).truth if self.needs_truth(schema) else None

    def by_expressions(self) -> dict[str, Expression]:
        return {entry: Expression(entry) for entry in self.by if not entry.isidentifier()}

    def by_names(self) -> frozenset[str]:
        """The fields that `by` reads."""
        computed = (expression.names for expression in self.by_expressions().values())
        return frozenset(filter(str.isidentifier, self.by)).union(*computed)

    def columns(self, schema: Schema) -> frozenset[str]:
        """Every field that it reads, for its values or its slices."""
        return self.names().union(self.by_names(), filter(str.isidentifier, self.slice_fields(schema)))

    def can_do_without(self, fields: frozenset[str], schema: Schema) -> bool:
        """Whether it can judge anything against a reference that lacks these of its `columns`."""
        return not fields

    def slice_types(self, schema: Schema) -> dict[str, Field]:
        """The declaration of each of `slice_fields`."""
        fields = schema.all_fields
        for name, expression in self.by_expressions().items():
            found: Any = expression.type(fields)
            fields[name] = Computed.model_construct(type=found, expression=expression, version=schema.version)
        return {name: fields[name] for name in self.slice_fields(schema)}

    def slice_fields(self, schema: Schema) -> tuple[str, ...]:
        """The source's version field, if it has one, and then the entries of `by`."""
        return tuple(dict.fromkeys((schema.version, *self.by) if schema.version else self.by))

    def facets(self, schema: Schema) -> Facets:
        """For a kind that measures several things in each row, such as several fields: one slice for each."""
        return Facets()

    def slice_names(self, schema: Schema) -> tuple[str, ...]:
        """The keys of its slices, as users see them."""
        return (*self.slice_fields(schema), *filter(None, [self.facets(schema).key]))

    def reach(self, schema: Schema) -> float:
        """The window in seconds."""
        truth = self.truth_settings(schema)
        return self.window or 7 * DAY + (truth.within if truth else 0)

    def longest_reach(self, schema: Schema) -> float:
        """How far back a series with little traffic may look."""
        return self.reach(schema)

    def identity(self, schema: Schema) -> str:
        """A digest of what is measured. Evidence lasts as long as this stays the same."""
        names = self.names().union(*(expression.names for expression in self.by_expressions().values()))
        fields = {name: schema.all_fields[name] for name in names}
        keys, reference = (self.kind, *self.measures), schema.reference if self.uses_reference else None
        return identity(self, keys, fields, self.slice_fields(schema), self.truth_settings(schema), reference)

    def problems(self, schema: Schema) -> Iterator[Problem]:
        """The configuration errors that can only be found given the source's schema. A kind extends this."""
        fields = schema.all_fields
        yield from self._expression_problems(schema)
        if self.where:
            yield from self.where.problems(("where",), fields, "bool")
        for index, name in enumerate(self.by):
            if name.isidentifier():
                yield from field_problems(("by", index), name, fields)
            else:
                yield from Expression(name).problems(("by", index), fields, "text", "number", "bool")
        for name in sorted(self.misread_histograms(schema)):
            yield Problem(
                (self.kind,),
                f"{name!r} is a histogram, whose rows are buckets and not values; "
                f"only `quantile: {{of: {name}, q: ...}}` can read it",
            )
        yield from label_problems(self.labels, self.slice_names(schema))
        if why := schema.why_not_together(self.feeds(schema)):
            yield Problem((self.kind,), why)
        if self.kill and not self.hard:
            yield Problem(("kill",), "only a constraint with `hard: true` may kill", depends_on=("hard",))

    def misread_histograms(self, schema: Schema) -> set[str]:
        """The histogram fields that it would wrongly read as plain values."""
        names = self.names() | self.by_names()
        return {name for name in names if schema.metrics.get(name) == "histogram"}

    def well_typed(self, schema: Schema) -> bool:
        """Whether the kind's expressions are sound, so that checks which build on them can run."""
        return not any(self._expression_problems(schema))

    def _expression_problems(self, schema: Schema) -> Iterator[Problem]:
        for path, expression in self.expressions():
            yield from expression.problems(path, schema.all_fields, "number", "bool")

    def can_pool(self) -> bool:
        """Whether a violation in several slices pooled together shows that one of them has a violation."""
        return False

    def why_no_automatic_kill(self) -> str | None:
        """Why a switch may not act on this constraint without a person, if it may not."""
        return None

    def beside(self, others: Sequence["Constraint"]) -> Self:
        """This constraint, with any defaults that follow from the file's other constraints."""
        return self

    def linear_limits(self, events: AdviceEvents, schema: Schema) -> LinearLimits:
        """The limit in the form that `advise` needs. Without it, `advise` leaves the constraint out."""
        raise NotLinear(f"a `{self.kind}` is not a limit on a sum or an average of events")

    def requirement(self, schema: Schema) -> str:
        """The rule in words, as in `mean of harmful must be at most 2%`."""
        return f"{self.measure()} must be {self.limit.show(self.in_percent(schema))}"

    def assumptions(self) -> Iterator[str]:
        """Sentences on what must be true for its verdicts to mean what they say."""
        yield "The figures are taken as they were reported, with no confidence bounds."

    def groups_in_percent(self, schema: Schema) -> bool:
        """Whether the estimates in `details.groups` are shown as percentages."""
        return False


class Limited(Constraint):
    """A constraint that holds a figure to a limit."""

    at_most: Number | None = None
    at_least: Number | None = None
    equals: Number | None = None
    tolerance: Number | None = pydantic.Field(None, ge=0)
    """How far from `equals` the figure may lie."""
    _written_in_percent: bool = False

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _note_percent(cls, written: Any, build: Callable[[Any], Self]) -> Self:
        rule = build(written)
        if isinstance(written, dict):
            ends = (written.get(key) for key in ("at_most", "at_least", "equals", "tolerance"))
            rule._written_in_percent = any(isinstance(end, str) and "%" in end for end in ends)
        return rule

    def in_percent(self, schema: Schema) -> bool:
        return self._written_in_percent or self.is_rate(schema)

    @property
    def limit(self) -> Limit:
        if self.equals is None:
            return Limit(self.at_least, self.at_most)
        return Limit(self.equals - (self.tolerance or 0), self.equals + (self.tolerance or 0))

    def limit_problems(self, low: float, high: float) -> Iterator[Problem]:
        """Check the limit against the values that the figure can take."""
        for key in ("at_most", "at_least", "equals"):
            if (end := getattr(self, key)) is not None and not low <= end <= high:
                hint = f"; did you mean {end:g}%?" if low <= end / 100 <= high <= 1 else ""
                yield Problem((key,), f"{end:g} lies outside the possible range [{low:g}, {high:g}]{hint}")

    def problems(self, schema: Schema) -> Iterator[Problem]:
        yield from super().problems(schema)
        low, high = self.limit
        if low is None and high is None:
            yield Problem((), "a limit is missing: give `at_most`, `at_least`, or `equals` with `tolerance`")
        elif self.equals is not None and (self.at_most, self.at_least) != (None, None):
            yield Problem(("equals",), "give either `equals` or `at_most` and `at_least`")
        elif (self.equals is None) != (self.tolerance is None):
            key = "tolerance" if self.equals is None else "equals"
            yield Problem((key,), "`equals` and `tolerance` go together", depends_on=("equals", "tolerance"))
        elif low is not None and high is not None and low > high:
            yield Problem(("at_least",), "`at_least` is above `at_most`, so nothing can satisfy both")
