"""The linear map between a value's own range and [0, 1], on which all tests work."""

from typing import NamedTuple

import numpy as np

from rules.core.frame import Floats


class Scale(NamedTuple):
    """The range of a value, which is mapped onto [0, 1]. `high` must be greater than `low`."""

    low: float = 0.0
    high: float = 1.0

    def scaled(self, value: Floats | float) -> Floats:
        """Map values onto the scale of [0, 1]. Values outside the range land outside it."""
        scaled: Floats = (np.asarray(value) - self.low) / (self.high - self.low)
        return scaled

    def clipped(self, value: Floats | float) -> Floats:
        """As `scaled`, and then clipped to [0, 1]."""
        return np.clip(self.scaled(value), 0, 1)

    def unscaled(self, x: Floats) -> Floats:
        """Map values on [0, 1] back to the original unit."""
        return self.low + x * (self.high - self.low)


class RootScale(Scale):
    """The scale for a root mean square, which maps the squares of the values onto [0, 1]. `low` must be 0."""

    def scaled(self, value: Floats | float) -> Floats:
        """The square of each value's position in the range."""
        share = super().scaled(value)
        squared: Floats = share * np.abs(share)  # keeps the sign, so a negative value stays out of range
        return squared

    def unscaled(self, x: Floats) -> Floats:
        """Map a mean of scaled squares back to a root mean square in the original unit."""
        return super().unscaled(np.sqrt(np.maximum(x, 0)))
