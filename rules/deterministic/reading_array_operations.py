"""Array operations on readings, with no loop over rows: a limit with rounding, a latch, sliding windows."""

import numpy as np

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import last_marked_or_first, previous
from rules.model.constraint import Limit

# Ten spends of 0.1 must not exceed a budget of 1.
ROUNDING = 1e-9
LARGEST = 1e150  # anything beyond it is unusable, since sums and squares of such values overflow


def beyond(limit: Limit, values: Floats) -> Floats:
    """For each value, the side (+1 or -1) on which it is beyond the limit by more than rounding, or 0."""
    sides = np.zeros(len(values))
    for side, end in limit.sides.items():
        sides[side * (values - end) > ROUNDING * abs(end)] = side
    return sides


def first_tick(time: Floats, every: float) -> Floats:
    """The first tick at or after a time."""
    return np.ceil(time / every) * every


def latch(opens: Mask, closes: Mask, starts: Mask, before: Floats) -> tuple[Mask, Ints]:
    """A set-reset latch for each run: whether it is open after each row, and the rows that changed that.

    `starts` marks the first row of each run. A row that neither `opens` nor `closes` keeps the state, and one
    that does both opens it. `before` gives, for each row, the state before its run began.
    """
    decided = last_marked_or_first(opens | closes, starts)
    state = opens[decided] | (~closes[decided] & (before > 0))
    return state, np.flatnonzero(state != previous(state.astype(float), starts, before))


def sliding(operation: np.ufunc, values: Floats, length: int, ends: Ints) -> Floats:
    """Reduce each window of `length` values with `operation`, at a cost that does not grow with `length`.

    `ends` holds the index of each window's last value, and must be at least `length - 1`. The values are cut
    into blocks of `length`, so that a window is the tail of one block and the head of the next. Nothing is
    subtracted, so a huge value outside a window cannot spoil its precision.
    """
    if 0 < len(ends) * length <= 4 * len(values):  # as in a live tick, where windows are few
        windows = np.lib.stride_tricks.sliding_window_view(values, length)
        found: Floats = operation.reduce(windows[ends - length + 1], axis=1)
        return found
    blocks = np.pad(values, (0, -len(values) % length)).reshape(-1, length)
    head = operation.accumulate(blocks, axis=1).ravel()[ends]
    tail = operation.accumulate(blocks[:, ::-1], axis=1)[:, ::-1].ravel()[ends - length + 1]
    return np.where((ends + 1) % length, operation(tail, head), head)
