"""Tests an agreement against its baseline, by the two-sample test on the scores of pairs."""

from collections.abc import Callable

import numpy as np

from rules.core.frame import CHANCE, FLOOR, ID, Floats, Ints, Mask, numbers
from rules.core.hashing import mixed
from rules.core.sorted_runs import run_starts
from rules.kinds.agreement.label_pairs import LabelPairs, pair_scores
from rules.kinds.agreement.per_event_agreement import placements
from rules.model.compared_constraint import Compared
from rules.model.evidence import Change, Context, Folded, Reading, Rows
from rules.sequential.baselines.two_sample_evidence import AgainstBaseline, PointBatch
from rules.sequential.mean_inputs import as_points, plain_sums
from rules.sequential.units.cluster_robust_evidence import ClusterMeans
from rules.stats.sufficient_statistics import Points
from rules.stats.two_sample import Contrast
from rules.stats.unit_interval_scale import Scale
from rules.wording.baselines import Figure

_PAIRINGS = 16  # a reference whose truth is a number is paired at random this many times
_SALT = 21


class ComparedAgreement(AgainstBaseline):
    names_offenders = False

    def __init__(self, constraint: Compared, context: Context, pairs: LabelPairs, name: str) -> None:
        words = Figure(name, constraint.in_percent(context.schema), "pairs")
        super().__init__(constraint, context, True, Contrast(Scale(), ratio=False), words)
        self._pairs = pairs

    def fold(self, rows: Rows) -> Folded:
        kept = self._kept(rows)
        usable = self._pairs.add(rows, kept)
        unusable = as_points(rows, rows.series, np.full(len(kept), np.nan)).where(kept & ~usable)
        self.add(PointBatch(unusable, plain_sums(True)))
        return Folded(usable, np.zeros(len(usable), bool))

    def _kept(self, rows: Rows) -> Mask:
        """Labels that were drawn with unequal chances are thinned, by their ids, to an even sample."""
        if not self.weighted:
            return np.ones(len(rows.sign), bool)
        draw = mixed(rows.frame[ID].to_numpy(), _SALT) / 2.0**64
        kept: Mask = draw * numbers(rows.frame, CHANCE) <= numbers(rows.frame, FLOOR)
        return kept

    def judge(self, now: float) -> list[Change]:
        if new_pairs := self._pairs.take(now):
            points, units, _ = new_pairs
            self.add(PointBatch(points, plain_sums(True), units))
        return super().judge(now)

    def reference_sample(self, rows: Rows) -> PointBatch:
        """Reduce each slice of the reference to one point.

        Its value is the mean score over many pairings, and its count is the number of pairs in one pairing.

        By Jensen's inequality that is no more evidence than the pairings give on average.
        """
        proxy, truth = rows.values(self._pairs.proxy), rows.values(self._pairs.truth)
        order = np.flatnonzero(~np.isnan(proxy) & ~np.isnan(truth) & self._kept(rows))
        order = order[np.argsort(rows.series[order], kind="stable")]
        firsts = np.flatnonzero(run_starts(rows.series[order]))
        found = [self._agreement(proxy[some], truth[some]) for some in np.split(order, firsts)[1:]]
        (n, x), zeros = np.reshape(found, (-1, 2)).T, np.zeros(len(firsts))
        return PointBatch(Points(rows.series[order[firsts]], zeros, zeros, n, x, zeros > 0), plain_sums(True))

    def _agreement(self, proxy: Floats, truth: Floats) -> tuple[float, float]:
        """How many disjoint pairs these labels give, and their mean score."""
        if self._pairs.bool_truth:
            pairs = min(truth.sum(), len(truth) - truth.sum())
            return pairs, float(placements(proxy, truth).mean()) if pairs else 0.0
        rng, half, pairs, total = np.random.default_rng(0), len(truth) // 2, 0, 0.0
        for _ in range(_PAIRINGS):
            a, b = rng.permutation(len(truth))[: 2 * half].reshape(2, -1)
            scores = pair_scores(proxy[a], truth[a], proxy[b], truth[b])
            pairs, total = pairs + int((~np.isnan(scores)).sum()), total + float(np.nansum(scores))
        return pairs / _PAIRINGS, total / max(pairs, 1)

    def clustered(self, accumulators: Ints, means: Callable[[Ints, str], ClusterMeans]) -> ClusterMeans:
        """Double the residuals, which were halved because each pair is counted under both of its units."""
        found = super().clustered(accumulators, means)
        return found._replace(residual=2 * found.residual)

    def read(self, series: Ints, now: float) -> list[Reading]:
        """`needs` is left out, since it would count pairs where people expect labels."""
        readings = super().read(series, now)
        for reading in readings:
            if reading.details.get("needs"):
                del reading.details["needs"]
        return readings

    def forget(self, series: Ints) -> None:
        super().forget(series)
        self._pairs.forget(series)

    def components(self) -> dict[str, object]:
        return super().components() | {"pairs": self._pairs}
