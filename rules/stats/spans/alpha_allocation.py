"""Alpha allocation: where spans start, and what part of the false-alarm budget each span gets.

One e-process over all history would be slow to notice a new regression after a long healthy past. So a new
one starts at regular times, and each is given some alpha. A series is violated when the sum of alpha x
e-value over its spans reaches 1. By Ville's inequality, the chance of that in one budget period is at most
the total alpha of the spans that the period tests.

To keep the spans few, starts are organised in levels. Level k has a start at every multiple of 2^k times the
finest spacing, and only its newest `LIVE_STARTS` starts are live. Levels beyond those that cover the window
give *extended* spans, which only a series with few events may use.

Summing e-processes over start times follows Shin, Ramdas and Rinaldo (2024), "E-detectors: a nonparametric
framework for sequential change detection", New England Journal of Statistics in Data Science 2(2).
"""

import math

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import Budget

FINEST = 16.0  # the spacing of level 0 in seconds, unless the window is very short
LIVE_STARTS = 12  # the live starts at each level
# An *extended* span starts before the window, for series with little traffic: see `low_traffic_lookback`.
# It is tested only while it holds no more events than this. The cap keeps a busy series' figures recent.
# At a rate of 2%, so many events have a standard error of 0.1 points.
MAX_EXTENDED_EVENTS = 20_000
EXTENDED_PART = 0.02  # the part of the budget that all extended spans share


class Spans:
    """The spans of one constraint. Each level gets an equal part of the budget, split among its starts.

    `sides` is the number of ends that the limit has. If `longest` exceeds the window, more levels reach back
    that far. All times are in seconds, and `newest` is always the bucket of a series' newest event.
    """

    def __init__(self, window: float, budget: Budget, sides: int, longest: float = 0) -> None:
        self.window, self.longest = window, max(window, longest)
        self.extends = longest > window
        # A power of two, so that rounding to a spacing is exact. A window has at least 8 buckets.
        self.finest = min(FINEST, 2.0 ** math.floor(math.log2(window / 8)))
        spacings = [self.finest]
        while spacings[-1] * LIVE_STARTS < self.longest:
            spacings.append(spacings[-1] * 2)
        self._spacings = np.array(spacings)
        # The finest level whose live starts cover the whole window. Any coarser ones are extended.
        self._window_level = int(np.searchsorted(self._spacings * LIVE_STARTS, window))
        # The newer half of a level's starts are also starts of the level below. Each is listed only once, at
        # its finest level, where it gets the alpha of all its levels. Age 0 is a level's newest start.
        listed = [
            (k, age) for k in range(len(spacings)) for age in range(LIVE_STARTS // 2 if k else 0, LIVE_STARTS)
        ]
        self._level, self._age = np.array(listed).T
        self._allocate(budget, sides)

    def _allocate(self, budget: Budget, sides: int) -> None:
        """Set the alpha of one start at each level, so that the alphas of a period add up to the budget."""
        # A period tests the starts that fall within it, and those that are live when it begins.
        starts_per_period = np.ceil(budget.period / self._spacings) + LIVE_STARTS
        per_start = budget.chance / (sides * starts_per_period)
        window_levels = self._window_level + 1
        extended_levels = len(self._spacings) - window_levels
        # `_single_alphas` is for the bounds of a span on its own, and `_alphas` for a term of the sum over
        # spans. In that sum, the extended levels share `EXTENDED_PART`, and the others share the rest.
        self._single_alphas = per_start[:window_levels] / window_levels
        self._alphas = np.append(
            self._single_alphas * (1 - EXTENDED_PART * bool(extended_levels)),
            per_start[window_levels:] * EXTENDED_PART / max(extended_levels, 1),
        )

    def bucket(self, time: Floats) -> Floats:
        """The start of the finest time bucket that holds each time."""
        return _round_down(time, self.finest)

    def starts(self, newest: Floats, extended: bool = False) -> Floats:
        """The live starts, with the axes (look, span) and the newest span first.

        `newest` has one entry for each look. The levels beyond the window's are listed only if `extended`.
        """
        listed = extended | (self._level <= self._window_level)
        spacing = self._spacings[self._level[listed]]
        starts: Floats = (np.floor(newest[:, None] / spacing) - self._age[listed]) * spacing
        return starts

    def log_alphas(self, starts: Floats) -> Floats:
        """The log alpha of each span in a result of `starts`, before it is divided among slices.

        A start gets the alpha of every level at which it is live: from the one that lists it up to the
        coarsest whose spacing divides it.
        """
        alpha_below = np.concatenate([[0], np.cumsum(self._alphas)])  # entry k sums the levels below k
        # Column i of `starts` is listed by the level `_level[i]`. The extended ones come last, if at all.
        finest, coarsest = self._level[: starts.shape[1]], self._coarsest_level(starts)
        logs: Floats = np.log(alpha_below[coarsest + 1] - alpha_below[finest])
        return logs

    def log_alpha(self, start: Floats) -> Floats:
        """The log alpha for the confidence bounds of one span on its own, such as the window.

        It is the alpha of one start at the coarsest level whose spacing divides `start`, up to the level of
        the window. Each start has one such level, so together these alphas keep within the budget.
        """
        level = np.minimum(self._coarsest_level(self.bucket(start)), self._window_level)
        logs: Floats = np.log(self._single_alphas[level])
        return logs

    @property
    def log_total(self) -> float:
        """The log of an upper bound on the total alpha of the spans that are live at one time."""
        return math.log(self._alphas.sum() * LIVE_STARTS)

    def oldest(self, clock: Floats | float) -> Floats:
        """The start of the span that is reported as the window at the time `clock`.

        It is the oldest start of the window's level that lies within the window, and covers 75 to 100% of it.
        """
        return _next_multiple(np.asarray(clock) - self.window, self._spacings[self._window_level])

    def furthest(self, clock: Floats | float) -> Floats:
        """The oldest start that any series may use at this time, including extended spans."""
        if not self.extends:
            return self.oldest(clock)
        start = _next_multiple(np.asarray(clock) - self.longest, self._spacings[-1])
        return np.minimum(start, self.oldest(clock))

    def coarse(self, bucket: Floats) -> Floats:
        """Round each bucket down to the spacing of the window's level, where a reported window can start."""
        return _round_down(bucket, self._spacings[self._window_level])

    def merged(self, bucket: Floats, newest: Floats) -> Floats:
        """Round each bucket down to a start that is live when the series' newest bucket is `newest`.

        Buckets with the same result lie in exactly the same spans, so their sums can be stored as one.
        """
        last_level = len(self._spacings) - 1
        # The finest level that reaches back to the bucket. Rounding down may put it one start too far back
        # for that level, and then the next level has it.
        reach = self._spacings * LIVE_STARTS  # in seconds, by level
        level = np.minimum(np.searchsorted(reach, newest - bucket, side="right"), last_level)
        spacing = self._spacings[level]
        expired = np.floor(newest / spacing) - np.floor(bucket / spacing) >= LIVE_STARTS
        return _round_down(bucket, self._spacings[np.minimum(level + expired, last_level)])

    def _coarsest_level(self, starts: Floats) -> Ints:
        """The highest level whose spacing divides each start: the trailing zero bits of its bucket number."""
        number = (starts / self.finest).astype(np.int64)
        lowest_set_bit = number & -number
        trailing_zeros = np.bitwise_count((lowest_set_bit - 1).view(np.uint64))
        return np.minimum(trailing_zeros, len(self._spacings) - 1).astype(np.int64)


class MixedStarts(Spans):
    """A mixture over start times, in which every multiple of the finest spacing is a start with equal alpha.

    A live start stands for all the starts between it and the next newer one, and gets the sum of their alpha.
    `start_time_mixture` computes a lower bound on their average e-value. Unlike in `Spans`, no alpha is lost
    when a start stops being live, so a regression is proved about a tenth sooner.
    """

    def __init__(self, window: float, budget: Budget, sides: int, longest: float = 0) -> None:
        super().__init__(window, budget, sides, longest)
        # A period's budget covers its own starts and those that are live when it begins. So that a long
        # window leaves enough alpha for new starts, a start's alpha decays as 1 / age after `_decay_after`.
        self._decay_after = min(max(budget.period / 15, self.finest), window)
        # The integral of min(1, _decay_after / age) over the window, plus the newest bucket. So the live
        # starts together cost as much as this many seconds of starts at full alpha.
        self._live_seconds = self._decay_after * (1 + math.log(window / self._decay_after)) + self.finest
        # The same integral beyond the window is scaled down, so that extended spans cost at most their part.
        extended_seconds = self._decay_after * math.log(self.longest / window)
        allowed_seconds = min(extended_seconds, EXTENDED_PART * (budget.period + self._live_seconds))
        self._extended_factor = allowed_seconds / extended_seconds if extended_seconds else 1.0
        self._live_seconds += allowed_seconds
        self._alpha_per_second = budget.chance / (sides * (budget.period + self._live_seconds + self.finest))

    def widths(self, starts: Floats) -> Floats:
        """By look and span, the seconds from each start to the next newer one; one bucket for the newest.

        `starts` must be a result of `Spans.starts`, which lists the newest span first.
        """
        return -np.diff(starts, axis=1, prepend=starts[:, :1] + self.finest)

    def log_alphas(self, starts: Floats) -> Floats:
        """By look and span, the log of the total alpha of the starts that each live start stands for.

        That is the alpha per second, times the seconds up to the next newer start, times the decay with age.
        """
        age = starts[:, :1] - starts  # in seconds before the newest start
        decay = self._decay_after / np.maximum(age, self._decay_after)
        decay *= np.where(age > self.window, self._extended_factor, 1)
        return np.log(self._alpha_per_second * self.widths(starts) * decay)

    @property
    def log_total(self) -> float:
        """As in `Spans`: the alpha per second times the seconds that are live, with their decay."""
        return math.log(self._alpha_per_second * self._live_seconds)


class SingleSpan(Spans):
    """For events without times: one span that starts at 0, is judged once and gets the whole budget."""

    def __init__(self, budget: Budget, sides: int) -> None:
        """Sets the attributes of `Spans` for one level with one start."""
        self.window = self.longest = math.inf
        self.finest, self.extends, self._window_level = FINEST, False, 0
        self._spacings = np.array([FINEST])
        self._level = self._age = np.zeros(1, np.int64)
        self._alphas = self._single_alphas = np.array([budget.chance / sides])

    def oldest(self, clock: Floats | float) -> Floats:
        """The window is the one span."""
        return np.zeros_like(clock, float)


def _round_down(time: Floats, spacing: Floats | float) -> Floats:
    """The last multiple of `spacing` at or before each time."""
    return np.floor(time / spacing) * spacing


def _next_multiple(time: Floats, spacing: float) -> Floats:
    """The first multiple of `spacing` that is strictly after each time."""
    multiple: Floats = (np.floor(time / spacing) + 1) * spacing
    return multiple
