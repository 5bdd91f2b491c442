"""Finds the offending events among rows that were counted earlier."""

from collections.abc import Iterator

import numpy as np

from rules.core.frame import KNOWN, Frame, numbers, where
from rules.core.sorted_runs import group_order
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.row_selection import RowSelection
from rules.model.constraint import Constraint
from rules.spec.schema import Schema


def offenders_by_slice(
    constraint: Constraint, schema: Schema, frame: Frame, every: float, timed: bool
) -> Iterator[tuple[dict[str, str], Frame]]:
    """Each slice that has offenders among these joined rows, with them. No evidence is changed."""
    scratch = ConstraintEvaluator(constraint, schema, every, timed)
    selection = RowSelection(constraint, scratch.context, scratch.evidence, scratch.slices)
    frame = selection.relevant(frame.take(np.argsort(numbers(frame, KNOWN), kind="stable")))
    kept, unsure = selection.evaluate_where(frame)
    if kept is not None:
        frame, unsure = where(frame, kept), unsure[kept]
    if not len(frame) or not scratch.evidence.names_offenders:
        return
    rows = selection.rows(frame, unsure)
    offending = np.flatnonzero(scratch.evidence.fold(rows).offending & (rows.series >= 0))
    order, starts = group_order(rows.series[offending])
    for chosen in np.split(offending[order], np.flatnonzero(starts))[1:]:
        yield scratch.slices.values(int(rows.series[chosen[0]])), frame.take(chosen)
