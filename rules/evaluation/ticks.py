"""The times at which constraints are judged: the multiples of `evaluate_every`."""

import numpy as np

from rules.core.frame import Floats


def next_tick(time: Floats | float, every: float) -> Floats:
    """The first tick after a time."""
    tick: Floats = (np.floor(np.asarray(time) / every) + 1) * every
    return tick
