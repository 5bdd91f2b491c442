"""A quick test that rules out a proof for most fields, before any distance or bound is computed."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints
from rules.kinds.drift.bins import Bins

# The allowance for rounding, as a share of the events since a span's start. Single precision loses less than
# half of it.
_ROUNDING = 1e-4


class Screen:
    """Tests cheaply whether any span's distance from one shared baseline may exceed its `least`.

    The spans run from the marks `start` to `end`, and `events` is the number of events before each mark. A
    mark's excess is its counts minus those that the baseline predicts, and a span's excess is the difference
    of two marks' excesses. Excesses are much smaller than counts, so single precision is enough.
    """

    def __init__(self, events: Floats, start: Ints, end: Ints, least: Floats) -> None:
        self._later, self._start, self._end = (events[-1] - events).astype(np.float32), start, end
        in_events = least * (events[end] - events[start]) - _ROUNDING * np.abs(self._later[start])
        self._least = in_events.astype(np.float32)[:, None]

    def passes(self, bins: Bins, counts: Floats, baseline: Floats) -> bool:
        """Whether some span may exceed its threshold. A false positive is possible, but no false negative.

        `counts` is by mark and bin, and `baseline` by bin.
        """
        counts, shares = counts[:, : bins.used], baseline[: bins.used] / baseline.sum()
        excess = np.outer(self._later, shares.astype(np.float32))
        excess += (counts - counts[-1]).astype(np.float32)
        if bins.ordered:
            excess = excess @ _running_sum(bins.used)
        apart = excess.take(self._end, axis=0)
        apart -= excess.take(self._start, axis=0)
        np.abs(apart, out=apart)
        if not bins.ordered:
            apart = apart @ np.full((bins.used, 1), 0.5, np.float32)
        return bool((apart > self._least).any())


@cache
def _running_sum(width: int) -> NDArray[np.float32]:
    """A product with this matrix is several times as fast as `cumsum` along short rows."""
    return np.triu(np.ones((width, width), np.float32))
