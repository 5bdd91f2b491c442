"""Rules out the conditions that go with the bad events and yet are no cause of them.

A field may have shifted at the same time as the rise, as latency does under a new model. Or it may follow
from the outcome, as a score does. Either way its segment has more than its share of the bad events.
"""

import math

import numpy as np

from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.rise_attribution import GROWTH
from rules.analysis.causes.searched_rows import BAD, BEFORE, DURING, WEIGHT, SearchedRows
from rules.analysis.causes.segment_statistics import TINY, limits, log_odds, ratio, rose_more
from rules.core.frame import Floats, Mask
from rules.core.sorted_runs import run_first, run_starts

_SURE = 3.0  # standard errors
_SCORE_AUC = 0.7  # a number that ranks the outcomes this well may follow from them
# The expected number of bad events in a block. It is small, so that the block in which the rise began has
# little weight.
_BAD_IN_BLOCK = 4
_SHORTEST_BLOCK = 8  # rows
_RECURRING = 3  # a segment that comes this many separate times with the bad events is no coincidence


def is_spurious(field: BinnedField, sample: SearchedRows, inside: Mask, among: Mask, time: Floats) -> bool:
    """Whether a condition on this field only accompanies the bad events.

    `inside` marks the rows that meet the condition. `among` marks those that meet the other condition of its
    pair, or all rows if there is none. `time` is indexed like a field's codes.
    """
    is_range = field.edges is not None
    return _only_coincides(sample.where(among), inside[among], time, is_range) or (
        is_range and _predicted_before(field, sample) and not _has_changed(sample, inside, among)
    )


def _only_coincides(sample: SearchedRows, inside: Mask, time: Floats, is_range: bool) -> bool:
    """Whether the segment is worse than the incident's other events, but not than those of its own time.

    Short blocks of time are the strata of a Mantel-Haenszel difference of means.
    """
    during = sample.period(DURING)
    weight, bad, inside = sample.weight[during], sample.bad[during], inside[during]
    mean = bad.sum() / weight.sum()
    variance = sample.dispersion(DURING) * mean * (1 - mean)
    length = max(_SHORTEST_BLOCK, math.ceil(_BAD_IN_BLOCK / max(mean, TINY)))
    block = run_first(run_starts(time[sample.rows[during]])) // length
    sums = np.array([np.bincount(block, x) for x in (weight * inside, bad * inside, weight, bad)], float)
    overall, all_overlap = _difference(sums.sum(axis=1, keepdims=True))
    concurrent, overlap = _difference(sums)
    # The standard error of `overall - concurrent`, as in Hausman's test.
    error = math.sqrt(variance * max(1 / overlap - 1 / all_overlap, 0))
    if concurrent < min(overall / 2, overall - 2 * error):
        return True
    if not is_range or overlap > all_overlap / 2 or concurrent >= _SURE * math.sqrt(variance / overlap):
        return False
    # From here on the segment is a range that seldom shares a block with other events. It counts as a
    # coincidence unless it recurs. A text value is exempt, since one that takes over is usually a launch.
    own, _, whole, _ = sums[:, sums[2] > 0]
    prevails = own / whole > (own.sum() / whole.sum() + (own / whole).max()) / 2
    return bool((run_starts(prevails) & prevails).sum() < _RECURRING)


def _difference(sums: Floats) -> tuple[float, float]:
    """The segment's mean less the rest's within blocks, and the weight of events on which that rests."""
    own, own_bad, whole, bad = sums
    share = ratio(own, whole)
    overlap = max(float(own @ (1 - share)), TINY)
    return float(np.sum(own_bad - share * bad)) / overlap, overlap


def _predicted_before(field: BinnedField, sample: SearchedRows) -> bool:
    """Whether the numeric field predicted the outcome in the baseline, significantly and as a score would."""
    sums = sample.sums(field.codes, field.bins)[:, BEFORE, :-1]
    weight, mean = sums[WEIGHT], ratio(sums[BAD].sum(), sums[WEIGHT].sum())
    rank = np.cumsum(weight) - weight / 2 - weight.sum() / 2
    variance = sample.dispersion(BEFORE) * mean * (1 - mean) * (weight @ rank**2)
    trend, pairs = abs(sums[BAD] @ rank), weight.sum() ** 2 * mean * (1 - mean)
    return bool(trend > max(_SURE * math.sqrt(variance), (_SCORE_AUC - 0.5) * pairs) + TINY)


def _has_changed(sample: SearchedRows, inside: Mask, among: Mask) -> bool:
    """Whether the segment's odds against the rest have risen, or it has grown while the rest kept its mean.

    A field that follows from the outcome keeps its odds ratio, however common the outcome becomes.
    """
    dispersion = np.array([sample.dispersion(period) for period in (BEFORE, DURING)])

    def mean_and_size(rows: Mask) -> tuple[Floats, Floats]:
        totals = sample.where(rows).totals
        return ratio(totals[BAD], totals[WEIGHT]), totals[WEIGHT] / dispersion

    # The whole baseline measures the usual odds ratio better than one half of a pair does.
    compared = among | (np.arange(len(among)) < sample.split)
    own, rest = mean_and_size(inside & compared), mean_and_size(~inside & compared)
    if rose_more(*own, *rest, _SURE, [log_odds])[0]:
        return True
    (own_mean, own_size), (mean, size) = mean_and_size(inside & among), mean_and_size(~inside & among)
    good_odds = ratio(own_size * (1 - own_mean), size * (1 - mean))
    low, high = limits(mean, size, 1.0)
    return bool(good_odds[DURING] >= GROWTH * good_odds[BEFORE] and low[DURING] <= GROWTH * high[BEFORE])
