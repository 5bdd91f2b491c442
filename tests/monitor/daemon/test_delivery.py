"""The outbox and the switches on both stores, with real receivers and no engine."""

import threading
import time

import pytest
import sqlalchemy as sa

from monitor.daemon.delivery import worker as delivery_worker
from monitor.daemon.delivery.heartbeat import beat
from monitor.model.decision_effects import Effects, OutboxMessage
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.store.acting import outbox
from monitor.store.acting.load_and_save_state import deciding
from tests.support.acting import NOW, closed, configured, incident, notice, opened, replica, rules
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import HANG, LOST, pagerduty, slack, webhook

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server():
    with postgres() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return (
        "sqlite:///guardband.db"
        if request.param == "sqlite"
        else request.getfixturevalue("server").database()
    )


def test_retries_keep_their_key_and_a_resolve_waits_for_its_trigger(tmp_path, store):
    with pagerduty() as pager, webhook() as hook:
        pager.answers, hook.answers = [500, 500], [LOST]
        with replica(
            tmp_path, rules({"oncall": pager.receiver, "nightly": hook.receiver}, store=store)
        ) as acting:
            acting.tick(opened(incident(region="\x00")))
            acting.tick(closed(incident(region="\x00")))
            eventually(
                lambda: [e["state"] for e in acting.timeline("a1") if e["kind"] == "notice"] == ["sent"] * 3
            )
    sent = [(request.json["event_action"], request.json["dedup_key"]) for request in pager.requests]
    assert sent == [("trigger", "a1")] * 3 + [("resolve", "a1")]
    assert pager.pages == ["a1"] and not pager.open
    assert len(hook.accepted) == 2 and len(hook.jobs) == 1


def test_a_throttled_slack_is_waited_for_and_a_hung_hook_holds_up_nobody(tmp_path):
    with slack() as chat, pagerduty() as pager, webhook() as hook:
        chat.answers, hook.always = [(429, {"Retry-After": 2})], HANG
        receivers = {
            "team": chat.webhook,
            "oncall": pager.receiver,
            "nightly": hook.receiver | {"timeout": "5m"},
        }
        with replica(tmp_path, rules(receivers)) as acting:
            acting.tick(opened(incident()), opened(incident("a2", region="us")))
            eventually(lambda: len(chat.accepted) == len(pager.pages) == 2 and hook.requests)
    assert chat.requests[1].at - chat.requests[0].at >= 2
    assert not hook.accepted


def test_a_receiver_that_is_gone_is_not_retried_but_shown_told_and_resent(tmp_path, store, caplog):
    with slack() as chat, pagerduty() as pager:
        chat.always = 410
        with replica(
            tmp_path, rules({"team": chat.webhook, "oncall": pager.receiver}, store=store)
        ) as acting:
            acting.tick(opened(incident()))
            acting.tick(closed(incident()))
            eventually(lambda: len(chat.requests) == 2 and len(pager.bodies) == 3)
            eventually(
                lambda: (
                    [acting.receiver("team")[key] for key in ("failing", "failed", "pending")] == [1, 1, 0]
                )
            )
            assert "410" in acting.receiver("team")["error"]
            assert any("Notices to team are not getting through" in str(event) for event in pager.triggers)
            samples = {
                (s.name, s.labels.get("receiver")): s.value for f in acting.collect() for s in f.samples
            }
            assert (
                samples["guardband_receiver_failing", "team"]
                == samples["guardband_outbox_failed", "team"]
                == 1
            )
            everything = caplog.text + str([acting.status(), acting.timeline("a1"), pager.bodies])
            assert "receiver team" in caplog.text and "hookSecret" not in everything

            chat.always = None
            with acting.database.write() as connection:
                assert outbox.resend(connection, ["team"]) == 1
            eventually(lambda: not pager.open and not acting.receiver("team")["failing"])
    assert [body["text"].partition(":")[0] for body in chat.bodies] == ["Resolved"]


def test_a_receiver_that_keeps_failing_is_given_up_in_time(tmp_path):
    with pagerduty() as pager:
        pager.always = 503
        with replica(tmp_path, rules({"oncall": pager.receiver | {"give_up_after": "500ms"}})) as acting:
            acting.tick(opened(incident()))
            eventually(lambda: acting.receiver("oncall")["failed"] == 1)


def test_the_others_hear_of_a_receiver_that_has_taken_nothing_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery_worker, "ALARM_AFTER", 0.5)
    with slack() as chat, pagerduty() as pager:
        pager.always = 503
        with replica(tmp_path, rules({"team": chat.webhook, "oncall": pager.receiver})) as acting:
            acting.tick(opened(incident()))
            eventually(
                lambda: any("Notices to oncall are not getting through" in text for text in chat.texts)
            )
            pager.always = None
            eventually(lambda: pager.pages == ["a1"] and "Resolved: Notices to oncall" in chat.texts[-1])


def test_a_long_pause_is_told_at_once_and_does_not_bind_the_receivers_new_address(tmp_path):
    with slack() as chat, pagerduty() as pager, pagerduty() as moved:
        pager.always = (503, {"Retry-After": 3600})
        with replica(tmp_path, rules({"team": chat.webhook, "oncall": pager.receiver})) as acting:
            acting.tick(opened(incident()))
            eventually(lambda: any("Notices to oncall are not" in text for text in chat.texts))
            acting.reload(configured(tmp_path, rules({"team": chat.webhook, "oncall": moved.receiver})))
            acting.tick(opened(incident("a2", region="us")))
            eventually(lambda: "a2" in moved.pages)


@pytest.mark.parametrize(
    ("story", "delivered"),
    [
        ("engaged try fail released", ["released"]),
        ("engaged try released fail", ["released"]),
        ("engaged try fail engaged released", ["released"]),
        ("engaged try engaged released engaged fail", ["engaged"]),
        ("released try fail engaged", ["engaged"]),
        ("released try engaged fail", ["engaged"]),
        ("released engaged", ["engaged"]),
        ("engaged released", ["engaged", "released"]),
    ],
)
def test_a_failing_kill_and_any_release_are_dropped_once_a_newer_one_is_made(
    tmp_path, store, story, delivered
):
    with replica(tmp_path, rules(store=store), start=False) as acting, acting.database.write() as connection:
        for step in story.split():
            if step == "try":
                row = outbox.claim(connection, "one", "edge", False)
            elif step == "fail":
                outbox.settle(connection, row, "pending", "HTTP 503", 0)
            else:
                outbox.add(connection, [OutboxMessage("edge", "t", notice(tmp_path, event=step))])
        events = []
        while row := outbox.claim(connection, "one", "edge", False):
            events.append(row.notice.event)
            outbox.settle(connection, row, "sent", None, None)
    assert events == delivered


def test_a_kill_that_is_not_enforced_is_told_as_such_and_logged_once(tmp_path, caplog):
    with pagerduty() as pager, webhook() as edge:
        edge.always = 404
        with replica(tmp_path, rules({"oncall": pager.receiver, "edge": edge.receiver})) as acting:
            acting.tick(opened(incident()), catching_up=True)
            assert acting.tick() == [] and not acting.switch_cache.allows("serving", {"model": "v2"})
            eventually(lambda: len(pager.pages) == 2)
    alarm = pager.triggers[1]["payload"]
    assert "switch serving may NOT BE ENFORCED" in alarm["summary"] and alarm["severity"] == "error"
    assert caplog.messages.count("switch engaged") == 1


def test_a_kill_that_gets_through_does_not_end_the_alarm_about_one_that_did_not(tmp_path, store):
    with pagerduty() as pager, webhook() as edge:
        answer = edge.answer
        edge.answer = lambda request: (404, "no", {}) if b"v2" in request.body else answer(request)
        with replica(
            tmp_path, rules({"oncall": pager.receiver, "edge": edge.receiver}, store=store)
        ) as acting:
            acting.tick(opened(incident()))
            eventually(lambda: acting.receiver("edge")["failing"])
            acting.tick(opened(incident("a2", model="v3")))
            eventually(lambda: edge.accepted and acting.receiver("edge")["pending"] == 1)
            acting.follow(Effects())
            assert acting.receiver("edge")["failing"]
            edge.answer = answer
            with acting.database.write() as connection:
                outbox.resend(connection, ["edge"])
            eventually(lambda: len(pager.resolves) == 1 and not acting.receiver("edge")["failing"])


def test_an_enforcer_that_is_added_hears_once_of_what_is_engaged_already(tmp_path):
    with webhook() as edge, replica(tmp_path, rules({})) as acting:
        acting.tick(opened(incident()))
        acting.reload(configured(tmp_path, rules({"edge": edge.receiver})))
        eventually(lambda: edge.accepted and not acting.receiver("edge")["pending"])
        assert [kill.enforced for kill in acting.switch_cache.kills] == [("edge",)]
    assert [(body["type"], body["slice"]) for body in edge.bodies] == [("switch.engaged", {"model": "v2"})]


def test_a_restart_calls_an_added_enforcer(tmp_path, store):
    with replica(tmp_path, rules({}, store=store)) as acting:
        acting.tick(opened(incident()))
    with webhook() as edge:
        file = rules({"edge": edge.receiver}, store=store)
        with replica(tmp_path, file) as acting:
            eventually(lambda: [kill.enforced for kill in acting.switch_cache.kills] == [("edge",)])
            with acting.database.write() as connection, deciding(connection, None, NOW) as (state, effects):
                transitions = SwitchTransitions(configured(tmp_path, file), state, effects, NOW)
                transitions.release(*state.kills.values(), "ada", "patched")
            eventually(lambda: edge.bodies and edge.bodies[-1]["type"] == "switch.released")
    assert [body["type"].removeprefix("switch.") for body in edge.bodies] == ["engaged", "released"]


def test_a_receiver_that_left_the_file_with_its_constraint_still_hears_the_resolve(tmp_path):
    with pagerduty() as pager, replica(tmp_path, rules({"oncall": pager.receiver})) as acting:
        acting.tick(opened(incident()))
        eventually(lambda: pager.open)
        acting.reload(
            configured(tmp_path, rules({}, constraint={"name": "other", "kill": None}, switches={}))
        )
        acting.tick(closed(incident()))
        eventually(lambda: not pager.open)
        assert not acting.switch_cache.allows("serving", {"model": "v2"})


def test_a_tick_that_is_rolled_back_has_done_nothing(tmp_path, store):
    with replica(tmp_path, rules(store=store), start=False) as acting:
        assert acting.switch_cache is None
        with pytest.raises(ZeroDivisionError), acting.database.write() as connection:
            acting.respond(connection, "chat", [opened(incident())], time.time(), False)
            raise ZeroDivisionError
        acting.follow(Effects())
        assert acting.switch_cache.allows("serving", {"model": "v2"}) and not acting.timeline("a1")


def test_a_dead_replicas_claim_passes_on_and_its_late_word_is_ignored(tmp_path, store, monkeypatch):
    with replica(tmp_path, rules(store=store), start=False) as acting, acting.database.write() as connection:
        outbox.add(
            connection,
            [OutboxMessage("team", "t", notice(tmp_path, event=event)) for event in ("opened", "closed")],
        )
        first = outbox.claim(connection, "one", "team", False)
        assert outbox.claim(connection, "two", "team", False) is None
        monkeypatch.setattr(outbox, "CLAIM", -1.0)
        outbox.renew(connection, [first])
        monkeypatch.undo()
        second = outbox.claim(connection, "two", "team", False)
        outbox.settle(connection, first, "sent", None, None)
        assert second.id == first.id and not outbox.remember(connection, first, {"late": True})
        assert outbox.claim(connection, "one", "team", False) is None
        outbox.recover(connection, "two")
        assert outbox.claim(connection, "two", "team", False).id == first.id


def test_pruning_keeps_a_deployments_count_until_it_is_released(tmp_path, store):
    with replica(tmp_path, rules(store=store), start=False) as acting, acting.database.write() as connection:

        def deliver_and_prune(event, memo):
            outbox.add(connection, [OutboxMessage("edge", "t", notice(tmp_path, event=event))])
            row = outbox.claim(connection, "one", "edge", False)
            outbox.remember(connection, row, memo)
            outbox.settle(connection, row, "sent", None, None)
            outbox.prune(connection, time.time() + 60)
            return row.memo

        deliver_and_prune("engaged", {"replicas": 3})
        assert deliver_and_prune("released", {}) == {"replicas": 3}
        assert connection.scalar(sa.select(sa.func.count()).select_from(outbox.outbox)) == 0


def test_replicas_share_the_outbox_one_cooldown_and_the_switches_which_outlast_the_store(tmp_path, server):
    with pagerduty() as pager, webhook() as hook, webhook() as edge:
        receivers = {"oncall": pager.receiver, "nightly": hook.receiver, "edge": edge.receiver}
        file = rules(receivers, store=server.database())
        with replica(tmp_path, file, "one") as one, replica(tmp_path, file, "two") as two:

            def violate(acting, source):
                for n in range(15):
                    made = incident(f"{source}{n}", region=f"r{n}", source=source)
                    for news in (opened(made), closed(made)):
                        with acting.database.write() as connection:
                            acting.respond(connection, source, [news], time.time(), False)
                        acting.committed()

            threads = [threading.Thread(target=violate, args=pair) for pair in ((one, "a"), (two, "b"))]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            eventually(lambda: len(pager.resolves) == 30 and hook.requests and edge.requests)
            assert len(pager.triggers) == 30 and not pager.open
            assert len(hook.requests) == len(edge.requests) == 1
            server.stop()
            try:
                for acting in (one, two):
                    with pytest.raises(sa.exc.SQLAlchemyError):
                        acting.log()
                    acting.follow(Effects())
                    assert [acting.switch_cache.allows("serving", {"model": m}) for m in ("v1", "v2")] == [
                        True,
                        False,
                    ]
            finally:
                server.start()


def test_a_heartbeat_whose_url_cannot_be_called_is_only_logged(tmp_path, caplog):
    file = rules({}, heartbeat={"url": "http://127.0.0.1:9/\x01private"})
    with replica(tmp_path, file, start=False) as acting:
        acting.tick()
        assert not beat(acting.database, configured(tmp_path, file))
    assert "heartbeat was not taken" in caplog.text and "private" not in caplog.text


def test_the_heartbeat_stops_when_any_source_is_not_evaluated(tmp_path, store):
    with webhook() as watcher:
        file = rules(
            {}, store=store, heartbeat={"url": watcher.url, "every": "100ms"}, evaluate_every="200ms"
        )
        with replica(tmp_path, file) as acting:
            config = configured(tmp_path, file)
            assert not beat(acting.database, config) and not watcher.requests
            eventually(lambda: acting.tick() == [] and watcher.requests)
            eventually(lambda: not beat(acting.database, config))
            acting.tick()
            file |= {"evaluate_every": "1h", "sources": file["sources"] | {"other": {"type": "http"}}}
            assert not beat(acting.database, configured(tmp_path, file))
