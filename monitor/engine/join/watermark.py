"""How far the wait for labels has got."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats


@dataclass(frozen=True)
class Watermark:
    """A time that moves on over the events: it is beyond those up to `passed`, and now reaches `level`.

    Each row of `steps` is how far the labels took it, and the ARRIVAL and KNOWN of the label that did.
    """

    passed: float = -math.inf
    level: float = -math.inf
    steps: Floats = field(default_factory=lambda: np.array([[np.inf, -np.inf, -np.inf]]))

    @staticmethod
    def moved(start: float, steps: Floats) -> "Watermark":
        """It never goes back, whatever the steps say."""
        steps = np.concatenate([[[start, -np.inf, -np.inf]], steps])
        steps[:, 0] = np.maximum.accumulate(steps[:, 0])
        return Watermark(start, float(steps[-1, 0]), steps)

    def reaches(self, times: Floats) -> tuple[Floats, Floats]:
        """The ARRIVAL and KNOWN of the step that reaches each time."""
        steps = self.steps[np.searchsorted(self.steps[:, 0], times)]
        return steps[:, 1], steps[:, 2]


class Progress(NamedTuple):
    waits: Watermark
    """Over DUE. Under `outcome` a wait ends only once the label feed has got as far."""
    forgotten: float
    """Rows with an UNTIL before this are gone."""
    answers: Watermark = Watermark()
    """Under `audit`, over ENTERED: the newest audit that was answered without a lease has overtaken all."""
