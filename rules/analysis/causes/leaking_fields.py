"""Rules out the fields that would be named for the wrong reason: they restate the outcome, or the time."""

import numpy as np

from rules.analysis.causes.field_binning import BinnedField
from rules.analysis.causes.searched_rows import BAD, BEFORE, WEIGHT, SearchedRows
from rules.core.frame import Floats

_EXPLAINED = 0.9  # a field that explains this share of the outcome's variance restates it
_CORRELATED = 0.98  # Spearman's rank correlation
_FEWEST_OUTCOMES = 10  # of each kind, good and bad, for the baseline to count
_LOOKED_AT = 20_000  # the rows from which a correlation is computed


def restates_outcome(field: BinnedField, sample: SearchedRows, binary: bool) -> bool:
    """Whether the field all but gives the outcome, as an error's code gives the error.

    A segment that fails completely in an outage also predicts the outcome. It is told apart by having had
    good events in the baseline.
    """
    if not binary:
        return _correlated(field, sample, sample.value)
    sums = sample.sums(field.codes, field.bins)
    enough = min(sums[BAD, BEFORE].sum(), (sums[WEIGHT] - sums[BAD])[BEFORE].sum()) >= _FEWEST_OUTCOMES
    if enough and _explained(sums[WEIGHT, BEFORE], sums[BAD, BEFORE]) < _EXPLAINED / 2:
        return _separates(field, sample)
    weight, bad = sums[WEIGHT].sum(axis=0), sums[BAD].sum(axis=0)
    return (_explained(weight, bad) >= _EXPLAINED and _was_no_different(sums)) or _separates(field, sample)


def counts_time(field: BinnedField, sample: SearchedRows) -> bool:
    """Whether it is a number that rises with time, such as a serial number."""
    order = np.arange(len(sample.rows), dtype=float)
    return _correlated(field, sample, order) or (
        sample.split > 0 and _correlated(field, sample.where(order >= sample.split), order[sample.split :])
    )


def _explained(weight: Floats, bad: Floats) -> float:
    """The share of a bool outcome's variance that lies between the bins."""
    mean = bad.sum() / weight.sum()
    within = np.sum(bad * (1 - bad / np.maximum(weight, 1e-300)))
    return float(1 - within / max(weight.sum() * mean * (1 - mean), 1e-300))


def _was_no_different(sums: Floats) -> bool:
    """Whether the bins that are mostly bad had next to no good events in the baseline."""
    mostly_bad = sums[BAD].sum(axis=0) > sums[WEIGHT].sum(axis=0) / 2
    weight, bad = sums[WEIGHT, BEFORE, mostly_bad].sum(), sums[BAD, BEFORE, mostly_bad].sum()
    return bool(bad >= weight / 2)


def _separates(field: BinnedField, sample: SearchedRows) -> bool:
    """Whether a threshold on a numeric field separates bad rows from good. It uses the unbinned values."""
    if field.numbers is None or not (bad := sample.value > 0.5).any():
        return False
    values = field.numbers[sample.rows]
    if np.isnan(theirs := values[bad]).mean() > 0.05:
        return False
    low, high = np.nanquantile(theirs, [0.02, 0.98], method="nearest")
    beyond = min(np.count_nonzero(values >= low), np.count_nonzero(values <= high))
    return bool(beyond * _EXPLAINED <= len(theirs))


def _correlated(field: BinnedField, sample: SearchedRows, other: Floats) -> bool:
    if field.numbers is None or field.bins < 10:
        return False
    step = max(1, len(other) // _LOOKED_AT)
    values, other = field.numbers[sample.rows[::step]], other[::step]
    if (known := np.isfinite(values)).sum() < 20 or np.ptp(other[known]) == 0:
        return False
    ranks = [np.searchsorted(np.sort(column[known]), column[known]) for column in (values, other)]
    return bool(ranks[0].any() and abs(np.corrcoef(np.array(ranks, float))[0, 1]) >= _CORRELATED)
