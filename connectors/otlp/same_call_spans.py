"""Finds the spans of one trace that describe the same model call, among those that have arrived.

Two spans describe the same call if one is an ancestor of the other, and they have the same token counts or
response id. Each call is represented by its innermost known span. A span is counted only if it reveals a call
that has not been counted yet.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from connectors.otlp.parent_attributes import MAX_DEPTH

Parents = dict[str, str | None]
"""The parent of each span that has arrived."""

_COMPARED = 50
"""A span with no known link to a call is compared with this many recent spans per shared identifier."""


class CallRole(IntEnum):
    COUNTED = 0
    REPEAT = 1
    LIKELY_REPEAT = 2
    """The span matches a counted call, but a span that would link the two has not arrived."""


@dataclass
class CallSpan:
    """A span that describes a model call. The fields are stored by position, so keep their order."""

    span: str
    end: float
    duration_ms: float
    input_tokens: float | None
    output_tokens: float | None
    failed: bool
    response: int | None
    """A hash of its response id."""
    event: int | None
    """A hash of the event's id, or None if the source identifies events by `span` or `call`."""
    is_total: bool
    """Whether its token counts are the total of all the calls below it, as in an agent's span.

    It is set only if the source reads token counts.
    """
    role: CallRole = CallRole.COUNTED

    @property
    def tokens(self) -> tuple[float | None, float | None]:
        return self.input_tokens, self.output_tokens

    @property
    def seconds(self) -> float:
        return self.duration_ms / 1000

    def identifiers(self) -> list[object]:
        """Return the values by which spans of one call are matched: token counts and response id.

        A failed call usually has neither, and then the list is empty.
        """
        return [key for key in (self.tokens, self.response) if key not in (None, (None, None))]


class SpanTree:
    def __init__(self, parents: Parents, counted: Iterable[CallSpan]) -> None:
        self._parents = parents
        self._paths: dict[str, list[str]] = {}
        self._innermost: dict[str, CallSpan] = {}  # the innermost known span of each call, by span id
        self._below = defaultdict[str, list[CallSpan]](list)
        self._alike = defaultdict[object, list[CallSpan]](list)
        self._earlier = set[str]()
        for call in counted:
            self._add(call)
            self._earlier.add(call.span)

    def judge(self, calls: Iterable[CallSpan]) -> None:
        """Set the role of each span. The deepest go first, since they describe their call most exactly."""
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
                # If an earlier request's span has the same event id, this one can be emitted too: the join
                # then merges the two or drops the second.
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
        """Whether `outer` could prove to be an ancestor of `inner` once the missing spans arrive.

        The clocks of two services may differ, so only the midpoint of `inner` must lie within `outer`.
        """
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
        """Make `inner` the innermost span of the call that `outer` has represented so far.

        An ordinary span describes only one call. Once it is replaced, a second matching span below it counts
        as a separate call. A total, such as an agent's span, covers every call below it. So it stays in place
        unless `inner` is a total too, and all those calls are treated as repeats.
        """
        if not outer.is_total or inner.is_total:
            del self._innermost[outer.span]
            self._add(inner)

    def _above(self, call: CallSpan) -> list[str]:
        """Return the ids of the span's ancestors, up to the root or the first that has not arrived."""
        if (path := self._paths.get(call.span)) is None:
            path = self._paths[call.span] = []
            span: str | None = call.span
            while span and (span := self._parents.get(span)) and len(path) < MAX_DEPTH:
                path.append(span)
        return path

    def _top(self, call: CallSpan) -> str:
        return (self._above(call) or [call.span])[-1]


def _wraps(outer: CallSpan, inner: CallSpan) -> bool:
    """Whether `outer`, an ancestor of `inner`, already reports the call that `inner` describes."""
    if outer.is_total and not inner.is_total:
        return inner.tokens != (None, None)
    if outer.identifiers() or inner.identifiers():
        return any(key in inner.identifiers() for key in outer.identifiers())
    return outer.failed == inner.failed


def _adds_up(outer: CallSpan, below: list[CallSpan]) -> bool:
    """Whether the token counts of `outer` equal the sums over the counted spans below it."""
    counted = [inner.tokens for inner in below if inner.role == CallRole.COUNTED]
    sums = [sum(tokens[side] or 0 for tokens in counted) for side in (0, 1)]
    return any(sums) and sums == [amount or 0 for amount in outer.tokens]
