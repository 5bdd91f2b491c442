"""Watermarks: the times up to which events have stopped waiting for their labels."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats


@dataclass(frozen=True)
class Watermark:
    """One advance of a watermark: `passed` is its previous value, and `level` its new one.

    Each row of `steps` has the level to which a label moved it, and then the ARRIVAL and KNOWN of that label.
    """

    passed: float = -math.inf
    level: float = -math.inf
    steps: Floats = field(default_factory=lambda: np.array([[np.inf, -np.inf, -np.inf]]))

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


class Progress(NamedTuple):
    waits: Watermark
    """Compared with DUE. Under `sampling: outcome`, a wait ends only once the label feed has got as far."""
    forgotten: float
    """Rows with an UNTIL before this are gone."""
    answers: Watermark = Watermark()
    """Compared with ENTERED, under `sampling: audit`: the newest audit that was answered without a lease."""
