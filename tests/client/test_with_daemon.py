"""The client against the real daemon."""

import asyncio
import datetime
import enum
import subprocess
import sys

import numpy as np
import pytest

import guardband
from guardband import Counts
from guardband.connection import Connection
from guardband.testing import FakeClient
from tests.support.client import RULES, act
from tests.support.daemon import daemon
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    with daemon(tmp_path_factory.mktemp("daemon"), RULES, in_process=True) as running:
        yield running


def counted(d, model):
    d.judged()
    return d.series("flagged", model=model)["n"]


def test_events_labels_the_gate_and_the_multiplier(d):
    with guardband.Client(d.url, source="chat") as client:
        assert client.multiplier("flagged", model="bad") == 0
        for model in ("good", "bad"):
            for number in range(2000):
                client.log(request_id=f"{model}{number}", model=model, flagged=model == "bad")
        client.label(request_id="good7", harmful=True)
        assert client.flush(60) and client.counts == Counts(accepted=4001)
        assert counted(d, "good") == 2000 and d.series("harm", model="good")["estimate"] == 1
        assert [client.gate(model=model)["verdict"] for model in ("good", "bad")] == ["holds", "violated"]
        (bad,) = (
            one for one in client.multipliers() if (one["name"], one["slice"]["model"]) == ("flagged", "bad")
        )
        assert client.multiplier("flagged", model="bad") == bad["value"] > 0
        assert client.multiplier("flagged", model="good") == 0
        with pytest.raises(guardband.Refused, match="flagged"):
            client.multiplier("flaged")
        with pytest.raises(guardband.Refused, match="model"):
            client.multiplier("flagged", modle="bad")


def test_a_record_that_the_daemon_rejects_costs_only_itself(d, caplog):
    with guardband.Client(d.url, source="chat") as client:
        client.log(request_id="lone surrogate \ud800", model="mixed", flagged=False)
        client.log(model="mixed", flagged=False)
        client.log(request_id="fine", model="mixed", flagged=False, score=float("nan"))
    assert client.counts == Counts(accepted=1, rejected=2) and counted(d, "mixed") == 1
    assert "the daemon rejected" in caplog.text


def test_a_batch_whose_receipt_was_lost_is_not_stored_again(d, monkeypatch):
    request, replies = Connection.request, []

    def lose_the_first_receipt(connection, method, path, **options):
        reply = request(connection, method, path, **options)
        if method == "POST":
            replies.append(reply)
            if len(replies) == 1:
                raise guardband.Unreachable("the connection broke")
        return reply

    monkeypatch.setattr(Connection, "request", lose_the_first_receipt)
    with guardband.Client(d.url, source="chat") as client:
        client.log(request_id="once", model="retried", flagged=False)
    assert [reply.get("repeated") for reply in replies] == [None, True]
    assert client.counts == Counts(accepted=1) and counted(d, "retried") == 1


def test_allowed_follows_the_switch_and_agrees_with_the_daemon_on_every_spelling(d):
    with guardband.Client(d.url) as client:
        assert client.allowed("serving", model=1)
        act(d, "engage", "serving", model="1")
        act(d, "engage", "tiers", tier="2")
        eventually(lambda: not client.allowed("tiers", tier=2))
        asked = [("serving", {"model": value}) for value in (1, 1.0, True, " 1", "1\u200b", "v1")]
        asked += [("tiers", {"tier": value, "other": 1}) for value in (2, 2.0, "2e0", 3, "two")]
        answers = [client.allowed(switch, **slice) for switch, slice in asked]
        assert answers == [False, True, True, False, False, True, False, False, False, True, True]
        replies = [d.http.get(f"/v1/switches/{switch}/allow", params=slice) for switch, slice in asked]
        assert answers == [reply.json()["allow"] for reply in replies]
        assert not client.allowed("serving", model=1, unhashable=[])
        act(d, "release", "serving", model="1")
        eventually(lambda: client.allowed("serving", model=1))


def test_a_kill_of_a_logged_slice_stops_the_value_that_was_logged(d):
    values = [
        enum.Enum("Model", {"LARGE": "large"}, type=str).LARGE,
        enum.Enum("Model", {"SEVEN": 7}).SEVEN,
        b"from-a-header",
        np.True_,
        np.float32(1.1),
        datetime.datetime(2026, 1, 2, 3),
    ]
    before = {row["slice"].get("model") for row in d.judged()["constraints"]}
    with guardband.Client(d.url, source="chat") as client:
        for number, value in enumerate(values):
            for copy in range(300):
                client.log(request_id=f"typed{number}/{copy}", model=value, flagged=True)
    logged = {row["slice"].get("model") for row in d.judged()["constraints"]} - before - {None}
    assert len(logged) == len(values)
    with guardband.Client(d.url) as client:
        assert all(client.multiplier("flagged", model=value) > 0 for value in values)
    fake = FakeClient()
    for model in logged:
        act(d, "engage", "serving", model=model)
        fake.engage("serving", model=model)
    with guardband.Client(d.url) as client:
        assert [
            value for value in values for one in (client, fake) if one.allowed("serving", model=value)
        ] == []
    for model in logged:  # Another test asks this daemon about `True`.
        act(d, "release", "serving", model=model)


def test_a_mistaken_call_is_logged_once(d, caplog):
    with guardband.Client(d.url) as client:
        assert all(client.allowed("servng", model=number) for number in range(3))
        client.allowed("serving", modle="v2")
    assert caplog.text.count("there is no switch 'servng'") == caplog.text.count("one 'model' at a time") == 1
    client.allowed("serving", model="v2")
    assert "no longer follows the switches" in caplog.text


def test_the_last_answer_outlasts_the_daemon_a_rename_and_the_servers_restart(tmp_path, caplog):
    with daemon(tmp_path, RULES, in_process=True) as d:
        act(d, "engage", "serving", model="v2")
        d.reload(RULES.replace("serving:", "renamed:"))
        client = guardband.Client(d.url)
        assert not client.allowed("serving", model="v2") and not client.allowed("renamed", model="v2")
    eventually(lambda: "the last answers stand" in caplog.text)
    with client, guardband.Client(d.url) as restarted:
        for one in (client, restarted):
            assert one.allowed("serving", model="v1") and not one.allowed("serving", model="v2")
        with daemon(tmp_path, d.file.read_text(), in_process=True) as d:
            act(d, "release", "renamed", model="v2")
            eventually(lambda: all(one.allowed("serving", model="v2") for one in (client, restarted)))
    with guardband.Client(d.url) as restarted:
        assert restarted.allowed("serving", model="v2")


def test_a_folder_that_cannot_be_written_is_named_and_the_kill_is_obeyed(d, tmp_path, caplog):
    (tmp_path / "file").touch()
    act(d, "engage", "serving", model="unsaved")
    with guardband.Client(d.url, state_dir=tmp_path / "file") as client:
        assert not client.allowed("serving", model="unsaved")
    assert "set GUARDBAND_STATE_DIR" in caplog.text


def test_the_environment_gives_the_url_and_the_token_and_a_missing_scope_is_named(
    tmp_path, monkeypatch, caplog
):
    tokens = "tokens: [{token: only-posting-0123456789, scopes: [ingest]}]"
    with daemon(tmp_path, RULES + tokens, in_process=True) as d:
        monkeypatch.setenv("GUARDBAND_URL", d.url)
        monkeypatch.setenv("GUARDBAND_TOKEN", "only-posting-0123456789")
        with guardband.Client(source="chat") as client:
            client.log(request_id="r1")
            assert client.flush(60) and client.counts == Counts(accepted=1) and "scope" not in caplog.text
            assert client.allowed("serving", model="v1")
    assert "needs a token with the scope `read`" in caplog.text


def test_from_asyncio(d):
    async def serve():
        async with guardband.Client(d.url, source="chat") as client:

            async def request(number):
                await asyncio.sleep(0)
                if client.allowed("serving", model="async"):
                    client.log(request_id=f"async{number}", model="async", flagged=False)

            await asyncio.gather(*map(request, range(100)))
            assert await client.aflush(60)

    asyncio.run(serve())
    assert counted(d, "async") == 100


FORKING = """
import multiprocessing, os, sys, guardband
client = guardband.Client(sys.argv[1], source="chat")
def log(name):
    client.log(request_id=name, model="forked", flagged=False)
log("before")
child = multiprocessing.get_context("fork").Process(target=log, args=("multiprocessing",))
child.start()
child.join()
log("parent" if os.fork() else "child")
"""


def test_each_process_flushes_its_own_events_at_exit(d):
    duplicates = d.judged()["sources"]["chat"]["duplicates"]
    subprocess.run([sys.executable, "-c", FORKING, d.url], check=True, capture_output=True)
    assert counted(d, "forked") == 4
    assert d.judged()["sources"]["chat"]["duplicates"] == duplicates
