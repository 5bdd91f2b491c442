"""Real servers and clients feed a real daemon."""

import gzip
import itertools
import json
import re
import time

import psycopg
import pytest
import yaml

from tests.support.daemon import daemon
from tests.support.datasets import dataset
from tests.support.programs import ROOT, eventually
from tests.support.servers.kafka import Cluster
from tests.support.servers.pages import page
from tests.support.servers.postgres import postgres
from tests.support.servers.prometheus import prometheus
from tests.support.telemetry.otlp import evaluation, logs, span, traces

pytestmark = pytest.mark.slow


def example(name, **keys):
    """A shipped example, with these keys changed in its source."""
    config = yaml.safe_load((ROOT / "examples" / name / "guardband.yaml").read_text())
    next(iter(config["sources"].values())).update(keys)
    return config


def counted(d, name, n, **values):
    """A series' row, once it covers `n` events."""

    def check():
        row = d.series(name, **values)
        assert row["n"] == n, row
        return row

    return eventually(check)


def read_once(d):
    (name,) = d.status()["sources"]
    eventually(lambda: any(reader["read_at"] for reader in d.status()["sources"][name]["readers"]))


def rises(values):
    return sum(new - old if new >= old else new for old, new in itertools.pairwise(values))


def test_counts_equal_those_that_prometheus_stored_across_restarts_and_a_rise_pages(tmp_path):
    def serve(total, bad):
        toy.body = f"requests_total {total}\n" + (f"bad_total {bad}\n" if bad else "")
        eventually(lambda: [values[-1] for values in server.samples("requests_total")] == [total])

    with page() as toy, page() as hook, prometheus(tmp_path, toy.address) as server:
        serve(500, 0)
        source = {"type": "prometheus", "url": server.url, "every": "200ms"}
        config = {
            "sources": {"s": source | {"counters": {"n": "requests_total", "bad": "bad_total"}}},
            "constraints": [
                {"name": "bad", "source": "s", "mean": {"count": "bad", "total": "n"}, "at_most": "5%"}
                | {"notify": ["hook"]}
            ],
            "receivers": {"hook": {"type": "webhook", "url": hook.url}},
        }
        with daemon(tmp_path, config) as d:
            read_once(d)
            serve(1500, 10)
            counted(d, "bad", 1000)
            d.kill()
            serve(2000, 15)
            toy.status = 503
            eventually(lambda: server.samples("up")[0][-1] == 0)
            toy.status, toy.body = 200, ""
            serve(300, 2)
            d.start()
            assert counted(d, "bad", 1800)["estimate"] == pytest.approx(17 / 1800)
            assert not hook.asked
            serve(1300, 302)
            eventually(lambda: hook.asked)
            (total,), (bad,) = server.samples("requests_total"), server.samples("bad_total")
            row = counted(d, "bad", rises(total))
            assert (row["verdict"], row["estimate"]) == (
                "violated",
                pytest.approx(rises([0, *bad]) / rises(total)),
            )


def test_the_vllm_example_gives_a_latency_quantile_and_a_rate_of_server_errors(tmp_path):
    published = dataset("vllm_metrics.prom").read_text()

    def counted_on(line):
        """1,000 more requests finish: 900 within 5 s, and all within 20 s. There are as many probes."""
        series, value = line.groups()
        if series.startswith("http_requests_total"):
            more = 1000
        else:
            edge = float(re.search(r'le="(.*?)"', series)[1])
            more = 1000 if edge >= 20 else 900 if edge >= 5 else 0
        return f"{series} {float(value) + more}"

    with page(published) as toy, daemon(tmp_path, example("vllm", url=toy.url, every="200ms")) as d:
        read_once(d)
        pattern = r"(?m)^((?:http_requests_total|vllm:e2e_request_latency_seconds_bucket)\S+) (\S+)$"
        # Requests that fail show in none of vLLM's own counters.
        failed = 'http_requests_total{handler="/v1/chat/completions",method="POST",status="5xx"} 250\n'
        toy.body = re.sub(pattern, counted_on, published) + failed
        model = "Qwen/Qwen3-4B-Instruct-2507-FP8"
        errors = counted(d, "server-error-rate", 1250)
        assert (errors["estimate"], errors["verdict"]) == (pytest.approx(0.2), "violated")
        assert d.series("latency-p95")["slice"] == {"model": model}
        latency = counted(d, "latency-p95", 1000, model=model)
        assert 15 <= latency["estimate"] <= 20 and latency["verdict"] == "holds"


def test_the_triton_example_gives_a_failure_rate_and_a_mean_latency(tmp_path):
    def metrics(succeeded, failed, cancelled):
        counters = [("success", "", succeeded), ("duration_us", "", succeeded * 40_000)]
        reasons = {"BACKEND": failed / 2, "REJECTED": failed / 2, "CANCELED": cancelled}
        counters += [("failure", f'reason="{reason}",', n) for reason, n in reasons.items()]
        return "".join(
            f'nv_inference_request_{name}{{model="m",{reason}version="1"}} {n}\n'
            for name, reason, n in counters
        )

    with page(metrics(7, 8, 0)) as toy, daemon(tmp_path, example("triton", url=toy.url, every="200ms")) as d:
        read_once(d)
        toy.body = metrics(907, 108, 500)
        assert counted(d, "failure-rate", 1000, model="m", version="1")["estimate"] == pytest.approx(0.1)
        assert counted(d, "mean-latency", 900)["estimate"] == pytest.approx(40)


def test_labels_from_postgresql_each_count_once_though_one_commits_late(tmp_path):
    insert = "INSERT INTO labels VALUES (%s, %s, now())"
    with (
        postgres() as server,
        psycopg.connect(server.url(), autocommit=True) as prompt,
        psycopg.connect(server.url()) as slow,
    ):
        prompt.execute("CREATE TABLE labels (id int, bad boolean, written timestamptz)")
        feed = {"type": "sql", "url": server.url(), "query": "SELECT * FROM labels", "cursor": "written"}
        truth = {
            "fields": {"bad": "bool"},
            "sampling": "random",
            "from": feed | {"overlap": "5m", "every": "200ms"},
        }
        config = {
            "sources": {"s": {"type": "http", "id": "id", "truth": truth}},
            "constraints": [{"name": "bad", "source": "s", "mean": "bad", "at_most": "50%"}],
        }
        with daemon(tmp_path, config) as d:
            d.post("s", [{"id": n} for n in range(20)])
            slow.execute(insert, (0, True))
            prompt.cursor().executemany(insert, [(n, False) for n in range(1, 9)])
            assert counted(d, "bad", 8)["estimate"] == 0
            d.kill()
            slow.commit()
            d.start()
            counted(d, "bad", 9)
            prompt.execute(insert, (9, False))
            assert counted(d, "bad", 10)["estimate"] == pytest.approx(0.1)


def test_kafka_messages_count_once_across_a_kill(tmp_path):
    cluster = Cluster()
    source = {
        "type": "kafka",
        "brokers": cluster.address,
        "topic": "t",
        "start": "beginning",
        "every": "200ms",
    }
    config = {
        "sources": {"s": source | {"fields": {"bad": "bool"}}},
        "constraints": [{"name": "bad", "source": "s", "mean": "bad", "at_most": "50%"}],
    }
    cluster.send("t", [{"bad": n % 10 == 0} for n in range(100)] + [b"poison"])
    with daemon(tmp_path, config) as d:
        counted(d, "bad", 100)
        cluster.send("t", [{"bad": n % 10 == 0} for n in range(100)])
        d.kill()
        d.start()
        eventually(lambda: cluster.committed("guardband", "t") == 201)
        assert d.judged()["sources"]["s"]["rejected"] == 1
        assert counted(d, "bad", 200)["estimate"] == pytest.approx(0.1)


def test_a_diverging_multiplier_in_mlflow_is_found(tmp_path, mlflow_server):
    run, began = mlflow_server.start_run(), time.time() - 60
    source = {"type": "mlflow", "url": mlflow_server.url, "run_id": run, "every": "200ms"}
    multiplier = {"of": "lam", "excess": "cost - 25", "readings": 100}
    config = {
        "sources": {
            "s": source | {"fields": {"lam": {"type": "number", "from": "dual/lam"}, "cost": "number"}}
        },
        "constraints": [{"name": "lam", "source": "s", "multiplier": multiplier}],
    }
    with daemon(tmp_path, config) as d:
        mlflow_server.log_all(
            run, [(n, began + n / 10, {"dual/lam": n / 10, "cost": 40}) for n in range(300)]
        )
        eventually(lambda: d.status()["sources"]["s"]["accepted"] == 300)
        eventually(lambda: d.series("lam")["details"]["diagnosis"] == "diverging")


def test_the_opentelemetry_sdk_feeds_the_example_in_either_order_and_across_a_restart(tmp_path):
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.logs import LoggerProvider
    from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    def call(response, model):
        about = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.response.id": response,
        }
        tracers.get_tracer("t").start_span(
            "chat", attributes=about | {"gen_ai.usage.output_tokens": 10}
        ).end()

    def evaluate(response, score):
        result = {"gen_ai.evaluation.name": "Relevance", "gen_ai.evaluation.score.value": score}
        attributes = result | {"gen_ai.response.id": response}
        loggers.get_logger("t").emit(event_name="gen_ai.evaluation.result", attributes=attributes)

    with daemon(tmp_path, example("otlp")) as d:
        tracers, loggers = TracerProvider(shutdown_on_exit=False), LoggerProvider(shutdown_on_exit=False)
        spans = OTLPSpanExporter(f"{d.url}/v1/traces", compression=Compression.Gzip, timeout=60)
        tracers.add_span_processor(SimpleSpanProcessor(spans))
        loggers.add_log_record_processor(
            SimpleLogRecordProcessor(OTLPLogExporter(f"{d.url}/v1/logs", timeout=60))
        )
        call("a", "v1"), evaluate("b", 0.25), call("c", "v2")
        d.kill()
        d.start()
        evaluate("a", 1.0), call("b", "v2"), evaluate("c", 0.75)
        assert counted(d, "relevance", 1, model="v1")["estimate"] == 1
        assert counted(d, "relevance", 2, model="v2")["estimate"] == 0.5
        assert d.series("token-budget", model="v2")["estimate"] == 20


def test_otlp_json_counts_25_on_a_span_and_its_parent_once_also_when_sent_again(tmp_path):
    usage = {"gen_ai.request.model": "v1", "gen_ai.usage.output_tokens": 25}
    child, now = span(2, usage | {"gen_ai.operation.name": "chat"}, parent=1, at=time.time()), time.time()
    parent = span(1, usage | {"gen_ai.operation.name": "invoke_agent"}, at=now)
    zipped = {"Content-Type": "application/json", "Content-Encoding": "gzip"}
    with daemon(tmp_path, example("otlp")) as d:
        for request in (traces(child), traces(parent), traces(child, parent), {}):
            reply = d.http.post(
                "/v1/traces", content=gzip.compress(json.dumps(request).encode()), headers=zipped
            )
            assert (reply.status_code, reply.json()) == (200, {})
        d.judged()
        assert counted(d, "token-budget", 1)["estimate"] == 25

        partial = d.http.post("/v1/traces", json=traces(span(3, usage, at=now + 86400))).json()[
            "partialSuccess"
        ]
        assert partial["rejectedSpans"] == "1" and "in the future" in partial["errorMessage"]
        binary = {"Content-Type": "application/x-protobuf"}
        broken = d.http.post("/v1/logs", content=b"\xff", headers=binary)
        assert (
            broken.status_code == 400 and broken.content.startswith(b"\x12") and b"an OTLP" in broken.content
        )
        assert d.http.post("/v1/logs", content=gzip.compress(b" " * 2**25), headers=zipped).status_code == 413
        large = d.http.post("/v1/logs", content=bytes(2**24 + 1), headers=binary)
        assert (large.status_code, large.content[:1]) == (413, b"\x12")
        assert d.http.post("/v1/logs", data={"a": "form"}).status_code == 415


def test_a_parent_span_adds_no_tokens_after_a_restart_or_when_it_is_sent_again(tmp_path):
    usage, now = {"gen_ai.usage.output_tokens": 25}, time.time()
    fields = {"tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"}}
    config = {
        "sources": {name: {"type": "otlp", "fields": fields} for name in ("s", "other")},
        "constraints": [
            {"name": "tokens", "source": "s", "total": "tokens", "at_most": 1000, "window": "1h"}
        ],
    }
    with daemon(tmp_path, config) as d:
        d.http.post("/v1/traces", json=traces(span(3, usage, parent=2, at=now)))
        d.kill()
        d.start()
        for number, parent in ((2, 1), (1, None), (2, 1), (3, 2), (9, None), (10, 9), (10, 9)):
            assert d.http.post("/v1/traces", json=traces(span(number, usage, parent, now))).status_code == 200
        d.judged()
        assert d.series("tokens")["estimate"] == 50


def test_an_evaluation_among_the_fields_is_merged_with_its_span_in_either_order_across_a_restart(tmp_path):
    fields = {
        "model": {"type": "text", "from": "gen_ai.request.model"},
        "score": {"type": "number", "range": [0, 1], "from": "evaluation.Relevance.value"},
    }
    config = {
        "sources": {"s": {"type": "otlp", "version": "model", "fields": fields, "complete_within": "12s"}},
        "constraints": [{"name": "score", "source": "s", "mean": "score", "at_least": 0.1}],
    }
    with daemon(tmp_path, config) as d:
        now, model = time.time(), {"gen_ai.request.model": "v1"}
        d.http.post("/v1/logs", json=logs(evaluation(1, "Relevance", 0.25, at=now)))
        d.http.post("/v1/traces", json=traces(span(1, model, at=now), span(2, model, at=now)))
        d.kill()
        d.start()
        d.http.post("/v1/logs", json=logs(evaluation(2, "Relevance", 0.75, at=now)))
        assert counted(d, "score", 2, model="v1")["estimate"] == 0.5
