import json

import pytest
from google.protobuf import json_format
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from connectors.decode.http_body import TooLarge
from connectors.otlp.attributes import TracesWithRawAttributes
from connectors.otlp.event_selection import events
from connectors.otlp.export_requests import decode
from connectors.otlp.json_to_protobuf import arguments
from rules.core.errors import InputError
from rules.core.frame import REF, TIME
from tests.support.sources import problems, source
from tests.support.telemetry.otlp import AT, evaluation, logs, span, traces

TOKENS = {"tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"}}
JUDGED = {
    "model": {"type": "text", "from": "gen_ai.response.model"},
    "score": {"type": "number", "from": "evaluation.Relevance.value"},
}


def taken(request, **keys):
    records = decode(json.dumps(request).encode(), "logs" if "resourceLogs" in request else "traces", True)
    return events(records, source(type="otlp", **keys), AT + 10, lambda *_: None).frame.to_pylist()


def test_a_span_has_its_attributes_its_resource_and_derived_columns():
    fields = {"duration_ms": "number", "failed": "bool", "name": "text", "trace_id": "text"} | TOKENS
    fields["service"] = {"type": "text", "from": "service.name"}
    one = span(0xAB, {"gen_ai.usage.output_tokens": 25}) | {"status": {"code": 2}, "notYetInvented": 1}
    (row,) = taken(traces(one), fields=fields)
    assert [row[name] for name in fields] == [250, 1, "chat", "5b8efff798038103d269b633813fc60c", 25, "shop"]
    assert (row[REF], row[TIME]) == ("5b8efff798038103d269b633813fc60c-00000000000000ab", AT)


@pytest.mark.parametrize("name", ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"])
def test_tokens_that_a_parent_repeats_count_once(name):
    usage, fields = {name: 25}, {"tokens": {"type": "number", "from": name}}
    request = traces(span(3, usage, parent=2), span(2, usage, parent=1), span(1, usage), span(4, {}))
    assert [row["tokens"] for row in taken(request, fields=fields)] == [25]


USED = {"gen_ai.usage.output_tokens": 25}


def within(*tags, inner):
    """Protobuf fields, each of which holds the next."""
    for tag in reversed(tags):
        size = bytes(len(inner) >> shift & 127 | 128 * (shift < 21) for shift in (0, 7, 14, 21))
        inner = bytes([tag]) + size + inner
    return inner


@pytest.mark.parametrize(
    ("signal", "tags", "item"),
    [
        ("traces", (0x0A, 0x12), b"\x12\x00"),
        ("logs", (0x0A, 0x12), b"\x92\x00\x00"),
        ("traces", (0x0A, 0x12, 0x12), b"\x6a\x00"),
    ],
    ids=["spans", "logs with padded tags", "links"],
)
def test_millions_of_empty_messages_are_refused_before_they_are_decoded(monkeypatch, signal, tags, item):
    for request in (TracesWithRawAttributes, ExportLogsServiceRequest):
        monkeypatch.setattr(request, "FromString", None)
    with pytest.raises(TooLarge, match="send smaller batches"):
        decode(within(*tags, inner=item * 5_000_000), signal, False)


@pytest.mark.slow
def test_too_many_records_are_refused():
    with pytest.raises(TooLarge, match="250,000 events"):
        decode(within(0x0A, 0x12, inner=b"\x12\x00" * 250_001), "traces", False)


def test_a_large_export_is_read_unless_it_is_cut_short():
    about = USED | {"prompt": "\n\x12" * 200, "p": 0.5, "below": -1}
    request = traces(*(span(n + 1, about) | {"flags": 257} for n in range(1200)))
    body = json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
    assert len(body) > 600_000 and len(decode(body, "traces", False)) == 1200
    for broken in (body[:-9], body + b"\x0a", body + b"\x08" + b"\xff" * 10**6, body + b"\x0f"):
        with pytest.raises(InputError, match="not an OTLP request"):
            decode(broken, "traces", False)


def test_the_log_of_a_calls_details_is_the_same_event_as_its_span():
    about = {"gen_ai.usage.output_tokens": 25, "gen_ai.response.id": "r"}
    details = logs(evaluation(7, "", 0.0, about) | {"eventName": "gen_ai.client.inference.operation.details"})
    (logged,), (spanned,) = (taken(one, fields=TOKENS) for one in (details, traces(span(7, about))))
    assert logged[REF] == spanned[REF]
    # It comes first, and the span, which may hold more, would be dropped as a repeat.
    for more in ({"duration_ms": "number"}, {"user": {"type": "text", "from": "user.id"}}):
        assert not taken(details, fields=TOKENS | more)
    assert taken(details, fields=TOKENS | {"service": {"type": "text", "from": "service.name"}})


def test_details_logs_without_spans_are_calls_of_their_own():
    log = evaluation(0, "", 0.0, USED | {"gen_ai.response.id": "r"})
    log["eventName"] = "gen_ai.client.inference.operation.details"
    assert len({row[REF] for row in taken(logs(log, log), fields=TOKENS)}) == 2


def test_a_message_of_a_call_is_an_event_only_for_a_source_that_reads_its_body():
    system = {"system": {"type": "text", "from": "gen_ai.system"}}
    choice = evaluation(7, "", 0.0, {"gen_ai.system": "openai"}) | {"eventName": "gen_ai.choice"}
    choice["body"] = {"stringValue": "Hello"}
    assert not taken(logs(choice), fields=system)
    assert len(taken(logs(choice), fields=system | {"body": "text"})) == 1


def test_only_and_skip_choose_records_by_attribute():
    request = traces(*(span(n, {"gen_ai.usage.output_tokens": n, "test": n == 2}) for n in (1, 2)))
    assert [row["tokens"] for row in taken(request, fields=TOKENS, skip={"test": True})] == [1]
    assert len(taken(request, fields=TOKENS, only={"service.name": ["shop", "bank"]})) == 2
    assert not taken(request, fields=TOKENS, only={"service.name": "bank"})
    assert not taken(request, fields=TOKENS, only={"absent": "x"})
    assert [row["tokens"] for row in taken(request, fields=TOKENS, skip={"test": "True"})] == [1]
    assert len(taken(request, fields=TOKENS, only={"gen_ai.usage.output_tokens": 2.0})) == 1


@pytest.mark.parametrize(
    ("on_span", "on_result", "keys"),
    [
        ({"gen_ai.response.id": "r"}, {"gen_ai.response.id": "r"}, {}),
        ({}, {}, {}),
        ({"gen_ai.response.id": "r"}, {}, {"id": "span"}),
    ],
)
def test_an_evaluation_has_the_id_of_its_call_and_nothing_but_its_score(on_span, on_result, keys):
    (call,) = taken(traces(span(7, {"gen_ai.response.model": "v2"} | on_span)), fields=JUDGED, **keys)
    results = [
        evaluation(7, name, 0.5, {"gen_ai.response.model": "judge"} | on_result)
        for name in ("Tone", "Relevance")
    ]
    (result,) = taken(logs(*results), fields=JUDGED, only={"gen_ai.operation.name": "chat"}, **keys)
    assert (result[REF], result["model"], result["score"]) == (call[REF], None, 0.5)


def test_an_evaluation_may_be_a_span_event_or_be_named_by_an_attribute():
    result = evaluation(7, "Relevance", 0.5, {"event.name": "gen_ai.evaluation.result"})
    event = {"name": result.pop("eventName"), "attributes": result["attributes"]}
    for request in (logs(result), traces(span(7, {}) | {"events": [event]})):
        assert [row["score"] for row in taken(request, fields=JUDGED)] == [0.5]


def test_logs_of_one_span_are_separate_events_that_keep_their_ids_when_sent_again():
    body = {"kvlistValue": {"values": [{"key": "cost", "value": {"doubleValue": 2}}]}}
    log = {"timeUnixNano": int(AT * 1e9), "spanId": "00000000000000ab", "body": body}
    first, again = (
        taken(logs(log, log), fields={"x": {"type": "number", "from": "body.cost"}}) for _ in "12"
    )
    assert first == again and len({row[REF] for row in first}) == 2 and first[0]["x"] == 2


@pytest.mark.parametrize(
    ("body", "is_json"),
    [
        (b"{", True),
        (b"5", True),
        (b'{"resourceSpans": 5}', True),
        (b'{"resourceSpans": [5]}', True),
        (b"[{}]", True),
        (json.dumps(traces(span(1, {}) | {"endTimeUnixNano": "1.5"})).encode(), True),
        (b'{"resourceSpans": ' + b"[" * 900 + b"]" * 900 + b"}", True),
        (b"\xff\xff", False),
    ],
)
def test_a_body_that_is_no_export_request_is_refused(body, is_json):
    with pytest.raises(InputError, match="not an OTLP request"):
        decode(body, "traces", is_json)


def test_json_gives_the_message_that_protobufs_own_parser_gives():
    values = [{"intValue": n} for n in (-3, "-3", 2.0, "1e3", str(2**63 - 1), None)]
    values += [{"doubleValue": x} for x in (1, "0.5", "-Infinity")]
    values += [{"bytesValue": text} for text in ("+/8=", "-_8", "")]
    values += [{"bool_value": False}, {"stringValue": ""}, {"arrayValue": {}}, {"new": [1]}, {}]
    pairs = [{"key": "k", "value": {"arrayValue": {"values": values}}}]
    codes = (2, "2", "STATUS_CODE_ERROR", "STATUS_CODE_NEW", 9)
    request = traces(*(span(1, {}, 2) | {"attributes": pairs, "status": {"code": code}} for code in codes))
    expected = json_format.ParseDict(request, ExportTraceServiceRequest(), ignore_unknown_fields=True)
    parsed = json.loads(json.dumps(request))
    assert ExportTraceServiceRequest(**arguments(parsed, expected.DESCRIPTOR)) == expected


KEYS = st.sampled_from(
    ["traceId", "timeUnixNano", "severityNumber", "eventName", "attributes", "key", "value", "body", "values"]
    + [f"{kind}Value" for kind in ("int", "double", "bool", "string", "bytes", "array", "kvlist")]
)
ANY = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@pytest.mark.slow
@given(st.dictionaries(KEYS, ANY, max_size=2))
def test_any_json_is_read_or_refused(record):
    try:
        assert len(decode(json.dumps(logs(record)).encode(), "logs", True)) == 1
    except InputError as error:
        assert "not an OTLP request" in str(error)


def test_only_a_source_that_reads_evaluations_waits_for_them():
    assert source(type="otlp", fields=JUDGED).complete_within == 120
    assert source(type="otlp", fields=TOKENS).on_repeat == "ignore"


def test_settings_that_would_mix_or_lose_evaluations_are_refused():
    unnamed = {"score": {"type": "number", "from": "gen_ai.evaluation.score.value"}}
    assert "name one" in problems(type="otlp", fields=unnamed)
    truth = {"fields": {"score": JUDGED["score"]}, "sampling": "random"}
    assert "from: {type: otlp}" in problems(type="otlp", truth=truth)


def test_protobuf_gives_the_records_that_json_gives_and_a_damaged_attribute_is_refused():
    about = [{"same": "a", "n": n % 2, "flag": n > 1, "p": n / 4, "time": "its own"} for n in range(4)]
    request = traces(*(span(n + 2, values, parent=1) for n, values in enumerate(about)))
    body = json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
    binary, text = decode(body, "traces", False), decode(json.dumps(request).encode(), "traces", True)
    for records in (binary, text):
        found = [{key: record.columns[key] for key in about[0]} for record in records]
        assert repr(found) == repr([values | {"time": AT} for values in about])
    with pytest.raises(InputError, match="not an OTLP request"):
        decode(body.replace(b"\x0a\x04same", b"\x0a\x7fsame"), "traces", False)
