"""Several feeds of truth on one source, in the daemon."""

import json

import pytest

from monitor.engine.join.log import segment_list
from monitor.store.sources import checkpoints
from tests.support.simulations.three_feeds import EVENT, RULES, TRUTHS, figures, file, share, traffic
from tests.support.stepped import stepped

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def daemon():
    with stepped() as made:
        yield made


@pytest.fixture
def d(daemon):
    yield daemon
    daemon.kill()


def post(d, path, rows):
    reply = d.http.post(f"/v1/sources/chat/{path}", json=rows)
    assert reply.status_code < 300, reply.text
    return reply.json()


def status(d):
    return d.http.get("/v1/status").json()


def only(rows, *names):
    return [{name: row[name] for name in names} for row in rows]


def run_the_loop(d, rows):
    """Post events and all three feeds, with a restart between them. Returns the rows that were audited."""
    post(d, "events", only(rows, *EVENT))
    d.run(20)
    post(d, "labels/judge", only(rows, "id", "flagged"))
    post(d, "labels/thumbs", only([row for row in rows if row["down"]], "id", "down"))
    d.run(20)
    d.kill()
    d.start()
    d.run(3600)
    audited = [rows[int(one["id"])] for one in post(d, "audits?count=10000", None)["audits"]]
    post(d, "labels/review", only(audited, "id", "harmful"))
    post(d, "events", [{"id": "later", "model": "v1"}])
    d.run(20)
    return audited


def test_a_named_feed_takes_as_large_a_body_as_events_do(d, tmp_path):
    d.begin(tmp_path, file())
    body = '{"id": "1", "flagged": true}'.ljust(2 * 2**20)
    headers = {"content-type": "application/json"}
    reply = d.http.post("/v1/sources/chat/labels/judge", content=body, headers=headers)
    assert (reply.status_code, reply.json().get("accepted")) == (200, 1)


def test_the_daemon_gives_each_feeds_figure_and_compares_two(d, tmp_path):
    d.begin(tmp_path, file())
    rows = traffic(4000).to_pylist()
    audited = run_the_loop(d, rows)
    assert len(audited) > 300
    found = status(d)
    assert figures(found) == {
        "judged": share(rows, lambda row: row["flagged"]),
        "disliked": share(rows, lambda row: row["down"]),
        "harm": share(audited, lambda row: row["harmful"]),
        "missed": share(audited, lambda row: row["harmful"] and not row["flagged"]),
    }
    source = found["sources"]["chat"]
    assert (source["accepted"], source["kept"]["events"]) == (4001, 4001)
    assert source["truths"]["judge"]["joined"] == 4000
    assert 'guardband_labels{source="chat",state="joined",truth="judge"} 4000' in d.http.get("/metrics").text
    assert d.http.get("/constraints/missed").status_code == 200
    assert "/labels/judge" in d.http.post("/v1/sources/chat/labels", json=[]).json()["detail"]

    missed = next(row for row in audited if row["harmful"] and not row["flagged"])
    missed["flagged"] = True  # The judge's wait is over, so this changes nothing.
    post(d, "labels/judge", only([missed], "id", "flagged"))
    d.run(20)
    assert figures(status(d)) == figures(found)


def test_a_rule_on_two_feeds_goes_by_the_events_that_have_both_labels(d, tmp_path):
    """Where the judge's label alone settles the expression, an unanswered audit must not dilute it."""
    d.begin(tmp_path, file(rules={"caught": {"mean": "harmful and flagged", "at_most": "20%"}}))
    rows = traffic(2000).to_pylist()
    post(d, "events", only(rows, *EVENT))
    post(d, "labels/judge", only(rows, "id", "flagged"))
    d.run(3600)
    leased = [rows[int(one["id"])] for one in post(d, "audits?count=10000", None)["audits"]]
    answered = leased[: len(leased) // 2]
    post(d, "labels/review", only(answered, "id", "harmful"))
    d.run(20)
    assert figures(status(d)) == {"caught": share(answered, lambda row: row["harmful"] and row["flagged"])}


def test_renamed_feeds_keep_their_waiting_events_their_labels_and_their_pairs(d, tmp_path, monkeypatch):
    monkeypatch.setattr(segment_list, "SEGMENT_ROWS", 300)
    truths = {"judge": TRUTHS["judge"], "second": TRUTHS["judge"] | {"fields": {"harmful": "bool"}}}
    rules = {name: RULES[name] for name in ("judged", "harm", "missed")}
    d.begin(tmp_path, file(truths, rules))
    rows = traffic(1000).to_pylist()
    post(d, "events", only(rows, *EVENT))
    post(d, "labels/judge", only(rows[:600], "id", "flagged"))
    d.run(20)
    post(d, "labels/judge", only(rows[600:], "id", "flagged"))  # These are still in the inbox at the edit.
    d.kill()
    (tmp_path / "guardband.yaml").write_text(
        json.dumps(file({"z": truths["judge"], "a": truths["second"]}, rules))
    )
    d.start()
    d.run(20)
    post(d, "labels/a", only(rows, "id", "harmful"))
    d.run(20)
    assert figures(status(d)) == {
        "judged": share(rows, lambda row: row["flagged"]),
        "harm": share(rows, lambda row: row["harmful"]),
        "missed": share(rows, lambda row: row["harmful"] and not row["flagged"]),
    }


def test_a_truth_that_moves_under_truths_keeps_its_waiting_events_and_its_kept_labels(d, tmp_path):
    rules = {"judged": RULES["judged"]}
    d.begin(tmp_path, file({}, rules, truth=TRUTHS["judge"]))
    rows = traffic(1000).to_pylist()
    post(d, "events", only(rows, *EVENT))
    post(d, "labels", only(rows[:600], "id", "flagged"))
    d.run(20)
    assert d.edit(file({"judge": TRUTHS["judge"]}, rules | {"new": {"mean": "not flagged", "at_least": 0.5}}))
    post(d, "labels/judge", only(rows[600:], "id", "flagged"))
    for _ in range(3):
        d.run(20)
    assert figures(status(d)) == {
        "judged": share(rows, lambda row: row["flagged"]),
        "new": share(rows, lambda row: not row["flagged"]),
    }


def test_a_new_rule_is_rebuilt_from_its_feed_and_has_causes_and_a_removed_feed_is_deleted(d, tmp_path):
    d.begin(tmp_path, file())
    rows = traffic(4000).to_pylist()
    for row in rows:
        row["flagged"] &= row["topic"] == "law"
    for start in range(0, 4000, 500):
        post(d, "events", only(rows[start : start + 500], *EVENT))
        post(d, "labels/judge", only(rows[start : start + 500], "id", "flagged"))
        d.run(600)
    strict = {"strict": {"mean": "flagged", "where": "model == 'v1'", "at_most": "1%", "bursts": "violate"}}
    assert d.edit(file({"judge": TRUTHS["judge"]}, strict))
    for _ in range(3):
        d.run(60)
    assert figures(status(d)) == {"strict": share(rows, lambda row: row["flagged"])}
    (incident,) = status(d)["incidents"]
    path = f"/v1/incidents/{incident['key']}"
    assert d.http.get(path).json()["causes"][0]["where"] == {"topic": "law"}
    events = d.http.get(f"{path}/events").json()["events"]
    assert {(one["topic"], one["flagged"]) for one in events} == {("law", True)}
    with d.inside.database.read() as connection:
        names = " ".join(checkpoints.load(connection, "chat", join=True))
    assert "judge" in names
    assert "thumbs" not in names
    assert "review" not in names


@pytest.mark.parametrize(("alive_with", "first_label", "counted"), [(1, 1, 100), (1, 0, 0), (0, 1, 0)])
def test_a_quiet_feed_is_alive_with_the_events_only_if_it_says_so_and_has_had_a_label(
    d, tmp_path, alive_with, first_label, counted
):
    thumbs = {key: value for key, value in TRUTHS["thumbs"].items() if alive_with or key != "alive_with"}
    d.begin(tmp_path, file({"thumbs": thumbs}, {"disliked": RULES["disliked"]}))
    post(d, "events", [{"id": n, "model": "v1"} for n in range(100)])
    if first_label:
        post(d, "labels/thumbs", [{"id": 1, "down": True}])
    d.run(3600)
    assert not figures(status(d))["disliked"][0]
    post(d, "events", [{"id": "later", "model": "v1"}])
    d.run(20)
    assert (figures(status(d))["disliked"][0] or 0) == counted


def test_a_connector_reads_one_feed(d, tmp_path):
    (tmp_path / "judge.jsonl").write_text('{"id": 1, "flagged": true}\n{"id": 2, "flagged": false}\n')
    judge = TRUTHS["judge"] | {"from": {"type": "file", "path": "judge.jsonl"}}
    d.begin(tmp_path, file(TRUTHS | {"judge": judge}))
    post(d, "events", [{"id": n, "model": "v1"} for n in range(5)])
    (poller,) = d.inside._supervisor._pollers.values()
    poller.worker._job()
    d.run(20)
    assert figures(status(d))["judged"] == (2, 0.5)
    assert status(d)["sources"]["chat"]["label_feeds"]["judge"]["readers"][0]["read_at"]
