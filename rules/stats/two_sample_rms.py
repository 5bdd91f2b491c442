"""The two-sample e-value for root mean squares, such as an RMSE.

What is summed are the scaled squares, so a "mean" here is a mean square, and the figure is its root.
"""

import numpy as np

from rules.core.frame import Floats
from rules.stats.sufficient_statistics import N
from rules.stats.two_sample import Contrast, averaged_e_value, mean, weighted_payoffs
from rules.stats.unit_interval_scale import RootScale, Scale

_STEPS = np.linspace(0, 1, 33)  # the points that cut a stretch of the curve of null means into pieces


def contrast_of(scale: Scale, ratio: bool = False) -> Contrast:
    """The way to compare two groups whose values are on this scale."""
    if not isinstance(scale, RootScale):
        return Contrast(scale, ratio)
    return RootRatio(scale, True) if ratio else RootDifference(scale, False)


class RootRatio(Contrast):
    """The ratio of two roots. If its log is d, then the mean squares have the ratio exp(2d)."""

    def linear_form(self, distance: Floats, bottom: Floats | None = None) -> tuple[Floats, Floats]:
        """The slope and the offset, which is 0, of top = exp(2 distance) x bottom."""
        return np.exp(2 * distance), np.zeros_like(distance)


class RootDifference(Contrast):
    """The difference of two roots. Mean squares whose roots lie a given distance apart form a curve."""

    def distance(self, top: Floats, bottom: Floats) -> Floats:
        """The difference of the roots of two scaled mean squares, element by element."""
        distance: Floats = _root(top) - _root(bottom)
        return distance

    def linear_form(self, distance: Floats, bottom: Floats | None = None) -> tuple[Floats, Floats]:
        """The slope and offset of the tangent at `bottom` of the curve top = (sqrt(bottom) + distance)²."""
        assert bottom is not None
        bottom_root = np.maximum(_root(bottom), 1e-6)
        top_root = np.maximum(bottom_root + distance, 0)
        return top_root / bottom_root, top_root * (top_root - bottom_root)

    def around(self, centre: Floats, distance: Floats) -> tuple[Floats, Floats]:
        """A top and a bottom mean square whose roots lie `distance` apart, around the root of `centre`."""
        bottom_root = np.clip(_root(centre) - distance / 2, *_root_range(distance))
        return (bottom_root + distance) ** 2, bottom_root**2

    def log_e_value(self, top: Floats, bottom: Floats, distance: Floats, negligible: Floats) -> Floats:
        """As in `Contrast`, but the log e-value need not be convex along a curve, so this is a lower bound.

        The null means whose roots lie exactly `distance` apart form a curve, and the result bounds the least
        log e-value on it.

        The curve is cut into short pieces. As the means rise along it, the top group's e-value falls and the
        bottom group's rises. So on one piece, the first is lowest at its end, and the second at its start.
        """
        lower_bound = np.full(len(top), -np.inf)
        # The value at any one point is at least the minimum, which rules out most pairs.
        top_mean, bottom_mean = self.around((mean(top) + mean(bottom)) / 2, distance)
        at_middle = _log_e_values(top, 1, top_mean[:, None]) + _log_e_values(bottom, -1, bottom_mean[:, None])
        pairs = np.flatnonzero(at_middle[:, 0] >= negligible)
        top, bottom, distance = top[pairs], bottom[pairs], distance[pairs, None]

        # The pieces are short between the two points at which one group's null mean equals its sample mean.
        low, high = _root_range(distance)
        first, last = _root(mean(bottom))[:, None], _root(mean(top))[:, None] - distance
        between = np.clip(first + np.maximum(last - first, 0) * _STEPS, low, high)
        bottom_roots = np.column_stack([low, between, high])
        of_top = _log_e_values(top, 1, (bottom_roots + distance) ** 2)
        of_bottom = _log_e_values(bottom, -1, bottom_roots**2)
        lower_bound[pairs] = (of_top[:, 1:] + of_bottom[:, :-1]).min(axis=1)
        return lower_bound


def _root(x: Floats) -> Floats:
    """The square root of a mean square, which rounding may have left just below 0."""
    return np.sqrt(np.maximum(x, 0))


def _root_range(distance: Floats) -> tuple[Floats, Floats]:
    """The lowest and highest bottom root for which both roots are in [0, 1]."""
    return np.maximum(-distance, 0), np.minimum(1 - distance, 1)


def _log_e_values(stats: Floats, side: int, null_means: Floats) -> Floats:
    """Each group's `averaged_e_value`, as a log, against several null means.

    `stats` has a row for each group. `null_means` and the result have the axes (group, null mean).
    """
    payoffs, n = weighted_payoffs(stats, side), stats[:, N]
    return np.column_stack([averaged_e_value(payoffs, n, side, np.clip(m, 0, 1))[0] for m in null_means.T])
