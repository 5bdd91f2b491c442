"""What every pulled source promises the daemon. A new one is enrolled by a world of its own below."""

import contextlib
import json
import socket
import sqlite3
import time
from collections.abc import Callable
from typing import NamedTuple

import pytest

from connectors import SOURCES
from connectors.source import Pulled, SourceError
from rules.core.frame import ID, REF
from tests.support.series import Database
from tests.support.servers.kafka import Cluster
from tests.support.servers.pages import page
from tests.support.sources import Pull, source

pytestmark = pytest.mark.slow

SECRET = "hunter2"


class World(NamedTuple):
    keys: dict
    write: Callable
    """Adds an event whose `x` is this number, and whose column `ref` is that number too."""
    at: Callable
    """The keys that point the source at another `host:port`."""
    ref: str = "ref"


def web(address):
    return {"url": f"http://user:{SECRET}@{address}/?key={SECRET}"}


def file_world(request, folder):
    def write(x):
        with open(folder / "events.jsonl", "a") as events:
            print(json.dumps({"ref": x, "x": x, "private": "p"}), file=events)

    (folder / "events.jsonl").touch()
    yield World({"path": "events.jsonl"}, write, None)


def sql_world(request, folder):
    with contextlib.closing(sqlite3.connect(folder / "events.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE events (ref, x, private)")
        yield World(
            {"url": "sqlite:///events.db", "query": "SELECT * FROM events", "cursor": "ref"},
            lambda x: database.execute("INSERT INTO events VALUES (?, ?, 'p')", (x, x)),
            lambda address: {"url": f"postgresql://user:{SECRET}@{address}/events"},
        )


def kafka_world(request, folder):
    cluster = Cluster()
    cluster.send("events", [])
    yield World(
        {"brokers": cluster.address, "topic": "events", "options": {"sasl.password": SECRET}},
        lambda x: cluster.send("events", [{"ref": x, "x": x, "private": "p"}]),
        lambda address: {"brokers": address},
    )


def mlflow_world(request, folder):
    server = request.getfixturevalue("mlflow_server")
    run = server.start_run()
    yield World({"url": server.url, "run_id": run}, lambda x: server.log(run, x, x=x, private=1), web, "step")


def scrape_world(request, folder):
    def write(x):
        server.body += f'x{{ref="{x}",private="p"}} {x}\n'

    with page() as server:
        yield World({"url": server.url, "counters": {"x": "x"}}, write, web)


def prometheus_world(request, folder):
    def write(x):
        database.add("up", time.time() - 0.01, 1)
        database.add("up", now := time.time() - 0.002, 1)
        database.add("x", now, x, ref=str(x), private="p")

    with page(database := Database()) as server:
        yield World({"url": server.url, "counters": {"x": "x"}}, write, web)


PULLED = [name for name in SOURCES if issubclass(SOURCES[name], Pulled)]


@pytest.fixture(params=PULLED)
def world(request, tmp_path):
    with contextlib.contextmanager(globals()[f"{request.param}_world"])(request, tmp_path) as made:
        yield made._replace(keys=made.keys | {"type": request.param})


@pytest.fixture
def pull(world, tmp_path):
    """A source that has been read once, while it was empty."""
    with Pull(source(**world.keys, fields={"x": "number"}), tmp_path) as started:
        assert not started.read()
        time.sleep(0.01)  # samples are told apart by the millisecond
        yield started


def sum_of_x(rows):
    """Events are powers of ten, so that each digit of their sum says how often one was read."""
    return sum(row["x"] for row in rows)


def test_each_event_is_read_once_across_reads_and_restarts(world, pull):
    world.write(1), world.write(10)
    assert sum_of_x(pull.read()) == 11
    assert sum_of_x(pull.read()) == 0
    world.write(100)
    pull.restart()
    assert sum_of_x(pull.read()) == 100
    pull.restart()
    assert sum_of_x(pull.read()) == 0


def test_a_batch_that_could_not_be_stored_is_read_again(world, pull):
    world.write(1)
    with contextlib.closing(pull.reader.read(pull.cursor, time.time())) as batches:
        assert any(len(batch.frame) for batch in batches)
    world.write(10)
    assert sum_of_x(pull.read()) == 11


def test_even_an_empty_read_gives_a_batch_of_the_declared_columns_and_no_others(world, pull):
    world.write(1)
    pull.read()
    (schema,) = {batch.frame.schema for batch in pull.batches}
    assert len(pull.batches) > 1 and [name for name in schema.names if name[0] != "@"] == ["x"]
    assert "private" not in json.dumps([pull.cursor, pull.details], allow_nan=False)


def test_it_can_feed_truth(world, tmp_path):
    truth = {"fields": {"x": "number"}, "sampling": "random", "from": world.keys | {"id": world.ref}}
    events = source(type="http", id="request", truth=truth)
    assert not list(events.labels().problems())
    with Pull(events.labels(), tmp_path) as labels:
        labels.read()
        world.write(7)
        (label,) = labels.read()
    assert (label[REF], label["x"]) == ("7", 7) and ID in label


def test_a_probe_says_what_it_found_and_consumes_nothing(world, pull):
    world.write(1)
    assert pull.reader.probe()
    assert sum_of_x(pull.read()) == 1


@pytest.mark.parametrize("listening", [False, True], ids=["refuses", "hangs"])
def test_a_source_that_does_not_answer_fails_in_time_and_tells_no_secret(world, tmp_path, listening):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        keys = world.at(f"127.0.0.1:{dead.getsockname()[1]}") if world.at else {"path": "missing/x.csv"}
        settings = source(**world.keys | keys, fields={"x": "number"}, timeout="300ms")
        with Pull(settings, tmp_path) as pull, pytest.raises(SourceError) as failure:
            pull.read() if world.at else pull.reader.probe()
    assert SECRET not in str(failure.value) + repr(settings)
