"""`calibrate`: learns a monotone map from proxy to truth once, and then tests whether it still fits."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from rules.core.frame import ID, Floats, Ints, Mask
from rules.kinds.proxy_divergence.diagnosis import DivergenceDetails
from rules.model.bounded_constraint import Bounded
from rules.model.evidence import Context, Excess, Folded, Reading, Rows
from rules.model.status_details import Details
from rules.sequential.base import Finding
from rules.sequential.group_evidence import GroupTest
from rules.sequential.group_figures_for_status import GroupReading, read_groups
from rules.sequential.holds_and_events_needed import needs_beside_fixed_error
from rules.sequential.mean_inputs import as_points
from rules.sequential.units.cluster_robust_evidence import ClusterMeans
from rules.state import SinglePart, pack, unpack
from rules.stats import sufficient_statistics
from rules.stats.numerics import isotonic
from rules.stats.spans.evaluation_points import Looks
from rules.stats.sufficient_statistics import N, Points
from rules.stats.two_sample import Contrast, mean
from rules.stats.unit_interval_scale import Scale

REFERENCE = -2  # the accumulator of the labels that measure the map's own error


class Roles(NamedTuple):
    """Which rows measure the map's own error, and which come after the calibration and are tested."""

    reference: Mask
    later: Mask


class Calibration(SinglePart):
    """A fifth of the first labels fit the map, and the rest are its reference. Then both are frozen."""

    def __init__(self, labels: int) -> None:
        self.labels, self._fitting = labels, labels // 5
        # `seen` and `ids` are the count and the ids of the labels used so far. `fit` holds the labels that
        # wait for the map to be fitted, and `knots` the points of the fitted map.
        self._kept = {
            "seen": np.zeros(1),
            "ids": np.empty(0, np.uint64),
            "fit": np.empty((2, 0)),
            "knots": np.zeros((2, 1)),
        }

    @property
    def seen(self) -> int:
        return int(self._kept["seen"][0])

    def map(self, proxy: Floats) -> Floats:
        return np.where(np.isnan(proxy), np.nan, np.interp(proxy, *self._kept["knots"]))

    def assign_roles(self, rows: Rows, proxy: Floats, truth: Floats) -> Roles:
        """Learn from the rows that are still needed, and say which role each row has.

        The ids of the labels that were used are kept, so that a correction of one never counts as a later
        label.
        """
        usable, kept = ~np.isnan(proxy) & ~np.isnan(truth), self._kept
        ids = rows.frame[ID].to_numpy() if ID in rows.frame.column_names else None
        if self.seen == self.labels:
            used = np.isin(ids, kept["ids"]) & usable if ids is not None else np.zeros(len(usable), bool)
            return Roles(np.zeros(len(usable), bool), ~used)
        fresh = usable & (rows.sign > 0)
        if ids is not None:
            candidates = np.flatnonzero(fresh & ~np.isin(ids, kept["ids"]))
            fresh = np.zeros(len(ids), bool)
            fresh[candidates[np.unique(ids[candidates], return_index=True)[1]]] = True
        before = self.seen + np.cumsum(fresh) - fresh  # how many distinct labels came before each row
        fitting, learning = before < self._fitting, before < self.labels
        used = learning
        new = np.array([proxy, truth])[:, fresh & fitting & ~rows.beyond]
        kept["fit"] = np.concatenate([kept["fit"], new], axis=1)
        kept["seen"][0], self.changed = min(self.seen + fresh.sum(), self.labels), True
        if self.seen >= self._fitting and kept["fit"].size:
            kept["knots"], kept["fit"] = isotonic(*kept["fit"]), np.empty((2, 0))
        if ids is not None:  # a correction has the role of the label that it corrects
            kept["ids"] = np.append(kept["ids"], ids[fresh & learning])
            fitting, used = np.isin(ids, kept["ids"][: self._fitting]), np.isin(ids, kept["ids"])
        return Roles(usable & used & learning & ~fitting & ~rows.beyond, ~(usable & used))

    def to_blob(self) -> bytes:
        return pack(**self._kept)

    def restore(self, blob: bytes) -> None:
        self._kept = unpack(blob, "seen", "ids", "fit", "knots")


class ReferenceSums(SinglePart):
    """Saved sums over the labels that measure the map's own error."""

    def __init__(self, width: int) -> None:
        self.sums = np.zeros(width)

    def add(self, sums: Floats) -> None:
        self.sums, self.changed = self.sums + sums, True

    def to_blob(self) -> bytes:
        return pack(sums=self.sums)

    def restore(self, blob: bytes) -> None:
        self.sums = unpack(blob, "sums")["sums"]


class AgainstReference(GroupTest):
    """A two-sample test of the later residuals against those of the reference.

    A test against 0 would be wrong, since the map's own error is as large as a typical limit. `value` gives
    each row's scaled residual. The reference's rows have the series REFERENCE.
    """

    def __init__(
        self, constraint: Bounded, context: Context, scale: Scale, value: Callable[[Rows], Floats]
    ) -> None:
        super().__init__(constraint, context, False, Contrast(scale, ratio=False), signed=True)
        self._value, self._reference = value, ReferenceSums(sufficient_statistics.width(False))

    def members(self, series: Ints) -> Ints:
        return np.column_stack([series, np.full(len(series), REFERENCE)])

    def with_timeless(self, accumulators: Ints, stats: Floats) -> Floats:
        return np.where((accumulators == REFERENCE)[..., None], self._reference.sums, stats)

    def clustered(self, accumulators: Ints, means: Callable[[Ints, str], ClusterMeans]) -> ClusterMeans:
        """The reference's units are not kept. The test over all events accounts for its error."""
        found = means(accumulators, "")
        found.mean[1], found.residual[1], found.share[1] = mean(self._reference.sums), 0, found.share[0]
        return found

    def share_reference(self, other: Self) -> None:
        self._reference = other._reference

    def pair_details(self, series: int, slots: list[int], stats: Floats) -> Details:
        return {}

    def live(self, points: Points) -> Mask:
        """The reference never expires, so it is kept outside the time buckets."""
        live: Mask = points.accumulator != REFERENCE
        if (recent := super().live(points.where(live))) is not None:
            live[live] = recent
        return live

    def fold(self, rows: Rows) -> Folded:
        x = self._value(rows)
        counted = self.record(points := as_points(rows, rows.series, x), rows)
        reference = points.where(points.accumulator == REFERENCE)
        if len(reference.accumulator):
            one_cell = np.zeros_like(reference.accumulator)
            self._reference.add(sufficient_statistics.accumulate(reference, one_cell, 1, False)[0])
        is_later, scale = points.accumulator >= 0, self.contrast.scale
        # The online multiplier gets the residuals minus the reference's mean, scaled so that 0.5 means zero.
        shifted = points.x[is_later] - mean(self._reference.sums) + 0.5
        at = points.accumulator[is_later], points.tick[is_later]
        excess = tuple(
            Excess(side, float(scale.clipped(end)), shifted, counted[side].n[is_later], at)
            for side, end in self.limit.sides.items()
        )
        return Folded(~np.isnan(x), np.abs(scale.unscaled(x)) > self.limit.sides[1], excess)

    def prove(self, looks: Looks, side: int, limit: Floats, heaviest: Ints) -> list[Finding]:
        reference_n = round(self._reference.sums[N])
        findings = super().prove(looks, side, limit, heaviest)
        return [
            found._replace(proof=replace(found.proof, n=found.proof.n - reference_n)) for found in findings
        ]

    def read(self, series: Ints, now: float) -> list[Reading]:
        reference_errors = self.contrast.own_error(self._reference.sums, self.window(series, now)[1])
        return list(map(self._reading, read_groups(self, series, now), reference_errors.tolist()))

    def _reading(self, measured: GroupReading, reference_error: float) -> Reading:
        reading, limit = replace(measured.reading, n=measured.n[0]), self.limit.sides[1]
        details: DivergenceDetails = {"smallest_provable": limit + reference_error}
        if not reading.holds and reading.estimate is not None:
            margin = abs(limit - abs(reading.estimate))
            details["needs"] = needs_beside_fixed_error(reading, margin, reference_error)
        return replace(reading, details=reading.details | details)

    def components(self) -> dict[str, object]:
        return super().components() | {"reference": self._reference}
