"""Through a daemon: each call counts once, whatever tells of it, and refusals follow the protocol."""

import os
import random
import subprocess
import sys
import time
from functools import partial

import pytest
import yaml
from google.rpc.status_pb2 import Status

from monitor.api.error_replies import _status
from tests.support.daemon import daemon
from tests.support.programs import ROOT, eventually
from tests.support.servers.postgres import postgres
from tests.support.telemetry.otlp import evaluation, logs, span, traces

pytestmark = pytest.mark.slow

EXAMPLE = (ROOT / "examples/otlp/guardband.yaml").read_text()
DETAILS = {"eventName": "gen_ai.client.inference.operation.details"}
BINARY = {"Content-Type": "application/x-protobuf"}
in_process = partial(daemon, in_process=True)


def config(joined):
    """The shipped example, with its evaluations or without."""
    keys = yaml.safe_load(EXAMPLE)
    if not joined:
        del keys["sources"]["calls"]["truth"], keys["constraints"][0]
    return keys


def send(d, request):
    reply = d.http.post("/v1/logs" if "resourceLogs" in request else "/v1/traces", json=request)
    assert reply.status_code == 200, reply.text
    return reply.json()


def figures(d, name, model="v1"):
    d.judged()
    row = d.series(name, model=model)
    return row["n"], pytest.approx(row["estimate"])


def call(response, model="v1"):
    """The attributes of a call, which has no response id if it failed."""
    answered = {"gen_ai.response.id": response, "gen_ai.usage.output_tokens": 10}
    return {"gen_ai.request.model": model} | (answered if response else {"error.type": "500"})


@pytest.mark.parametrize("joined", [False, True])
def test_calls_whose_response_ids_repeat_each_count_once(tmp_path, joined):
    draw, now = random.Random(0).randrange, time.time()
    spans = [span(n + 1, call(n % 100 and f"chatcmpl-{draw(999)}"), at=now) for n in range(8000)]
    with in_process(tmp_path, config(joined)) as d:
        for first in (0, 2000, 0, 4000, 6000):
            send(d, traces(*spans[first : first + 2000]))
        assert figures(d, "error-rate") == (8000, 0.01)
        assert d.series("error-rate")["verdict"] == "holds"


@pytest.mark.parametrize("joined", [False, True])
def test_logs_and_http_spans_of_a_call_add_no_events(tmp_path, joined):
    now, calls = time.time(), {n: call(n % 5 and f"r{n % 7}") for n in range(1, 101)}
    details = [evaluation(n, "", 0.0, about, now) | DETAILS for n, about in calls.items()]
    failed = {n: {"error.type": "500"} for n in calls if not n % 5}
    exception = {"eventName": "gen_ai.client.operation.exception"}
    with in_process(tmp_path, config(joined)) as d:
        send(d, logs(*details[:50], *(evaluation(n, "", 0.0, e, now) | exception for n, e in failed.items())))
        send(d, traces(*(span(1000 + n, error, parent=n, at=now) for n, error in failed.items())))
        send(d, traces(*(span(n, about, at=now) for n, about in calls.items())))
        send(d, logs(*details[50:]))
        assert figures(d, "error-rate") == (100, 0.2)


def test_where_a_response_id_repeats_an_evaluation_finds_its_call_by_the_span(tmp_path):
    now, same = time.time(), {"gen_ai.response.id": "same"}
    with in_process(tmp_path, config(joined=True)) as d:
        calls = [call("same", "v1"), call("same", "v2"), call("other", "v3")]
        send(d, traces(*(span(n, about, at=now) for n, about in enumerate(calls, 1))))
        in_the_judges_span = evaluation(9, "Relevance", 1.0, {"gen_ai.response.id": "other"}, now)
        scores = [evaluation(n, "Relevance", n / 4, same, now) for n in (1, 2)]
        send(d, logs(*scores, in_the_judges_span))
        no_span = evaluation(0, "Relevance", 0.0, same, now)
        assert "several calls have its" in send(d, logs(no_span))["partialSuccess"]["errorMessage"]
        eventually(lambda: figures(d, "relevance", "v3") == (1, 1))
        assert [figures(d, "relevance", model) for model in ("v1", "v2")] == [(1, 0.25), (1, 0.5)]


def test_replicas_on_postgresql_agree_on_which_span_has_a_response_id(tmp_path):
    spans = [span(n, call("same"), at=time.time()) for n in (1, 2, 3)]
    with postgres() as server:
        keys = config(joined=True) | {"store": server.database()}
        for name, some in (("a", spans[:2]), ("b", spans[::-1])):
            with in_process(tmp_path / name, keys) as d:
                send(d, traces(*some))
                assert figures(d, "token-budget") == (len(some), 10 * len(some))


def test_a_posted_label_finds_its_call_by_the_response_id(tmp_path):
    keys = config(joined=True)
    keys["sources"]["calls"]["truth"] = {
        "sampling": "random",
        "fields": {"relevance": {"type": "number", "range": [0, 1]}},
    }
    with in_process(tmp_path, keys) as d:
        send(d, traces(span(1, call("r"), at=time.time())))
        d.post("calls", [{"call": "r", "relevance": 0.5}], "labels")
        eventually(lambda: figures(d, "relevance") == (1, 0.5))


@pytest.mark.parametrize("emit", [False, True])
def test_the_openai_instrumentation_gives_the_same_figures_with_its_events_on_and_off(tmp_path, emit):
    environment = os.environ | {"OTEL_INSTRUMENTATION_GENAI_EMIT_EVENT": str(emit), "NO_PROXY": "*"}
    with in_process(tmp_path, config(joined=True)) as d:
        command = [sys.executable, "-m", "tests.support.telemetry.openai_app", d.url, "v1", "100"]
        app = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert app.stdout.strip() == str(100 * emit), app.stderr
        assert figures(d, "error-rate") == (100, 0.2)
        assert figures(d, "token-budget") == (80, 800)


def test_spans_that_match_no_field_are_counted_and_model_calls_among_them_end_holds(tmp_path):
    now = time.time()
    with in_process(tmp_path, config(joined=True)) as d:
        send(d, traces(*(span(n, call(f"r{n}"), at=now) for n in range(1, 2001))))
        send(d, traces(*(span(n, {"http.route": "/private"}, at=now) for n in range(3000, 3100))))
        send(d, logs(evaluation(1, "relevance", 0.5, at=now)))
        eventually(lambda: d.status()["sources"]["calls"]["label_feed"]["ignored"] == 1)
        source = d.judged()["sources"]["calls"]
        assert (source["accepted"], source["rejected"], source["ignored"]) == (2000, 0, 100)
        assert source["ignored_attributes"] == ["http.route"]
        assert "evaluation.relevance.value" in source["label_feed"]["ignored_attributes"]
        assert d.series("error-rate")["verdict"] == "holds"

        send(d, traces(*(span(n, {"llm.model_name": "v1"}, at=now) for n in range(4000, 5000))))
        eventually(lambda: d.status()["sources"]["calls"]["ignored"] == 1100)
        assert d.status()["sources"]["calls"]["ignored_attributes"] == ["llm.model_name", "http.route"]
        eventually(lambda: d.series("error-rate")["verdict"] != "holds")
        assert "llm.model_name" in str(d.series("error-rate"))
        assert 'ignored_records_total{feed="events",source="calls"} 1100' in d.http.get("/metrics").text
        overview = d.http.get("/").text
        assert "llm.model_name, http.route" in overview and "/private" not in overview
        assert "1,100 ignored" in d.cli("status").stdout


def test_every_refusal_is_a_status_in_the_requests_encoding(tmp_path):
    def refused(status, cause, path="/v1/traces", method="POST", **headers):
        binary = d.http.request(method, path, headers=BINARY | headers)
        assert (binary.status_code, binary.headers["content-type"]) == (status, BINARY["Content-Type"])
        assert cause in Status.FromString(binary.content).message
        text = d.http.request(method, path, json={}, headers=headers)
        assert text.json() == {"message": Status.FromString(binary.content).message}
        return binary

    tokens = [{"token": "ingest-token", "scopes": ["ingest"]}, {"token": "read-token", "scopes": ["read"]}]
    keys = {
        "tokens": tokens,
        "sources": {"s": {"type": "http", "fields": {"x": "bool"}}},
        "constraints": [{"name": "x", "source": "s", "mean": "x", "at_most": 0.5}],
    }
    with in_process(tmp_path, keys, token="ingest-token") as d:
        assert "Bearer" in refused(401, "token", Authorization="Bearer wrong").headers["www-authenticate"]
        refused(403, "`ingest`", "/v1/logs", Authorization="Bearer read-token")
        refused(403, "other web pages", Origin="http://localhost:1")
        refused(404, "type: otlp")
        refused(404, "Not Found", "/v1/metrics")
        refused(405, "Not Allowed", method="PUT")
        assert d.http.get("/v1/nothing").json() == {"detail": "Not Found"}
    with in_process(tmp_path / "otlp", config(joined=False)) as d:
        wrong = d.http.post("/v1/logs", data={"a": "form"})
        assert wrong.status_code == 415 and "x-protobuf" in Status.FromString(wrong.content).message


@pytest.mark.parametrize("length", [1, 63, 64, 8191, 8192])
def test_a_status_is_encoded_as_protobuf_encodes_it(length):
    assert _status("é" * length) == Status(message="é" * length).SerializeToString()
