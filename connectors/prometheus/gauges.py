"""A gauge's sum over targets that are each sampled at their own instants."""

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_starts


def expiry(clock: Ints, time: Floats, longest: float) -> Floats:
    """When each sample stops standing for its series.

    Range queries hide staleness markers, so a sample ends when its target is next sampled, with or without
    it, or else once the target has missed two turns. Samples with one `clock` are taken together.
    """
    order = np.lexsort((time, clock))
    begins = run_starts(clock[order], time[order])
    ticks, opens = time[order][begins], run_starts(clock[order][begins])
    gap = np.where(opens, np.inf, ticks - np.roll(ticks, 1))
    following = np.where(np.roll(opens, -1), np.inf, np.roll(ticks, -1))
    until = np.empty(len(time))
    until[order] = np.minimum(following, ticks + np.minimum(2 * gap, longest))[np.cumsum(begins) - 1]
    return until


def standing(first: Ints, end: Ints, value: Floats, rows: int) -> tuple[Floats, Mask]:
    """The sum in each row of the values that stand from row `first` until `end`, and whether there is any."""
    total, some = np.zeros(rows), np.zeros(rows, bool)
    while (live := first < end).any():
        first, end, value = first[live], end[live], value[live]
        with np.errstate(invalid="ignore"):
            np.add.at(total, first, value)
        some[first] = True
        first = first + 1
    return total, some
