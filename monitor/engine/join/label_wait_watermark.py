"""Watermarks: the times up to which events have stopped waiting for their labels."""

import math
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats
from rules.core.quantities import HOUR

LONGEST_CATCH_UP = HOUR


class Watermark(NamedTuple):
    """One advance of a watermark: `passed` is its previous value, and `level` its new one.

    Each row of `steps` has the level to which a label moved it, and then the ARRIVAL and KNOWN of that label.
    """

    passed: float = -math.inf
    level: float = -math.inf
    steps: Floats = np.array([[np.inf, -np.inf, -np.inf]])

    @staticmethod
    def moved(start: float, steps: Floats) -> "Watermark":
        """Advance from `start` by these steps. A step to an earlier time has no effect."""
        steps = np.concatenate([[[start, -np.inf, -np.inf]], steps])
        steps[:, 0] = np.maximum.accumulate(steps[:, 0])
        return Watermark(start, float(steps[-1, 0]), steps)

    def reaches(self, times: Floats) -> tuple[Floats, Floats]:
        """The ARRIVAL and KNOWN of the step that reaches each time."""
        steps = self.steps[np.searchsorted(self.steps[:, 0], times)]
        return steps[:, 1], steps[:, 2]


class CatchUp(NamedTuple):
    """A grace period after a silence in a feed whose labels have no time.

    The first post after the silence ends the wait of all events that fell due after `since`, when the silence
    began. Their labels may be in the next posts, so those events accept labels up to the time `until`.
    """

    since: float = math.inf
    until: float = -math.inf

    def at(self, now: float) -> "CatchUp":
        return self if now <= self.until else CatchUp()

    def after_post(self, previous: float, now: float) -> "CatchUp":
        """Start or extend the grace period for a post at `now`, given the time of the `previous` post.

        The period lasts for half of the gap, up to `LONGEST_CATCH_UP`, so that it ends before a steady feed's
        next post.
        """
        until = now + min((now - previous) / 2, LONGEST_CATCH_UP)
        return CatchUp(min(self.since, previous), max(self.until, until))


class Progress(NamedTuple):
    """How far one step of a label join moves its watermarks."""

    waits: Watermark
    """Compared with DUE. Under `sampling: outcome`, a wait ends only once the label feed has got as far."""
    forgotten: float
    """Rows with an UNTIL before this are gone."""
    answers: Watermark = Watermark()
    """Compared with ENTERED, under `sampling: audit`: the newest audit that was answered without a lease."""
    closed: float = math.inf
    """Under `sampling: outcome`, an event whose DUE is after this takes labels though its wait has ended."""
