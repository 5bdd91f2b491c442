"""Finds the row at which an incident that opened with doubts gets its first clean proof.

A proof has doubts if it rests on missing or out-of-range values, and is otherwise *clean*.
"""

from typing import Literal

import numpy as np

from rules.core.frame import Ints, Mask
from rules.core.sorted_runs import run_ends, run_starts
from rules.deterministic.reading_array_operations import latch
from rules.state import Columns


class Doubted:
    """For each series, whether its open incident has had only proofs with doubts."""

    def __init__(self) -> None:
        self.state = Columns(doubted=0)

    def cleared(self, series: Ints, is_open: Mask, flips: Ints, clean: Mask) -> Ints:
        """The rows that give a doubted incident its first clean proof. Rows must be sorted by series.

        `is_open` and `flips` say whether an incident is open after each row, and which rows changed that.
        `clean` marks the rows that prove a violation without doubts.
        """
        self.state.reserve(series)
        starts, opening = run_starts(series), np.zeros(len(series), bool)
        opening[flips] = is_open[flips]
        doubted, changed = latch(opening & ~clean, clean | ~is_open, starts, self.state["doubted"][series])
        ends = run_ends(starts)
        self.state["doubted"][series[ends]] = doubted[ends]
        return changed[(is_open & ~opening)[changed]]


def change_events(
    is_open: Mask, flips: Ints, cleared: Ints
) -> tuple[Ints, list[Literal["opened", "worse", "closed"]]]:
    """The rows that give a `Change`, in order, and the event of each. `cleared` is from `Doubted`."""
    rows = np.union1d(flips, cleared)
    events = np.where(np.isin(rows, cleared), "worse", np.where(is_open[rows], "opened", "closed"))
    return rows, events.tolist()
