"""What an OpenInference span gives, without a daemon."""

import json

from connectors.otlp import export_requests
from connectors.otlp.event_selection import events
from tests.support.sources import source
from tests.support.telemetry.otlp import AT, span, traces

KIND = "openinference.span.kind"
COLUMNS = {
    "model": "llm.model_name",
    "snapshot": "gen_ai.response.model",
    "response": "gen_ai.response.id",
    "tenant": "metadata.tenant",
}


def read(spans, **keys):
    fields = {name: {"type": "text", "from": column} for name, column in COLUMNS.items()}
    settings = source(type="otlp", convention="openinference", fields=fields, **keys)
    records = export_requests.decode(json.dumps(traces(*spans)).encode(), "traces", True)
    frame = events(records, settings, AT, lambda *_: None).frame
    return [tuple(row.values()) for row in frame.select(list(COLUMNS)).to_pylist()]


def test_values_are_read_from_inside_json_and_json_that_is_cut_off_loses_no_call():
    call = {KIND: "LLM", "llm.model_name": "v1-0806", "llm.invocation_parameters": '{"model": "v1"}'}
    whole = call | {"output.value": '{"id": "r1"}', "metadata": '{"tenant": "acme"}'}
    cut = call | {"output.value": '{"id": "r', "metadata": "[1]", "llm.invocation_parameters": '{"mod'}
    assert read([span(1, whole), span(2, cut)]) == [
        ("v1", "v1-0806", "r1", "acme"),
        ("v1-0806", "v1-0806", None, None),
    ]


def test_other_kinds_of_span_are_events_only_if_they_are_asked_for():
    spans = [span(1, {KIND: "RETRIEVER", "metadata": '{"tenant": "acme"}'})]
    assert read(spans) == []
    assert read(spans, only={KIND: "RETRIEVER"}) == [(None, None, None, "acme")]
