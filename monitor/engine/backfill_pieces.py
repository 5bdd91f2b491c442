"""Cuts a long history that reached the daemon at once into pieces that are judged one after another.

Judging takes memory for each tick that the new rows cover. A replay bounds that by reading in batches.
"""

from itertools import pairwise

import numpy as np

from rules.core.frame import KNOWN, Frame, numbers
from rules.core.sorted_runs import run_starts
from rules.evaluation.ticks import next_tick

PIECE_ROWS = 1 << 15
MIN_TICKS = 1000
"""Rows that cover fewer ticks than this are not split, since judging them takes little memory."""


def history_pieces(frame: Frame, every: float) -> list[Frame]:
    """Split rows that are sorted by KNOWN into pieces of whole ticks. Current traffic stays in one piece."""
    if len(frame) <= PIECE_ROWS:
        return [frame]
    starts = np.flatnonzero(run_starts(next_tick(numbers(frame, KNOWN), every)))
    cuts = starts[run_starts(starts // PIECE_ROWS)].tolist() if len(starts) >= MIN_TICKS else [0]
    return [frame[start:end] for start, end in pairwise([*cuts, len(frame)])]
