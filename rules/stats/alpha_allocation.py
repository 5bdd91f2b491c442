"""Where spans start, and what share of the false-alarm budget each one gets.

A tally starts at every multiple of each level's spacing, and the newest KEEP of each level are live. All
end now, so a short span sees a fresh regression that a long healthy past would drown.
"""

import math

import numpy as np

from rules.core.frame import Floats, Ints
from rules.core.quantities import Budget

FINEST = 16.0  # seconds
KEEP = 12
ENOUGH = 20_000  # a span that starts before the window counts while it holds no more events than this
EXTENDED_PART = 0.02  # of the budget goes to such spans


class Spans:
    """The spans of one constraint. `newest` is always the bucket of a series' newest event.

    With `longest` above the window, further levels reach that far for slow series: see `lookback`.
    """

    def __init__(self, window: float, budget: Budget, sides: int, longest: float = 0) -> None:
        self.window, self.longest = window, max(window, longest)
        self.extends = longest > window
        self.finest = min(FINEST, 2.0 ** math.floor(math.log2(window / 8)))
        spacings = [self.finest]
        while spacings[-1] * KEEP < self.longest:
            spacings.append(spacings[-1] * 2)
        self._spacings = np.array(spacings)
        self._top = int(np.searchsorted(self._spacings * KEEP, window))  # the window's coarsest level
        # A start that several levels hold is listed once, at the finest, and gets all of their shares.
        listed = [(k, r) for k in range(len(spacings)) for r in range(KEEP // 2 if k else 0, KEEP)]
        self._level, self._age = np.array(listed).T
        per_start = budget.chance / (sides * (np.ceil(budget.period / self._spacings) + KEEP))
        usual, further = self._top + 1, len(spacings) - self._top - 1
        self._alone = per_start[:usual] / usual
        self._shares = np.append(
            self._alone * (1 - EXTENDED_PART * bool(further)),
            per_start[usual:] * EXTENDED_PART / max(further, 1),
        )

    def bucket(self, time: Floats) -> Floats:
        return np.floor(time / self.finest) * self.finest

    def starts(self, newest: Floats, extended: bool = False) -> Floats:
        """The live starts, newest first: one row for each value of `newest`.

        The levels beyond the window's are listed only if `extended`.
        """
        listed = extended | (self._level <= self._top)
        spacing = self._spacings[self._level[listed]]
        starts: Floats = (np.floor(newest[:, None] / spacing) - self._age[listed]) * spacing
        return starts

    def log_shares(self, starts: Floats) -> Floats:
        """The share of each of the `starts`, before a slice's seat is paid for."""
        below = np.concatenate([[0], np.cumsum(self._shares)])
        logs: Floats = np.log(below[self._coarsest(starts) + 1] - below[self._level[: starts.shape[1]]])
        return logs

    def log_share(self, start: Floats) -> Floats:
        """The share of a span taken alone, at the coarsest of the window's levels that holds its start."""
        logs: Floats = np.log(self._alone[np.minimum(self._coarsest(self.bucket(start)), self._top)])
        return logs

    @property
    def log_total(self) -> float:
        """The most that the shares of all live spans come to."""
        return math.log(self._shares.sum() * KEEP)

    def oldest(self, clock: Floats | float) -> Floats:
        """The start of the span that is reported as the window: over three quarters of it, at most all."""
        return _next_multiple(np.asarray(clock) - self.window, self._spacings[self._top])

    def furthest(self, clock: Floats | float) -> Floats:
        """The oldest start of even the slowest series."""
        if not self.extends:
            return self.oldest(clock)
        start = _next_multiple(np.asarray(clock) - self.longest, self._spacings[-1])
        return np.minimum(start, self.oldest(clock))

    def coarse(self, bucket: Floats) -> Floats:
        """The newest start at or before each bucket at which a window can begin."""
        start: Floats = np.floor(bucket / self._spacings[self._top]) * self._spacings[self._top]
        return start

    def merged(self, bucket: Floats, newest: Floats) -> Floats:
        """The newest live start at or before each bucket. Buckets that share one need not be kept apart."""
        top = len(self._spacings) - 1
        level = np.minimum(np.searchsorted(self._spacings * KEEP, newest - bucket, side="right"), top)
        spacing = self._spacings[level]
        gone = np.floor(newest / spacing) - np.floor(bucket / spacing) >= KEEP
        spacing = self._spacings[np.minimum(level + gone, top)]
        start: Floats = np.floor(bucket / spacing) * spacing
        return start

    def _coarsest(self, starts: Floats) -> Ints:
        index = (starts / self.finest).astype(np.int64)
        zeros = np.bitwise_count(((index & -index) - 1).view(np.uint64))
        return np.minimum(zeros, len(self._spacings) - 1).astype(np.int64)


class MixedStarts(Spans):
    """Every multiple of the finest spacing is a start, and all begin with the same share.

    A live start stands for those between it and the next, with all of their shares. Their average wealth is
    at least that of their average tally, in which the oldest bucket's events count in part: see
    `Taper`. No share is lost as starts merge, which proves a regression about a tenth sooner.
    """

    def __init__(self, window: float, budget: Budget, sides: int, longest: float = 0) -> None:
        super().__init__(window, budget, sides, longest)
        # A period tests the starts within it, and pays for those that are live when it begins. A share fades
        # with age once it is no longer young, or a long window would leave little for a fresh regression.
        self._young = min(max(budget.period / 15, self.finest), window)
        self._live = self._young * (1 + math.log(window / self._young)) + self.finest
        # Past the window a share drops once more, so that all such spans cost only their part.
        beyond = self._young * math.log(self.longest / window)
        paid = min(beyond, EXTENDED_PART * (budget.period + self._live))
        self._drop = paid / beyond if beyond else 1.0
        self._live += paid
        self._per_second = budget.chance / (sides * (budget.period + self._live + self.finest))

    def widths(self, starts: Floats) -> Floats:
        """The seconds from each of the `starts` to the next newer one."""
        return -np.diff(starts, axis=1, prepend=starts[:, :1] + self.finest)

    def log_shares(self, starts: Floats) -> Floats:
        age = starts[:, :1] - starts
        fading = self._young / np.maximum(age, self._young) * np.where(age > self.window, self._drop, 1)
        return np.log(self._per_second * self.widths(starts) * fading)

    @property
    def log_total(self) -> float:
        return math.log(self._per_second * self._live)


class SingleSpan(Spans):
    """Events with no time are one span, which starts at 0 and is judged once."""

    def __init__(self, budget: Budget, sides: int) -> None:
        self.window = self.longest = math.inf
        self.finest, self.extends, self._top = FINEST, False, 0
        self._spacings = np.array([FINEST])
        self._level = self._age = np.zeros(1, np.int64)
        self._shares = self._alone = np.array([budget.chance / sides])

    def oldest(self, clock: Floats | float) -> Floats:
        return np.zeros_like(clock, float)


def _next_multiple(time: Floats, spacing: float) -> Floats:
    multiple: Floats = (np.floor(time / spacing) + 1) * spacing
    return multiple
