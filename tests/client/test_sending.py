"""`log` and `label`, against a server that fails as told."""

import datetime
import enum
import json
import logging
import threading
import uuid
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

import guardband
from guardband import Counts
from tests.support.programs import eventually, free_port


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, {"revision": "1", "switches": {}})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers["Idempotency-Key"], body))
        fault = self.server.faults.pop(0) if self.server.faults else self.server.by_path.get(self.path)
        if fault is None:
            self.answer(200, {"accepted": len(body.splitlines()), "rejected": 0, "unreadable": {}})
        elif fault != "hang up":
            self.answer(fault, {"detail": "as the test says"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.faults, server.by_path = [], [], {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def received(server):
    return [json.loads(line) for *_, body in server.posts for line in body.splitlines()]


def test_a_batch_is_retried_unchanged_under_one_key_and_the_next_has_another(server):
    server.faults = ["hang up", 503, 429, 401, 200]  # that 200 has no receipt
    with guardband.Client(server.url, source="chat") as client:
        for number in range(2):
            client.log(id=number)
            assert client.flush(60)
    assert len(server.posts) == 7 and len(set(server.posts[:6])) == 1
    assert server.posts[6][1] != server.posts[0][1]
    assert client.counts == Counts(accepted=2)


def test_threads_lose_nothing_and_keep_their_order_in_batches_that_a_proxy_takes(server):
    def work(thread):
        for number in range(3000):
            client.log(thread=thread, number=number, padding="x" * 200)

    with guardband.Client(server.url, source="chat") as client:
        threads = [threading.Thread(target=work, args=(thread,)) for thread in range(4)]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
    events = received(server)
    for thread in range(4):
        assert [one["number"] for one in events if one["thread"] == thread] == list(range(3000))
    assert max(len(body) for *_, body in server.posts) <= 1_000_000
    assert len(server.posts) < 100


def test_a_body_that_can_never_be_taken_is_counted_and_holds_nothing_up(server, caplog):
    server.faults = [400]
    with guardband.Client(server.url, source="chat") as client:
        for number in range(2):
            client.log(id=number)
            assert client.flush(60)
    assert client.counts == Counts(accepted=1, rejected=1)
    assert "refused 1 events: as the test says" in caplog.text


def test_rejections_soon_after_a_warning_are_logged_together(server, caplog):
    server.faults = [400] * 3
    with guardband.Client(server.url, source="chat") as client:
        for number in range(3):
            client.log(id=number)
            assert client.flush(60)
    assert "refused 1 events" in caplog.text and "rejected 2 more events: as the test says" in caplog.text


def test_labels_that_are_refused_do_not_hold_up_events(server, caplog):
    server.by_path["/v1/sources/chat/labels"] = 404
    client = guardband.Client(server.url, source="chat")
    client.label(id=1)
    client.log(id=1)
    eventually(lambda: client.counts == Counts(accepted=1, queued=1) and "cannot send labels" in caplog.text)
    client.close(timeout=0)
    assert client.counts == Counts(accepted=1, dropped=1)


def test_without_a_daemon_the_queue_is_bounded_and_every_loss_is_counted_and_logged(caplog):
    client = guardband.Client(f"127.0.0.1:{free_port()}", source="chat", max_queue_mib=0.1)
    for number in range(5000):
        client.log(id=number, padding="x" * 100)
    queued, dropped = client.counts.queued, client.counts.dropped
    assert 400 < queued < 1000 and queued + dropped == 5000
    assert not client.flush(0.05)
    client.close(timeout=0)
    client.log(id="late")
    assert client.counts == Counts(dropped=5001)
    told = [record.args[0] for record in caplog.records if "dropped" in record.message]
    assert sum(told) >= 5000 and len(told) <= 4


def test_the_usual_values_are_encoded_as_they_were_at_the_call(server):
    nested = {"tokens": np.int64(3)}
    with guardband.Client(server.url, source="chat") as client:
        client.log(
            self=np.float32(0.5),
            flag=np.True_,
            at=datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC),
            day=np.datetime64("2026-01-02"),
            moment=np.datetime64("2026-01-02T03:04:05.000000006"),
            id=uuid.UUID(int=1),
            price=Decimal("1.50"),
            tier=enum.Enum("Tier", {"FREE": "free"}).FREE,
            usage=nested,
            loss=float("inf"),
        )
        nested.clear()
    assert received(server) == [
        {
            "self": 0.5,
            "flag": True,
            "at": "2026-01-01T00:00:00+00:00",
            "day": "2026-01-02",
            "moment": 1767323045000000006,
            "id": "00000000-0000-0000-0000-000000000001",
            "price": "1.50",
            "tier": "free",
            "usage": {"tokens": 3},
            "loss": float("inf"),
        }
    ]


def test_what_cannot_be_encoded_is_dropped_alone_and_raises_nothing(server, caplog):
    class Broken:
        def __str__(self):
            raise RuntimeError("private text")

    circle = []
    circle.append(circle)
    with guardband.Client(server.url, source="chat") as client:
        for value in (Broken(), circle, "x" * 1_000_000, 1):
            client.log(value=value)
    assert received(server) == [{"value": 1}]
    assert client.counts == Counts(accepted=1, dropped=3)
    assert "cannot be encoded" in caplog.text and "private" not in caplog.text


def test_a_client_without_a_source_says_that_it_loses_events(server, caplog):
    with guardband.Client(server.url) as client:
        client.log(id=1)
    assert "events are being lost: the client was made without a `source`" in caplog.text


def test_a_healthy_client_logs_nothing_and_leaves_no_thread(server, caplog):
    caplog.set_level(logging.INFO)
    before = set(threading.enumerate())
    with guardband.Client(server.url, source="chat") as client:
        client.log(id=1)
    guardband.Client(server.url)  # one that is never closed
    eventually(lambda: set(threading.enumerate()) <= before)
    assert caplog.text == ""


def test_no_secret_is_in_an_error():
    with pytest.raises(guardband.Unreachable) as caught:
        guardband.Client(f"http://me:hunter2@127.0.0.1:{free_port()}", token="hunter2").status()
    assert "no answer from" in str(caught.value) and "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "options", [{"url": "ftp://x"}, {"url": "x:y"}, {"token": "é"}, {"max_queue_mib": 0}]
)
def test_a_bad_setting_raises_when_the_client_is_made(options):
    with pytest.raises(guardband.Error):
        guardband.Client(**{"url": f"127.0.0.1:{free_port()}"} | options)
