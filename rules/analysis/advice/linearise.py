"""Turns each constraint into linear inequalities, by giving its kind the sums of events it asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np

from rules.analysis.advice.threshold_grid import ScoredEvents, ThresholdSums
from rules.core.frame import TIME, Mask, numbers, present
from rules.core.signs_and_arrivals import signs
from rules.model.constraint import Constraint
from rules.model.inequalities_for_advise import Inequality, NotLinear, SliceSums
from rules.model.slice_numbering import distinct_slice_keys
from rules.spec.expressions import Expression
from rules.spec.source_schema import Field, Schema

_DEPENDS_ON_DECISION = "its slices or groups depend on the decision"


class Linearised(NamedTuple):
    """One constraint, ready for the linear program."""

    name: str
    measure: str
    percent: bool
    rows: list[Inequality]
    unusable: int


@dataclass
class SlicedEvents:
    """The `AdviceEvents` of one constraint, or of the objective."""

    all_sums: ThresholdSums
    sample: ScoredEvents
    schema: Schema
    where: Expression | None = None
    slice_fields: dict[str, Field] = field(default_factory=dict)
    by_names: frozenset[str] = frozenset()
    unusable: int = 0
    """How many rows the last call of `sums` had to leave out."""

    @property
    def duration(self) -> float:
        return float(np.ptp(numbers(self.sample.frame, TIME)))

    def sums(self, parts: Sequence[Expression], across: tuple[str, ...] = ()) -> SliceSums:
        """Register each slice's sums of `parts`, which are a numerator and an optional denominator.

        A row counts only if it is usable both when the decision is true and when it is false.
        """
        sample = self.sample
        if sample.decision in across:
            raise NotLinear(_DEPENDS_ON_DECISION)
        by = (*(name for name in self.slice_fields if name not in across), *across)
        amounts = sample.either_way(parts[0])
        counts = np.ones_like(amounts) if len(parts) == 1 else sample.either_way(parts[1])
        if self.where:
            passes = sample.either_way(self.where)
            amounts, counts = (np.where(passes == 0, 0, values * passes) for values in (amounts, counts))
        labelled = self._labelled(self.by_names.union(by, *(e.names for e in (*parts, self.where) if e)))
        usable = labelled & np.isfinite(amounts + counts).all(axis=0)
        if not usable.all():
            amounts, counts = np.where(usable, amounts, 0), np.where(usable, counts, 0)
        self.unusable = int(signs(sample.frame)[labelled & ~usable].sum())

        declared = self.schema.all_fields | self.slice_fields
        slice_of_row, keys = distinct_slice_keys(sample.frame, {name: declared[name] for name in by})
        sizes = np.bincount(slice_of_row, counts.max(axis=0) * sample.weight, len(keys))
        has_events = sizes > 1e-9
        if not has_events.any():
            raise NotLinear("no usable event counts towards it")
        return SliceSums(
            keys=list(compress(keys, has_events)),
            numerators=self.all_sums.add(sample, slice_of_row, len(keys), amounts)[has_events].tolist(),
            denominators=self.all_sums.add(sample, slice_of_row, len(keys), counts)[has_events].tolist(),
            sizes=sizes[has_events].tolist(),
            fixed=bool((counts[0] == counts[1]).all()),
        )

    def _labelled(self, names: frozenset[str]) -> Mask:
        """The rows that have every ground-truth field among these."""
        labelled: Mask = np.ones(len(self.sample.frame), bool)
        for name in names & self.schema.truth_fields.keys():
            labelled &= present(self.sample.frame, name)
        return labelled


def linearise(rule: Constraint, sums: ThresholdSums, sample: ScoredEvents, schema: Schema) -> Linearised:
    events = SlicedEvents(sums, sample, schema, rule.where, rule.slice_types(schema), rule.by_names())
    if sample.decision in events.by_names.union(events.slice_fields):
        raise NotLinear(_DEPENDS_ON_DECISION)
    inequalities, share = rule.linear_limits(events, schema)
    percent = bool(share) or rule.in_percent(schema)
    return Linearised(rule.name, share or rule.measure(), percent, inequalities, events.unusable)
