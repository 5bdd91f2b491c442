import threading
import time

import pytest
import sqlalchemy as sa

from monitor.daemon.acting.service import ActingService
from monitor.daemon.sources import source_worker, supervisor
from monitor.engine.source_pipeline import SourcePipeline
from tests.support.engine import play
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty

pytestmark = pytest.mark.slow

NEVER = {"evaluate_every": "100y"}


@pytest.fixture
def pager():
    with pagerduty() as service:
        yield service


def paging(pager, constraint=None, **keys):
    return rules(
        constraint={"notify": ["oncall"]} | (constraint or {}), receivers={"oncall": pager.receiver}, **keys
    )


def test_the_daemon_gives_the_figures_of_a_replay(store, start):
    config = rules(constraint={"by": ["region"]}, store=store)
    rows = [row | {"bad": n % 9 == 0, "region": "abc"[n % 3]} for n, row in enumerate(events(3000))]
    d = start(config)
    for at in range(0, 3000, 500):
        d.post("chat", rows[at : at + 600])
    replayed = play(config["sources"]["chat"], {"mean": "bad", "at_most": "5%", "by": ["region"]}, rows)
    assert [(r["slice"], r["verdict"], r["n"], r["estimate"]) for r in d.judged()["constraints"]] == [
        (s.slice, s.verdict, s.n, pytest.approx(s.estimate)) for s in replayed.status()
    ]


def test_a_commit_that_fails_counts_nothing_twice(store, start, monkeypatch):
    d, failures = start(rules(store=store)), []

    def fail_twice(connection, samples):
        if samples and len(failures) < 2:
            failures.append(samples)
            raise sa.exc.OperationalError("", {}, Exception("gone"))

    monkeypatch.setattr("monitor.store.sources.chart_samples.record", fail_twice)
    d.post("chat", events(100, bad=True))
    status = d.judged()
    assert len(failures) == 2
    assert (status["constraints"][0]["n"], status["sources"]["chat"]["duplicates"]) == (100, 0)
    assert len(status["incidents"]) == 1


def test_a_status_that_lists_an_incident_has_its_kill_before_the_replica_has_polled(start, monkeypatch):
    monkeypatch.setattr(ActingService, "committed", lambda _: None)  # as on a replica that did not judge it
    monkeypatch.setattr(ActingService, "_dispatch", lambda _: None)
    d = start(rules(constraint={"hard": True, "kill": "serving"}, switches={"serving": {"mode": "approval"}}))
    d.post("chat", events(100, bad=True))
    status = d.judged()
    (incident,), (kill,) = status["incidents"], status["switches"][0]["slices"]
    assert kill["incidents"] == [incident["key"]]


def test_a_stalled_evaluator_never_shows_as_holds_and_delays_no_post(start):
    d, go_on = start(rules(lease="1s")), threading.Event()
    d.post("chat", events(1000))
    eventually(lambda: d.series("harm")["verdict"] == "holds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            SourcePipeline,
            "take",
            lambda pipeline, some, take=SourcePipeline.take: go_on.wait(60) and take(pipeline, some),
        )
        d.post("chat", events(1))
        eventually(lambda: "not been judged for" in d.series("harm")["details"].get("summary", ""))
        assert d.series("harm")["verdict"] == "no_data"
        assert 'guardband_source_judged{source="chat"} 0.0' in d.http.get("/metrics").text
        d.post("chat", events(1))
        go_on.set()
    eventually(lambda: (d.series("harm")["verdict"], d.series("harm")["n"]) == ("holds", 1002))


def test_a_hung_evaluator_pages_and_the_page_is_resolved_when_it_goes_on(start, pager, monkeypatch):
    monkeypatch.setattr(supervisor, "STALL", 1)
    d, go_on = start(paging(pager, lease="1s")), threading.Event()
    monkeypatch.setattr(
        SourcePipeline,
        "take",
        lambda pipeline, some, take=SourcePipeline.take: go_on.wait(60) and take(pipeline, some),
    )
    d.post("chat", events(1000))
    assert "no progress" in str(eventually(lambda: pager.triggers))
    go_on.set()
    eventually(lambda: pager.resolves and not pager.open)
    eventually(lambda: (d.series("harm")["verdict"], d.series("harm")["n"]) == ("holds", 1000))


def test_a_hung_evaluator_loses_its_source_and_writes_nothing_when_it_wakes(postgresql, start, monkeypatch):
    def hang_once(pipeline, deliveries, take=SourcePipeline.take):
        if not hung:
            hung.append(threading.current_thread())
            go_on.wait(60)
        take(pipeline, deliveries)

    config, hung, go_on = rules(store=postgresql.database(), lease="2s"), [], threading.Event()
    monkeypatch.setattr(supervisor, "STALL", 1)
    monkeypatch.setattr(SourcePipeline, "take", hang_once)
    holder = start(config, "a")
    holder.judged()
    other = start(config, "b")
    holder.post("chat", events(1000))
    assert other.judged()["sources"]["chat"]["judged_by"] == other.inside.replica
    other.post("chat", events(5))
    other.judged()
    go_on.set()
    hung[0].join(60)
    assert (holder.series("harm")["n"], holder.judged()["sources"]["chat"]["duplicates"]) == (1005, 0)


def test_a_failing_engine_is_told_and_blames_no_batch(start, pager):
    d = start(paging(pager))
    d.post("chat", events(1000))
    d.judged()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SourcePipeline, "tick", lambda pipeline, now: 1 / 0)
        d.post("chat", events(5))
        (trigger,) = eventually(lambda: pager.triggers)
        assert "ZeroDivisionError" in str(trigger)
        assert d.series("harm")["verdict"] == "no_data"
    eventually(lambda: pager.resolves)
    status = d.judged()
    assert (status["constraints"][0]["n"], status["sources"]["chat"]["troubles"]) == (1005, [])


def test_a_fault_that_ends_at_once_sets_no_batch_aside(start, pager, monkeypatch):
    faults = [MemoryError()]

    def fail_once(pipeline, deliveries, take=SourcePipeline.take):
        if faults:
            raise faults.pop()
        take(pipeline, deliveries)

    monkeypatch.setattr(SourcePipeline, "take", fail_once)
    d = start(paging(pager))
    d.post("chat", events(1000))
    status = d.judged()
    assert not faults and not pager.triggers
    assert (status["constraints"][0]["n"], status["sources"]["chat"]["troubles"]) == (1000, [])


def test_a_batch_that_breaks_the_engine_is_set_aside_loudly_and_tried_again(store, start, pager):
    def choke(pipeline, deliveries, take=SourcePipeline.take):
        take(pipeline, deliveries)
        assert not any("poison" in one.frame["region"].to_pylist() for one in deliveries)

    d = start(paging(pager, store=store, **NEVER))
    for region in ("a", "b", "poison", "c", "d"):
        d.post("chat", events(200, region=region))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SourcePipeline, "take", choke)
        d.reload(paging(pager, store=store))
        (health_alert,) = d.judged()["sources"]["chat"]["troubles"]
        assert health_alert["cause"] == "set_aside"
        eventually(lambda: (d.series("harm")["n"], d.series("harm")["verdict"]) == (800, "undecided"))
        eventually(lambda: pager.triggers)
    d.reload(paging(pager, store=store))
    eventually(lambda: (d.series("harm")["n"], d.series("harm")["verdict"]) == (1000, "holds"))
    eventually(lambda: pager.resolves)


def test_a_deep_inbox_is_judged_in_rounds_and_holds_its_pages_until_the_last(start, pager, monkeypatch):
    monkeypatch.setattr(source_worker, "ROUND_BYTES", 1)
    d, rounds = start(paging(pager, **NEVER)), []
    for _ in range(4):
        d.post("chat", events(100, bad=True))
    respond = d.inside.acting.respond

    def noting(connection, source, news, now, catching_up, live):
        rounds.append(catching_up)
        return respond(connection, source, news, now, catching_up, live)

    d.inside.acting.respond = noting
    time.sleep(0.25)  # longer than a tick, so that all four lie before the first
    d.reload(paging(pager))
    eventually(lambda: pager.triggers)
    assert rounds.count(True) >= 3
    assert d.judged()["constraints"][0]["n"] == 400
    eventually(lambda: d.status()["incidents"][0]["actions"] == ["notify:oncall"])


def test_an_incident_is_resolved_through_a_replica_that_does_not_hold_it(postgresql, start, pager):
    config = paging(pager, store=postgresql.database())
    holder = start(config, "a")
    holder.post("chat", events(100, bad=True))
    (incident,) = holder.judged()["incidents"]
    other = start(config, "b")
    assert other.status()["sources"]["chat"]["judged_by"] == holder.inside.replica
    for key in ("slice", "verdict", "n", "estimate", "lower", "upper"):
        assert other.series("harm")[key] == holder.series("harm")[key]
    eventually(lambda: pager.triggers)
    path, act = f"/v1/incidents/{incident['key']}/resolve", {"name": "kim", "reason": "fixed"}
    closed = other.http.post(path, json=act).json()
    assert (closed["closed_why"], closed["actions"]) == ("resolved by kim: fixed", ["notify:oncall"])
    assert other.series("harm")["verdict"] != "violated"
    assert other.http.post(path, json=act).is_client_error
    eventually(lambda: pager.resolves)


def test_a_reload_keeps_an_unchanged_incident_and_resolves_those_of_what_was_removed(store, start, pager):
    config = paging(pager, store=store)
    harm, chat = config["constraints"][0], config["sources"]["chat"]
    more = [harm, harm | {"name": "deleted"}, harm | {"name": "elsewhere", "source": "mail"}]
    d = start(config | {"sources": {"chat": chat, "mail": chat}, "constraints": more})
    for source in ("chat", "mail"):
        d.post(source, events(100, bad=True))
    keys = {incident["name"]: incident["key"] for incident in d.judged()["incidents"]}
    eventually(lambda: len(pager.pages) == 3)
    d.reload(config)
    eventually(lambda: len(pager.open) == 1)
    assert len(pager.resolves) == 2
    closed = {one["name"]: one["closed_why"] for one in d.get("/v1/incidents", state="closed")["incidents"]}
    assert closed == dict.fromkeys(["deleted", "elsewhere"], "the constraint was removed")
    assert (d.series("harm")["details"]["incident"], d.series("harm")["n"]) == (keys["harm"], 100)
    assert d.get(f"/v1/incidents/{keys['harm']}")["closed_at"] is None
    assert d.http.post("/v1/sources/mail/events", json=[]).status_code == 404


def test_a_changed_file_is_followed_and_a_bad_one_leaves_the_old_rules(start):
    d = start(rules())
    d.post("chat", events(10))
    d.write(rules(constraint={"mean": "bda"}))
    assert "'bad'" in eventually(lambda: d.status()["daemon"]["file_error"])
    assert "guardband_config_ok 0.0" in d.http.get("/metrics").text
    assert "not reloaded" in d.cli("status").stdout
    d.write(rules(store="sqlite:///other.db"))
    eventually(lambda: "needs a restart" in d.status()["daemon"]["file_error"])
    assert d.series("harm")["n"] == 10

    # As Kubernetes does it: the file is a link through a folder that is swapped.
    d.write(rules(constraint={"at_most": "50%"}))
    (d.folder / "..data").mkdir()
    d.file.rename(d.folder / "..data" / "guardband.yaml")
    d.file.symlink_to("..data/guardband.yaml")
    eventually(lambda: d.status()["daemon"]["file_error"] is None)
    assert (d.series("harm")["n"], d.series("harm")["limit"]["at_most"]) == (10, 0.5)


@pytest.mark.parametrize(
    ("before", "after", "slices"),
    [
        ({"fields": {"bad": "bool"}}, {}, {"": 3}),
        ({"fields": {"bad": "bool", "region": "text", "old": "number"}}, {}, {"7": 3}),
        ({"fields": {"bad": "text", "region": "number"}}, {}, {"7": 3}),
        ({"fields": {"bad": "number", "region": "text"}}, {}, {"7": 3}),
        ({"id": None}, {}, {"7": 3}),
        ({}, {"id": None}, {"7": 3}),
        ({}, {"truth": {"fields": {"late": "bool"}, "sampling": "random"}}, {"7": 3}),
    ],
)
def test_batches_that_wait_under_the_old_fields_are_judged_under_the_new(start, before, after, slices):
    d = start(rules(before, {"mean": "1 > 2"}, **NEVER))
    d.post("chat", events(3, bad=1, region=7, old=1))
    d.reload(rules(after, {"by": ["region"]}, **NEVER))
    d.post("chat", events(2, bad=1, region="new"))
    d.reload(rules(after, {"by": ["region"]}))
    status = d.judged()
    assert {row["slice"]["region"]: row["n"] for row in status["constraints"]} == slices | {"new": 2}
    assert all(row["estimate"] == 1 for row in status["constraints"])
    assert status["sources"]["chat"]["troubles"] == []


@pytest.mark.parametrize("source", [{"id": None}, {}, {"on_repeat": "replace"}])
def test_batches_that_wait_when_a_step_is_added_are_judged_with_none(start, source):
    source = source | {"fields": {"bad": "bool", "lam": "number"}}
    kinds = [
        {"name": "never", "never": "bad"},
        {"name": "total", "total": "lam", "at_most": 1},
        {"name": "value", "value": "lam", "at_most": 1},
        {"name": "dual", "multiplier": {"of": "lam", "excess": "lam - 5"}},
    ]
    constraints = {"constraints": rules()["constraints"] + [kind | {"source": "chat"} for kind in kinds]}
    d = start(rules(source, **NEVER) | constraints)
    d.post("chat", events(3, bad=True, lam=2))
    d.reload(rules(source | {"step": "step"}, **NEVER) | constraints)
    d.post("chat", events(1, lam=0.5, step=1) + events(1, lam=0.25, step=2))
    d.reload(rules(source | {"step": "step"}) | constraints)
    status = d.judged()
    counts = status["sources"]["chat"]
    assert (counts["accepted"], counts["rejected"], counts["troubles"]) == (5, 0, [])
    assert {incident["name"] for incident in status["incidents"]} >= {"never", "total", "value"}
    assert [d.series(name)["estimate"] for name in ("harm", "total", "value")] == [0.6, 6.75, 0.25]


def test_a_clock_that_has_not_been_set_is_waited_for_and_does_not_look_like_health(start, monkeypatch):
    d = start(rules())
    d.post("chat", events(1000))
    eventually(lambda: d.series("harm")["verdict"] == "holds")
    d.stop()
    monkeypatch.setattr(time, "time", time.monotonic)  # early in 1970
    d.start()
    assert d.series("harm")["verdict"] == "no_data"
    assert "ahead of this clock" in d.status()["sources"]["chat"]["error"]
    monkeypatch.undo()
    eventually(lambda: (d.series("harm")["verdict"], d.series("harm")["n"]) == ("holds", 1000))
