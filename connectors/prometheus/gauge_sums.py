"""Sums a gauge over targets that are each sampled at different times."""

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import previous, run_ends, run_starts


def expiry(target: Ints, time: Floats, longest: float) -> Floats:
    """The time until which each sample is the current value of its series.

    Range queries hide staleness markers. So a sample expires when its target is next scraped, whether or not
    that scrape has the series, or else once the target has missed two scrapes. Samples with the same `target`
    come from the same scrapes.
    """
    order = np.lexsort((time, target))
    new_scrape = run_starts(target[order], time[order])
    scrapes, new_target = time[order][new_scrape], run_starts(target[order][new_scrape])
    gap = scrapes - previous(scrapes, new_target, -np.inf)
    following = np.where(run_ends(new_target), np.inf, np.roll(scrapes, -1))
    until = np.empty(len(time))
    until[order] = np.minimum(following, scrapes + np.minimum(2 * gap, longest))[np.cumsum(new_scrape) - 1]
    return until


def held_sum(first: Ints, end: Ints, value: Floats, rows: int) -> tuple[Floats, Mask]:
    """For each row, the sum of the values that hold from row `first` until `end`, and whether any does."""
    total, some = np.zeros(rows), np.zeros(rows, bool)
    while (live := first < end).any():
        first, end, value = first[live], end[live], value[live]
        with np.errstate(invalid="ignore"):
            np.add.at(total, first, value)
        some[first] = True
        first = first + 1
    return total, some
