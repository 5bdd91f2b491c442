"""Tells a text field that has been lost from one that is optional, by a constraint's first events."""

from collections.abc import Iterable, Mapping

import numpy as np

from rules.core.frame import Frame, Mask, present
from rules.core.joined_rows import signs
from rules.spec.expressions import Expression
from rules.spec.schema import Field
from rules.state import Records

FIRST_EVENTS = 500
"""A text field is expected if this many events have it before any lacks it. Otherwise it is optional."""
_OPTIONAL = -1


class ExpectedText:
    """The first event that lacks a field settles it for good.

    All events that lack it are thus treated alike, in any batches, and so are the rows that take them back.
    """

    def __init__(self, expressions: Iterable[Expression], fields: Mapping[str, Field]) -> None:
        self._names = sorted(
            {name for one in expressions for name in one.names if fields[name].type == "text"}
        )
        self.state = Records()
        """Its only entry has, by field, how many events had it, up to FIRST_EVENTS, or else _OPTIONAL."""

    @property
    def optional(self) -> frozenset[str]:
        return frozenset(name for name, count in self.state.get(0, {}).items() if count == _OPTIONAL)

    def lost(self, frame: Frame, offending: Mask | None = None) -> list[str]:
        """Learn from these rows, and return the expected fields that some of them lack.

        `offending` rows do not make a field expected, since in an outage every event may have an `error`.
        """
        counts = dict.fromkeys(self._names, 0) | self.state.get(0, {})
        for name in (name for name, count in counts.items() if 0 <= count < FIRST_EVENTS):
            unbroken = np.logical_and.accumulate(present(frame, name))
            counted = unbroken & (signs(frame) > 0) & (True if offending is None else ~offending)
            count = min(counts[name] + int(counted.sum()), FIRST_EVENTS)
            counts[name] = count if count == FIRST_EVENTS or unbroken.all() else _OPTIONAL
            self.state[0] = counts
        return [name for name in self._names if counts[name] == FIRST_EVENTS and frame[name].null_count]
