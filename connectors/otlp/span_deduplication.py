"""Counts a call once when nested instrumentation, such as a framework and its client, gives it several spans.

Spans arrive in any order and at any replica. So each trace that contains a model call has a "mark", which is
a key in the shared store. The value under that key lists the parent of each span, and whether each span that
describes a call was counted or was a repeat.

An event cannot be withdrawn once it is emitted. So a span that is probably a repeat is held back in the
stored value, and becomes an event only if later spans show that it is a separate call.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import orjson
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from connectors.decode.column_lookup import field_columns
from connectors.otlp.flat_record import RESPONSE_ID, ColumnValues, Record, names_a_model
from connectors.otlp.same_call_spans import CallRole, CallSpan, Parents, SpanTree
from connectors.otlp.settings import Otlp
from connectors.otlp.span_memory_interface import Revise

MAX_CALLS, MAX_SPANS = 2_000, 20_000
"""How many of a trace's latest calls and spans are remembered."""
_TOTALS = ("invoke_agent", "invoke_workflow")


@dataclass
class _TraceCalls:
    parents: Parents = field(default_factory=dict)
    calls: list[CallSpan] = field(default_factory=list)
    held: dict[str, ColumnValues] = field(default_factory=dict)
    """The declared values of each span that is, or was, a likely repeat."""
    released_by: dict[str, str] = field(default_factory=dict)
    """Maps each held span that was later counted to one span of the request that released it.

    If the store refuses that request's events, the exporter sends it again. This mapping lets the retry
    release the same spans.
    """

    @classmethod
    def loaded(cls, stored: bytes) -> "_TraceCalls":
        parents, calls, *rest = orjson.loads(stored)
        return cls(parents, [CallSpan(*call) for call in calls], *rest)

    def dumped(self) -> bytes:
        calls = {call.span: [*vars(call).values()] for call in self.calls[-MAX_CALLS:]}
        parents = dict([*self.parents.items()][-MAX_SPANS:])
        rest = ({k: v for k, v in one.items() if k in calls} for one in (self.held, self.released_by))
        return orjson.dumps([parents, [*calls.values()], *rest])


class NestedSpans:
    """Removes duplicate spans of the same model call from one request.

    `taken` holds the records that the source selected from the request. `declared` returns the columns of a
    record that may be stored while the record is held back.
    """

    def __init__(self, source: Otlp, taken: list[Record], declared: Callable[[Record], ColumnValues]) -> None:
        self._taken, self._declared = taken, declared
        self._id = () if {"call", "span"} & {*source.id} else source.id
        columns = field_columns(source).values()
        self._reads_tokens = any("usage." in column or "token_count." in column for column in columns)
        self._arrived: dict[str, tuple[Parents, list[tuple[Any, ...]]]] = {}  # by trace
        self._judged: dict[str, _TraceCalls] = {}

    def once_each(self, request: list[Record], revise: Revise) -> list[Record]:
        """Return the selected records without the repeats, plus the held spans that this request releases."""
        self._group_by_trace(request)
        ids = {xxh3_64_digest(trace_id.encode()): trace_id for trace_id in self._arrived}
        revise(
            {mark: self._first(trace_id) for mark, trace_id in ids.items()},
            lambda mark, stored: self._merged(ids[mark], _TraceCalls.loaded(stored)),
        )
        repeats, released = set[str](), list[Record]()
        for trace_id, trace in self._judged.items():
            repeats.update(f"{trace_id}-{call.span}" for call in trace.calls if call.role != CallRole.COUNTED)
            parents, _ = self._arrived[trace_id]
            for span, cause in trace.released_by.items():
                if cause in parents and span not in parents:
                    parent = trace.parents.get(span)
                    released.append(Record("span", trace.held[span], {}, parent and f"{trace_id}-{parent}"))
        once = (one for one in self._taken if one.kind != "span" or one.columns["span"] not in repeats)
        return [*(once if repeats else self._taken), *released]

    def _group_by_trace(self, request: list[Record]) -> None:
        """Fill `_arrived`. It holds bare span ids, whereas records use the form `TRACE-SPAN`."""
        taken = set(map(id, self._taken))
        for record in request:
            kind, columns, _, parent = record
            if kind == "span" and (span := columns["span"]):
                trace_id, _, span = span.partition("-")
                parents, calls = self._arrived.setdefault(trace_id, ({}, []))
                parents[span] = parent and parent[len(trace_id) + 1 :]
                if id(record) in taken and (call := self._call(span, columns)):
                    calls.append(call)

    def _call(self, span: str, columns: ColumnValues) -> tuple[Any, ...] | None:
        """Return the fields of a `CallSpan` as a tuple, or None if the span is not a model call.

        Most of these are stored and never read again, and a tuple is much cheaper to build.
        """
        get = columns.get
        read, written = get("gen_ai.usage.input_tokens"), get("gen_ai.usage.output_tokens")
        if type(read) is not int or type(written) is not int:  # Older instrumentation has other names.
            read = _count(get("gen_ai.usage.prompt_tokens") if read is None else read)
            written = _count(get("gen_ai.usage.completion_tokens") if written is None else written)
        response, has_tokens = get(RESPONSE_ID), read is not None or written is not None
        if not (has_tokens or response or names_a_model(columns)):
            return None
        return (
            span,
            columns["time"] or 0,
            columns["duration_ms"] or 0,
            read,
            written,
            columns["failed"] or "error.type" in columns,
            xxh3_64_intdigest(str(response).encode()) if response else None,
            xxh3_64_intdigest(str([*map(get, self._id)]).encode()) if self._id else None,
            self._reads_tokens and has_tokens and get("gen_ai.operation.name") in _TOTALS,
        )

    def _first(self, trace_id: str) -> bytes | None:
        """Return the value to store for a trace that is not stored yet, or None if it has no calls.

        Calls that all have the same parent cannot be nested, so they are stored without being compared.
        """
        parents, calls = self._arrived[trace_id]
        if len(calls) > 1 and len({parents[span] for span, *_ in calls}) > 1:
            return self._merged(trace_id, _TraceCalls())
        return orjson.dumps((parents, calls)) if calls else None

    def _merged(self, trace_id: str, trace: _TraceCalls) -> bytes:
        """Add this request's spans to the trace, and return the new value to store.

        A span that is sent again keeps its role.
        """
        parents, calls = self._arrived[trace_id]
        trace.parents |= parents
        known = {call.span for call in trace.calls}
        new = [CallSpan(*call) for call in {call[0]: call for call in calls if call[0] not in known}.values()]
        likely = [call for call in trace.calls if call.role == CallRole.LIKELY_REPEAT]
        tree = SpanTree(trace.parents, (call for call in trace.calls if call.role == CallRole.COUNTED))
        # Judge the known repeats again, so that the tree finds each call's innermost span. Copies are passed,
        # so that the stored roles do not change.
        tree.judge(replace(call) for call in trace.calls if call.role == CallRole.REPEAT)
        tree.judge(likely + new)
        for call in (trace.calls + new)[:-MAX_CALLS]:  # These will be forgotten, so they cannot be held.
            if call.role == CallRole.LIKELY_REPEAT:
                call.role = CallRole.COUNTED
        for call in likely:
            if call.role == CallRole.COUNTED:
                trace.released_by[call.span] = next(iter(parents))
            elif call.role == CallRole.REPEAT:
                del trace.held[call.span]
        for call in new:
            if call.role == CallRole.LIKELY_REPEAT:
                trace.held[call.span] = self._declared(self._records[f"{trace_id}-{call.span}"])
        trace.calls += new
        self._judged[trace_id] = trace
        return trace.dumped()

    @cached_property
    def _records(self) -> dict[str, Record]:
        return {record.columns["span"]: record for record in self._taken if record.kind == "span"}


def _count(value: Any) -> float | None:
    """Parse a token count, which some instrumentation writes as text. Return None if it is invalid."""
    if value is None or type(value) is int:
        return value
    return float(value) if str(value).replace(".", "", 1).isdecimal() and len(str(value)) < 20 else None
