"""A wrong clock, a failing store and a bad file: guardband recovers, or says that it cannot."""

import contextlib
import json
import resource
import sqlite3
import threading
import time

import numpy as np
import pytest
import yaml

from monitor.daemon.periodic_jobs import Worker, new_schedule
from monitor.engine.join.log import segment_list
from monitor.engine.join.log.segment import read_segment
from monitor.engine.saved_state.clock_rewind import Rewind
from monitor.store import database
from monitor.store.sources import checkpoints
from rules.core.quantities import DAY, HOUR
from rules.state.blobs import holds_arrays, unpack_unchecked
from tests.support import every_kind
from tests.support.acting import NOW
from tests.support.clock import set_clock
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.pages import page
from tests.support.servers.receivers import pagerduty, webhook

pytestmark = pytest.mark.slow

CHAT = {"type": "http", "fields": {"bad": "bool"}}


def rules(receiver, source=CHAT, **more):
    harm = {"name": "harm", "source": "chat", "mean": "bad", "at_most": "10%", "hard": True, "notify": "team"}
    file = {"sources": {"chat": source}, "constraints": [harm], "receivers": {"team": receiver}}
    return file | {"lease": "1s"} | more


def told(hook, cause):
    return [body["type"] for body in hook.bodies if body.get("cause") == cause]


@pytest.fixture
def ahead(monkeypatch):
    """Sets how far the clock is ahead."""
    clock = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: clock() + seconds)


def judged_since(d, moment):
    def done():
        with d.inside.database.read() as connection:
            ticked = [row.ticked for row in connection.execute(checkpoints.sources.select())]
        return ticked and all(one and moment <= one <= time.time() + 1 for one in ticked)

    eventually(done)
    return d.judged()


@pytest.mark.parametrize(("skew", "restart"), [(DAY, True), (DAY, False), (400 * DAY, True)])
def test_judging_resumes_with_its_evidence_once_the_clock_is_right(store, start, ahead, skew, restart):
    with webhook() as hook:
        ahead(skew)
        d = start(rules(hook.receiver, store=store))
        d.post("chat", [{"bad": False}] * 500)
        d.judged()
        if restart:
            d.stop()
        ahead(0)
        if restart:
            d.start()
        d.post("chat", [{"bad": True}] * 300)
        eventually(lambda: d.series("harm")["verdict"] == "violated")
        assert d.series("harm")["n"] == 800
        eventually(lambda: "incident.opened" in [body["type"] for body in hook.bodies])
        assert d.inside.incidents()[0].opened_at <= time.time()


def numbers_in(value):
    if isinstance(value, dict):
        return [(key, one) for key, item in value.items() for _, one in numbers_in(item)]
    if isinstance(value, list):
        return [one for item in value for one in numbers_in(item)]
    return [("", value)] if isinstance(value, float) else []


def future_times(name, blob, since):
    """The names in a part under which a number could be a time in the wrong clock's day."""
    if holds_arrays(blob):
        arrays = unpack_unchecked(blob)
        columns = {c: one[c] for one in arrays.values() for c in one.dtype.names or ()} | arrays
    elif name.startswith("join/") and blob.startswith(b"\xff"):
        frame = read_segment(blob)
        columns = {column: frame[column].to_numpy() for column in frame.column_names}
    elif blob.startswith((b'{"', b"[[")):
        columns = {f"{key} {one}": np.array(one) for key, one in numbers_in(json.loads(blob))}
    else:
        return []
    floats = {key: one for key, one in columns.items() if one.dtype == float}
    return [
        f"{name}: {key}"
        for key, one in floats.items()
        if ((one > since + HOUR * 3) & (one < since + DAY + HOUR)).any()
    ]


def test_every_kind_and_every_join_goes_on_and_keeps_no_time_of_the_wrong_clock(start, monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 50)  # The events are sealed, and their labels are not.
    file = yaml.safe_load(every_kind.RULES) | {"evaluate_every": "500ms"}
    for source in file["sources"].values():
        source.pop("time", None)
    score = {"score": {"type": "number", "range": [0, 1]}, "user": "text"}
    for sampling, keys in {
        "random": {},
        "outcome": {"otherwise": {"bad": False}},
        "audit": {"per_day": 1_000_000, "guided_by": "score"},
    }.items():
        truth = {"fields": {"bad": "bool"}, "sampling": sampling, "within": "3d"} | keys
        file["sources"][sampling] = {"type": "http", "id": "id", "fields": score, "truth": truth}
        rule = {"name": sampling, "source": sampling, "mean": "bad", "at_most": "50%"}
        file["constraints"].append(rule | ({"unit": "user"} if sampling == "random" else {}))
    frames = every_kind.events(0, ("eu", "us"), 1_000)
    rows = {name: frame.drop(columns="ts").to_dict("records") for name, frame in frames.items()}
    joins = ("random", "outcome", "audit")

    def post(ids):
        for name in rows:
            d.post(name, rows[name])
        for name in joins:
            d.post(name, [{"id": n, "score": 0.5, "user": f"u{n}"} for n in ids])
        d.judged()

    def label(ids):
        for name in joins:
            d.post(name, [{"id": n, "bad": False} for n in ids], "labels")
        return d.judged()

    with webhook() as hook:
        set_clock(monkeypatch, NOW + DAY)
        d = start(file | {"receivers": {"team": hook.receiver}})
        post(range(100))
        before = label(range(40))
        set_clock(monkeypatch, int(time.time()) - DAY)
        after = judged_since(d, time.time())
        figures = [
            [(row["name"], row["n"], row["verdict"]) for row in one["constraints"]] for one in (before, after)
        ]
        assert figures[0] == figures[1]
        with d.inside.database.read() as connection:
            parts = [
                (part, checkpoints.fetch(connection, name, part))
                for name in file["sources"]
                for part in checkpoints.load(connection, name, join=True)
            ]
        periods = [float(name.rpartition("/")[2]) for name, _ in parts if "/recent/" in name]
        # An unanswered audit counts in the period in which it falls due.
        assert periods and not [start for start in periods if 0 < start - time.time() < 2 * DAY]
        left = [found for name, blob in parts for found in future_times(name, blob, time.time())]
        assert [
            one
            for one in left
            if not one.partition(":")[0].endswith("/expiry/all") and "/examples/" not in one
        ] == []

        post(range(50, 150))
        status = label(range(40, 150))
        for name in joins:
            assert (status["sources"][name]["accepted"], status["sources"][name]["duplicates"]) == (150, 50)
        assert d.series("random")["n"] == 150
        assert status["sources"]["audit"]["labels"]["drawn"] > before["sources"]["audit"]["labels"]["drawn"]
        for name in ("harm", "latency", "honest", "energy", "no-leak"):
            old, new = (
                sum(row["n"] for row in one["constraints"] if row["name"] == name) for one in (before, status)
            )
            assert new == 2 * old > 0
        d.post("training", [{"lam": 1, "cost": 25, "loss": 7}])
        eventually(lambda: d.series("loss")["verdict"] == "violated")


def test_a_scraped_counter_and_a_waiting_notice_go_on_once_the_clock_is_right(start, ahead):
    with page("x 0\n") as exposed, webhook() as hook:
        hook.always = 500
        ahead(DAY)
        source = {"type": "scrape", "url": exposed.url, "counters": {"x": "x"}, "every": "200ms"}
        spent = {"name": "spent", "source": "chat", "total": "x", "at_most": 5, "notify": "team"}
        d = start(rules(hook.receiver, source, constraints=[spent]))
        eventually(lambda: d.series("spent")["n"])
        exposed.body = "x 10\n"
        eventually(lambda: hook.requests)
        d.stop()
        ahead(0)
        hook.always, exposed.body, tried = None, "x 30\n", len(hook.requests)
        d.start()
        eventually(lambda: d.series("spent")["estimate"] == 30)
        eventually(lambda: len(hook.requests) > tried)


def test_rewinding_keeps_the_past_the_order_and_the_distance_of_deadlines():
    rewind = Rewind(was=2e9 + DAY, now=2e9)
    times = np.sort(2e9 + np.random.default_rng(0).uniform(-DAY, 2 * DAY, 1000).round())
    moved = rewind.times(np.unique(times))
    assert (np.diff(moved) > 0).all()
    assert [rewind.time(t) for t in (2e9 - 5, rewind.was, rewind.was + 60, np.inf)] == [
        2e9 - 5,
        2e9,
        2e9 + 60,
        np.inf,
    ]


def test_a_worker_goes_on_when_its_timer_is_set_for_a_time_that_is_far_away():
    turns = threading.Semaphore(0)
    worker = Worker("test", turns.release, new_schedule(), 0.01)  # a schedule that never fires
    worker.start()
    try:
        assert all(turns.acquire(timeout=30) for _ in range(2))
    finally:
        worker.stop()


def test_the_gate_answers_503_while_sqlite_is_locked(start, tmp_path, monkeypatch):
    with webhook() as hook:
        d = start(rules(hook.receiver, lease="15s"))
        d.post("chat", [{"bad": False}] * 1000)
        d.stop()
        monkeypatch.setattr(database, "STORE_TIMEOUT", 0.2)  # only now, or a slow disk could fail that post
        d.start()
        eventually(lambda: d.http.post("/v1/gate").status_code == 200)
        with contextlib.closing(sqlite3.connect(tmp_path / "guardband.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            assert d.http.post("/v1/sources/chat/events", json=[{"bad": True}]).status_code == 503
            assert d.http.get("/v1/gate").status_code == d.http.post("/v1/gate").status_code == 503
            assert d.series("harm")["verdict"] == "no_data"
        eventually(lambda: d.http.post("/v1/gate").status_code == 200)
        assert told(hook, "store") == []  # it was brief


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_receivers_hear_once_of_a_full_disk_and_of_its_end(tmp_path):
    with webhook() as hook, pagerduty() as pager:
        file = rules(hook.receiver)
        file["receivers"]["pager"] = pager.receiver
        file["constraints"][0]["notify"] = ["team", "pager"]
        pager.always = 500
        with daemon(tmp_path, file) as d:
            d.post("chat", [{"bad": False}] * 1000)
            # A limit on the daemon's file sizes fails its writes as a full disk does.
            limits = resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE, (2**16, limits[1]))
            eventually(lambda: told(hook, "store") and pager.requests)
            assert d.http.get("/v1/gate").status_code == 503
            pager.always = None
            eventually(lambda: pager.open)
            resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE, limits)
            eventually(lambda: len(told(hook, "store")) > 1 and not pager.open)
        assert told(hook, "store") == ["trouble.opened", "trouble.closed"]


def test_receivers_hear_that_postgresql_is_down(start, postgresql):
    with webhook() as hook:
        start(rules(hook.receiver, store=postgresql.database())).judged()
        postgresql.stop()
        try:
            eventually(lambda: told(hook, "store") == ["trouble.opened"])
        finally:
            postgresql.start()
        eventually(lambda: told(hook, "store") == ["trouble.opened", "trouble.closed"])


@pytest.mark.parametrize("restart", [False, True])
def test_receivers_hear_once_of_a_bad_file_and_of_its_correction(start, restart):
    with webhook() as hook:
        good = rules(hook.receiver)
        d = start(good)
        for mistake in ("nonsense", "rubbish"):
            d.write(good | {mistake: 1})
            eventually(lambda mistake=mistake: mistake in (d.status()["daemon"]["file_error"] or ""))
        eventually(lambda: told(hook, "file"))
        if restart:
            d.stop()
        d.write(good)
        if restart:
            d.start()
        eventually(lambda: len(told(hook, "file")) > 1)
        assert told(hook, "file") == ["trouble.opened", "trouble.closed"]
        assert "nonsense" in hook.bodies[0]["summary"]


def test_a_fleet_tells_of_a_bad_file_once_until_every_replica_has_a_good_one(start, postgresql):
    with webhook() as hook:
        good = rules(hook.receiver, store=postgresql.database(), lease="10s")
        first, second = start(good, "a"), start(good, "b")
        for d in (first, second):
            d.write(good | {"nonsense": 1})
        eventually(
            lambda: told(hook, "file") and all(d.status()["daemon"]["file_error"] for d in (first, second))
        )
        first.reload(good)
        second.reload(good)
        eventually(lambda: len(told(hook, "file")) > 1)
        assert told(hook, "file") == ["trouble.opened", "trouble.closed"]
