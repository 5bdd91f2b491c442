"""Holds the offenders of open incidents whose segments were dropped to stay within the limit on size."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import ARRIVAL
from monitor.engine.join.log.segment import read_segment, write_segment
from rules.core.frame import Frame, numbers, where, with_columns
from rules.state import Parts

MAX_SPARED = 100_000
"""The most rows that are saved for all incidents of a source together.

Each incident gets an equal share, and keeps its earliest rows.
"""


class SparedOffenders:
    def __init__(self) -> None:
        self.by_incident: dict[str, Frame] = {}
        self._changed: set[str] = set()

    def add(self, offenders: Mapping[str, Frame], arrival: float) -> None:
        share = max(1, MAX_SPARED // max(1, len(self.by_incident.keys() | offenders.keys())))
        for key, new in offenders.items():
            old = [self.by_incident[key]] if key in self.by_incident else []
            if sum(map(len, old)) < share:
                new = with_columns(new, {ARRIVAL: np.full(len(new), arrival)})
                self._set(key, pa.concat_tables([*old, new], promote_options="default"))
        for key, frame in list(self.by_incident.items()):
            if len(frame) > share:
                self._set(key, frame.take(np.arange(share)))

    def forget(self, open_incidents: Collection[str], before: float) -> None:
        """Drop the rows of closed incidents, and those that arrived before a time."""
        for key, frame in list(self.by_incident.items()):
            if not (stays := (numbers(frame, ARRIVAL) >= before) & (key in open_incidents)).all():
                self._set(key, where(frame, stays))

    def clear(self) -> None:
        self.forget((), 0.0)

    def dump(self) -> Parts:
        changed, self._changed, frames = self._changed, set(), self.by_incident
        return {key: write_segment(frames[key]) if key in frames else None for key in changed}

    def load(self, parts: dict[str, bytes]) -> None:
        self.by_incident = {key: read_segment(blob) for key, blob in parts.items()}

    def _set(self, key: str, frame: Frame) -> None:
        self._changed.add(key)
        if len(frame):
            self.by_incident[key] = frame
        else:
            del self.by_incident[key]
