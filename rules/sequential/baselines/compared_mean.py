"""A mean, or a named metric, against its baseline."""

import numpy as np

from rules.core.frame import Ints
from rules.model.compared_constraint import Compared
from rules.model.evidence import Context, Folded, Rows
from rules.sequential.baselines.two_sample_evidence import AgainstBaseline, PointBatch, by_chance
from rules.sequential.mean_inputs import MeanInputs, Measured
from rules.sequential.named_metric import NamedMetric
from rules.stats.two_sample_rms import contrast_of
from rules.stats.unit_interval_scale import Scale
from rules.wording.baselines import Figure, counted_events


class ComparedMean(AgainstBaseline):
    inputs_type: type[MeanInputs] = MeanInputs

    def __init__(self, constraint: Compared, context: Context, of: Measured, scale: Scale, name: str) -> None:
        self._of, self._inputs = of, self.inputs_type(of, scale, context)
        only = of.counts_only if isinstance(of, NamedMetric) else None
        counted = counted_events(constraint.weighted(context.schema), only)
        words = Figure(name, constraint.in_percent(context.schema), counted)
        super().__init__(
            constraint, context, self._inputs.binary, contrast_of(scale), words, self._inputs.layout
        )

    def fold(self, rows: Rows) -> Folded:
        rows = by_chance(rows) if self.weighted else rows
        points, units_of, x = self._inputs.points(rows, rows.series)
        self.add(PointBatch(points, self._inputs.summed(units_of), units_of))
        # Which values lie beyond the limit depends on the baseline, unless they are 0 or 1.
        offending = np.isin(x, [float(side > 0) for side in self.limit.sides]) & self.binary
        return Folded(~np.isnan(x), offending & self._inputs.counts(rows))

    def reference_sample(self, rows: Rows) -> PointBatch:
        inputs = self.inputs_type(self._of, self.contrast.scale, self.context)
        points, units_of, _ = inputs.points(by_chance(rows) if self.weighted else rows, rows.series)
        return PointBatch(points, inputs.summed(units_of))

    def drop(self, accumulators: Ints) -> None:
        super().drop(accumulators)
        self._inputs.forget(accumulators)

    def components(self) -> dict[str, object]:
        return super().components() | self._inputs.components()
