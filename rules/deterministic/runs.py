"""State that passes from row to row within each series, without a loop over the rows."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints, Mask
from rules.core.sorted_runs import run_first
from rules.model.constraint import Limit

# Ten spends of 0.1 must not exceed a budget of 1.
ROUNDING = 1e-9
LARGEST = 1e150  # anything beyond it is unusable, since sums and squares of such values overflow

T = TypeVar("T", bound=np.generic)


def beyond(limit: Limit, values: Floats) -> Floats:
    """The side on which each value lies beyond the limit by more than rounding, or 0."""
    sides = np.zeros(len(values))
    for side, end in limit.sides.items():
        sides[side * (values - end) > ROUNDING * abs(end)] = side
    return sides


def first_tick(time: Floats, every: float) -> Floats:
    """The first tick at or after a time."""
    return np.ceil(time / every) * every


def latest(marked: Mask, starts: Mask) -> Ints:
    """For each row, the last marked row of its run so far; the run's first row if there is none."""
    return run_first(marked | starts)


def previous(values: NDArray[T], starts: Mask, before: Floats | float) -> NDArray[T]:
    """For each row, the value of the row before it in its run."""
    return np.where(starts, before, np.roll(values, 1))


def latch(opens: Mask, closes: Mask, starts: Mask, before: Floats) -> tuple[Mask, Ints]:
    """Whether it is open after each row, and the rows that changed that. `before` is given for each row."""
    decided = latest(opens | closes, starts)
    state = opens[decided] | (~closes[decided] & (before > 0))
    return state, np.flatnonzero(state != previous(state.astype(float), starts, before))


def scan(operation: np.ufunc, values: Floats, starts: Mask) -> Floats:
    """`operation.accumulate` within each run. One run's huge values cost the others no precision."""
    if not starts[1:].any():
        return operation.accumulate(values)
    depth = np.arange(len(values)) - run_first(starts)
    values, reach, deepest = values.copy(), 1, depth.max()
    while reach <= deepest:
        operation(values[reach:], values[:-reach].copy(), out=values[reach:], where=depth[reach:] >= reach)
        reach *= 2
    return values


def sliding(operation: np.ufunc, values: Floats, length: int, ends: Ints) -> Floats:
    """`operation` over the `length` values up to each of `ends`, in a time that does not depend on it.

    A window is the tail of one block and the head of the next, so no value outside it costs precision.
    """
    if 0 < len(ends) * length <= 4 * len(values):  # as in a live tick, where windows are few
        windows = np.lib.stride_tricks.sliding_window_view(values, length)
        found: Floats = operation.reduce(windows[ends - length + 1], axis=1)
        return found
    blocks = np.pad(values, (0, -len(values) % length)).reshape(-1, length)
    head = operation.accumulate(blocks, axis=1).ravel()[ends]
    tail = operation.accumulate(blocks[:, ::-1], axis=1)[:, ::-1].ravel()[ends - length + 1]
    return np.where((ends + 1) % length, operation(tail, head), head)
