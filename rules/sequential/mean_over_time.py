"""A mean or a named metric over each interval of time."""

import math

import numpy as np

from rules.core.frame import Mask
from rules.model.evidence import Rows
from rules.model.interval_history import (
    Bounds,
    IntervalFigure,
    Terms,
    averaged,
    mean_bounds,
    no_estimates,
    ratios,
)
from rules.sequential.mean_inputs import Counted, Measured, scale_of
from rules.sequential.named_metric import NamedMetric
from rules.spec.source_schema import Range, Schema


def mean_figure(of: Measured, declared: Range | None, schema: Schema) -> IntervalFigure:
    """Define how a mean or a named metric is estimated and bounded over each interval.

    Values are clipped to their range, as in a status. A macro average gets no estimate.
    """
    low, high = scale_of(of, declared, schema) or (0, math.inf)
    power = 2 if isinstance(of, NamedMetric) and of.name == "rmse" else 1

    def terms(rows: Rows) -> Terms:
        if isinstance(of, NamedMetric):
            value, weight = of.values(rows.frame, schema)
            return averaged(np.where(rows.unsure, np.nan, np.clip(value, low, high) ** power), rows, weight)
        if not isinstance(of, Counted):
            return averaged(np.clip(rows.values(of), low, high), rows)
        amount, total = rows.values(of.amount), rows.values(of.total)
        if not schema.metrics:  # Counters need not rise in the same row, so only their sums are comparable.
            amount = np.clip(amount, low * total, high * total)
        # The single values are unknown, so they are taken to lie at the ends of the range.
        squares = np.nan_to_num(amount * (low + high) - total * low * high, posinf=0, neginf=0)
        return Terms(np.where(total < 0, np.nan, total), amount, total, squares, total)

    def bounds(sums: Terms, starts: Mask) -> Bounds:
        lower, upper = mean_bounds(low**power, high**power, sums, starts)
        return lower ** (1 / power), upper ** (1 / power)

    if isinstance(of, NamedMetric) and of.average:
        return IntervalFigure(terms, no_estimates)
    return IntervalFigure(
        terms, lambda sums, starts: np.clip(ratios(sums, starts) ** (1 / power), low, high), bounds
    )
