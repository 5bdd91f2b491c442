"""A renamed switch is the same switch to its enforcers, its gateways and the people who read its state."""

import pytest

from rules.model.proof_doubts import Doubt
from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import webhook

V2 = {"slice": {"model": "v2"}, "name": "ada", "reason": "checked"}


@pytest.fixture(scope="module")
def server():
    with postgres() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request):
    return request.getfixturevalue("server").database() if request.param == "postgresql" else "sqlite:///g.db"


def file(switch, store="sqlite:///g.db", mode="automatic", **enforcers):
    receivers = {name: {"type": "webhook", "url": one.url} for name, one in enforcers.items()}
    switches = {switch: {"mode": mode, "enforce": list(enforcers)}}
    return rules(receivers, constraint={"kill": switch}, switches=switches, store=store)


def act(d, switch, verb):
    d.http.post(f"/v1/switches/{switch}/{verb}", json=V2).raise_for_status()


def listed(d):
    (switch,) = d.get("/v1/switches")["switches"]
    return switch


def told(enforcer):
    return [body["type"].removeprefix("switch.") for body in enforcer.bodies]


def test_its_new_enforcer_is_called_for_an_older_kill(tmp_path, store):
    with (
        webhook() as old,
        webhook() as new,
        daemon(tmp_path, file("a", store, old=old), in_process=True) as d,
    ):
        act(d, "a", "engage")
        eventually(lambda: listed(d)["slices"][0]["enforced"])
        new.always = 500
        d.reload(file("b", store, old=old, new=new))
        assert listed(d)["name"] == "b" and listed(d)["slices"][0]["enforced"] is False
        assert 'guardband_switch_engaged{switch="b"} 1' in d.http.get("/metrics").text
        new.always = None
        eventually(lambda: listed(d)["slices"][0]["enforced"])
        act(d, "b", "release")
        eventually(lambda: told(old) == told(new) == ["engaged", "released"])


@pytest.mark.parametrize("mode", ["automatic", "approval"])
def test_a_late_release_under_its_old_name_cannot_undo_a_new_kill(tmp_path, store, mode):
    with webhook() as edge, daemon(tmp_path, file("a", store, mode, edge=edge), in_process=True) as d:
        act(d, "a", "engage")
        eventually(lambda: told(edge))
        d.reload(file("b", store, mode, edge=edge))
        edge.always = 500
        act(d, "b", "release")
        eventually(lambda: [one for one in listed(d)["releasing"] if one["error"]])
        d.post("chat", events(100, True))
        eventually(lambda: listed(d)["slices"])
        if mode == "approval":
            act(d, "b", "approve")
        eventually(lambda: not listed(d)["releasing"])
        edge.always = None
        eventually(lambda: listed(d)["slices"][0]["enforced"])
        assert told(edge) == ["engaged", "engaged"] and len(listed(d)["slices"][0]["incidents"]) == 1


def test_its_old_name_is_still_a_flag(tmp_path):
    with daemon(tmp_path, file("a"), in_process=True) as d:
        d.reload(file("b"))
        act(d, "b", "engage")
        asked = {"context": {"model": "v2"}}
        assert d.http.post("/ofrep/v1/evaluate/flags/a", json=asked).json()["value"] is False
        flags = d.http.post("/ofrep/v1/evaluate/flags", json=asked).json()["flags"]
        assert {flag["key"]: flag["value"] for flag in flags} == {"a": False, "b": False}


def test_a_waiting_kill_gives_the_doubts_that_its_incident_has_now(tmp_path):
    with daemon(tmp_path, file("a", mode="approval"), in_process=True) as d:
        d.post("chat", events(100, True))
        eventually(lambda: listed(d)["slices"])
        for mode, armed in (("automatic", True), ("approval", False)):
            d.reload(file("a", mode=mode))
            eventually(lambda armed=armed: (Doubt.ARMED.message in listed(d)["slices"][0]["reason"]) == armed)
