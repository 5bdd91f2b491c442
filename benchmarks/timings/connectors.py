"""Times every connector on small and large input.

Each figure is the best of three whole reads, from the source to typed frames with their cursors. It is the
CPU time of the reading thread, since the servers run in this process or beside it; `file` and `kafka` are
timed by the clock, since their libraries work on threads of their own. The baselines take turns with the
connector: for `sql`, the driver's `execute` and `fetchall` of the same rows, and for `scrape`,
prometheus-client's parser on the same page. Kafka is librdkafka's mock cluster. Prometheus and MLflow are
replies prepared beforehand, so only guardband's side is timed, less the HTTP exchange, which has a thread
of its own.
"""

import contextlib
import itertools
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orjson
import psycopg
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.support.figures import Figure, main
from connectors.otlp import export_requests
from connectors.otlp.event_selection import events
from monitor.store.database import Database
from monitor.store.migrate import migrate
from monitor.store.otlp_deduplication_keys import StoredMarks
from tests.support.servers.kafka import Cluster
from tests.support.servers.pages import page
from tests.support.servers.postgres import postgres
from tests.support.sources import source
from tests.support.telemetry import otlp

START = 1_767_225_600
EVENTS = {"id": "id", "time": "ts", "fields": {"model": "text", "score": "number", "bad": "bool"}}


def event(n: int) -> dict[str, Any]:
    return {"id": f"r{n}", "ts": START + n, "model": f"v{n % 3}", "score": n % 97 / 97, "bad": n % 50 == 0}


def best(*works: Callable[[], object], clock: Callable[[], float] = time.thread_time) -> list[float]:
    seconds = [float("inf")] * len(works)
    for _, (at, work) in itertools.product(range(3), enumerate(works)):
        began = clock()
        work()
        seconds[at] = min(seconds[at], clock() - began)
    return seconds


@contextlib.contextmanager
def reading(rows: int, primed: bool = False, **keys: Any) -> Iterator[Callable[[], None]]:
    """One whole read, which must give `rows` rows. If `primed`, it follows a first read."""
    with contextlib.closing(source(**keys).reader(Path())) as reader:
        cursor = list(reader.read(None, START))[-1].cursor if primed else None

        def read() -> None:
            found = sum(
                len(batch.frame) for batch in reader.read(cursor, START + 15 if primed else 2 * START)
            )
            assert found == rows, found

        yield read


def rate(work: str, count: int, seconds: float, floor: int = 0) -> Figure:
    result = f"{seconds * 1000:,.1f} ms, {count / seconds:,.0f} a second"
    return (
        Figure(work, result, f"{floor:,} a second", count / seconds >= floor)
        if floor
        else Figure(work, result)
    )


def ratio(work: str, ours: float, theirs: float, baseline: str, most: float = 0) -> Figure:
    result = f"{ours * 1000:,.1f} ms, {ours / theirs:.2f} times {baseline}"
    return (
        Figure(work, result, f"Within {most:g} times", ours / theirs <= most)
        if most
        else Figure(work, result)
    )


def file(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    path = folder / "events.jsonl"
    path.write_bytes(b"".join(orjson.dumps(event(n)) + b"\n" for n in range(count)))
    with reading(count, type="file", path=str(path), **EVENTS) as read:
        yield rate(f"`file`, {count:,} events", count, *best(read, clock=time.perf_counter), 50_000 * large)


def kafka(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    cluster = Cluster()
    cluster.send("events", [orjson.dumps(event(n)) for n in range(count)])
    with reading(count, type="kafka", brokers=cluster.address, topic="events", **EVENTS) as read:
        (seconds,) = best(read, clock=time.perf_counter)
    yield rate(f"`kafka`, {count:,} messages, from connecting to committing", count, seconds, 50_000 * large)


def sql(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    rows, query = [tuple(event(n).values()) for n in range(count)], "SELECT * FROM events"
    create = "CREATE TABLE events (id text, ts bigint PRIMARY KEY, model text, score float, bad boolean)"
    with (
        postgres() as server,
        psycopg.connect(server.url(), autocommit=True) as pg,
        contextlib.closing(sqlite3.connect(folder / "events.db")) as lite,
    ):
        pg.execute(create)
        with pg.cursor().copy("COPY events FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
        pg.execute("ALTER TABLE events ALTER ts TYPE timestamptz USING to_timestamp(ts)")
        lite.execute(create)
        lite.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)
        lite.commit()
        drivers: dict[str, tuple[str, Any]] = {
            "PostgreSQL": (server.url(), pg),
            "SQLite": (f"sqlite:///{folder}/events.db", lite),
        }
        for name, (url, driver) in drivers.items():
            with reading(count, type="sql", url=url, query=query, cursor="ts", **EVENTS) as read:
                ours, theirs = best(read, lambda driver=driver: driver.execute(query).fetchall())
            yield ratio(f"`sql` on {name}, {count:,} rows", ours, theirs, "the driver's fetch", 2 * large)


def scrape(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    text = "# TYPE n_total counter\n" + "".join(
        f'n_total{{model="v{n % 3}",tenant="t{n}",code="200"}} {n}\n' for n in range(count)
    )
    keys = {"counters": {"n": 'n_total{code=~"2.."}'}, "fields": {"model": "text", "tenant": "text"}}
    with page(text) as server, reading(count, True, type="scrape", url=server.url, **keys) as read:
        ours, theirs = best(read, lambda: list(text_string_to_metric_families(text)))
    yield ratio(f"`scrape`, {count:,} series", ours, theirs, "prometheus-client's parser", 1.5 * large)


def prometheus(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    def reply(end: int) -> bytes:
        values = [[at, str(at - START + 1000)] for at in range(end - 120, end + 1, 15)]
        series = [{"metric": {"model": f"v{n % 3}", "pod": f"p{n}"}, "values": values} for n in range(count)]
        return orjson.dumps({"status": "success", "data": {"result": series}})

    replies = {f"{end:.3f}": reply(end) for end in (START, START + 15)}
    keys = {"counters": {"n": "n_total"}, "fields": {"model": "text"}}
    with (
        page(lambda form: replies[form["time"]]) as server,
        reading(3, True, type="prometheus", url=server.url, **keys) as read,
    ):
        yield rate(f"`prometheus`, one read of {count:,} series", count, *best(read))


def mlflow(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    points = [{"value": n / 7, "timestamp": (START + n) * 1000, "step": n} for n in range(count)]
    reply = orjson.dumps({"metrics": points})
    keys = {"run_id": "r", "fields": {"lam": "number", "cost": "number"}}
    run = orjson.dumps({"run": {"info": {"run_id": "r", "status": "FINISHED"}}})
    with (
        page(lambda form: reply if "metric_key" in form else run) as server,
        reading(count, type="mlflow", url=server.url, **keys) as read,
    ):
        yield rate(f"`mlflow`, {count:,} steps of two metrics", count, *best(read))


def spans(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    about = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "v1", "gen_ai.usage.output_tokens": 25}
    request = otlp.traces(*(otlp.span(n + 1, about) for n in range(count)))
    settings = source(
        type="otlp", fields={"tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"}}
    )
    binary = json_format.ParseDict(request, ExportTraceServiceRequest()).SerializeToString()
    for name, body in (("protobuf", binary), ("JSON", orjson.dumps(request))):

        def take(body: bytes = body) -> None:
            records = export_requests.decode(body, "traces", body is not binary)
            assert len(events(records, settings, time.time(), lambda *_: set()).frame) == count

        yield rate(f"`otlp` in {name}, {count:,} spans", count, *best(take))


def parent_spans(count: int, large: bool, folder: Path) -> Iterator[Figure]:
    """Each call has its own trace, and its parent comes later. Links go through SQLite, as in the daemon."""
    fields = {"tokens": {"type": "number", "from": "gen_ai.usage.output_tokens"}}
    user = {"user": {"type": "text", "from": "parent.user.id"}}
    calls = [otlp.span(n + 1, {"gen_ai.usage.output_tokens": 25}, count + n + 1) for n in range(count)]
    parents = [otlp.span(count + n + 1, {"user.id": f"u{n}"}) for n in range(count)]
    for number, (call, parent) in enumerate(zip(calls, parents, strict=True)):
        call["traceId"] = parent["traceId"] = f"{number + 1:032X}"
    requests = (
        json_format.ParseDict(otlp.traces(*some), ExportTraceServiceRequest()) for some in (calls, parents)
    )
    bodies, runs = [request.SerializeToString() for request in requests], itertools.count()

    def take(fields: dict[str, Any], rows: int) -> None:
        settings, run = source(type="otlp", fields=fields), next(runs)
        revise, links = StoredMarks(database, f"span {run}").revise, StoredMarks(database, f"parent {run}")
        decoded = (export_requests.decode(body, "traces", False) for body in bodies)
        assert (
            sum(len(events(one, settings, time.time(), revise, parents=links).frame) for one in decoded)
            == rows
        )

    with Database("sqlite:///links.db", folder) as database:
        migrate(database)
        seconds, without = best(lambda: take(fields | user, 2 * count), lambda: take(fields, count))
    name = f"`otlp` with a later parent's field, {count:,} calls; {seconds / without:.1f}× the time without"
    yield rate(name, count, seconds)


SIZES = {
    file: 200_000,
    kafka: 150_000,
    sql: 200_000,
    scrape: 10_000,
    prometheus: 10_000,
    mlflow: 50_000,
    spans: 5000,
    parent_spans: 5000,
}


def measure(quick: bool) -> list[Figure]:
    figures: list[Figure] = []
    for work, size in SIZES.items():
        for count in (size // 100,) if quick else (size // 100, size):
            with tempfile.TemporaryDirectory() as folder:
                figures += work(count, count == size, Path(folder))
    return figures


if __name__ == "__main__":
    main(measure)
