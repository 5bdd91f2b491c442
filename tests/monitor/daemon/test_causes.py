"""Causes in a running daemon: on the page, in the retraining request, over the API and on the dashboard."""

import json
import threading
from unittest import mock

import numpy as np
import pytest

from monitor.daemon import cause_search
from monitor.daemon.acting import service
from monitor.policy import cause_notices
from tests.support.acting import rules
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty, webhook

pytestmark = pytest.mark.slow

TOPIC = "<b>medical</b> @channel"
WHERE = {"topic": TOPIC, "template": "concise"}


@pytest.fixture
def receivers():
    with pagerduty() as pager, webhook() as hook:
        yield pager, hook
        assert not pager.refused


def file(pager, hook, **keys):
    found = rules({"oncall": pager.receiver, "nightly": hook.receiver}, constraint={"by": []}, **keys)
    found["sources"]["chat"]["fields"] |= {"topic": "text", "template": "text"}
    return found


def replies(seed, count, model, harm):
    rng = np.random.default_rng(seed)
    for index in range(count):
        reply = {
            "topic": str(rng.choice([TOPIC, "legal", "code"])),
            "template": str(rng.choice(["concise", "long"])),
        }
        bad = rng.random() < (harm if reply == WHERE else 0.005)
        yield reply | {"id": f"{seed}-{index}", "user": f"{seed}-{index}", "model": model, "bad": bad}


def test_the_cause_reaches_the_page_the_retraining_request_and_the_dashboard(
    start, store, receivers, monkeypatch
):
    pager, hook = receivers
    for module in (cause_notices, service):  # so that a busy machine cannot make the search late
        monkeypatch.setattr(module, "PAGE_WAIT", 600)
    monkeypatch.setattr(service.threading, "Timer", mock.Mock())
    d = start(file(pager, hook, store=store))
    d.post("chat", [*replies(1, 1000, "v1", 0.005), *replies(2, 1000, "v2", 0.5)])
    eventually(lambda: pager.triggers and hook.jobs)
    (page,) = pager.triggers
    key = page["dedup_key"]
    assert page["payload"]["summary"].endswith(f"(cause: topic={TOPIC}, template=concise) [switch ENGAGED]")
    assert "for other versions" in page["payload"]["custom_details"]["Cause"]
    (request,) = hook.bodies
    assert [cause["where"] for cause in request["causes"]] == [WHERE] and "Cause: topic=" in request["text"]

    d.post("chat", list(replies(3, 1000, "v2", 0.5)))
    eventually(lambda: d.get(f"/v1/incidents/{key}")["cause_search"]["n"] == 2000)
    (cause,) = d.get(f"/v1/incidents/{key}")["causes"]
    assert cause["where"] == WHERE and cause["estimate"] == pytest.approx(0.5, abs=0.08)
    for html in (d.http.get(f"/incidents/{key}").text, d.get("/v1/report")["html"]):
        assert "topic=&lt;b&gt;medical" in html and "<b>medical" not in html
    assert f"1. {cause['summary']}." in d.cli("explain", key).stdout
    assert json.loads(d.cli("explain", key, "--json").stdout)["causes"] == [cause]

    d.http.post(f"/v1/incidents/{key}/resolve", json={"name": "ada", "reason": "fixed"}).raise_for_status()
    assert d.get(f"/v1/incidents/{key}")["causes"] == [cause]
    assert len(pager.triggers) == 1


def test_a_cause_that_is_too_late_for_the_page_follows_as_an_update(start, receivers):
    (pager, hook), prepare = receivers, cause_search.prepare_search

    def late(*arguments):
        eventually(lambda: pager.triggers)
        return prepare(*arguments)

    with mock.patch.object(cause_search, "prepare_search", late):
        d = start(file(pager, hook))
        d.post("chat", [*replies(1, 1000, "v1", 0.005), *replies(2, 1000, "v2", 0.5)])
        eventually(lambda: len(pager.triggers) == 2)
    page, update = pager.triggers
    assert page["dedup_key"] == update["dedup_key"] and "cause" not in page["payload"]["summary"]
    assert f"(cause: topic={TOPIC}, template=concise)" in update["payload"]["summary"]


def test_a_search_that_hangs_and_then_fails_stops_no_page_and_no_kill(start, receivers):
    (pager, hook), searching, go_on = receivers, threading.Event(), threading.Event()

    def hang(*_):
        searching.set()
        go_on.wait(60)
        raise MemoryError

    with mock.patch.object(cause_search, "prepare_search", hang):
        d = start(file(pager, hook))
        d.post("chat", list(replies(2, 1000, "v2", 0.5)))
        eventually(lambda: searching.is_set() and pager.triggers)
        assert d.http.get("/v1/switches/serving/allow", params={"model": "v2"}).status_code == 403
        d.post("chat", list(replies(3, 1000, "v3", 0.5)))
        eventually(lambda: len({page["dedup_key"] for page in pager.triggers}) == 2)
        assert not hook.jobs
        go_on.set()
        eventually(lambda: hook.jobs)
    assert hook.bodies[0]["causes"] == []
