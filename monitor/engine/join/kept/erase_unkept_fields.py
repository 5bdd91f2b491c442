"""Erases from the stored events the fields that have since got `keep: false`, or are no longer declared."""

from collections.abc import Mapping

from monitor.engine.join.columns import conform
from monitor.engine.join.kept.fields import KeptFields
from monitor.engine.join.log.segment import Segment
from monitor.engine.join.log.segment_list import SegmentList
from rules.state import Parts, Records, prefixed

SEGMENTS_AT_ONCE = 4
"""How many of one log's segments are rewritten for one commit."""


class Erasure:
    """Rewrites each log's segments without the erased fields, the oldest first.

    It pauses at a segment that waiting events still refer to.
    """

    def __init__(self, fields: KeptFields, logs: Mapping[str, SegmentList]) -> None:
        self._fields, self._logs = fields, logs
        self.state = Records()
        """The progress of a running erasure, or empty if there is none.

        Entry 0 has two positions for each log: how far it has been rewritten, and where to stop.
        """
        self.free: set[Segment] = set()
        """The segments that nothing referred to at the last tick."""

    def begin(self) -> None:
        self.state[0] = {name: [0, log.end] for name, log in self._logs.items()}

    def step(self) -> Parts:
        """Rewrite a few segments. Call it just before the logs are dumped."""
        if not self.state:
            return {}
        parts: Parts = {}
        left = {}
        for name, log in self._logs.items():
            # The log of a feed that has been renamed meanwhile is gone through again.
            done, stop = self.state[0].get(name, (0, log.end))
            due = [one for one in log if one.end > done and one.start < stop]
            for one in due[:SEGMENTS_AT_ONCE]:
                if one not in self.free:
                    break
                erased = conform(self._fields.without_left_out(one.uncached()), log.schema)
                parts |= prefixed(name, log.overwrite(one, erased))
                done = one.end
            left[name] = [done if due else stop, stop]
        self.free = set()
        if all(done >= stop for done, stop in left.values()):
            self.state.remove([0])
        elif left != self.state[0]:
            self.state[0] = left
        return parts
