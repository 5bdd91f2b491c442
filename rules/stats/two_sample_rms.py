"""The two-sample e-value for root mean squares, whose scaled means are those of the squares."""

import numpy as np

from rules.core.frame import Floats
from rules.stats.scale import RootScale, Scale
from rules.stats.sufficient_statistics import N
from rules.stats.two_sample import Contrast, averaged_e_value, mean, weighted_payoffs

_STEPS = np.linspace(0, 1, 33)


def contrast_of(scale: Scale, ratio: bool = False) -> Contrast:
    if not isinstance(scale, RootScale):
        return Contrast(scale, ratio)
    return RootRatio(scale, True) if ratio else RootDifference(scale, False)


class RootRatio(Contrast):
    def linear_form(self, distance: Floats, bottom: Floats | None = None) -> tuple[Floats, Floats]:
        return np.exp(2 * distance), np.zeros_like(distance)


class RootDifference(Contrast):
    """The means that lie a given distance apart form a curve, and not a line."""

    def distance(self, top: Floats, bottom: Floats) -> Floats:
        distance: Floats = _root(top) - _root(bottom)
        return distance

    def linear_form(self, distance: Floats, bottom: Floats | None = None) -> tuple[Floats, Floats]:
        """The curve's tangent."""
        assert bottom is not None
        root = np.maximum(_root(bottom), 1e-6)
        top = np.maximum(root + distance, 0)
        return top / root, top * (top - root)

    def around(self, centre: Floats, distance: Floats) -> tuple[Floats, Floats]:
        bottom = np.clip(_root(centre) - distance / 2, *_root_range(distance))
        return (bottom + distance) ** 2, bottom**2

    def log_e_value(self, top: Floats, bottom: Floats, distance: Floats, negligible: Floats) -> Floats:
        """A lower bound on the minimum along the curve, which is cut into short pieces.

        The top's e-value falls along it and the bottom's rises, so each is taken at its lower end of a piece.
        """
        found = np.full(len(top), -np.inf)
        middle = self.around((mean(top) + mean(bottom)) / 2, distance)
        at_middle = _log_e_values(top, 1, middle[0][:, None]) + _log_e_values(bottom, -1, middle[1][:, None])
        some = np.flatnonzero(at_middle[:, 0] >= negligible)
        top, bottom, distance = top[some], bottom[some], distance[some, None]
        low, high = _root_range(distance)
        first, last = _root(mean(bottom))[:, None], _root(mean(top))[:, None] - distance
        between = np.clip(first + np.maximum(last - first, 0) * _STEPS, low, high)
        roots = np.column_stack([low, between, high])
        up, down = _log_e_values(top, 1, (roots + distance) ** 2), _log_e_values(bottom, -1, roots**2)
        found[some] = (up[:, 1:] + down[:, :-1]).min(axis=1)
        return found


def _root(x: Floats) -> Floats:
    return np.sqrt(np.maximum(x, 0))


def _root_range(distance: Floats) -> tuple[Floats, Floats]:
    """The bottom roots for which the top root is in [0, 1]."""
    return np.maximum(-distance, 0), np.minimum(1 - distance, 1)


def _log_e_values(stats: Floats, side: int, null_means: Floats) -> Floats:
    """With the axes of `null_means`, which has a row for each group."""
    payoffs, n = weighted_payoffs(stats, side), stats[:, N]
    return np.column_stack([averaged_e_value(payoffs, n, side, np.clip(m, 0, 1))[0] for m in null_means.T])
