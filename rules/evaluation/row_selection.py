"""Selects the joined rows that a constraint looks at, and turns them into the `Rows` of its evidence."""

from collections.abc import Collection, Iterable

import numpy as np

from rules.core.frame import KNOWN, TIME, Floats, Frame, Ints, Mask, numbers, present, text, where
from rules.core.signs_and_arrivals import signs
from rules.evaluation.ticks import next_tick
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Evidence, Rows
from rules.model.slice_numbering import Slices, with_computed
from rules.spec.expressions import Expression


class RowSelection:
    def __init__(self, constraint: Constraint, context: Context, evidence: Evidence, slices: Slices) -> None:
        self._where, self._context, self._evidence, self._slices = constraint.where, context, evidence, slices
        schema, names = context.schema, constraint.names()
        self._measured = [expression for _, expression in constraint.expressions()]
        expressions = [*self._measured, *filter(None, [self._where])]
        # A label may omit a field when its other fields already decide the expression. For example, `harmful
        # and severity > 3` needs no `severity` when `harmful` is false.
        needed = set(constraint.by_names()).union(*(one.names - one.optional_names for one in expressions))
        optional = {name for one in expressions for name in one.names & schema.truth_fields.keys()} - needed
        # Most rows have no ground truth or metrics. Such rows are irrelevant to this constraint and are not
        # errors. A row is relevant if it has at least one field from each set in `_required`.
        sparse = names.union(constraint.by_names()) & (schema.truth_fields.keys() | schema.metrics.keys())
        self._required = {frozenset({name}) for name in sparse - optional} | {
            fields
            for one in expressions
            for truth in schema.feeds.values()
            if (fields := one.names.intersection(truth.fields))
        }
        texts = {name for name in sparse if schema.all_fields[name].type == "text"}
        self._texts, self._optional_texts = texts - optional, texts & optional
        # An estimate needs a usable label of each feed, even where the event's own fields settle the value,
        # as in `harmful and topic == 'law'`. Otherwise unlabelled events would count for one outcome only.
        read = (names.intersection(truth.fields) for truth in schema.feeds.values())
        self._labels = [fields for fields in read if fields and isinstance(constraint, Bounded)]
        self._version, self._slice_types = schema.version, constraint.slice_types(schema)
        self._ranges = {name: ends for name in names if (ends := schema.all_fields[name].range)}

    def relevant(self, frame: Frame) -> Frame:
        """The rows with the ground truth and the metrics that the constraint reads, and `by` computed."""
        for fields in self._required:
            frame = where(frame, np.any([present(frame, name) for name in fields], axis=0))
        return with_computed(frame, self._slice_types)

    def evaluate_where(self, frame: Frame, lost: Collection[str] = ()) -> tuple[Mask | None, Mask]:
        """Which relevant rows `where` keeps (None without one), and which rows cannot be decided.

        A row that cannot be decided is kept, and counts as unusable. So does one that `where` would leave out
        only because it lacks one of the `lost` text fields.
        """
        unsure = _any_empty(frame, self._texts)
        for fields in self._labels:
            unsure |= np.all([_has_no_value(frame, name) for name in fields], axis=0)
        for expression in self._measured:
            unsure |= self._needs_empty_text(frame, expression)
        if not self._where:
            return None, unsure
        passes = self._where.evaluate(frame, self._version)
        unknown = _any_empty(frame, self._where.names.intersection(self._texts))
        unknown |= self._needs_empty_text(frame, self._where)
        if lost:
            unknown |= (passes == 0) & self._where.rests_on_absent(frame, self._version, lost)
        passes = np.where(unknown, np.nan, passes)
        return passes != 0, unsure | np.isnan(passes)

    def _needs_empty_text(self, frame: Frame, expression: Expression) -> Mask:
        """The rows for which the expression is unknown when absent label text is treated as unknown."""
        if expression.names.isdisjoint(self._optional_texts):
            return np.zeros(len(frame), bool)
        return np.isnan(expression.evaluate(frame, self._version, self._optional_texts))

    def rows(self, frame: Frame, unsure: Mask) -> Rows:
        """Give each kept row its series, which creates the series of new slices."""
        context, shared = self._context, self._evidence.shared(frame)
        if shared is None:
            series = self._slices.assign(frame)
        else:
            series = np.full(len(frame), -1)
            series[~shared] = self._slices.assign(frame.filter(~shared))
        tick = next_tick(numbers(frame, KNOWN), context.every) if context.timed else np.zeros(len(frame))
        return self._as_rows(frame, series, tick, signs(frame), unsure)

    def reference_rows(self, frame: Frame) -> Rows:
        """The rows of a reference that the constraint reads. They form no series, and have no tick."""
        kept, unsure = self.evaluate_where(frame := self.relevant(frame))
        if kept is not None:
            frame, unsure = where(frame, kept), unsure[kept]
        series, tick, sign = np.full(len(frame), -1), np.zeros(len(frame)), np.ones(len(frame))
        return self._as_rows(frame, series, tick, sign, unsure)

    def _as_rows(self, frame: Frame, series: Ints, tick: Floats, sign: Floats, unsure: Mask) -> Rows:
        beyond = np.zeros(len(frame), bool)
        for name, (low, high) in self._ranges.items():
            beyond |= (numbers(frame, name) < low) | (numbers(frame, name) > high)
        return Rows(frame, series, numbers(frame, TIME), tick, sign, unsure, beyond, self._version)

    def older_than_window(self, rows: Rows) -> Mask:
        """The rows that were already outside the window when their series last had a live row.

        A slow series would reach them, and judge them with its newest rows as if they had just happened.
        """
        context, heard = self._context, self._slices.times["heard"]
        if context.longest <= context.window:
            return np.zeros(0, bool)
        heard = np.append(heard, heard.max(initial=-np.inf))  # The last is for shared rows, of series -1.
        late: Mask = rows.time < heard[rows.series] - context.lag - context.window
        return late


def _has_no_value(frame: Frame, name: str) -> Mask:
    return _any_empty(frame, [name]) if frame[name].type == "string" else np.isnan(numbers(frame, name))


def _any_empty(frame: Frame, names: Iterable[str]) -> Mask:
    """The rows in which one of these text fields is empty, which is how the join marks an unusable label."""
    empty = np.zeros(len(frame), bool)
    for name in names:
        codes, values = text(frame, name)
        empty |= np.array([not value for value in values], bool)[codes]
    return empty
