"""The probability with which each event is chosen for an audit.

It is a steady base rate (`Pace`), raised for the proxy values at which a label is most informative (`Guide`).
Mixing uncertainty-driven with uniform sampling follows Zrnic and Candès (2024), "Active statistical
inference", ICML.
"""

import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import DAY, HOUR
from rules.stats.numerics import expit

UNIFORM = 0.35
"""The part of the audits that ignores the proxy, which catches a model that has learnt to fool it."""
PLANNED = 0.95
"""The part of the daily budget that sampling aims for, so that the queue drains after a heavy day."""

_WEEK_HOURS = 7 * 24
# A guide's knots lie at these quantiles of the proxy, which are evenly spaced as standard normal scores.
_NORMAL_SCORES = np.linspace(-3.5, 3.5, 57)
_QUANTILES = np.array([NormalDist().cdf(z) for z in _NORMAL_SCORES])


@dataclass
class Pace:
    """Spreads a daily budget of audits evenly over events, by estimating the daily traffic."""

    per_day: int
    oldest_event: float = math.inf
    """The time of the oldest event."""
    first_arrival: float = math.inf
    """When the first events arrived."""
    hour: float = -math.inf
    """The current hour, counted from the epoch."""
    events: Floats = field(default_factory=lambda: np.zeros(_WEEK_HOURS + 1))
    """The number of events in each hour, newest first."""
    spent: Floats = field(default_factory=lambda: np.zeros(25))
    """The expected number of audits in each hour, newest first."""

    def advance(self, time: float, oldest: float) -> None:
        """Shift the hourly counts so that their first entry is the hour of `time`.

        `oldest` is the time of the oldest arriving event. After a week with no events, the pace starts afresh
        from it.

        `time` must not lie in an earlier hour than in the previous call.
        """
        hours_passed = int(min(time // HOUR - self.hour, _WEEK_HOURS + 1))
        self.events, self.spent = (
            np.append(np.zeros(hours_passed), counts)[: len(counts)] for counts in (self.events, self.spent)
        )
        self.hour = time // HOUR
        if not self.events.any():
            self.oldest_event, self.first_arrival = oldest, time

    def base_rate(self, times: Floats, new_so_far: Floats) -> Floats:
        """The base sampling rate for new events of the current hour: the budget over the daily traffic.

        Both arguments have one entry for each event: its time of arrival, and how many of the new events are
        known by then. Traffic is estimated as the largest of three counts, so that a surge lowers the rate at
        once and a quiet day does not raise it.
        """
        age = max(self.hour * HOUR - self.oldest_event, 0)
        days = int(min(age // DAY, 7))  # the whole days that `events` covers
        last_24_whole_hours = self.events[1:25].sum()
        average_day = self.events[1 : 1 + 24 * days].sum() / max(days, 1)
        day_up_to_now = self.events[:24].sum() + new_so_far
        traffic = np.maximum(max(last_24_whole_hours, average_day), day_up_to_now)
        # On the first day, extrapolate to a whole day. The very first events may be a backlog of some hours,
        # or, if they are stamped at midnight, all the rows of a date that has no time of day.
        stamped_at_midnight = self.oldest_event % DAY == 0
        initial_span = 12 * HOUR if stamped_at_midnight else 4 * HOUR
        shortest_span = np.where(times == self.first_arrival, initial_span, HOUR)
        traffic *= DAY / np.clip(times - self.oldest_event, shortest_span, DAY)
        base: Floats = PLANNED * self.per_day * self._slowdown(age) / traffic
        return base

    def count(self, chances: Floats) -> None:
        """Add new events to the current hour's counts. `chances` holds each one's probability of an audit."""
        self.events[0] += len(chances)
        # Added one by one, so that no rounding depends on how the events were cut into batches.
        self.spent[0] = np.cumsum(np.append(self.spent[0], chances))[-1]

    def _slowdown(self, age: float) -> float:
        """A factor from 0.25 to 1 that lowers the rate after overspending.

        That happens while the estimate of traffic lags: on the first day, and after a surge. `age` is the
        seconds since the oldest event.
        """
        budget_spent = self.spent[1:].sum() / self.per_day  # in the last 24 whole hours
        if age < DAY:  # spread what is left of the budget over what is left of the day
            slowdown = (1 - budget_spent) / (1 - age / DAY)
        else:  # tolerate 5% too much, and brake steeply beyond that
            slowdown = (1.05 / max(budget_spent, 1.05)) ** 4
        return float(np.clip(slowdown, 0.25, 1))


@dataclass
class Guide:
    """How informative a label is at each value of the proxy: `worth`, interpolated between `knots`.

    The proxy is a cheap score, such as a judge model's, that is known before an event is labelled. The
    default guide gives every value the same worth.

    `knots` must be in ascending order, and `worth` has one entry for each knot.
    """

    knots: Floats = field(default_factory=lambda: np.zeros(1))
    worth: Floats = field(default_factory=lambda: np.ones(1))

    def scaled_to(self, proxies: Floats) -> "Guide":
        """The same curve, scaled to a mean of 1 over these proxy values, so that it keeps to the budget."""
        if not len(proxies := proxies[np.isfinite(proxies)]):
            return self
        return Guide(self.knots, self.worth / np.interp(proxies, self.knots, self.worth).mean())

    def chances(self, proxies: Floats, base: Floats) -> tuple[Floats, Floats]:
        """Each event's probability of an audit, and the lowest that any proxy value would have given it.

        `base` is each event's base rate. The part `UNIFORM` of it applies to all events alike, and the rest
        is multiplied by the event's worth. An event with no proxy value gets the average worth, which is 1.
        """
        worth = np.where(np.isnan(proxies), 1, np.interp(proxies, self.knots, self.worth))
        return np.minimum(1, base * (UNIFORM + (1 - UNIFORM) * worth)), np.minimum(1, base * UNIFORM)


def fit_guide(proxies: Floats, truths: Floats, recent: Floats) -> Guide:
    """Fit a guide to earlier labels.

    `proxies` has one entry for each label. `truths` has the axes (label, field), and values in [0, 1].
    `recent` holds the proxy values of recent events, labelled or not.

    A label's worth is its root mean squared distance from the overall mean, which is the allocation that
    minimises the variance of the estimate. For a rare harm that is about the root of the harm's probability.
    It does not matter which end of the proxy, or of the truth, is the bad one.
    """
    recent = recent[np.isfinite(recent)]
    known = np.sort(np.append(recent, proxies[np.isfinite(proxies)]))
    if not len(recent):
        return Guide()
    knots = np.unique(np.quantile(known, _QUANTILES, method="nearest"))
    # Regress on the normal score of each knot's mid-rank, so that the proxy's own scale does not matter.
    ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
    scores = np.interp(ranks, _QUANTILES, _NORMAL_SCORES)
    curves = []  # the worth at each knot, for each field whose labels vary
    for truth in truths.T:
        usable = np.isfinite(truth) & np.isfinite(proxies)
        if usable.any() and np.ptp(truth[usable]) > 0:
            intercept, slope = _fit_logistic(np.interp(proxies[usable], knots, scores), truth[usable])
            chance = expit(intercept + slope * scores)  # that the label is 1, at each knot
            mean = np.interp(recent, knots, chance).mean()
            worth = np.sqrt(chance * (1 - mean) ** 2 + (1 - chance) * mean**2)
            curves.append(Guide(knots, worth).scaled_to(recent).worth)
    return Guide(knots, np.mean(curves, axis=0)) if curves else Guide()


def _fit_logistic(scores: Floats, truth: Floats) -> Floats:
    """The intercept and slope of a logistic regression of `truth` on `scores`, by Newton's method.

    A prior keeps the slope modest while harms are few. No sampling weights are needed, because the labels
    were chosen by the proxy alone.
    """
    design = np.stack([np.ones(len(scores)), scores], axis=1)
    prior = np.array([0.01, 0.4])  # the precisions of normal priors on the intercept and the slope
    fit = np.zeros(2)
    for _ in range(40):
        chance = expit(design @ fit)
        hessian = (design.T * (chance * (1 - chance))) @ design + np.diag(prior)
        step = np.linalg.solve(hessian, design.T @ (truth - chance) - prior * fit)
        fit += step / max(1, np.abs(step).max())  # a full step can overshoot, so none is longer than 1
        if np.abs(step).max() < 1e-6:
            break
    return fit
