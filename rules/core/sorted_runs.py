"""Operations on rows that are sorted into runs, such as one run for each series.

A run is a stretch of adjacent rows with the same key. `starts` always marks the first row of each run.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints, Mask

T = TypeVar("T", bound=np.generic)


def group_order(values: NDArray[T]) -> tuple[Ints, Mask]:
    """The order of a stable sort of the values, and where each run of equal values starts in that order."""
    order = np.argsort(values)
    starts = run_starts(values[order])
    if not starts.all():  # two unstable sorts are faster than one stable sort
        order = np.sort(np.cumsum(starts) * len(order) + order) % len(order)
    return order, starts


def sort_order(*keys: NDArray[Any]) -> Ints:
    """The order of a stable sort by the first key, then the second, and so on. Sorted rows cost little."""
    tied = np.ones(max(len(keys[0]) - 1, 0), bool)
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return np.lexsort(keys[::-1])
        tied &= key[1:] == key[:-1]
    return np.arange(len(keys[0]))


def code_order(codes: Ints) -> Ints:
    """The order of a stable sort of small numbers from 0. In 16 bits or fewer, NumPy uses a radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")


def distinct(values: NDArray[T]) -> NDArray[T]:
    """The distinct values, sorted. `np.unique` takes several times as long."""
    values = np.sort(values)
    return values[run_starts(values)]


def run_starts(*keys: NDArray[Any]) -> Mask:
    """The rows at which any key differs from the row before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(starts: Mask) -> Mask:
    """The last row of each run."""
    return np.concatenate([starts[1:], starts[:1]])


def run_first(starts: Mask) -> Ints:
    """For each row, the index of the first row of its run."""
    return np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))


def last_marked(marked: Mask, starts: Mask) -> Ints:
    """For each row, the index of the last marked row of its run up to and including it, or -1."""
    found = np.maximum.accumulate(np.where(marked, np.arange(len(marked)), -1))
    return np.where(found >= run_first(starts), found, -1)


def last_marked_or_first(marked: Mask, starts: Mask) -> Ints:
    """As `last_marked`, but with the run's first row in place of -1."""
    return run_first(marked | starts)


def previous(values: NDArray[T], starts: Mask, before: Floats | float) -> NDArray[T]:
    """For each row, the value of the row before it in its run. A run's first row gets `before`."""
    return np.where(starts, before, np.roll(values, 1))


def run_sums(values: Floats, starts: Mask) -> Floats:
    """One sum for each run."""
    return values.copy() if starts.all() else np.add.reduceat(values, np.flatnonzero(starts), axis=0)


def running_sum(values: Floats, starts: Mask) -> Floats:
    """The cumulative sum within each run."""
    total = np.cumsum(values, axis=0)
    sums: Floats = total - (total - values)[run_first(starts)]
    return sums


def running_max(values: Floats, starts: Mask) -> Floats:
    """The cumulative maximum within each run. It works on ranks, so no value is rounded."""
    if not (values[1:] < values[:-1])[~starts[1:]].any():
        return values
    levels, ranks = np.unique(values, return_inverse=True)
    lift = np.cumsum(starts) * len(levels)
    highest: Floats = levels[np.maximum.accumulate(ranks + lift) - lift]
    return highest


def scan(operation: np.ufunc, values: Floats, starts: Mask) -> Floats:
    """`operation.accumulate` within each run.

    It is slower than `running_sum`, but huge values in one run do not reduce the precision of the others.
    """
    if not starts[1:].any():
        return operation.accumulate(values)
    depth = np.arange(len(values)) - run_first(starts)
    values, reach, deepest = values.copy(), 1, depth.max()
    while reach <= deepest:
        operation(values[reach:], values[:-reach].copy(), out=values[reach:], where=depth[reach:] >= reach)
        reach *= 2
    return values


def reflected_sum(steps: Floats, starts: Mask) -> Floats:
    """The CUSUM recursion `level = max(0, level + step)` along the last axis, from 0 in each run."""
    first = np.flatnonzero(starts)
    if len(first) > 1:
        # Insert a negative step before each run that is large enough to reset the level to 0.
        falls = -np.add.reduceat(np.maximum(steps, 0), first, axis=-1)[..., :-1] - 1
        steps = np.insert(steps, first[1:], falls, axis=-1)
    walk = np.cumsum(steps, axis=-1)
    walk -= np.minimum(np.minimum.accumulate(walk, axis=-1), 0)
    return np.delete(walk, first[1:] + np.arange(len(first) - 1), axis=-1) if len(first) > 1 else walk
