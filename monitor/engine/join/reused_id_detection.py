"""Tells a sender that gives many events one id from one that retries."""

from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from connectors.source import Source
from monitor.engine.join.columns import keys
from rules.core.frame import ID, TIME, Frame, Mask

PLAUSIBLE_REPEATS = 100
"""How often one event may be sent again, or restated."""
_FOLLOWED = 1000  # ids in all
_NEW_AT_ONCE = 100  # ids that one delivery can add to those
_COMPARED = 200  # rows of one id in a delivery, whose contents are compared


@dataclass
class _Repeats:
    count: int = 0
    contents: set[str] = field(default_factory=set)


class StuckIds:
    """Follows the ids that repeat most. It is not saved, since a stuck sender soon shows itself again."""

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
