"""Detects a sender that gives many different events the same id, as opposed to one that retries."""

from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from connectors.source import Source
from monitor.engine.join.columns import keys
from rules.core.frame import ID, TIME, Frame, Mask

PLAUSIBLE_REPEATS = 100
"""Up to this many repeats of an id are assumed to be retries or restatements of one event."""
_FOLLOWED = 1000  # the most ids that are tracked
_NEW_AT_ONCE = 100  # the most ids that one delivery can add to the tracked ones
_COMPARED = 200  # rows of one id in a delivery, whose contents are compared


@dataclass
class _Repeats:
    count: int = 0
    contents: set[str] = field(default_factory=set)


class StuckIds:
    """Tracks the ids that repeat most often.

    Its state is not saved, since a sender that is stuck on one id is soon detected again.
    """

    def __init__(self, source: Source) -> None:
        self._columns = [*source.fields, *([TIME] if source.timed else [])]
        self._followed = OrderedDict[int, _Repeats]()
        self._lost = 0

    def note(self, frame: Frame, repeated: Mask) -> None:
        """Count the repeats of an id that are past the plausible number, if they differ from each other."""
        if not len(rows := np.flatnonzero(repeated)):
            return
        ids = keys(frame, ID)[rows]
        distinct, counts = np.unique(ids, return_counts=True)
        chosen = np.isin(distinct, np.fromiter(self._followed, distinct.dtype))
        chosen[np.argsort(counts)[-_NEW_AT_ONCE:]] = True
        content = frame.select([name for name in self._columns if name in frame.column_names])
        for id, count in zip(distinct[chosen], counts[chosen].tolist(), strict=True):
            repeats = self._followed.setdefault(int(id), _Repeats())
            self._followed.move_to_end(int(id))
            repeats.count += count
            if (excess := min(repeats.count - PLAUSIBLE_REPEATS, count)) > 0:
                if len(repeats.contents) < 2:
                    some = rows[ids == id][:: count // _COMPARED + 1]
                    repeats.contents.update(map(repr, content.take(some).to_pylist()))
                self._lost += excess if len(repeats.contents) > 1 else 0
        while len(self._followed) > _FOLLOWED:
            self._followed.popitem(last=False)

    def take_lost(self) -> int:
        """How many events were dropped for a stuck id since the last call."""
        lost, self._lost = self._lost, 0
        return lost
