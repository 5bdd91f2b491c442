"""What the readings of all sequential tests share: whether a series holds, and how many events it needs."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Mask
from rules.model.evidence import Reading
from rules.stats.e_values import events_to_reject
from rules.stats.sufficient_statistics import N


class SideCheck(NamedTuple):
    """How each series stands against one end of its limit.

    The counts assume that later events are like those so far, and are infinite if no number would do.
    """

    kept: Mask
    """Whether the confidence bound lies within this end, with unusable values at their worst."""
    to_hold: Floats
    """How many more events would bring the bound within it."""
    to_violate: Floats
    """How many more events would prove that it is broken."""


def decide(sides: Iterable[SideCheck], can_hold: Mask) -> tuple[Mask, Floats]:
    """Whether each series holds, and how many more events would settle its verdict either way.

    Holding takes every side, and a violation only one. `can_hold` is false where something other than the
    bounds, such as a value out of range, rules out holding.
    """
    kept, to_hold, to_violate = map(np.array, zip(*sides, strict=True))  # each by side and series
    to_hold = np.where(can_hold, np.where(kept, 0, to_hold).max(axis=0), np.inf)
    return can_hold & kept.all(axis=0), np.minimum(to_hold, to_violate.min(axis=0))


def check_mean(
    kept: Mask, stats: Floats, worst: Floats, log_alpha: Floats, side: int, limit: Floats | float
) -> SideCheck:
    """The check of a scaled mean against one end. `worst` is `stats` with unusable values at their worst."""
    to_hold = events_to_reject(worst, log_alpha, -side, limit) - worst[:, N]
    return SideCheck(kept, to_hold, events_to_reject(stats, log_alpha, side, limit) - stats[:, N])


def more_events(growth: Floats, n: Floats) -> Floats:
    """How many events must be added to n for it to grow by this factor."""
    return (growth - 1) * np.maximum(n, 1)


def needs_beside_fixed_error(reading: Reading, margin: float, error: float) -> int | None:
    """How many more events would narrow the half-width of the bounds to `margin`, or None if unknown.

    `error` is the part of the half-width that more events cannot reduce, such as a reference's sampling
    error. The result is also None if that alone is at least `margin`.
    """
    if reading.lower is None or reading.upper is None or margin <= error or not reading.details.get("needs"):
        return None
    own_variance = max(((reading.upper - reading.lower) / 2) ** 2 - error**2, 0)
    return max(1, math.ceil(reading.n * (own_variance / (margin**2 - error**2) - 1)))


def whole_events(needs: float) -> int | None:
    """A count from `decide` as users see it: at least 1, or None if no number would do."""
    return max(1, math.ceil(needs)) if needs < math.inf else None
