"""Reads OTLP export requests, in protobuf or JSON, as flat records, and writes the replies."""

import base64
import itertools
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as traces
from xxhash import xxh3_128_digest, xxh3_128_hexdigest

from connectors.decode.http_body import MAX_EVENTS, MAX_PARTS, TooLarge, check_count, unpacked
from connectors.otlp.call_ids import RESPONSE_ID
from connectors.otlp.flat_record import Record
from connectors.otlp.json_encoding import arguments
from connectors.otlp.settings import Signal
from rules.core.errors import InputError

_RESULT = "gen_ai.evaluation.result"
_DETAILS = "gen_ai.client.inference.operation.details"
_STATUS_ERROR = 2
_LENGTH_DELIMITED = 2


def decode(body: bytes, signal: Signal, json: bool, encoding: str = "") -> list[Record]:
    body = unpacked(body, encoding)
    kind = traces.ExportTraceServiceRequest if signal == "traces" else logs.ExportLogsServiceRequest
    try:
        if json:
            request = kind(**arguments(orjson.loads(body or b"{}"), kind.DESCRIPTOR))
        else:
            _check_message_count(body)
            request = kind.FromString(body)
    except (DecodeError, ValueError, TypeError) as error:
        raise InputError(f"the body is not an OTLP request for {signal}: {str(error)[:200]!a}") from None
    # OTLP writes ids in hex, which the parser has taken for base64: encoding them gives the hex back.
    id_text = (lambda raw: base64.b64encode(raw).decode().lower()) if json else bytes.hex
    found = (_spans if signal == "traces" else _logs)(request, id_text)
    check_count(len(records := list(itertools.islice(found, MAX_EVENTS + 1))))
    return records


def _check_message_count(body: bytes) -> None:
    """Bound the memory that parsing takes: an empty span is 2 bytes on the wire and 200 in memory.

    protobuf has no such limit. Every nested message starts with a byte of wire type 2, so the number of
    those bytes is an upper bound. Real exports stay within it up to about 10 MiB.
    """
    wire_types = np.frombuffer(body, np.uint8) & 0b111
    if np.count_nonzero(wire_types == _LENGTH_DELIMITED) > MAX_PARTS:
        raise TooLarge(f"the body may hold more than {MAX_PARTS:,} protobuf messages; send smaller batches")


def reply(signal: Signal, rejected: int, reasons: str, json: bool) -> bytes:
    """Success, which is partial if records were rejected or there is a warning."""
    count = "rejected_spans" if signal == "traces" else "rejected_log_records"
    kind: Any = traces.ExportTraceServiceResponse if signal == "traces" else logs.ExportLogsServiceResponse
    return _encoded(
        kind(partial_success={count: rejected, "error_message": reasons} if reasons else None), json
    )


def _encoded(message: Any, json: bool) -> bytes:
    return orjson.dumps(json_format.MessageToDict(message)) if json else bytes(message.SerializeToString())


def _spans(request: Any, id_text: Callable[[bytes], str]) -> Iterator[Record]:
    for sender in request.resource_spans:
        resource = _attributes(sender.resource.attributes)
        for span in (span for scope in sender.scope_spans for span in scope.spans):
            columns, trace = _attributes(span.attributes), id_text(span.trace_id)
            start, end = span.start_time_unix_nano, span.end_time_unix_nano
            shared = _identity(trace, id_text(span.span_id))
            derived = {
                "name": span.name,
                "time": end / 1e9 or None,
                "duration_ms": (end - start) / 1e6 if start and end else None,
                "failed": span.status.code == _STATUS_ERROR,
            }
            parent = f"{trace}-{id_text(span.parent_span_id)}" if span.parent_span_id else None
            yield Record("span", columns | shared | derived, resource, parent)
            for event in span.events:
                if event.name == _RESULT:
                    response = {RESPONSE_ID: columns[RESPONSE_ID]} if columns.get(RESPONSE_ID) else {}
                    result = _attributes(event.attributes) | response | shared | derived
                    yield Record("evaluation", result, resource)


def _logs(request: Any, id_text: Callable[[bytes], str]) -> Iterator[Record]:
    for sender in request.resource_logs:
        resource = _attributes(sender.resource.attributes)
        origin = xxh3_128_digest(sender.resource.SerializeToString(deterministic=True))
        for place, log in enumerate(log for scope in sender.scope_logs for log in scope.log_records):
            columns, moment = _attributes(log.attributes), log.time_unix_nano or log.observed_time_unix_nano
            name = log.event_name or columns.get("event.name")
            columns |= _identity(id_text(log.trace_id), id_text(log.span_id))
            columns |= {"event": name} if name else {}
            columns |= {"body": _value(log.body)} if log.HasField("body") else {}
            columns["time"] = moment / 1e9 or None
            if name == _RESULT:
                yield Record("evaluation", columns, resource)
                continue
            if name == _DETAILS and columns["span"]:
                yield Record("details", columns, resource)
                continue
            # Each log of a span is a separate event, but one that is sent again must keep its id.
            content = b"%b %d %b" % (origin, place, log.SerializeToString(deterministic=True))
            columns["call"] = xxh3_128_hexdigest(content) if moment else uuid.uuid4().hex
            yield Record("details" if name == _DETAILS else "log", columns, resource)


def _identity(trace: str, span: str) -> dict[str, Any]:
    both = f"{trace}-{span}" if span.strip("0") else None
    return {"trace_id": trace or None, "span": both, "call": both}


def _attributes(pairs: Any) -> dict[str, Any]:
    # Most values are strings or integers, and reading those is cheaper than asking for the type.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or _value(value) for pair in pairs
    }


def _value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case None | "bytes_value":
            return None
        case "array_value":
            return [_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)
