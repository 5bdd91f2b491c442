"""Names the way in which a proxy and its truth have diverged. This describes; only the verdict proves."""

from typing import Any, NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import show_number
from rules.model.status_details import Details

WIDTH = 8  # the number of columns that `moments` gives
FEWEST = 30  # labels that a comparison needs on each side; for a shift in a mean, a third as many after it
_CLEAR = 3.0  # standard errors
CLEAR_CHANGE = 4.0  # standard errors, for a change point that was picked from many candidates
_REWARD_HACKING = "proxy better, truth worse"


class DivergenceDetails(Details, total=False):
    compared_with: str
    """The model version that the series was compared with, if not its own past."""
    proxy_unmapped: float
    """The proxy's mean before it is mapped onto the scale of the truth."""
    mean_absolute_difference: dict[str, float | None]
    smallest_provable: float
    """The smallest shift that can be proved, given the uncertainty of the calibration."""


def moments(sign: Floats, weight: Floats, proxy: Floats, truth: Floats, raw: Floats) -> list[Floats]:
    """The columns from whose sums `LabelMoments` are computed."""
    w = sign * weight
    return [w, w * weight, w * proxy, w * truth, w * raw, w * proxy**2, w * truth**2, w * proxy * truth]


class LabelMoments(NamedTuple):
    """The moments of some labels. `n` is their effective sample size; variances are those of one label."""

    n: Any
    proxy: Any
    truth: Any
    raw: Any
    """`proxy`, `truth` and `raw` are means. `raw` is that of the proxy before it is mapped."""
    proxy_variance: Any
    truth_variance: Any
    variance: Any
    """The variance of the proxy minus the truth."""
    correlation: Any

    @staticmethod
    def of(sums: Floats) -> "LabelMoments":
        """Each field is an array, with one entry for each row of sums."""
        weight, squared_weights = sums[:, 0], sums[:, 1]
        has_labels = weight > 1e-6
        means = sums[:, 2:] / np.where(has_labels, weight, np.inf)[:, None]
        proxy, truth, raw, proxy_squared, truth_squared, product = means.T
        n = np.where(has_labels, weight**2 / np.maximum(squared_weights, 1e-12), 0)
        proxy_variance = np.maximum(proxy_squared - proxy * proxy, 1e-12)
        truth_variance = np.maximum(truth_squared - truth * truth, 1e-12)
        covariance = product - proxy * truth
        variance = np.maximum(proxy_variance + truth_variance - 2 * covariance, 1e-12)
        correlation = np.clip(covariance / np.sqrt(proxy_variance * truth_variance), -0.999, 0.999)
        return LabelMoments(n, proxy, truth, raw, proxy_variance, truth_variance, variance, correlation)

    def each(self) -> "list[LabelMoments]":
        """The moments of each row of sums, as plain numbers."""
        return [LabelMoments(*row) for row in np.array(self).T.tolist()]


def shift(before: LabelMoments, after: LabelMoments) -> Any:
    """By how many standard errors the difference has moved."""
    return _z_score(before, after, after.proxy - after.truth - before.proxy + before.truth, "variance")


def change_score(before: LabelMoments, after: LabelMoments) -> Any:
    """By how many standard errors the two samples differ, in their mean difference or their correlation."""
    return np.maximum(np.abs(shift(before, after)), _ranking_lost(before, after))


def _z_score(before: LabelMoments, after: LabelMoments, move: Any, variance: str) -> Any:
    """A move of a mean in standard errors, or 0 with too few labels. `variance` names its field."""
    a, b = getattr(before, variance), getattr(after, variance)
    enough = (before.n >= FEWEST) & (after.n >= FEWEST / 3)
    # Pool the variances: a few labels with no bad one among them would understate their own.
    pooled = (a * before.n + b * after.n) / (before.n + after.n + 1e-9) + 1e-12
    return enough * move / (pooled * (1 / (before.n + 1e-9) + 1 / (after.n + 1e-9))) ** 0.5


class BeforeAndAfter(NamedTuple):
    before: LabelMoments
    after: LabelMoments
    version: str | None
    """The version whose labels `before` holds, or None if they are not another version's."""


class Diagnoser(NamedTuple):
    """Words the diagnosis of one constraint."""

    proxy: str
    truth: str
    percent: bool
    better: int
    """+1 if a higher truth is better, -1 if a lower one is, and 0 if that was not said."""

    def describe(self, compared: BeforeAndAfter, apart: bool) -> DivergenceDetails:
        """The pattern's name, and a sentence. `apart` says whether the bounds show any difference."""
        before, after, version = compared
        proxy_was, proxy_is = (show_number(one.proxy, self.percent) for one in (before, after))
        truth_was, truth_is = (show_number(one.truth, self.percent) for one in (before, after))
        if (name := self._change(before, after)) is None:
            name = "steady bias" if apart else "no difference shown"
            sentence = f"{name.capitalize()}: {self.proxy} says {proxy_is} where {self.truth} is {truth_is}."
            return {"diagnosis": name, "summary": sentence}
        moves = f"{self.proxy} went from {proxy_was} to {proxy_is}"
        moves += f" while {self.truth} went from {truth_was} to {truth_is}"
        if version:
            moves = f"compared with {version}, {moves}"
        if name == "ranking lost":
            moves += f", and their correlation fell from {before.correlation:.2f} to {after.correlation:.2f}"
        elif name == _REWARD_HACKING and not self.better:
            moves += f" (taking {'lower' if after.truth > before.truth else 'higher'} to be better)"
        details: DivergenceDetails = {"diagnosis": name, "summary": f"{name.capitalize()}: {moves}."}
        if version:
            details["compared_with"] = version
        return details

    def _change(self, before: LabelMoments, after: LabelMoments) -> str | None:
        proxy = _z_score(before, after, after.proxy - before.proxy, "proxy_variance")
        truth = _z_score(before, after, after.truth - before.truth, "truth_variance")
        shifted, improved = abs(shift(before, after)) > _CLEAR, self.better * truth > 0
        if shifted and proxy * truth < 0 and min(abs(proxy), abs(truth)) > 2:
            return "proxy worse, truth better" if improved else _REWARD_HACKING
        if _ranking_lost(before, after) > _CLEAR:
            return "ranking lost"
        if not shifted:
            return None
        if abs(truth) > 2 >= abs(proxy):
            return f"truth {'better' if improved else 'worse' if self.better else 'moved'}, proxy unchanged"
        if abs(proxy) > 2 >= abs(truth):
            return "proxy moved, truth unchanged"
        shrank = abs(after.proxy - after.truth) < abs(before.proxy - before.truth)
        return "difference shrank" if shrank else "drifting apart"


def _ranking_lost(before: LabelMoments, after: LabelMoments) -> Any:
    """By how many standard errors their correlation fell, if most of it is gone."""
    gone = (before.correlation > 0.2) & (after.correlation < before.correlation / 3)
    known = (before.n >= FEWEST) & (after.n >= FEWEST) & (after.truth_variance > 1e-9)
    fall = np.arctanh(before.correlation) - np.arctanh(after.correlation)
    return (gone & known) * fall / (1 / (before.n + 1e-9) + 1 / (after.n + 1e-9)) ** 0.5
