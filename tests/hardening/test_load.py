"""The limits on requests, all pressed at once: memory stays within what docs/reference/limits.md says."""

import contextlib
import gzip
import json
import resource
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.api import connection_limit, origin_and_size_checks, server
from monitor.api.routes import post_events as events_api
from tests.hardening.caps import MIB, cap, needs_prlimit
from tests.support.daemon import daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.usage import memory_mib

pytestmark = needs_prlimit

EVENTS, ALLOW = "/v1/sources/chat/events", "/v1/switches/serving/allow"
RULES = rules({"id": None}, switches={"serving": {"mode": "approval"}})
GZIPPED = {"Content-Type": "application/json", "Content-Encoding": "gzip"}


@pytest.fixture
def connect():
    """Opens connections to a daemon, each of which has sent some bytes, and closes them after the test."""
    connection_limit.raise_open_file_limit()
    with contextlib.ExitStack() as stack:

        def connected(d, sent=b""):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", d.port), timeout=60))
            with contextlib.suppress(ConnectionError):
                connection.sendall(sent)
            return connection

        yield connected


def head(size, path=EVENTS, more=""):
    headers = f"Content-Type: application/json\r\nContent-Length: {size}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def admitted(connect, d, size, path=EVENTS):
    """A request that the daemon has reserved memory for, and whose body has not begun."""
    connection = connect(d, head(size, path, "Expect: 100-continue\r\n"))
    assert b"100 Continue" in connection.recv(1000)
    return connection


def closed(connection):
    connection.settimeout(0)
    try:
        return connection.recv(1) == b""
    except OSError as error:
        return isinstance(error, ConnectionError)


@contextlib.contextmanager
def stalled_store(d):
    with contextlib.closing(sqlite3.connect(d.folder / "guardband.db", timeout=60)) as store:
        store.execute("BEGIN IMMEDIATE")
        yield


def flood(d, bodies, path=EVENTS, headers=GZIPPED):
    """Post all at once to a stalled store, until most have been refused. `allow` is asked throughout."""
    replies, ended = [], threading.Semaphore(0)

    def post(body):
        try:
            replies.append(d.http.post(path, content=body, headers=headers))
        finally:
            ended.release()

    with ThreadPoolExecutor(len(bodies)) as pool, stalled_store(d):
        posts = [pool.submit(post, body) for body in bodies]
        for _ in range(len(bodies) // 2):
            assert ended.acquire(timeout=60) and d.http.get(ALLOW).status_code == 200
    for done in posts:
        done.result()
    assert {reply.status_code for reply in replies} <= {200, 429, 503}
    assert any("limits.in_flight_mib" in reply.text for reply in replies)
    eventually(lambda: post(bodies[-1]) or replies[-1].is_success)
    return [reply for reply in replies if reply.is_success]


@pytest.mark.parametrize("trickle", [False, True])
def test_a_body_that_stalls_or_trickles_gets_408_and_frees_its_memory(
    tmp_path, connect, monkeypatch, trickle
):
    monkeypatch.setattr(origin_and_size_checks, "BODY_TIMEOUT", 0.5)
    with daemon(tmp_path, RULES | {"limits": {"in_flight_mib": 16}}, in_process=True) as d:
        slow = admitted(connect, d, 16 * MIB)
        slow.settimeout(0.02)

        def reply():
            with contextlib.suppress(ConnectionError):
                slow.sendall(b" " * trickle)
            return slow.recv(1000)

        assert b" 408 " in eventually(reply, ignoring=(TimeoutError,))
        eventually(lambda: closed(slow))
        monkeypatch.setattr(origin_and_size_checks, "BODY_TIMEOUT", 60)
        patient = admitted(connect, d, 16 * MIB)
        patient.sendall(b" " * (16 * MIB - 10))
        patient.sendall(b'{"bad": 1}')
        assert b" 200 " in patient.recv(1000)
        assert d.judged()["constraints"][0]["n"] == 1


def test_posts_fill_64_mib_and_commands_16_and_neither_shuts_out_the_switches(tmp_path, connect):
    with daemon(tmp_path, RULES) as d:
        cap(d.process.pid)
        posts = [admitted(connect, d, 16 * MIB - 20_000) for _ in range(4)]
        refused = d.http.post(EVENTS, json=events(1))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        for _ in range(16):
            admitted(connect, d, MIB, "/v1/silences")
        assert d.http.post("/v1/silences", content=b" " * MIB).status_code == 429
        assert d.http.post("/ofrep/v1/evaluate/flags/serving", json={}).json()["value"] is True
        assert d.http.post("/v1/switches/serving/engage", json={"name": "me", "reason": "a test"}).is_success
        eventually(lambda: d.http.get(ALLOW).status_code == 403)
        posts[0].close()
        eventually(lambda: d.post("chat", events(1)))


def test_a_caller_without_a_token_takes_no_memory_from_posts(tmp_path, connect):
    with daemon(tmp_path, RULES | {"tokens": [{"token": "t", "scopes": ["admin"]}]}, token="t") as d:
        for path, code in {"events": b" 401 ", "audits/sheet": b" 401 ", "audits": b" 413 "}.items():
            request = head(16 * MIB, f"/v1/sources/chat/{path}", "Expect: 100-continue\r\n")
            assert code in connect(d, request).recv(1000)


def test_a_small_post_does_not_wait_while_large_ones_are_parsed(tmp_path, monkeypatch):
    began, may_end, read_body = threading.Event(), threading.Event(), events_api.read_body

    def held_if_large(body, *more, **options):
        if len(body) > MIB:
            began.set()
            assert may_end.wait(60)
        return read_body(body, *more, **options)

    monkeypatch.setattr(events_api, "read_body", held_if_large)
    with daemon(tmp_path, RULES, in_process=True) as d, ThreadPoolExecutor() as senders:
        large = [senders.submit(d.post, "chat", [{"bad": 0, "text": "x" * MIB}]) for _ in range(3)]
        assert began.wait(60)
        try:
            for _ in range(5):
                assert d.post("chat", events(2000), timeout=20)["accepted"] == 2000
        finally:
            may_end.set()
        assert [post.result()["accepted"] for post in large] == [1] * 3


def test_small_bodies_that_grow_when_they_are_typed_count_at_their_new_size(tmp_path):
    fields = {"bad": "bool"} | {f"n{n}": "number" for n in range(100)}
    with daemon(tmp_path, RULES | rules({"id": None, "fields": fields})) as d:
        cap(d.process.pid)
        taken = flood(
            d, [b"[" + b'{"bad":0},' * 20_000 + b"{}]"] * 40, headers={"Content-Type": "application/json"}
        )
        assert d.judged()["constraints"][0]["n"] == 20_000 * len(taken) > 0


def test_the_worst_load_that_the_limits_allow_fits_in_1_5_gib_and_allow_answers(tmp_path, connect):
    texts = json.dumps([{"bad": 0, "region": "x" * 400}] * 39_000).encode()
    objects = b'{"bad": 0, "x": [' + b'{"a":1},' * 374_990 + b"1]}"
    # The last member is all that a gzip body tells of its size.
    bodies = [gzip.compress(body) + gzip.compress(b"") for body in (objects, texts)]
    with daemon(tmp_path, RULES) as d:
        resource.prlimit(d.process.pid, resource.RLIMIT_CPU, (60, 60))
        resource.prlimit(d.process.pid, resource.RLIMIT_DATA, (3072 * MIB,) * 2)
        for sent in [b"Cookie: " + b"a" * 250_000] * 1500 + [b"a:\r\n" * 60_000] * 50:
            connect(d, b"GET /healthz HTTP/1.1\r\n" + sent)
        for _ in range(5000):
            connect(d)
        taken = flood(d, bodies[:1] * 2 + bodies[1:] * 38)
        assert d.judged()["constraints"][0]["n"] == sum(reply.json()["accepted"] for reply in taken) > 0
        assert memory_mib(d.process.pid, "VmHWM") < 1536
        assert "longest silent connections" in d.log and "Traceback" not in d.log


def test_past_the_limit_on_connections_the_longest_silent_goes_and_no_post_that_waits(
    tmp_path, connect, monkeypatch
):
    monkeypatch.setattr(server, "raise_open_file_limit", lambda: 20)
    with daemon(tmp_path, RULES, in_process=True) as d:
        with d.inside.database.write():
            waiting = connect(d, head(10) + b'{"bad": 1}')
            idle = [connect(d) for _ in range(18)]
            assert d.http.get(ALLOW).status_code == 200 and not any(map(closed, idle))
            idle += [connect(d) for _ in range(5)]
            eventually(lambda: [*map(closed, idle)] == [True] * 5 + [False] * 18)
            assert d.http.get(ALLOW).status_code == 200
        assert b" 200 " in waiting.recv(1000)


def test_idle_connections_cannot_use_up_the_files_that_the_daemon_may_open(tmp_path, connect):
    with daemon(tmp_path, RULES, wait=False) as d:
        resource.prlimit(d.process.pid, resource.RLIMIT_NOFILE, (256, 1024))
        d.ready().http.get(ALLOW, headers={"Connection": "close"})
        idle = [connect(d, b"GET /healthz HTTP/1.1\r\n\r\n") for _ in range(700)]
        assert all(b" 200 " in connection.recv(1000) for connection in idle)
        for _ in range(700):
            assert b" 200 " in connect(d, f"GET {ALLOW} HTTP/1.1\r\n\r\n".encode()).recv(1000)
        d.post("chat", events(1))
        assert d.judged()["constraints"][0]["n"] == 1


def test_an_otlp_export_counts_at_its_unpacked_size(tmp_path, connect):
    file = rules(limits={"in_flight_mib": 16})
    file["sources"]["spans"] = {"type": "otlp", "fields": {"n": "number"}}
    body = gzip.compress(b"{}" + b" " * 10 * MIB)
    with daemon(tmp_path, file, in_process=True) as d:
        other = admitted(connect, d, 10 * MIB)
        assert d.http.post("/v1/traces", content=body, headers=GZIPPED).status_code == 429
        other.close()
        eventually(lambda: d.http.post("/v1/traces", content=body, headers=GZIPPED).is_success)
