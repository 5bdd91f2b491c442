"""The chance that an event is audited: a steady base rate, tilted towards where the truth surprises."""

import math
from dataclasses import dataclass, field

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import DAY, HOUR
from rules.stats.numerics import expit

UNIFORM = 0.35
"""The share of audits that ignores the proxy, and so catches a model that has learnt to fool it."""
PLANNED = 0.95
"""The share of the budget that draws aim at, so that the queue drains after a day that drew more."""

_HOURS = 7 * 24
_SCORES = np.linspace(-3.5, 3.5, 57)
_RANKS = np.array([(1 + math.erf(z / math.sqrt(2))) / 2 for z in _SCORES])


@dataclass
class Pace:
    """Spreads a daily budget over events, not over hours: the base rate follows whole days of traffic."""

    per_day: int
    began: float = math.inf
    """The time of the oldest event, and `opened` the arrival of the first."""
    opened: float = math.inf
    hour: float = -math.inf
    events: Floats = field(default_factory=lambda: np.zeros(_HOURS + 1))
    """By the hour, newest first; so is `spent`, the sum of their chances."""
    spent: Floats = field(default_factory=lambda: np.zeros(25))

    def turn(self, time: float, oldest: float) -> None:
        """Move on to the hour that holds this time, with events of which the first dates from `oldest`."""
        steps = int(min(time // HOUR - self.hour, _HOURS + 1))
        self.events, self.spent = (np.append(np.zeros(steps), a)[: len(a)] for a in (self.events, self.spent))
        self.hour = time // HOUR
        if not self.events.any():
            self.began, self.opened = oldest, time

    def base(self, times: Floats, coming: Floats) -> Floats:
        """The base rate for each of some new events of this hour, if `coming` of them are known by then."""
        age = self.hour * HOUR - self.began
        days = int(min(max(age, 0) // DAY, 7))
        usual = max(self.events[1:25].sum(), self.events[1 : 1 + 24 * days].sum() / max(days, 1))
        traffic = np.maximum(usual, self.events[:24].sum() + coming)
        # The very first events may be a backlog; at midnight, they may be all the rows of a bare date.
        opening = 4 * HOUR if self.began % DAY else 12 * HOUR
        traffic *= DAY / np.clip(times - self.began, np.where(times == self.opened, opening, HOUR), DAY)
        base: Floats = PLANNED * self.per_day * self._brake(max(age, 0)) / traffic
        return base

    def note(self, chances: Floats) -> None:
        self.events[0] += len(chances)
        # Added one by one, so that no rounding depends on how the events were cut into batches.
        self.spent[0] = np.cumsum(np.append(self.spent[0], chances))[-1]

    def _brake(self, age: float) -> float:
        """Below 1 while the estimate of traffic lags behind: on the first day, and after a surge."""
        spent = self.spent[1:].sum() / self.per_day
        brake = (1 - spent) / (1 - age / DAY) if age < DAY else (1.05 / max(spent, 1.05)) ** 4
        return float(np.clip(brake, 0.25, 1))


@dataclass
class Guide:
    """How much a label is worth at each value of the proxy, as a curve through a few knots."""

    knots: Floats = field(default_factory=lambda: np.zeros(1))
    worth: Floats = field(default_factory=lambda: np.ones(1))

    def scaled_to(self, proxies: Floats) -> "Guide":
        """The same curve with a mean of 1 over these events, so that it spends the budget and no more."""
        if not len(proxies := proxies[np.isfinite(proxies)]):
            return self
        return Guide(self.knots, self.worth / np.interp(proxies, self.knots, self.worth).mean())

    def chances(self, proxies: Floats, base: Floats) -> tuple[Floats, Floats]:
        """Each event's chance, and the least that it could have been. A missing proxy is average."""
        worth = np.where(np.isnan(proxies), 1, np.interp(proxies, self.knots, self.worth))
        return np.minimum(1, base * (UNIFORM + (1 - UNIFORM) * worth)), np.minimum(1, base * UNIFORM)


def learn(proxies: Floats, truths: Floats, recent: Floats) -> Guide:
    """A guide from earlier labels, with a column of truths in [0, 1] for each field, and recent proxies.

    A label is worth the root of its expected squared distance from the mean. For a rare harm that is the
    root of the harm's chance, and it does not matter which end of the proxy, or of the truth, is the bad one.
    """
    recent = recent[np.isfinite(recent)]
    known = np.sort(np.append(recent, proxies[np.isfinite(proxies)]))
    if not len(recent):
        return Guide()
    knots = np.unique(np.quantile(known, _RANKS, method="nearest"))
    ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
    scores = np.interp(ranks, _RANKS, _SCORES)
    curves = []
    for truth in truths.T:
        usable = np.isfinite(truth) & np.isfinite(proxies)
        if usable.any() and np.ptp(truth[usable]) > 0:
            intercept, slope = _logistic(np.interp(proxies[usable], knots, scores), truth[usable])
            chance = expit(intercept + slope * scores)
            mean = np.interp(recent, knots, chance).mean()
            worth = np.sqrt(chance * (1 - mean) ** 2 + (1 - chance) * mean**2)
            curves.append(Guide(knots, worth).scaled_to(recent).worth)
    return Guide(knots, np.mean(curves, axis=0)) if curves else Guide()


def _logistic(scores: Floats, truth: Floats) -> Floats:
    """Newton's method, with a prior that keeps the slope modest while harms are few.

    It needs no weights, since the labels were chosen by the proxy alone.
    """
    design, prior = np.stack([np.ones(len(scores)), scores], axis=1), np.array([0.01, 0.4])
    fit = np.zeros(2)
    for _ in range(40):
        chance = expit(design @ fit)
        curvature = (design.T * (chance * (1 - chance))) @ design + np.diag(prior)
        step = np.linalg.solve(curvature, design.T @ (truth - chance) - prior * fit)
        fit += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return fit
