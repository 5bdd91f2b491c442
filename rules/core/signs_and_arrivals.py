"""Reads the columns that the join adds to a frame, where they may be absent or not apply."""

import numpy as np

from rules.core.frame import KNOWN, SIGN, Floats, Frame, numbers


def signs(frame: Frame) -> Floats:
    """+1 for a row that adds an event, and -1 for one that takes an earlier row back."""
    return numbers(frame, SIGN) if SIGN in frame.column_names else np.ones(len(frame))


def arrivals(frame: Frame, received: float | None) -> Floats:
    """When each row arrived: at `received` in a daemon, and in a replay when it became known."""
    return numbers(frame, KNOWN) if received is None else np.full(len(frame), received)
