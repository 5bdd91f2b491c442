"""Computes each event's own agreement, from which causes and offending events are found.

That is the share of its pairs with events of another truth that the proxy orders correctly. For a bool truth
these are DeLong's placement values, whose mean is the AUC.
"""

import numpy as np

from rules.core.frame import Floats

_LEVELS = 16  # a truth with more values is cut into this many quantiles


def placements(proxy: Floats, truth: Floats) -> Floats:
    """Each event's agreement. It is NaN if the event is unusable, or if no other has a different truth."""
    placed, usable = np.full(len(proxy), np.nan), ~np.isnan(proxy) & ~np.isnan(truth)
    order = np.flatnonzero(usable)[np.argsort(proxy[usable])]
    proxy, truth = proxy[order], truth[order]
    if len(edges := np.unique(truth)) > _LEVELS:
        edges = np.unique(np.quantile(truth, np.arange(_LEVELS) / _LEVELS, method="lower"))
    level = np.searchsorted(edges, truth, side="right")
    correct, pairs = np.zeros(len(order)), np.zeros(len(order))
    for other in range(1, len(edges) + 1):
        theirs = proxy[level == other]
        below = (np.searchsorted(theirs, proxy, "left") + np.searchsorted(theirs, proxy, "right")) / 2
        correct += np.where(level > other, below, len(theirs) - below) * (level != other)
        pairs += len(theirs) * (level != other)
    placed[order] = correct / np.where(pairs > 0, pairs, np.nan)
    return placed
