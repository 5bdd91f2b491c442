import json
import threading
import time

import pytest

from connectors.file import reader as file_reader
from monitor.config import load
from monitor.store.database import Database
from monitor.store.sources.cursors import cursors
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.pages import page
from tests.support.servers.receivers import pagerduty

pytestmark = pytest.mark.slow

FILE = {"type": "file", "path": "events.jsonl", "every": "100ms", "start": "beginning", "per_replica": False}


def append(path, rows):
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def scraping(url, **keys):
    source = {
        "type": "scrape",
        "url": url,
        "every": "100ms",
        "counters": {"bad": "bad_total", "all": "all_total"},
    }
    return source | {"id": None, "fields": {}} | keys


COUNTED = {"mean": {"count": "bad", "total": "all"}}


def test_a_pulled_source_resumes_from_its_cursor_and_takes_no_posts(store, start, tmp_path):
    append(tmp_path / "events.jsonl", events(30))
    d = start(rules(FILE | {"id": None}, store=store))
    eventually(lambda: d.series("harm")["n"] == 30)
    d.stop()
    append(tmp_path / "events.jsonl", events(12))
    d.start()
    eventually(lambda: d.series("harm")["n"] == 42)
    (reader,) = d.status()["sources"]["chat"]["readers"]
    assert (reader["error"], reader["details"]["files"]) == (None, 1)
    assert d.http.post("/v1/sources/chat/events", json=events(1)).status_code == 409


def test_labels_are_pulled_under_truth_from(start, tmp_path):
    truth = {"fields": {"bad": "bool"}, "sampling": "random", "from": FILE}
    rows = events(10, bad=True)
    append(tmp_path / "events.jsonl", rows[:4])
    d = start(rules({"fields": {}, "truth": truth}))
    d.post("chat", [{"id": row["id"]} for row in rows])
    eventually(lambda: d.series("harm")["n"] == 4)
    assert d.status()["sources"]["chat"]["label_feed"]["readers"][0]["read_at"]
    assert 'guardband_reader_up{feed="labels",replica="",source="chat"} 1.0' in d.http.get("/metrics").text


def test_a_failing_source_backs_off_becomes_no_data_pages_and_recovers(start):
    counts = iter(range(0, 10**9, 1000))
    with page(lambda _: f"bad_total 0\nall_total {next(counts)}\n") as server, pagerduty() as pager:
        source, constraint = scraping(server.url, stale_after="2s"), COUNTED | {"notify": ["oncall"]}
        d = start(rules(source, constraint, receivers={"oncall": pager.receiver}))
        eventually(lambda: d.series("harm")["verdict"] == "holds")
        server.status, asked, began = 503, len(server.asked), time.monotonic()
        eventually(lambda: d.series("harm")["verdict"] == "no_data" and pager.open)
        assert len(server.asked) - asked <= 5 + (time.monotonic() - began) / 1.5
        assert "503" in eventually(lambda: d.status()["sources"]["chat"]["error"])
        assert (
            'guardband_reader_up{feed="events",replica="",source="chat"} 0.0' in d.http.get("/metrics").text
        )
        server.status = 200
        eventually(lambda: d.series("harm")["verdict"] == "holds" and not pager.open)
        assert d.status()["incidents"] == []


@pytest.mark.parametrize("first", [200, 503], ids=["later", "from the start"])
def test_a_source_that_keeps_failing_pages_long_before_it_is_stale(start, monkeypatch, first):
    monkeypatch.setattr("monitor.daemon.sources.source_faults.MAX_FAILING", 0.5)
    monkeypatch.setattr("monitor.daemon.sources.source_poller.MAX_BACKOFF", 0.1)
    with page("bad_total 0\nall_total 5\n") as server, pagerduty() as pager:
        server.status, constraint = first, COUNTED | {"notify": ["oncall"]}
        d = start(rules(scraping(server.url), constraint, receivers={"oncall": pager.receiver}))
        eventually(
            lambda: first != 200 or d.status()["sources"]["chat"]["readers"][0]["read_at"],
            ignoring=(IndexError,),
        )
        server.status = 503
        eventually(lambda: pager.open)
        assert "503" in str(pager.requests[0].json)
        assert [one["cause"] for one in d.status()["sources"]["chat"]["troubles"]] == ["unread_events"]
        assert d.cli("status").stdout.count("Source chat") == 1
        server.status = 200
        eventually(lambda: not pager.open)


def test_time_in_which_guardband_was_stopped_neither_starts_nor_ends_a_sources_failure(start, monkeypatch):
    def fails_again():
        before = reader()["failures"]
        eventually(lambda: reader()["failures"] > before + 3)
        return [one["cause"] for one in d.status()["sources"]["chat"]["troubles"]]

    def reader():
        return d.status()["sources"]["chat"]["readers"][0]

    monkeypatch.setattr("monitor.daemon.sources.source_poller.MAX_BACKOFF", 0.1)
    with page("bad_total 0\nall_total 5\n") as server:
        d = start(rules(scraping(server.url), COUNTED))
        eventually(lambda: reader()["read_at"], ignoring=(IndexError,))
        d.stop()
        server.status = 503
        with Database.of(load(d.file, secrets=True), "test") as database, database.write() as connection:
            connection.execute(cursors.update().values(read_at=time.time() - 3600))
        d.start()
        assert fails_again() == []
        with monkeypatch.context() as hurried:
            hurried.setattr("monitor.daemon.sources.source_faults.MAX_FAILING", 0)
            eventually(fails_again)
        d.stop()
        d.start()
        assert fails_again() == ["unread_events"]


def test_a_hung_source_is_shown_and_delays_neither_another_nor_the_stop(start, tmp_path, monkeypatch):
    over, read = threading.Event(), file_reader.FileReader.read

    def hang(self, cursor, now):
        if self._source.path == "hung":
            over.wait()
        return read(self, cursor, now)

    monkeypatch.setattr(file_reader.FileReader, "read", hang)
    append(tmp_path / "events.jsonl", events(30))
    config = rules(FILE)
    config["sources"]["hung"] = config["sources"]["chat"] | {"path": "hung", "timeout": "100ms"}
    d = start(config)
    eventually(lambda: d.series("harm")["n"] == 30)
    eventually(lambda: "no read has finished" in (d.status()["sources"]["hung"]["error"] or ""))
    d.stop()
    over.set()


def test_a_read_that_never_returns_fails_and_a_new_reader_goes_on(start, tmp_path, monkeypatch):
    over, read, hung = threading.Event(), file_reader.FileReader.read, []

    def hang_once(self, cursor, now):
        for batch in read(self, cursor, now):
            if not hung:
                hung.append(self)
                over.wait()
            yield batch

    monkeypatch.setattr(file_reader.FileReader, "read", hang_once)
    monkeypatch.setattr("connectors.deadline.GRACE", 0.5)
    append(tmp_path / "events.jsonl", events(30))
    d = start(rules(FILE | {"id": None, "timeout": "100ms"}))
    eventually(lambda: d.series("harm")["n"] == 30)
    assert d.status()["sources"]["chat"]["readers"][0]["failures"]
    over.set()
    append(tmp_path / "events.jsonl", events(1))
    eventually(lambda: d.series("harm")["n"] == 31)


@pytest.mark.parametrize("ended", [True, False])
def test_a_violation_in_a_backlog_is_recorded_and_pages_only_if_it_lasts(start, tmp_path, monkeypatch, ended):
    rest, read, day = threading.Event(), file_reader.FileReader.read, time.time() - 86_400

    def slowly(self, cursor, now):
        yield from read(self, cursor, now)
        if cursor is None:
            rest.wait(60)
            append(
                file, [row | {"ts": day + 3600 + n * 8} for n, row in enumerate(events(9000, bad=not ended))]
            )
            yield from read(self, last[-1], now)

    def remembering(self, cursor, now):
        for batch in slowly(self, cursor, now):
            last.append(batch.cursor)
            yield batch

    file, last = tmp_path / "events.jsonl", []
    monkeypatch.setattr(file_reader.FileReader, "read", remembering)
    append(file, [row | {"ts": day + n} for n, row in enumerate(events(100, bad=True))])
    with pagerduty() as pager:
        d = start(rules(FILE | {"time": "ts"}, {"notify": ["oncall"]}, receivers={"oncall": pager.receiver}))
        eventually(lambda: d.status()["incidents"] and d.status()["sources"]["chat"]["catching_up"])
        assert d.status()["incidents"][0]["actions"] == []
        rest.set()
        eventually(
            lambda: (
                d.status()["sources"]["chat"]["accepted"] == 9100
                and not d.status()["sources"]["chat"]["catching_up"]
            )
        )
        (incident,) = d.status()["incidents"]
        assert (incident["closed_at"] is not None, incident["actions"]) == (
            ended,
            ["notify:oncall"] * (not ended),
        )
        eventually(lambda: len(pager.pages) == (not ended))


def test_of_three_sidecars_that_each_scrape_their_own_pod_the_bad_one_is_caught(postgresql, start):
    def pod(bad_in_100):
        scrapes = iter(range(10**9))
        return page(lambda _: f"bad_total {bad_in_100 * (n := next(scrapes))}\nall_total {100 * n}\n")

    url = postgresql.database()
    with pod(0) as a, pod(12) as b, pod(0) as c:
        sidecars = [
            start(
                rules(scraping(p.url, fields={"replica": "text"}), COUNTED | {"by": ["replica"]}, store=url),
                name,
            )
            for name, p in zip("abc", (a, b, c), strict=True)
        ]
        verdicts = {d.inside.replica: "violated" if d is sidecars[1] else "holds" for d in sidecars}
        for d in sidecars:
            eventually(
                lambda d=d: (
                    {r["slice"].get("replica"): r["verdict"] for r in d.status()["constraints"]} == verdicts
                )
            )
        assert len(sidecars[0].status()["incidents"]) == 1
