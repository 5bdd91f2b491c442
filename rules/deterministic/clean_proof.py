"""Finds the row at which an incident that opened with doubts gets its first clean proof."""

import numpy as np

from rules.core.frame import Ints, Mask
from rules.core.sorted_runs import run_ends, run_starts
from rules.deterministic.runs import latch
from rules.state import Columns


class Doubted:
    def __init__(self) -> None:
        self.state = Columns(doubted=0)

    def cleared(self, series: Ints, is_open: Mask, flips: Ints, clean: Mask) -> Ints:
        """Takes rows in runs by series. `is_open` and `flips` are from `latch`, and `clean` marks proofs."""
        self.state.reserve(series)
        starts, opening = run_starts(series), np.zeros(len(series), bool)
        opening[flips] = is_open[flips]
        doubted, changed = latch(opening & ~clean, clean | ~is_open, starts, self.state["doubted"][series])
        ends = run_ends(starts)
        self.state["doubted"][series[ends]] = doubted[ends]
        return changed[(is_open & ~opening)[changed]]
