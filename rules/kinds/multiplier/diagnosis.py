"""Names what a trainer's multiplier is doing, such as `oscillating`, and gives advice.

These are heuristics on dependent readings, and none is a proof. Every test is a ratio, so nothing depends on
the unit of the multiplier or of the excess. Readings come as matrices with a row for each window, newest
last, and NaN on the left where there are too few.
"""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats, Mask
from rules.core.quantities import show_number
from rules.deterministic.reading_array_operations import ROUNDING

FEWEST = 10  # readings before a multiplier can be called healthy
ALWAYS = 0.95  # if this share of the readings violate the limit, swings do not count as oscillation
UNSHRUNK = 0.9  # the later half's excess over the earlier half's, below which it is converging
STEADY = 0.05  # the change in the multiplier, as a share of its level, that counts as none
SWING = 0.3  # the rise and the fall, as shares of its top, that count as oscillation
CLOSE = 0.02  # the excess, as a share of its peak, at which it has all but converged
# The peak is the largest size that the excess has kept for this many readings in a row, so spikes do not
# count.
LASTING = 5

ADVICE = {
    "negative": "an inequality's multiplier must not be; project it onto 0 after each dual step",
    "diverging": "the violation is not going away, so the constraint may be infeasible; stop the run, and "
    "relax the limit or change the model",
    "capped": "it cannot grow to enforce the limit; raise its cap or let it adapt",
    "rising": "it has not settled, which is normal while a violation shrinks; keep watching",
    "oscillating": "lower the dual learning rate or add damping, and do not trust a single checkpoint",
    "binding": "the constraint is active, and this is its price",
    "slack": "the constraint has room to spare, so its price is 0, or should fall",
}


def violated(excess: Floats, peak: Floats) -> Mask:
    """A run that converges from outside ends a rounding error above 0, which is no violation."""
    return excess > np.maximum(1e-6 * peak, 1e-12)


def at_cap(multiplier: Floats, cap: float | None) -> Mask:
    return multiplier >= (np.inf if cap is None else cap * (1 - 1e-6))


def flat(lowest: Floats, highest: Floats) -> Mask:
    return highest <= lowest * (1 + ROUNDING)


def _mean(values: Floats, chosen: Mask) -> Floats:
    """Each row's mean over its chosen entries; NaN if it has none."""
    with np.errstate(all="ignore"):
        mean: Floats = np.where(chosen, values, 0).sum(axis=1) / chosen.sum(axis=1)
    return mean


class Trend(NamedTuple):
    """Figures over each window, and means over its earlier and later half."""

    readings: Floats
    violated_share: Floats
    multiplier_before: Floats
    multiplier_after: Floats
    excess_before: Floats
    excess_after: Floats


def diagnose(multiplier: Floats, excess: Floats, peaks: Floats, cap: float | None) -> tuple[list[str], Trend]:
    """Each window's diagnosis and trend. It never returns `diverging`, which `Persistence` detects.

    `peaks` holds the peak size of the excess as of each reading.
    """
    width, present = multiplier.shape[1], ~np.isnan(multiplier)
    count, age = present.sum(axis=1), np.arange(width)[::-1]
    later, newest = age < (count[:, None] + 1) // 2, age < (count[:, None] + 3) // 4
    over, peak = violated(excess, peaks).astype(float), peaks[:, -1]
    halves = (_mean(values, half) for values in (multiplier, excess) for half in (present & ~later, later))
    trend = Trend(count.astype(float), _mean(over, present), *halves)

    last, top = multiplier[:, -1], np.nanmax(multiplier, axis=1)
    level, before = _mean(multiplier, newest), _mean(multiplier, later & ~newest)
    recent = np.where(later, multiplier, np.nan)
    lowest, highest = np.nanmin(recent, axis=1), np.nanmax(recent, axis=1)
    rise = np.nanmax(multiplier - np.fmin.accumulate(multiplier, axis=1), axis=1)
    fall = np.nanmax(np.fmax.accumulate(multiplier, axis=1) - multiplier, axis=1)
    recent_excess, outside = _mean(excess, newest), _mean(over, newest)
    noise = np.sqrt(_mean((excess - recent_excess[:, None]) ** 2, newest))
    # Dual ascent adds the excess up, so noise around a mean above 0 still drives the multiplier without end.
    mean_above_zero = _mean(excess, present) > 3 * np.nanstd(excess, axis=1) / np.sqrt(count)
    above = violated(recent_excess, peak) & ((recent_excess > noise / 2) | mean_above_zero)
    inside = violated(-recent_excess, peak) & (-recent_excess > noise)
    steady = np.abs(level - before) <= STEADY * level
    converged = (
        steady & (recent_excess <= CLOSE * peak) & (trend.excess_after < UNSHRUNK * trend.excess_before)
    )
    stuck = flat(lowest, highest) & (count >= FEWEST) & (above | (outside > 0.5))
    swings = np.minimum(np.minimum(rise, fall), highest - lowest) > SWING * top
    rules = [
        ("negative", last < 0),
        ("capped", stuck | (at_cap(last, cap) & (violated(recent_excess, peak) | (over[:, -1] > 0)))),
        ("slack", (level <= 1e-3 * top) & ~violated(recent_excess, peak)),
        ("oscillating", swings & (_mean(over, later) < ALWAYS)),
        ("rising", (above & ~converged) | (~steady & (level > before))),
        ("slack", inside & (~steady | (-recent_excess > CLOSE * peak))),
    ]
    names = np.select([fits for _, fits in rules], [name for name, _ in rules], "binding")
    return names.tolist(), trend


def summary(diagnosis: str, last: float, trend: list[float]) -> str:
    """One sentence on one window, from the figures of its `Trend`."""
    count, share, *means = trend
    if count < 2:
        return f"The multiplier is {show_number(last)} ({diagnosis}): {ADVICE[diagnosis]}."
    return (
        "The multiplier is {} ({}): over {:.0f} readings its mean went from {} to {} and the excess's "
        "from {} to {}, positive {:.0%} of the time; {}."
    ).format(show_number(last), diagnosis, count, *map(show_number, means), share, ADVICE[diagnosis])
