import gzip
import json
import resource
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.daemon.ingest import inbox_rows
from monitor.daemon.sources.source_worker import SourceWorker
from tests.support.daemon import daemon
from tests.support.harm import events, rules
from tests.support.programs import eventually

EVENTS = "/v1/sources/chat/events"
JSON = {"Content-Type": "application/json"}


@pytest.mark.slow
def test_every_form_of_body_is_counted_and_a_bad_row_spoils_no_other(start):
    d = start(rules())
    lines = "\n".join(map(json.dumps, events(2)))
    for body, headers in [
        (json.dumps(events(1)[0]), JSON),
        (json.dumps(events(300)), JSON),
        (lines, JSON),
        (gzip.compress(json.dumps(events(4)).encode()), JSON | {"Content-Encoding": "gzip"}),
        ("id,bad\na,0\nb,no\n", {"Content-Type": "text/csv"}),
        (iter([b'[{"id": "c", ', b'"bad": 0}]']), JSON),
        ("[]", JSON),
    ]:
        assert d.http.post(EVENTS, content=body, headers=headers).status_code == 200
    reply = d.post("chat", [{"bad": 1}, {"id": "d", "bad": "maybe"}, 7, {"id": "a", "bad": 1}])
    assert (reply["accepted"], reply["rejected"], reply["unreadable"]) == (2, 2, {"bad": 1})
    status = d.judged()
    source = status["sources"]["chat"]
    assert (source["accepted"], source["duplicates"], source["rejected"]) == (311, 1, 2)
    assert source["unreadable"] == {"bad": 1}
    assert "row 1: `id` is missing" in source["reasons"]
    assert (status["constraints"][0]["n"], status["constraints"][0]["estimate"]) == (310, 0)


def test_what_cannot_be_taken_is_refused_with_its_cause(start):
    d = start(rules(source={"time": "ts"}))
    for path, body, headers, code, cause in [
        ("/v1/sources/chta/events", "{}", JSON, 404, "did you mean 'chat'"),
        ("/v1/sources/chat/labels", "{}", JSON, 404, "`truth`"),
        (EVENTS, "{", JSON, 400, "not valid JSON"),
        (EVENTS, "[" * 3000, JSON, 400, "nested"),
        (EVENTS, "{}", {"Content-Type": "text/plain"}, 415, "application/json"),
    ]:
        reply = d.http.post(path, content=body, headers=headers)
        assert (reply.status_code, cause in reply.text) == (code, True), reply.text
    reply = d.post("chat", events(1, ts=time.time() + 365 * 86_400))
    assert (reply["rejected"], "in the future" in reply["reasons"][0]) == (1, True)
    assert d.judged()["sources"]["chat"]["accepted"] == 0


@pytest.mark.slow
def test_posts_that_share_a_commit_each_get_their_own_reply(start):
    d = start(rules())
    posts = [events(n % 3 + 1) + [{"bad": 1}] * (n % 7 == 0) for n in range(140)]
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda rows: d.post("chat", rows), posts))
    assert [(r["accepted"], r["rejected"]) for r in replies] == [(n % 3 + 1, n % 7 == 0) for n in range(140)]
    assert d.judged()["constraints"][0]["n"] == sum(reply["accepted"] for reply in replies)


def test_events_with_no_fields_at_all_still_count(start):
    d = start(rules(source={"id": None, "fields": {}}, constraint={"mean": "1 > 2"}))
    d.post("chat", [{}, {}, {"other": 1}])
    assert d.judged()["sources"]["chat"]["accepted"] == 3


@pytest.mark.slow
def test_a_post_with_an_idempotency_key_counts_once_however_it_is_retried(store, start):
    d = start(rules(source={"id": None}, store=store))
    key, body = JSON | {"Idempotency-Key": "batch-1"}, json.dumps(events(10)).encode()
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: d.http.post(EVENTS, content=body, headers=key).json(), range(8)))
    assert [reply["accepted"] for reply in replies] == [10] * 8
    assert sum("repeated" in reply for reply in replies) == 7
    d.stop()
    d.start()
    assert d.http.post(EVENTS, content=gzip.compress(body), headers=key).json()["repeated"]
    other = d.http.post(EVENTS, json=events(10), headers=key)
    assert (other.status_code, "another body" in other.text) == (422, True)
    status = d.judged()
    assert (status["constraints"][0]["n"], status["sources"]["chat"]["duplicates"]) == (10, 80)


@pytest.mark.slow
def test_a_full_inbox_answers_429_until_it_has_been_judged(start):
    d = start(rules(evaluate_every="100y", limits={"inbox_mib": 1}))
    taken = 0
    while (reply := d.http.post(EVENTS, json=events(500, region="x" * 200))).is_success:
        taken += 500
        assert taken < 20_000
    assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
    d.reload(rules(limits={"inbox_mib": 1}))
    eventually(lambda: d.post("chat", events(1)))
    assert d.judged()["constraints"][0]["n"] == taken + 1


@pytest.mark.slow
def test_a_stalled_store_bounds_what_waits_in_memory_and_loses_nothing(start):
    d = start(rules(limits={"in_flight_mib": 16}, switches={"serving": {"mode": "approval"}}))
    refused = threading.Event()

    def post(_):
        reply = d.http.post(EVENTS, json=events(1, padding="x" * 3 * 2**20))
        if reply.status_code == 429:
            refused.set()
        return reply.status_code

    with ThreadPoolExecutor(8) as pool:
        with d.inside.database.write():
            codes = pool.map(post, range(8))
            assert refused.wait(60)
            for path in ("/healthz", "/readyz", "/v1/switches/serving/allow", "/v1/status"):
                assert d.http.get(path).status_code == 200
        codes = list(codes)
    assert set(codes) <= {200, 429, 503}
    assert d.judged()["constraints"][0]["n"] == codes.count(200)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_full_disk_gives_503_and_recovers_while_allow_keeps_answering(tmp_path):
    with daemon(tmp_path, rules(lease="1s", switches={"serving": {"mode": "approval"}})) as d:
        taken = d.post("chat", events(1000))["accepted"]
        eventually(lambda: d.series("harm")["verdict"] == "holds")
        # A limit on the daemon's file sizes fails its writes as a full disk does.
        limits = resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE, (2**16, limits[1]))
        reply = d.http.post(EVENTS, json=events(1000))
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
        eventually(lambda: d.series("harm")["verdict"] == "no_data")
        assert d.status()["daemon"]["store_error"]
        assert "guardband_store_up 0.0" in d.http.get("/metrics").text
        assert d.http.get("/v1/switches/serving/allow").status_code == 200
        assert d.http.get("/readyz").status_code == 200

        resource.prlimit(d.process.pid, resource.RLIMIT_FSIZE, limits)
        taken += d.post("chat", events(1000))["accepted"]
        assert d.judged()["constraints"][0]["n"] == taken
        eventually(lambda: d.series("harm")["verdict"] == "holds")


@pytest.mark.slow
def test_a_key_that_reaches_two_replicas_at_once_counts_once(postgresql, start):
    config = rules(source={"id": None}, store=postgresql.database())
    fleet, rows = [start(config, name) for name in "ab"], events(10)
    with ThreadPoolExecutor(2) as pool:
        for key in range(30):
            list(
                pool.map(
                    lambda d, key=key: d.post("chat", rows, headers={"Idempotency-Key": str(key)}), fleet
                )
            )
    assert fleet[1].judged()["constraints"][0]["n"] == 300


def test_a_post_that_is_stored_in_pieces_counts_each_event_and_each_rejection_once(start, monkeypatch):
    monkeypatch.setattr(inbox_rows, "SPLIT_FROM", 1000)
    monkeypatch.setattr(inbox_rows, "PIECE_BYTES", 1000)
    d, now = start(rules(source={"time": "ts"})), time.time()
    rows = [{"id": n % 290, "ts": now - n % 290 * 7 % 290, "bad": n % 290 < 29} for n in range(300)]
    assert d.post("chat", [*rows, {"bad": 1}])["rejected"] == 1
    status = d.judged()
    source, (constraint, *_) = status["sources"]["chat"], status["constraints"]
    assert (source["accepted"], source["duplicates"], source["rejected"]) == (290, 10, 1)
    assert (constraint["n"], constraint["estimate"]) == (290, pytest.approx(0.1))


@pytest.mark.slow
def test_the_daemon_is_ready_and_takes_posts_before_it_has_read_what_waits(tmp_path, monkeypatch):
    load, loading, may_load = SourceWorker._load, threading.Event(), threading.Event()

    def held_back(worker, now):
        loading.set()
        may_load.wait()
        return load(worker, now)

    monkeypatch.setattr(SourceWorker, "_load", held_back)
    with daemon(tmp_path, rules(), in_process=True) as d:
        try:
            eventually(loading.is_set)
            assert d.http.get("/readyz").status_code == 200
            d.post("chat", events(3))
        finally:
            may_load.set()
        assert d.judged()["constraints"][0]["n"] == 3
