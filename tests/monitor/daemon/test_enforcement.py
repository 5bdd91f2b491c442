"""Enforcers are brought to a switch's state through any reply, reload and restart, and people see how far."""

import itertools
import random
import time

import pytest

from monitor.daemon.delivery import worker as delivery_worker
from monitor.model.decision_effects import Effects
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.store.acting import kills_and_cooldowns, outbox
from monitor.store.acting.load_and_save_state import deciding
from tests.support.acting import closed, configured, events, incident, opened, replica, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import LOST, pagerduty, slack, webhook

pytestmark = pytest.mark.slow

V2, ADA = {"model": "v2"}, {"name": "ada", "reason": "a drill"}


@pytest.fixture(scope="module")
def server():
    with postgres() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return request.getfixturevalue("server").database() if request.param == "postgresql" else "sqlite:///g.db"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(delivery_worker, "LONGEST_KILL_PAUSE", 0.01)
    monkeypatch.setattr("monitor.daemon.acting.service.POLL", 0.05)


def work(acting, act, slice=V2):
    now = time.time()
    with acting.database.write() as connection, deciding(connection, None, now) as (state, effects):
        transitions = SwitchTransitions(acting._config, state, effects, now)
        if act == "engage":
            transitions.engage("serving", slice, "ada", "a drill")
        elif kill := transitions.find("serving", slice):
            transitions.release(kill, "ada", "patched")
    acting.follow(effects)


def enforced(acting):
    acting.follow(Effects())
    return [one["enforced"] for one in acting.switches()[0]["slices"]]


def told(edge):
    return [body["type"].removeprefix("switch.") for body in edge.bodies]


def reload(acting, folder, file):
    acting.reload(configured(folder, file))
    acting._reconcile()


@pytest.mark.parametrize("reply", [404, 400, 401, 403, 409, 410, 302, 500, LOST])
def test_a_kill_and_its_release_get_through_after_any_reply(tmp_path, reply):
    with (
        webhook() as edge,
        replica(tmp_path, rules({"edge": edge.receiver | {"give_up_after": "1ms"}})) as acting,
    ):
        edge.answers = [reply] * 2
        acting.tick(opened(incident()))
        eventually(lambda: enforced(acting) == [True])
        assert len(edge.requests) == 3 and len({request.body for request in edge.requests}) == 1
        edge.answers = [reply] * 2
        work(acting, "release")
        eventually(lambda: len(edge.requests) == 6 and not acting.switches()[0]["releasing"])
        assert told(edge)[-1] == "released" and edge.bodies[0]["sequence"] < edge.bodies[-1]["sequence"]
        assert not acting.receiver("edge")["failing"]


def test_no_reply_puts_a_kill_off_for_long(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery_worker, "LONGEST_PAUSE", 0.01)
    with webhook() as edge, replica(tmp_path, rules({"edge": edge.receiver})) as acting:
        edge.answers = [(503, {"Retry-After": 3600})]
        acting.tick(opened(incident()))
        eventually(lambda: enforced(acting) == [True])


def test_notices_pages_commands_api_and_metrics_tell_engaged_from_enforced(tmp_path):
    with slack() as chat, webhook() as edge:
        edge.always = 500
        file = rules({"team": chat.webhook | {"remind_every": "500ms"}, "edge": edge.receiver})
        with daemon(tmp_path, file, in_process=True) as d:

            def gauge(name):
                return f'guardband_switch_{name}{{switch="serving"}} 1.0' in d.http.get("/metrics").text

            d.post("chat", events(50, True))
            eventually(
                lambda: any("for model=v2 is engaged, not yet enforced. " in one for one in chat.texts)
            )
            assert "[not yet enforced]" in chat.texts[0] and "not yet enforced by edge" in chat.texts[0]
            ((kill,),) = (one["slices"] for one in d.get("/v1/switches")["switches"])
            assert (kill["state"], kill["enforced"], kill["summary"]) == (
                "engaged",
                False,
                "engaged, not yet enforced",
            )
            assert "HTTP 500" in kill["enforcers"][0]["error"] and gauge("not_enforced")
            for path in ("/", f"/incidents/{kill['incidents'][0]}", "/report"):
                page = d.http.get(path).text
                assert "engaged, not yet enforced" in page.lower() and "It was stopped" not in page, path
            shown = d.cli("status").stdout
            assert "engaged, not yet enforced" in shown and "edge has not confirmed: HTTP 500" in shown
            again = d.http.post("/v1/switches/serving/engage?model=v2", json=ADA).json()
            assert again["enforced"] is False

            edge.always = None
            eventually(lambda: "engaged and enforced" in d.http.get("/").text)
            assert gauge("engaged") and not gauge("not_enforced")
            eventually(lambda: "is enforced by edge" in chat.texts[-1])
            assert "not yet enforced" not in next(one for one in chat.texts if "Resolved" in one)

            edge.always = 404
            d.http.post("/v1/switches/serving/release?model=v2", json=ADA).raise_for_status()
            eventually(lambda: any("released, but may still be stopped" in one for one in chat.texts))
            assert "Released, not yet restored" in d.http.get("/").text and gauge("releasing")


def test_a_switch_that_callers_only_ask_does_not_claim_to_be_enforced(tmp_path):
    with slack() as chat, replica(tmp_path, rules({"team": chat.webhook})) as acting:
        acting.tick(opened(incident()))
        eventually(lambda: chat.texts)
        assert enforced(acting) == [None] and "enforced" not in chat.texts[0]


def test_a_kill_outlasts_its_incident_a_restart_and_having_been_given_up(tmp_path, store):
    with webhook() as edge:
        edge.always, file = 404, rules({"edge": edge.receiver}, store=store)
        with replica(tmp_path, file) as acting:
            acting.tick(opened(incident()))
            acting.tick(closed(incident()))
            eventually(lambda: edge.requests)
        with replica(tmp_path, file, start=False) as acting, acting.database.write() as connection:
            outbox.abandon(connection, [], time.time() + 60)
            outbox.prune(connection, time.time() + 60)
        edge.always = None
        with replica(tmp_path, file, "two") as acting:
            eventually(lambda: enforced(acting) == [True])
            with acting.database.write() as connection:
                outbox.prune(connection, time.time() + 60)
                kills_and_cooldowns.lock(connection)
            assert enforced(acting) == [True]
    assert told(edge) == ["engaged"]


def test_an_edited_enforcer_is_followed_and_an_unchanged_one_is_left_alone(tmp_path, store):
    with webhook() as old, webhook() as new, pagerduty() as pager:

        def file(edge, **keys):
            return rules({"edge": edge.receiver, "oncall": pager.receiver}, store=store, **keys)

        with replica(tmp_path, file(old)) as acting:
            work(acting, "engage")
            eventually(lambda: enforced(acting) == [True])
            reload(acting, tmp_path, file(old, mode="approval"))
            assert enforced(acting) == [True]

            new.always = 404
            reload(acting, tmp_path, file(new))
            assert enforced(acting) == [False]
            eventually(lambda: pager.open)

            reload(acting, tmp_path, file(new, switch={"enforce": []}))
            eventually(lambda: not pager.open and not acting.receiver("edge")["pending"])
            assert enforced(acting) == [None]

            new.always = None
            reload(acting, tmp_path, file(new))
            eventually(lambda: enforced(acting) == [True])
    assert told(old) == told(new) == ["engaged"]


@pytest.mark.parametrize(("late", "newer"), [("engage", "release"), ("release", "engage")])
def test_a_request_that_a_stalled_replica_sends_late_does_not_have_the_last_word(
    tmp_path, store, monkeypatch, late, newer
):
    with replica(tmp_path, rules(store=store), start=False) as acting:

        def deliver():
            sent = []
            with acting.database.write() as connection:
                while row := outbox.claim(connection, "two", "edge", False):
                    outbox.settle(connection, row, "sent", None, None)
                    sent.append(row.notice.event)
            return sent

        work(acting, "engage")
        deliver()
        work(acting, late)
        with acting.database.write() as connection, monkeypatch.context() as patched:
            stalled = outbox.claim(connection, "one", "edge", False)
            patched.setattr(outbox, "CLAIM", -1.0)
            outbox.renew(connection, [stalled])
        work(acting, newer)
        assert deliver() == (["engaged", "released"] if late == "engage" else ["engaged"])
        with acting.database.write() as connection:
            outbox.settle(connection, stalled, "sent", None, None)
        assert deliver() == [f"{newer}d"]


def test_under_random_acts_and_replies_two_replicas_leave_the_enforcer_in_the_switches_state(
    tmp_path, server
):
    rng, models = random.Random(5), ("v1", "v2", "v3")
    with webhook() as edge:
        edge.answers = rng.choices([None, 404, 500, LOST], k=80)
        file = rules({"edge": edge.receiver}, store=server.database())
        with replica(tmp_path, file, "one") as one, replica(tmp_path, file, "two") as two:
            for _ in range(60):
                work(rng.choice([one, two]), rng.choice(["engage", "release"]), {"model": rng.choice(models)})
                time.sleep(rng.random() / 30)
            eventually(lambda: all(enforced(one)) and not one.receiver("edge")["pending"])
            for model in models:
                heard = [body for body in edge.bodies if body["slice"] == {"model": model}]
                assert all(a["sequence"] <= b["sequence"] for a, b in itertools.pairwise(heard))
                assert (heard[-1]["type"] == "switch.released") == one.switch_cache.allows(
                    "serving", {"model": model}
                )
