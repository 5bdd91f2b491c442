"""The linear map between a value's own range and [0, 1], on which all tests work."""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats


class Scale(NamedTuple):
    """The range of a value, which is mapped onto [0, 1]."""

    low: float = 0.0
    high: float = 1.0

    def shrink(self, value: Floats | float) -> Floats:
        scaled: Floats = (np.asarray(value) - self.low) / (self.high - self.low)
        return scaled

    def inside(self, value: Floats | float) -> Floats:
        return np.clip(self.shrink(value), 0, 1)

    def grow(self, x: Floats) -> Floats:
        return self.low + x * (self.high - self.low)
