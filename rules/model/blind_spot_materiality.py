"""Tests whether the rows that a constraint cannot judge are enough to hide a violation."""

import math

import numpy as np

from rules.core.frame import Floats, Mask
from rules.model.constraint import EXACT_TOLERANCE
from rules.stats.numerics import bernoulli_divergence

FEWEST_ROWS = 3
"""For a constraint with bounds, fewer unusable rows than this are too few to estimate their share."""
_LOG_SURPRISE = math.log(1000)


def floor(best: float) -> float:
    """The minimum tolerance for unusable rows in any series. `best` is the tolerance of a perfect series.

    Without this floor, a single row would be material wherever an estimate happens to lie near its limit.
    """
    return min(EXACT_TOLERANCE, best / 20)


def material(
    unusable: Floats, total: Floats, lasting_share: Floats, tolerance: Floats | float, exact: bool
) -> Mask:
    """Whether `unusable` of `total` recent rows are more than the tolerated share.

    For an `exact` kind, any share above the tolerance is material. For other kinds a small sample may exceed
    it by chance, so the excess must be significant (by the Chernoff bound, at 1 in 1,000), or the share over
    the whole window, `lasting_share`, must exceed the tolerance too.
    """
    share = unusable / np.maximum(total, 1e-300)
    above: Mask = share > tolerance
    if exact:
        return above
    share, limit = np.clip(share, 1e-300, 1 - 1e-12), np.clip(tolerance, 1e-12, 1 - 1e-12)
    significant = (total * bernoulli_divergence(share, limit) > _LOG_SURPRISE) & (unusable >= FEWEST_ROWS)
    above &= significant | (lasting_share > tolerance)
    return above
