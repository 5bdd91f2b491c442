"""This version beside the last release, commit 4860154, by the CPU time of whole processes.

The two take turns. The first two figures are the least of three runs, and the others come from one. The
release is taken from Git, and runs with the same libraries.

Ingest is that of the benchmark `ingest` with ticks of 2 s, counted until all is judged. Unlike the release,
this version also keeps the events, and sums them by interval. Durable OTLP ingest posts spans with eleven
attributes, 1,000 to a request. Each has a parent, and is the only call of its trace.

The late labels cover half of a week's events, and come an hour after them on average. Each short-lived slice
has 30 events in half an hour. The release learns no bursts, and under a short window it is at its slowest.
The time of `plan` is for twelve constraints, less that for two, so it leaves out the start of the process.
"""

import base64
import io
import os
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import yaml
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.support import posting, workload
from benchmarks.support.figures import Figure, main
from benchmarks.support.processes import GUARDBAND, once
from rules.core.quantities import DAY, HOUR
from tests.support.daemon import daemon
from tests.support.engine import START
from tests.support.telemetry import otlp
from tests.support.usage import cpu_seconds

RELEASE = "4860154"
ROOT = Path(__file__).parents[2]
NO_SLOWER, TWICE_AS_FAST = 1.05, 0.5
SHORT_LIVED = {
    "a rate": {"mean": "bad", "at_most": 0.05},
    "`never` with a window of 15 minutes": {"never": "bad", "window": "15m"},
}
DECODE = """
import gc, sys, time
from connectors import SOURCES
from connectors.{} import decode
from connectors.{} import events

gc.set_threshold(20_000)  # as in the daemon
fields = dict(tokens={{"type": "number", "from": "gen_ai.usage.output_tokens"}})
source, body = SOURCES["otlp"](type="otlp", fields=fields), open(sys.argv[1], "rb").read()
for turn in range(21):
    events(decode(body, "traces", False), source, time.time(), lambda *_: set())
    if not turn:
        began = time.process_time()
print(time.process_time() - began)
"""


def command(*words, env):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    once(GUARDBAND, *words, env=env)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def write_rules(path, source, *constraints):
    rules = [{"name": f"c{n}", "source": "s"} | keys for n, keys in enumerate(constraints)]
    path.write_text(yaml.safe_dump({"sources": {"s": {"type": "http"} | source}, "constraints": rules}))
    return path


def write_csv(path, **columns):
    pyarrow.csv.write_csv(pa.table(columns), path)
    return f"s={path}"


def replay_of_w(folder, size):
    (rules := folder / "w.yaml").write_text(workload.RULES.format(every="1h"))
    return partial(command, "replay", rules, "--input", f"w={workload.write(folder / 'w.csv', size)}")


def replay_of_late_labels(folder, size):
    rng = np.random.default_rng(0)
    times, pred = START + np.sort(rng.uniform(0, 7 * DAY, size)).round(3), rng.random(size) < 0.3
    labelled_at = times + rng.exponential(HOUR, size).round(3)
    ids = np.argsort(labelled_at)[rng.random(size) < 0.5]
    label = pred[ids] ^ (rng.random(len(ids)) < 0.1)
    truth = {"fields": {"label": "bool"}, "time": "at", "within": "1d", "sampling": "random"}
    source = {"id": "id", "time": "ts", "fields": {"pred": "bool"}, "truth": truth}
    rules = write_rules(folder / "late.yaml", source, {"mean": "pred == label", "at_least": 0.8})
    events = write_csv(folder / "events.csv", id=np.arange(size), ts=times, pred=pred)
    labels = write_csv(folder / "labels.csv", id=ids, at=labelled_at[ids], label=label)
    return partial(command, "replay", rules, "--input", events, "--labels", labels)


def replay_of_short_lived(folder, slices, rule):
    rng, job = np.random.default_rng(0), np.arange(slices).repeat(30)
    times = START + job * (30 * DAY / slices) + rng.uniform(0, HOUR / 2, len(job))
    order, bad = np.argsort(times), rng.random(len(job)) < 0.01
    rule = rule | {"by": "job", "max_slices": slices}
    rules = write_rules(folder / "jobs.yaml", {"time": "ts", "fields": {"job": "text", "bad": "bool"}}, rule)
    events = write_csv(folder / "jobs.csv", ts=times[order].round(3), job=job[order], bad=bad)
    return partial(command, "replay", rules, "--input", events)


def plan(folder, env):
    def seconds(count):
        rules = ({"mean": "bad", "at_most": 0.01 + n / 1000} for n in range(count))
        file = write_rules(folder / "plan.yaml", {"fields": {"bad": "bool"}}, *rules)
        return command("plan", file, "--traffic", "20/m", env=env)

    return seconds(12) - seconds(2)


def in_daemon(rules, post, count, env):
    with (
        tempfile.TemporaryDirectory() as folder,
        daemon(folder, rules | {"evaluate_every": "2s"}, env=env) as d,
    ):
        d.judged()
        idle = cpu_seconds(d.process.pid)
        post(d)
        while (source := d.status()["sources"]["w"])["waiting"]:
            time.sleep(1)
        assert source["accepted"] == count, source
        return cpu_seconds(d.process.pid) - idle


def ingest(posts):
    def post(d):
        posting.post_all(d.port, posting.numbered(1000, posts), 4)

    return partial(in_daemon, posting.RULES, post, 1000 * posts)


def spans(posts):
    def span(n):
        usage = {"gen_ai.usage.input_tokens": n * 7 % 3001, "gen_ai.usage.output_tokens": n % 700}
        models = dict.fromkeys(("gen_ai.request.model", "gen_ai.response.model"), "v1")
        call = {"gen_ai.operation.name": "chat", "gen_ai.response.id": f"chatcmpl-POST-{n:012d}"}
        rest = {"gen_ai.provider.name": "openai", "gen_ai.request.temperature": 0.7, "user.id": f"u{n % 300}"}
        values = usage | models | call | rest | {"server.address": "llm", "server.port": 443}
        ids = {"traceId": b"%06dNUMBER----" % n, "spanId": b"%08d" % n, "parentSpanId": b"%07d^" % n}
        return otlp.span(n, values) | {key: base64.b64encode(raw).decode() for key, raw in ids.items()}

    draft = json_format.ParseDict(otlp.traces(*map(span, range(1000))), ExportTraceServiceRequest())

    def post(d):
        for n in range(posts):
            body = draft.SerializeToString().replace(b"POST", b"%04d" % n).replace(b"NUMBER", b"%06d" % n)
            headers = {"Content-Type": "application/x-protobuf"}
            d.http.post("/v1/traces", content=body, headers=headers).raise_for_status()

    fields = {"tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"}}
    rule = {"name": "long", "source": "w", "mean": "tokens > 690", "at_most": 0.05}
    rules = {"sources": {"w": {"type": "otlp", "fields": fields}}, "constraints": [rule]}
    return partial(in_daemon, rules, post, 1000 * posts)


def decoding(folder):
    """The OTLP connector alone, on the spans of the benchmark `connectors`. Its modules have been renamed."""
    about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "v1", "gen_ai.usage.output_tokens": 25}
    request = otlp.traces(*(otlp.span(n + 1, about) for n in range(5000)))
    (body := folder / "spans").write_bytes(
        json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
    )

    def run(env):
        now = env["PYTHONPATH"] == os.fspath(ROOT)
        modules = ("otlp.export_requests", "otlp.event_selection") if now else ("otlp_wire", "otlp_records")
        words = [sys.executable, "-c", DECODE.format(*modules), body]
        return float(subprocess.check_output(words, env=os.environ | env, cwd=folder))

    return run


def compared(work, run, target, release, runs):
    turns = [[run(env={"PYTHONPATH": os.fspath(code)}) for code in (release, ROOT)] for _ in range(runs)]
    old, new = np.min(turns, axis=0)
    result = f"{new / old:.2f}x the time: {new:.2f} s against {old:.2f} s"
    return Figure(work, result, f"{target}x", new <= target * old)


def works(folder, scale):
    """Each piece of work, how to run it, and the most that it may take of the release's time."""
    events, slices = 1_000_000 // scale, 20_000 // scale
    yield f"Durable ingest of {events // 2:,} events", ingest(events // 2000), NO_SLOWER
    yield f"`replay` of workload W, {events:,} events", replay_of_w(folder, events), NO_SLOWER
    late = replay_of_late_labels(folder, events // 2)
    yield f"`replay` of {events // 2:,} events with late labels", late, NO_SLOWER
    for words, rule in SHORT_LIVED.items():
        short = replay_of_short_lived(folder, slices, rule)
        yield f"`replay` of a month with {slices:,} short-lived slices, {words}", short, TWICE_AS_FAST
    yield "The OTLP connector, 100,000 spans in protobuf", decoding(folder), TWICE_AS_FAST
    yield f"Durable OTLP ingest of {events // 20:,} spans", spans(events // 20_000), TWICE_AS_FAST
    yield "`plan` of ten constraints", partial(plan, folder), TWICE_AS_FAST


def unpack_release(into):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(into, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", into], check=True)
    return into


def measure(quick: bool) -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        release = unpack_release(Path(name, "release"))
        return [
            compared(*work, release, 3 if index < 2 and not quick else 1)
            for index, work in enumerate(works(Path(name), 10 if quick else 1))
        ]


if __name__ == "__main__":
    main(measure)
