"""Parts that have stopped working, or are far behind, must not look healthy."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from connectors.file import reader
from monitor.daemon import reloading
from monitor.daemon.ingest import intake
from monitor.store.sources import cursors
from rules.core.quantities import DAY, HOUR
from tests.support.harm import events, rules
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


def test_a_reload_that_fails_in_an_unforeseen_way_shows_that_the_old_rules_run(start, monkeypatch):
    d = start(rules())
    monkeypatch.setattr(reloading, "load_with_last_good", lambda path, good: {}["a secret"])
    d.inside.reloader.force()
    told = eventually(lambda: d.status()["daemon"]["file_error"], timeout=20)
    assert "KeyError" in told and "a secret" not in told
    assert "guardband_config_ok 0.0" in d.http.get("/metrics").text


def test_a_backlog_that_outlasts_the_hold_on_pages_still_does_not_hold(start, tmp_path, monkeypatch):
    rest, read = threading.Event(), reader.FileReader.read

    def slowly(self, cursor, now):
        yield from read(self, cursor, now)
        rest.wait(60)

    monkeypatch.setattr(reader.FileReader, "read", slowly)
    (tmp_path / "e.jsonl").write_text(
        "".join(f"{json.dumps(e)}\n" for e in events(2000, ts=time.time() - DAY))
    )
    d = start(
        rules({"type": "file", "path": "e.jsonl", "every": "100ms", "start": "beginning", "time": "ts"})
    )
    eventually(lambda: d.series("harm")["n"] and d.status()["sources"]["chat"]["catching_up"])
    with d.inside.database.write() as connection:
        cursors.note(connection, cursors.FeedKey("chat", "events", ""), behind_from=time.time() - HOUR)
    eventually(lambda: not d.status()["sources"]["chat"]["catching_up"])
    verdict = d.series("harm")["verdict"]
    rest.set()
    assert verdict == "undecided"
    eventually(lambda: d.series("harm")["verdict"] == "holds")


def test_a_commit_of_posts_that_hangs_shows_although_the_store_can_be_read(start, monkeypatch):
    d, go_on, type_posts = start(rules()), threading.Event(), intake._convert_records
    monkeypatch.setattr(intake, "STORE_TIMEOUT", 0.05)
    monkeypatch.setattr(intake, "_convert_records", lambda posts: go_on.wait(60) and type_posts(posts))
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(d.post, "chat", events(1))
        try:
            eventually(lambda: "guardband_store_up 0.0" in d.http.get("/metrics").text, timeout=20)
            assert d.http.post("/v1/sources/chat/events", json=events(1)).status_code == 503
        finally:
            go_on.set()
    assert first.result()["accepted"] == d.judged()["constraints"][0]["n"] == 1
    assert d.status()["daemon"]["store_error"] is None
