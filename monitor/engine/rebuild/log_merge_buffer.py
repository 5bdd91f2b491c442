"""Reads one log of kept rows ahead, so that two logs can be merged by the time at which rows became known."""

from collections.abc import Iterator

import numpy as np

from monitor.model.feeds_and_deliveries import in_order
from rules.core.frame import KNOWN, Frame, numbers

READ_AHEAD = 1 << 17


class KeptQueue:
    """Rows are sorted only within what is read ahead, since a log is in the order of arrival."""

    def __init__(self, frames: Iterator[Frame]) -> None:
        self._frames = frames
        self.waiting: Frame | None = None

    def fill(self) -> None:
        if self.waiting is None:
            frames: list[Frame] = []
            while sum(map(len, frames)) < READ_AHEAD and (frame := next(self._frames, None)) is not None:
                frames.append(frame)
            self.waiting = in_order(frames) if frames else None

    def take(self, until: float) -> Frame | None:
        """Remove and return the waiting rows that were known by this time."""
        if (waiting := self.waiting) is None:
            return None
        cut = int(np.searchsorted(numbers(waiting, KNOWN), until, "right"))
        self.waiting = waiting.slice(cut) if cut < len(waiting) else None
        return waiting.slice(0, cut) if cut else None
