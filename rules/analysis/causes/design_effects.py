"""Estimates design effects: the factors by which dependent events, as of one user, inflate a variance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.searched_rows import BAD, BEFORE, DURING, SearchedRows
from rules.core.frame import Floats, Ints

_BLOCKS = (512, 128, 32, 8)  # the numbers of blocks into which the rows are cut, in turn
_GROUPS = 32  # a field's bins are merged into at most this many
_SIGNIFICANT = 3.0  # standard errors
_HEAVY_TAILS, _CHECKED_TAILS = 4.0, 1.5
"""Safety factors on the part of a design effect above 1, since a variance understates the longest bursts. The
smaller one applies when the rows' clusters are known, since each segment is then checked for a cluster that
dominates it.
"""
_FEWEST_BAD = 30  # with fewer bad events, the baseline cannot show whether they come in bursts
# Inferred conversations are used only if there are at least this many, and a typical row's conversation holds
# at most this share of the rows.
_FEWEST_CLUSTERS, _LARGEST_CLUSTER = 500, 0.02


class _VarianceRatios(NamedTuple):
    """For each of `_BLOCKS`, a variance over that of independent events, and its standard error."""

    ratio: Floats
    error: Floats


class DesignEffects:
    """Estimates from the order of the rows how dependent they are.

    Each array in `units` gives every row the number of its user, conversation or the like.
    """

    def __init__(self, fields: Sequence[BinnedField], sample: SearchedRows, units: Sequence[Ints]) -> None:
        self._fields, self._span = fields, len(sample.rows) - sample.split
        period = sample.period(BEFORE if sample.split else DURING)
        rows, weight = sample.rows[period], sample.weight[period]
        runs = [_effect([_over_time(field, rows, weight, None, self._span)]) for field in fields]
        self._in_runs = [field.name for field, effect in zip(fields, runs, strict=True) if effect > 1]
        conversations = _conversations([field for field in fields if field.name in self._in_runs])
        self.clusters = [*units] if conversations is None else [*units, conversations]
        """Arrays that give each row a cluster number. Rows of the same cluster may be dependent."""
        self._tails = _CHECKED_TAILS if self.clusters else _HEAVY_TAILS
        self.traffic = {field.name: self._widened(effect) for field, effect in zip(fields, runs, strict=True)}
        """For each field, the design effect of its values' shares of the events."""
        self.informative = sample.totals[BAD, BEFORE] >= _FEWEST_BAD * sample.dispersion(BEFORE)
        """Whether the baseline has enough bad events for `values` to be trusted."""
        self.values = self.of_values(sample, BEFORE)
        """For each field, the design effect of the differences between its values in the baseline."""

    def of_values(self, sample: SearchedRows, which: int) -> dict[str, float]:
        """Each field's design effect on the outcome in the period `which`.

        Fields whose values come in runs probably do so for the same reason, such as conversations, so each of
        them gets at least their pooled estimate.
        """
        found = {field.name: self._measured(field, sample, which) for field in self._fields}
        shared = _effect([found[name] for name in self._in_runs], likely=True)
        return {
            name: self._widened(max(_effect([one]), shared if name in self._in_runs else 1))
            for name, one in found.items()
        }

    def of_one_burst(self, field: BinnedField, sample: SearchedRows) -> float:
        """The design effect within the incident, which one long conversation may have opened by itself.

        A true cause may also come and go over time, so the result is capped at the design effect of the
        field's traffic.
        """
        if self.clusters or field.name not in self._in_runs:
            return 1.0
        return min(self._widened(_effect([self._measured(field, sample, DURING)])), self.traffic[field.name])

    def _measured(self, field: BinnedField, sample: SearchedRows, which: int) -> _VarianceRatios:
        period = sample.period(which)
        return _over_time(field, sample.rows[period], sample.bad[period], sample.weight[period], self._span)

    def _widened(self, effect: float) -> float:
        return 1 + self._tails * (effect - 1)


def _conversations(lasting: Sequence[BinnedField]) -> Ints | None:
    """Infer a conversation number for each row, from the fields whose values come in runs.

    Each combination of their values is one conversation. Returns None if that gives too few or too large
    clusters.
    """
    if not lasting:
        return None
    combined = np.zeros(len(lasting[0].codes), np.uint64)
    for field in lasting:
        combined = combined * np.uint64(1_000_003) + field.codes.astype(np.uint64)
    numbered: Ints = pa.array(combined).dictionary_encode().indices.to_numpy()
    shares = np.bincount(numbered) / len(numbered)
    return numbered if len(shares) >= _FEWEST_CLUSTERS and shares @ shares <= _LARGEST_CLUSTER else None


def _effect(measured: Sequence[_VarianceRatios], likely: bool = False) -> float:
    """The design effect of these fields on average, at the length of block that shows the largest.

    By default the result is 1 unless the dependence is significant. With `likely`, no significance is needed,
    and one standard error is added to the estimate.
    """
    if not measured:
        return 1.0
    ratio, error = np.mean(measured, axis=0)
    error /= math.sqrt(len(measured))
    if not likely and not (ratio - 1 > _SIGNIFICANT * error).any():
        return 1.0
    return max(float((ratio + likely * error).max()), 1.0)


def _over_time(
    field: BinnedField, rows: Ints, mass: Floats, exposure: Floats | None, span: int
) -> _VarianceRatios:
    """How much more a field's values swing against each other over time than independent events would.

    The rows are cut into blocks, each no longer than `span` rows if possible. Each block's `mass` is shared
    among the field's values by their `exposure` and their usual rates, or without one by their usual shares.
    What moves all values at once, such as the time of day, therefore counts for nothing.
    """
    found = _VarianceRatios(np.ones(len(_BLOCKS)), np.zeros(len(_BLOCKS)))
    if not (total := mass.sum()) or len(rows) < 2 * _BLOCKS[-1]:
        return found
    codes = field.codes[rows].astype(np.intp)
    groups = min(field.bins, _GROUPS if field.edges is None else 8)
    group = codes % groups if field.edges is None else codes * groups // field.bins
    cell = group + groups * (np.arange(len(rows)) * _BLOCKS[0] // len(rows))
    observed = np.bincount(cell, mass, _BLOCKS[0] * groups)
    exposed = np.ones(len(observed)) if exposure is None else np.bincount(cell, exposure, len(observed))
    residual = mass if exposure is None else mass - exposure * (total / exposure.sum())
    clump = residual @ residual / total  # the variance that one unit of mass has among independent rows
    for index, blocks in enumerate(_BLOCKS):
        if blocks < _BLOCKS[0] and len(rows) / blocks > 2 * span:
            break
        masses, exposures = (table.reshape(blocks, -1, groups).sum(axis=1) for table in (observed, exposed))
        found.ratio[index], found.error[index] = _overdispersion(masses, exposures, clump)
    return found


def _overdispersion(observed: Floats, exposed: Floats, clump: float) -> tuple[float, float]:
    """The variance of a table of blocks and values over the multinomial one, and its standard error."""
    share = exposed * (observed.sum(axis=0) / np.maximum(exposed.sum(axis=0), 1e-300))
    share /= np.maximum(share.sum(axis=1, keepdims=True), 1e-300)
    in_block = observed.sum(axis=1, keepdims=True)
    variance = clump * in_block * share * (1 - share) * (1 - 1 / len(observed))
    if (expected := variance.sum()) <= 1e-12 * clump:
        return 1.0, 0.0
    ratio = np.sum((observed - in_block * share) ** 2) / expected
    squares = 2 * np.sum(variance**2 / np.maximum(1 - share, 0.5)) / expected**2
    return float(ratio), float(np.sqrt(squares + clump**2 / expected))


def among_units(units: Ints, residual: Floats) -> float:
    """The variance of a sum whose terms are added up by unit first, over that of the single terms."""
    by_unit = np.bincount(units, residual)
    return max(1.0, float(by_unit @ by_unit) / max(float(residual @ residual), 1e-300))
