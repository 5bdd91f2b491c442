"""How a proxy and its truth have parted, in words. These are descriptions; only the verdict is a proof."""

from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import show_number
from rules.model.details import Details

WIDTH = 8
FEWEST = 30  # labels on each side of a comparison
_CLEAR = 3.0  # standard errors
TURNED = 4.0  # the same, for a cut that was picked from many
_HACKED = "proxy better, truth worse"


class DiagnosisDetails(Details, total=False):
    compared_with: str
    """The model version that the series was compared with, if not its own past."""


def moments(sign: Floats, weight: Floats, proxy: Floats, truth: Floats, raw: Floats) -> list[Floats]:
    """The columns whose sums describe a stretch of labels."""
    w = sign * weight
    return [w, w * weight, w * proxy, w * truth, w * raw, w * proxy**2, w * truth**2, w * proxy * truth]


class Stretch(NamedTuple):
    """Some labels. `n` is what they are worth, given their weights; variances are those of one label."""

    n: Any
    proxy: Any
    truth: Any
    raw: Any
    proxy_variance: Any
    truth_variance: Any
    variance: Any
    """Of the difference."""
    correlation: Any

    @staticmethod
    def of(sums: Floats) -> "Stretch":
        """Each field is an array, with one entry for each row of sums."""
        there = sums[:, 0] > 1e-6
        _, _, p, t, raw, pp, tt, pt = (sums / np.where(there, sums[:, 0], np.inf)[:, None]).T
        n = np.where(there, sums[:, 0] ** 2 / np.maximum(sums[:, 1], 1e-12), 0)
        vp, vt, both = np.maximum(pp - p * p, 1e-12), np.maximum(tt - t * t, 1e-12), pt - p * t
        correlation = np.clip(both / np.sqrt(vp * vt), -0.999, 0.999)
        return Stretch(n, p, t, raw, vp, vt, np.maximum(vp + vt - 2 * both, 1e-12), correlation)

    def each(self) -> "list[Stretch]":
        return [Stretch(*row) for row in np.array(self).T.tolist()]


def shift(before: Stretch, after: Stretch) -> Any:
    """By how many standard errors the difference has moved."""
    return _z(before, after, after.proxy - after.truth - before.proxy + before.truth, "variance")


def turn(before: Stretch, after: Stretch) -> Any:
    """How clearly the two stretches differ, in their difference or their ranking."""
    return np.maximum(np.abs(shift(before, after)), _ranking_lost(before, after))


def _z(before: Stretch, after: Stretch, move: Any, variance: str) -> Any:
    a, b = getattr(before, variance), getattr(after, variance)
    enough = (before.n >= FEWEST) & (after.n >= FEWEST / 3)
    # A few labels with no bad one among them seem to vary less than they do.
    pooled = (a * before.n + b * after.n) / (before.n + after.n + 1e-9) + 1e-12
    return enough * move / (pooled * (1 / (before.n + 1e-9) + 1 / (after.n + 1e-9))) ** 0.5


class Comparison(NamedTuple):
    before: Stretch
    after: Stretch
    version: str | None
    """Whose labels `before` holds, if they are another version's."""


class Words(NamedTuple):
    proxy: str
    truth: str
    percent: bool
    better: int
    """+1 if a higher truth is better, -1 if a lower one is, and 0 if that was not said."""

    def describe(self, compared: Comparison, apart: bool) -> DiagnosisDetails:
        """The pattern's name, and a sentence. `apart` says whether the bounds show any difference."""
        before, after, version = compared
        was_p, is_p, was_t, is_t = (
            show_number(value, self.percent)
            for value in (before.proxy, after.proxy, before.truth, after.truth)
        )
        if (name := self._change(before, after)) is None:
            name = "steady bias" if apart else "no difference shown"
            sentence = f"{name.capitalize()}: {self.proxy} says {is_p} where {self.truth} is {is_t}."
            return {"diagnosis": name, "summary": sentence}
        moves = f"{self.proxy} went from {was_p} to {is_p} while {self.truth} went from {was_t} to {is_t}"
        if version:
            moves = f"compared with {version}, {moves}"
        if name == "ranking lost":
            moves += f", and their correlation fell from {before.correlation:.2f} to {after.correlation:.2f}"
        elif name == _HACKED and not self.better:
            moves += f" (taking {'lower' if after.truth > before.truth else 'higher'} to be better)"
        details: DiagnosisDetails = {"diagnosis": name, "summary": f"{name.capitalize()}: {moves}."}
        if version:
            details["compared_with"] = version
        return details

    def _change(self, before: Stretch, after: Stretch) -> str | None:
        proxy = _z(before, after, after.proxy - before.proxy, "proxy_variance")
        truth = _z(before, after, after.truth - before.truth, "truth_variance")
        shifted, improved = abs(shift(before, after)) > _CLEAR, self.better * truth > 0
        if shifted and proxy * truth < 0 and min(abs(proxy), abs(truth)) > 2:
            return "proxy worse, truth better" if improved else _HACKED
        if _ranking_lost(before, after) > _CLEAR:
            return "ranking lost"
        if not shifted:
            return None
        if abs(truth) > 2 >= abs(proxy):
            return f"truth {'better' if improved else 'worse' if self.better else 'moved'}, proxy unchanged"
        return "proxy moved, truth unchanged" if abs(proxy) > 2 >= abs(truth) else "drifting apart"


def _ranking_lost(before: Stretch, after: Stretch) -> Any:
    """By how many standard errors their correlation fell, if most of it is gone."""
    gone = (before.correlation > 0.2) & (after.correlation < before.correlation / 3)
    known = (before.n >= FEWEST) & (after.n >= FEWEST) & (after.truth_variance > 1e-9)
    fall = np.arctanh(before.correlation) - np.arctanh(after.correlation)
    return (gone & known) * fall / (1 / (before.n + 1e-9) + 1 / (after.n + 1e-9)) ** 0.5
