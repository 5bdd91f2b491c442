"""Fills columns such as `parent.user.id` from the nearest span above an event that has them.

Spans arrive in any order, and at any replica. So each request first stores two kinds of marks: under a span,
its parent and values, and under a parent, its children that still lack some. Then it follows the first kind
up and the second down. Of two requests, at least one therefore sees the other. An event that came before its
values is sent a second part, which the join merges with it.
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
    """Those that it gives to the events below it, by column."""


class _Child(NamedTuple):
    span: str | None
    """None for a log."""
    values: ColumnValues
    identity: ColumnValues | None
    """If it is an event, the columns that a further part of it needs."""


class ParentSpans:
    """The spans of one request, and those above them that earlier requests have stored."""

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
        """The values that each of these events inherits, and the further parts of earlier events."""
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
