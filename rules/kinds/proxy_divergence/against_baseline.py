"""Tests how far the mean difference between proxy and truth has moved from that of its baseline."""

from dataclasses import replace

import numpy as np

from rules.kinds.proxy_divergence.evidence import ProxyAndTruth
from rules.model.compared_constraint import Compared
from rules.model.evidence import Context, Folded, Rows
from rules.sequential.baselines.two_sample_evidence import AgainstBaseline, PointBatch, by_chance
from rules.sequential.mean_inputs import as_points, plain_sums
from rules.stats.two_sample import Contrast
from rules.wording.baselines import Figure


class ComparedDivergence(AgainstBaseline):
    names_offenders = False

    def __init__(self, constraint: Compared, context: Context, sides: ProxyAndTruth) -> None:
        self._sides = sides
        counted = "weighted labels" if constraint.weighted(context.schema) else "labels"
        name = f"mean of {sides.proxy} less {sides.truth}"
        words = Figure(name, constraint.in_percent(context.schema), counted)
        super().__init__(constraint, context, False, Contrast(sides.differences, ratio=False), words)

    def fold(self, rows: Rows) -> Folded:
        self.add(sample := self.reference_sample(rows))
        return Folded(~np.isnan(sample.points.x), np.zeros(len(rows.sign), bool))

    def reference_sample(self, rows: Rows) -> PointBatch:
        sides = self._sides
        assert sides.proxy_scale is not None
        proxy = sides.proxy_scale.scaled(rows.values(sides.proxy))
        truth = sides.truth_scale.scaled(rows.values(sides.truth))
        rows = replace(rows, beyond=rows.beyond | (np.abs(proxy - 0.5) > 0.5) | (np.abs(truth - 0.5) > 0.5))
        rows = by_chance(rows) if self.weighted else rows
        x = (np.clip(proxy, 0, 1) - np.clip(truth, 0, 1) + 1) / 2
        return PointBatch(as_points(rows, rows.series, x), plain_sums(False), rows)
