"""Operations on rows that are sorted into runs, such as one run for each series."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import Floats, Ints, Mask


def run_starts(*keys: NDArray[Any]) -> Mask:
    """The rows at which any key differs from the row before."""
    starts = np.zeros(len(keys[0]), bool)
    starts[:1] = True
    for key in keys:
        starts[1:] |= key[1:] != key[:-1]
    return starts


def run_ends(starts: Mask) -> Mask:
    return np.roll(starts, -1)


def run_first(starts: Mask) -> Ints:
    """For each row, the index of the first row of its run."""
    return np.maximum.accumulate(np.where(starts, np.arange(len(starts)), 0))


def run_sums(values: Floats, starts: Mask) -> Floats:
    return np.add.reduceat(values, np.flatnonzero(starts), axis=0) if len(values) else values


def running_sum(values: Floats, starts: Mask) -> Floats:
    total = np.cumsum(values, axis=0)
    sums: Floats = total - (total - values)[run_first(starts)]
    return sums


def running_max(values: Floats, starts: Mask) -> Floats:
    """Exact, since it moves ranks and not the values."""
    if not (values[1:] < values[:-1])[~starts[1:]].any():
        return values
    levels, ranks = np.unique(values, return_inverse=True)
    lift = np.cumsum(starts) * len(levels)
    highest: Floats = levels[np.maximum.accumulate(ranks + lift) - lift]
    return highest


def reflected_sum(steps: Floats, starts: Mask) -> Floats:
    """`level = max(0, level + step)` along the last axis, from 0 at the start of each run."""
    first = np.flatnonzero(starts)
    if len(first) > 1:
        # A fall before each run, deep enough to bring any level back to 0.
        falls = -np.add.reduceat(np.maximum(steps, 0), first, axis=-1)[..., :-1] - 1
        steps = np.insert(steps, first[1:], falls, axis=-1)
    walk = np.cumsum(steps, axis=-1)
    walk -= np.minimum(np.minimum.accumulate(walk, axis=-1), 0)
    return np.delete(walk, first[1:] + np.arange(len(first) - 1), axis=-1) if len(first) > 1 else walk


def log_sum(logs: Floats) -> Floats:
    """The logarithm of the sum of the exponentials along the last axis. Replay cannot wait for scipy's."""
    top = np.max(logs, axis=-1, initial=-1e300, keepdims=True)
    with np.errstate(divide="ignore"):
        total: Floats = np.log(np.exp(logs - top).sum(axis=-1)) + top[..., 0]
    return total
