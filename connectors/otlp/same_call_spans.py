"""Finds the spans of one trace that describe the same model call, among those that have arrived.

Two spans describe one call if one lies below the other, and they have the same tokens or response id. So a
trace has as many calls as it has innermost spans, and a span counts only if it adds one.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from connectors.otlp.parent_attributes import MAX_DEPTH

Parents = dict[str, str | None]
"""The parent of each span that has arrived."""

_COMPARED = 50
"""A span that has no link to a call is compared with this many of the latest that look like it."""


class CallRole(IntEnum):
    COUNTED = 0
    REPEAT = 1
    LIKELY_REPEAT = 2
    """It looks like a counted call, but a span that would link the two has not arrived."""


@dataclass
class CallSpan:
    """A span that describes a model call. Stores hold its values, in this order."""

    span: str
    end: float
    duration_ms: float
    input_tokens: float | None
    output_tokens: float | None
    failed: bool
    response: int | None
    """A hash of its response id."""
    event: int | None
    """A hash of its event's id, if that is not its span's."""
    is_total: bool
    """Whether its tokens are those of all the calls below it, as an agent's are."""
    role: CallRole = CallRole.COUNTED

    @property
    def tokens(self) -> tuple[float | None, float | None]:
        return self.input_tokens, self.output_tokens

    @property
    def seconds(self) -> float:
        return self.duration_ms / 1000

    def identifiers(self) -> list[object]:
        """What another span of the same call would share. A call that failed has neither."""
        return [key for key in (self.tokens, self.response) if key not in (None, (None, None))]


class SpanTree:
    def __init__(self, parents: Parents, counted: Iterable[CallSpan]) -> None:
        self._parents = parents
        self._paths: dict[str, list[str]] = {}
        self._innermost: dict[str, CallSpan] = {}  # one for each call
        self._below = defaultdict[str, list[CallSpan]](list)
        self._alike = defaultdict[object, list[CallSpan]](list)
        self._earlier = set[str]()
        for call in counted:
            self._add(call)
            self._earlier.add(call.span)

    def judge(self, calls: Iterable[CallSpan]) -> None:
        """Set the role of each call. Inner spans go first, since they say most about their call."""
        for call in sorted(calls, key=lambda call: (-len(self._above(call)), call.seconds)):
            call.role = self._role(call)

    def _role(self, call: CallSpan) -> CallRole:
        if (below := self._below.get(call.span)) and (
            any(_wraps(call, inner) for inner in below) or _adds_up(call, below)
        ):
            return CallRole.REPEAT
        for span in self._above(call):
            if (outer := self._innermost.get(span)) and _wraps(outer, call):
                self._replace(outer, call)
                # If both have one id, the join merges them or drops the second.
                same_event = call.event and call.event == outer.event and span in self._earlier
                return CallRole.COUNTED if same_event else CallRole.REPEAT
        for key in call.identifiers():
            for other in reversed(self._alike[key][-_COMPARED:]):
                if self._may_wrap(call, other):
                    return CallRole.LIKELY_REPEAT
                if other.span in self._innermost and self._may_wrap(other, call):
                    self._replace(other, call)
                    return CallRole.LIKELY_REPEAT
        self._add(call)
        return CallRole.COUNTED

    def _may_wrap(self, outer: CallSpan, inner: CallSpan) -> bool:
        """Whether spans that have yet to arrive could link them. Two services' clocks may differ."""
        top = self._top(inner)
        return (
            top not in self._parents
            and top != self._top(outer)
            and (outer.response == inner.response or None in (outer.response, inner.response))
            and outer.seconds >= inner.seconds
            and outer.end - outer.seconds <= inner.end - inner.seconds / 2 <= outer.end
        )

    def _add(self, call: CallSpan) -> None:
        self._innermost[call.span] = call
        for span in self._above(call):
            self._below[span].append(call)
        for key in call.identifiers():
            self._alike[key].append(call)

    def _replace(self, outer: CallSpan, inner: CallSpan) -> None:
        """A span stands for one call, so a second child of it is another. A total stands for them all."""
        if not outer.is_total or inner.is_total:
            del self._innermost[outer.span]
            self._add(inner)

    def _above(self, call: CallSpan) -> list[str]:
        """Its ancestors, from its parent up to the root or to the first that has not arrived."""
        if (path := self._paths.get(call.span)) is None:
            path = self._paths[call.span] = []
            span: str | None = call.span
            while span and (span := self._parents.get(span)) and len(path) < MAX_DEPTH:
                path.append(span)
        return path

    def _top(self, call: CallSpan) -> str:
        return (self._above(call) or [call.span])[-1]


def _wraps(outer: CallSpan, inner: CallSpan) -> bool:
    """Whether a span above another reports that one's call again."""
    if outer.is_total and not inner.is_total:
        return inner.tokens != (None, None)
    if outer.identifiers() or inner.identifiers():
        return any(key in inner.identifiers() for key in outer.identifiers())
    return outer.failed == inner.failed


def _adds_up(outer: CallSpan, below: list[CallSpan]) -> bool:
    """Whether its tokens are the sum of those that were counted below it."""
    counted = [inner.tokens for inner in below if inner.role == CallRole.COUNTED]
    sums = [sum(tokens[side] or 0 for tokens in counted) for side in (0, 1)]
    return any(sums) and sums == [amount or 0 for amount in outer.tokens]
