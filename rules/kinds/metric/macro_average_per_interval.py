"""Computes a macro average for each interval of a chart, from the interval's confusion matrix."""

import numpy as np

from rules.core.frame import Floats, Mask
from rules.model.evidence import Rows
from rules.model.interval_history import IntervalFigure, Terms
from rules.sequential.named_metric import NamedMetric
from rules.spec.source_schema import Schema


def macro_figure(pooled: IntervalFigure, metric: NamedMetric, schema: Schema) -> IntervalFigure:
    """The chart's figure. Sums are kept separately for each pair of a predicted and an actual class.

    An interval in which a class does not occur has no figure, since that class would count as 0.
    """
    width = len(metric.classes) + 1  # the last one stands for any other class

    def terms(rows: Rows) -> Terms:
        predicted, actual = metric.classes_of(rows.frame, schema)
        return pooled.terms(rows)._replace(part=predicted * width + actual)

    def estimates(sums: Terms, starts: Mask) -> Floats:
        assert sums.part is not None
        (predicted, actual), interval, size = np.divmod(sums.part, width), starts.cumsum() - 1, starts.sum()
        hits, counts = metric.class_sums(predicted, actual, sums.denominator, interval, size)
        occurs = np.zeros((size, width), bool)
        occurs[interval, actual] = True
        average = (hits / np.maximum(counts, 1e-6)).mean(axis=1)
        return np.where(occurs[:, :-1].all(axis=1), average, np.nan)

    return IntervalFigure(terms, estimates, enough_events=100 * len(metric.classes))
