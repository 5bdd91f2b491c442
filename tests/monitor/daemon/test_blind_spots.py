"""Blind spots as operators meet them: in the gate, a notice, the status, the pages and the metrics."""

import json
import time

import pytest
import yaml

from monitor.config import load
from monitor.config.reading.warnings import warnings
from monitor.engine.rollout_gate import gate
from tests.support.cli import guardband
from tests.support.engine import play
from tests.support.harm import events, rules
from tests.support.programs import eventually
from tests.support.servers.receivers import webhook
from tests.support.telemetry.otlp import span, traces

pytestmark = pytest.mark.slow

VERSIONED = {"time": "ts", "version": "model", "fields": {"bad": "bool", "model": "text", "y": "bool"}}


def written(folder, config):
    (file := folder / "guardband.yaml").write_text(yaml.safe_dump(config))
    return file


def test_rejected_rows_fail_the_gate_and_show_everywhere(start):
    with webhook() as hook:
        receivers = {"team": {"type": "webhook", "url": hook.url}}
        d = start(rules(VERSIONED, {"hard": True, "notify": "team"}, receivers=receivers))
        now = time.time()
        d.post("chat", events(2000, model="v1", ts=now) + events(2000, model="v2", ts=now))
        d.judged()
        assert d.get("/v1/gate", model="v1")["verdict"] == "holds"
        d.post("chat", events(2000, True, model="v1", ts=now + 600))
        (notice,) = eventually(lambda: hook.accepted)
        assert "50% of its rows for model=v1" in notice.body.decode()
    refused = d.http.post("/v1/gate", params={"model": "v1"})
    assert (refused.status_code, "rejected" in refused.json()["summary"]) == (412, True)
    assert d.get("/v1/gate", model="v2")["verdict"] == "holds"
    account = d.status()["sources"]["chat"]["accounts"]["harm"]
    assert (account["window"]["counted"], account["recent"]["rejected"]) == (4000, 2000)
    metric = 'guardband_constraint_rows{constraint="harm",outcome="rejected",period="recent"} 2000.0'
    assert metric in d.http.get("/metrics").text
    assert "4,000 counted, 2,000 rejected" in d.http.get("/constraints/harm").text
    assert "4,000 counted, 2,000 rejected" in d.cli("status").stdout


def notifying(source, hook):
    receivers = {"team": {"type": "webhook", "url": hook.url}}
    return rules(source, {"hard": True, "notify": "team"}, receivers=receivers)


def test_a_pulled_source_that_goes_blind_is_told(start, tmp_path):
    (log := tmp_path / "log.csv").write_text("id,bad\n" + "".join(f"{n},false\n" for n in range(1000)))
    source = {
        "type": "file",
        "path": str(log),
        "every": "1s",
        "start": "beginning",
        "fields": {"bad": "bool"},
    }
    with webhook() as hook:
        d = start(notifying(source, hook))
        eventually(lambda: d.get("/v1/gate")["verdict"] == "holds")
        with log.open("a") as appended:
            appended.write("".join(f"{n},true,extra\n" for n in range(1000, 1500)))
        (notice,) = eventually(lambda: hook.accepted)
    assert "it has 3 cells" in notice.body.decode()
    assert d.get("/v1/gate")["verdict"] == "undecided"


def test_model_calls_that_match_no_field_are_told_with_their_attributes(start):
    fields = {"bad": "bool", "model": {"type": "text", "from": "gen_ai.request.model"}}
    with webhook() as hook:
        d = start(notifying({"type": "otlp", "id": None, "fields": fields}, hook))
        d.http.post("/v1/traces", json=traces(*(span(n, {"llm.model_name": "v1"}) for n in range(1, 101))))
        (notice,) = eventually(lambda: hook.accepted)
    assert "llm.model_name" in notice.body.decode()
    assert d.get("/v1/gate")["verdict"] == "no_data"


def test_the_gate_on_a_file_does_not_pass_a_version_whose_failures_have_no_version(tmp_path):
    rows = events(2000, model="v1", ts=1.7e9) + events(500, True, ts=1.7e9)
    (log := tmp_path / "events.jsonl").write_text("\n".join(map(json.dumps, rows)))
    file = written(tmp_path, rules(VERSIONED, {"hard": True}))
    said = guardband("gate", file, "--input", f"chat={log}", "--slice", "model=v1", code=3).stdout
    assert "no version" in said and "2,000 counted, 500 no version" in said


def gated(folder, rule, columns, **slice):
    config = rules(VERSIONED | {"time": None, "id": None})
    config["constraints"] = [{"name": "c0", "source": "chat", "hard": True, "at_most": "20%"} | rule]
    played = play(config["sources"]["chat"], rule | {"at_most": "20%"}, columns)
    return gate(load(written(folder, config), secrets=False), played.status(), slice)


@pytest.mark.parametrize(("model", "verdict"), [("v1", "holds"), ("v3", "undecided"), ("v4", "no_data")])
def test_the_gate_of_a_missing_baseline_passes_so_that_a_rollback_can(tmp_path, model, verdict):
    rule = {"gap": {"of": "bad", "across": "model", "baseline": "v1"}}
    result = gated(tmp_path, rule, {"model": ["v3"] * 100, "bad": [True, False] * 50}, model=model)
    assert (result["verdict"], "the baseline, v1" in result["summary"]) == (verdict, model == "v3")


def test_a_gate_that_passes_names_the_group_that_was_not_judged(tmp_path):
    rule = {"gap": {"of": "bad", "across": "model"}, "where": "y"}
    columns = {"model": ["a", "b", "c"] * 500, "y": [True, True, False] * 500, "bad": [False] * 1500}
    assert (
        gated(tmp_path, rule, columns)["summary"] == "Every hard constraint holds. Not judged by c0: model=c."
    )


@pytest.mark.parametrize(
    ("traffic", "truth", "loss"),
    [
        ("1000/s", {"sampling": "outcome"}, "random sample"),
        ("1000/s", {"sampling": "random"}, "random sample"),
        ("1000/s", {"sampling": "outcome", "within": "1h"}, "count twice"),
        ("1000/s", None, "count twice"),
        ("30/s", {"sampling": "outcome"}, None),
    ],
)
def test_check_says_what_will_not_fit(tmp_path, traffic, truth, loss):
    source = {"traffic": traffic, "truth": truth and truth | {"fields": {"fraud": "bool"}}}
    assert not [
        one for one in warnings(load(written(tmp_path, rules(source)), secrets=False)) if "max_ids" in one[1]
    ]
    source["max_ids"] = 20_000_000
    config = load(written(tmp_path, rules(source)), secrets=False)
    found = [message for _, message in warnings(config) if "max_ids" in message]
    assert [loss in message and "604,800,000 ids" in message for message in found] == [True] * bool(loss)
