"""Fills columns such as `parent.user.id` from an event's nearest ancestor span that has them.

Spans arrive in any order and at any replica, so they are linked through the shared store. There a "mark" is a
key, and its "owner" is the value stored under it. Each request first writes two kinds of keys. An `_UP` key
holds a span's parent id and the values that the span passes down. A `_DOWN` key lists children of a span that
still lack some values.

The request then follows `_UP` keys to find ancestors, and `_DOWN` keys to find waiting descendants. Every
request writes before it reads, so of two concurrent requests at least one sees the other. If an event arrived
before its ancestor, the inherited values are emitted later as a second row with the same id, which the join
merges into the event.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import orjson

from connectors.otlp.flat_record import ColumnValues, Record
from connectors.otlp.settings import PARENT
from connectors.otlp.span_memory_interface import Marks, digest

MAX_DEPTH = 50
"""How many spans above an event are searched."""
_UP, _DOWN = b"^", b"v"


class _Span(NamedTuple):
    parent: str | None
    values: ColumnValues
    """The values that the span's descendants inherit from it, by column."""


class _Child(NamedTuple):
    span: str | None
    """The child's span id, or None if the child is not a span."""
    values: ColumnValues
    identity: ColumnValues | None
    """The id and time columns that a later row for this event needs. None if the child is no event."""


class ParentSpans:
    """The spans of one request, together with their ancestors that earlier requests have stored."""

    def __init__(self, records: Iterable[Record], columns: Collection[str], marks: Marks) -> None:
        keys = {column: column.removeprefix(PARENT) for column in columns}
        self._wanted, self._marks = len(keys), marks
        self._new = {
            own["span"]: _Span(
                parent, {name: own[key] for name, key in keys.items() if own.get(key) is not None}
            )
            for kind, own, _, parent in records
            if kind == "span" and own["span"]
        }
        self._known = dict(self._new)

    def join(
        self, events: list[Record], identity: Collection[str]
    ) -> tuple[list[ColumnValues], list[ColumnValues]]:
        """Return the values that each event inherits, and extra rows that complete earlier events."""
        parents = [one.columns["span"] if one.kind == "log" else one.parent for one in events]
        self._store(events, parents, identity)
        self._load_ancestors({*parents, *(span.parent for span in self._new.values())})
        return [self._given_by(parent) for parent in parents], self._late_parts()

    def _given_by(self, span_id: str | None) -> ColumnValues:
        values: ColumnValues = {}
        for _ in range(MAX_DEPTH):
            if len(values) == self._wanted or (span := self._known.get(span_id)) is None:
                break
            values, span_id = span.values | values, span.parent
        return values

    def _store(self, events: list[Record], parents: list[str | None], identity: Collection[str]) -> None:
        children = {key: (span.parent, _Child(key, span.values, None)) for key, span in self._new.items()}
        for number, (event, parent) in enumerate(zip(events, parents, strict=True)):
            key = event.columns["span"] if event.kind == "span" else None
            own = {name: event.columns.get(name, event.resource.get(name)) for name in identity}
            children[key or number] = (
                parent,
                _Child(key, self._new[key].values if key in self._new else {}, own),
            )
        waiting: dict[str, list[Any]] = {}
        for parent, child in children.values():
            if parent and len(self._given_by(parent)) < self._wanted:
                waiting.setdefault(parent, []).append(tuple(child))
        marks = {_UP + digest(key): orjson.dumps(tuple(span)) for key, span in self._new.items() if any(span)}
        for parent, some in waiting.items():
            listed = orjson.dumps(some)
            marks[_DOWN + digest(parent) + digest(listed)] = listed
        self._marks.claim(marks)

    def _load_ancestors(self, span_ids: set[str | None]) -> None:
        for _ in range(MAX_DEPTH):
            unknown = {_UP + digest(key): key for key in span_ids if key and key not in self._known}
            stored = self._marks.owners(list(unknown))
            found = {unknown[mark]: _Span(*orjson.loads(span)) for mark, span in stored.items()}
            if not found:
                return
            self._known |= found
            span_ids = {span.parent for span in found.values()}

    def _late_parts(self) -> list[ColumnValues]:
        parts, seen = [], set(self._new)
        giving = {key: values for key in self._new if (values := self._given_by(key))}
        for _ in range(MAX_DEPTH):
            by_prefix, giving = {_DOWN + digest(key): values for key, values in giving.items()}, {}
            for prefix, listed in self._marks.starting_with(list(by_prefix)):
                for child in (_Child(*one) for one in orjson.loads(listed)):
                    if child.span not in seen:
                        if child.identity:
                            parts.append(child.identity | by_prefix[prefix])
                        if child.span:
                            giving[child.span] = by_prefix[prefix] | child.values
            if not giving:
                break
            seen.update(giving)
        return parts
