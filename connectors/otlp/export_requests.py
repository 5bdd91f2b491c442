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
from connectors.otlp.attributes import DecodedAttributes, TracesWithRawAttributes, any_value, attributes
from connectors.otlp.flat_record import RESPONSE_ID, Record
from connectors.otlp.json_to_protobuf import arguments
from connectors.otlp.settings import Signal
from rules.core.errors import InputError

MAX_JSON_PARTS = 1_000_000
"""The most objects and arrays in a JSON body, which is parsed whole.

An export that consists of attributes stays below this even at 16 MiB.
"""

_RESULT = "gen_ai.evaluation.result"
_DETAILS = "gen_ai.client.inference.operation.details"
_OF_A_SPAN = ("trace_id", "span", "call", "name", "time", "duration_ms", "failed")
_STATUS_ERROR = 2
_LENGTH_DELIMITED = 2


def decode(body: bytes, signal: Signal, json: bool, encoding: str = "") -> list[Record]:
    body = unpacked(body, encoding, MAX_JSON_PARTS if json else MAX_PARTS)
    kind = traces.ExportTraceServiceRequest if signal == "traces" else logs.ExportLogsServiceRequest
    try:
        if json:
            request = kind(**arguments(orjson.loads(body or b"{}"), kind.DESCRIPTOR))
        else:
            _check_message_count(body)
            request = (TracesWithRawAttributes if signal == "traces" else kind).FromString(body)
        # OTLP writes ids in hex, which the parser has taken for base64: encoding them gives the hex back.
        id_text = (lambda raw: base64.b64encode(raw).decode().lower()) if json else bytes.hex
        if signal == "traces":
            found = _spans(request, id_text, attributes if json else DecodedAttributes().of)
        else:
            found = _logs(request, id_text)
        records = list(itertools.islice(found, MAX_EVENTS + 1))
    except (DecodeError, ValueError, TypeError) as error:
        raise InputError(f"the body is not an OTLP request for {signal}: {str(error)[:200]!a}") from None
    check_count(len(records))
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
    """Encode the export response. It reports a partial success if there are `reasons`."""
    count = "rejected_spans" if signal == "traces" else "rejected_log_records"
    kind: Any = traces.ExportTraceServiceResponse if signal == "traces" else logs.ExportLogsServiceResponse
    message = kind(partial_success={count: rejected, "error_message": reasons} if reasons else None)
    return orjson.dumps(json_format.MessageToDict(message)) if json else bytes(message.SerializeToString())


def _spans(
    request: Any, id_text: Callable[[bytes], str], span_attributes: Callable[[Any], dict[str, Any]]
) -> Iterator[Record]:
    for sender in request.resource_spans:
        resource = attributes(sender.resource.attributes)
        for span in itertools.chain.from_iterable(scope.spans[:] for scope in sender.scope_spans):
            columns, trace = span_attributes(span.attributes), id_text(span.trace_id)
            start, end = span.start_time_unix_nano, span.end_time_unix_nano
            _identify(columns, trace, id_text(span.span_id))
            columns["name"] = span.name
            columns["time"] = end / 1e9 or None
            columns["duration_ms"] = (end - start) / 1e6 if start and end else None
            columns["failed"] = span.status.code == _STATUS_ERROR
            parent = span.parent_span_id
            yield Record("span", columns, resource, f"{trace}-{id_text(parent)}" if parent else None)
            for event in span.events[:]:
                if event.name == "exception" and columns["failed"]:
                    columns.setdefault("exception.type", attributes(event.attributes).get("exception.type"))
                elif event.name == _RESULT:
                    inherited = (*_OF_A_SPAN, RESPONSE_ID) if columns.get(RESPONSE_ID) else _OF_A_SPAN
                    result = attributes(event.attributes) | {name: columns[name] for name in inherited}
                    yield Record("evaluation", result, resource)


def _logs(request: Any, id_text: Callable[[bytes], str]) -> Iterator[Record]:
    for sender in request.resource_logs:
        resource = attributes(sender.resource.attributes)
        origin = xxh3_128_digest(sender.resource.SerializeToString(deterministic=True))
        for place, log in enumerate(log for scope in sender.scope_logs for log in scope.log_records):
            columns, moment = attributes(log.attributes), log.time_unix_nano or log.observed_time_unix_nano
            name = log.event_name or columns.get("event.name")
            _identify(columns, id_text(log.trace_id), id_text(log.span_id))
            columns |= {"event": name} if name else {}
            columns |= {"body": any_value(log.body)} if log.HasField("body") else {}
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


def _identify(columns: dict[str, Any], trace: str, span: str) -> None:
    columns["trace_id"] = trace or None
    columns["span"] = columns["call"] = f"{trace}-{span}" if span.strip("0") else None
