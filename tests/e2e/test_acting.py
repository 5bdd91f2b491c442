"""A running daemon that pages, retrains and kills, and the people who operate it."""

import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import httpx
import pytest
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext
from openfeature.exception import FlagNotFoundError, InvalidContextError

from monitor.cli.remote_gate import wait_for_gate
from monitor.daemon.sources.commands_for_lease_holder import COMMANDS
from rules.core.quantities import DAY, HOUR
from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.datasets import dataset
from tests.support.programs import eventually
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import HANG, pagerduty, slack, webhook

ADA = {"name": "ada", "reason": "looked into it"}
BY_ADA = ("--name", "ada", "--reason", "looked into it")


class Receivers:
    def __init__(self, chat, pager, hook):
        self.chat, self.pager, self.hook = chat, pager, hook
        self.keys = {"team": chat.bot, "oncall": pager.receiver, "nightly": hook.receiver}


@pytest.fixture
def told():
    with slack() as chat, pagerduty() as pager, webhook() as hook:
        yield Receivers(chat, pager, hook)
        assert not chat.refused and not pager.refused


def allowed(d, *models):
    return [d.http.get("/v1/switches/serving/allow", params={"model": model}).status_code for model in models]


def work(d, act, model, **more):
    return d.http.post(f"/v1/switches/serving/{act}", json=ADA | {"slice": {"model": model}} | more)


def delivered(d):
    d.judged()
    eventually(lambda: not any(state["pending"] for state in d.status()["receivers"].values()))


def test_a_person_approves_releases_and_resolves_and_all_of_it_is_on_record(tmp_path, told):
    with daemon(tmp_path, rules(told.keys, mode="approval")) as d:
        d.post("chat", events(50, True))
        (incident,) = d.judged()["incidents"]
        assert incident["actions"][-1] == "approval_requested:serving" and allowed(d, "v2") == [200]
        assert "awaiting_approval" in d.cli("switch", "list").stdout
        assert work(d, "approve", "v3").status_code == 409
        assert work(d, "approve", "v2", name=" ").status_code == 400
        assert work(d, "engage", "v2", slice={}).status_code == 400
        both = ADA | {"slice": {"model": "v2"}}
        assert d.http.post("/v1/switches/serving/engage?model=v1", json=both).status_code == 400
        assert d.http.post("/v1/switches/servng/engage", json=ADA).status_code == 404
        assert d.cli("switch", "approve", d.file, "serving", "--slice", "model=v2", *BY_ADA).returncode == 0
        assert allowed(d, "v1", "v2") == [200, 403]
        assert d.get(f"/v1/incidents/{incident['key']}")["actions"][-1] == "kill:serving"

        assert work(d, "release", "v2").json()["resolved"] == [incident["key"]]
        assert allowed(d, "v2") == [200] and work(d, "release", "v2").status_code == 409
        d.post("chat", events(5, False))
        assert d.judged()["incidents"][0]["closed_why"] == "resolved by ada: looked into it"
        assert d.series("harm")["verdict"] != "violated"

        d.post("chat", events(50, True, tag="again"))
        again = d.judged()["incidents"][1]
        assert again["actions"][2:] == ["cooldown:nightly", "approval_requested:serving"]
        assert d.cli("resolve", again["key"], *BY_ADA).returncode == 0
        assert d.http.post(f"/v1/incidents/{again['key']}/resolve", json=ADA).status_code == 409
        delivered(d)
        entries = json.loads(d.cli("switch", "log", "--switch", "serving", "--json").stdout)["entries"]
        assert [(entry["action"], entry["who"]) for entry in reversed(entries)] == [
            ("approval_requested", "guardband"),
            ("approved", "ada"),
            ("released", "ada"),
            ("approval_requested", "guardband"),
            ("withdrawn", "guardband"),
        ]
        timeline = d.get(f"/v1/incidents/{incident['key']}/timeline")["timeline"]
        assert {"approved", "released", "opened", "retrain", "closed"} <= {
            e.get("action") or e["event"] for e in timeline
        }
        assert d.log.count("incident opened") == 2
        assert told.chat.TOKEN not in d.log and told.pager.KEY not in d.log
    assert len(told.pager.pages) == 2 and not told.pager.open and len(told.hook.requests) == 1
    assert any("Switch serving was engaged for model=v2 by ada" in text for text in told.chat.texts)
    assert not any("ENGAGED" in text for text in told.chat.texts if "Resolved" in text)
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("guardband.db*"))
    assert told.chat.TOKEN.encode() not in stored and told.pager.KEY.encode() not in stored


def test_gateways_flags_and_gates_read_one_state(tmp_path):
    with daemon(tmp_path, rules({}, mode="dry_run")) as d, ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait_for_gate, d.url, None, {"model": "v1"}, 60)
        d.post("chat", events(50, True))
        assert d.judged()["incidents"][0]["actions"] == ["dry_run:serving"] and allowed(d, "v2") == [200]
        assert work(d, "engage", "v2").status_code == work(d, "engage", 'a"b\n&\x00').status_code == 200
        assert allowed(d, "v1", "v2", 'a"b\n&\x00', "") == [200, 403, 403, 200]
        for method in ("HEAD", "POST", "PUT", "DELETE", "OPTIONS"):
            assert d.http.request(method, "/v1/switches/serving/allow?model=v2&other=x").status_code == 403
        envoy = {"Guardband-Slice": "model=v2"}
        assert d.http.post("/v1/switches/serving/allow/v1/chat?model=v1", headers=envoy).status_code == 403
        for path, status in {
            "serving/allow": 400,
            "serving/allow?model=v2&model=v1": 400,
            "no/allow": 404,
        }.items():
            assert d.http.get(f"/v1/switches/{path}").status_code == status

        def flag(key, **context):
            return OFREPProvider(d.url).resolve_boolean_details(key, None, EvaluationContext("user", context))

        assert [flag("serving", model=model).value for model in ("v1", "v2")] == [True, False]
        with pytest.raises(InvalidContextError, match="'model'"):
            flag("serving")
        with pytest.raises(FlagNotFoundError):
            flag("other", model="v2")
        ask = {"url": "/ofrep/v1/evaluate/flags", "json": {"context": {"model": "v2"}}}
        tag = {"If-None-Match": d.http.post(**ask).headers["etag"]}
        assert d.http.post(**ask, headers=tag).status_code == 304
        assert d.http.post(ask["url"], json=[1]).json()["errorCode"] == "PARSE_ERROR"

        d.post("chat", events(5, False, "v3") + events(3000, False, "v1"))
        assert waiting.result()["verdict"] == "holds"
        for model, verdict in {"v1": "holds", "v2": "violated", "v3": "undecided", "v4": "no_data"}.items():
            assert d.get("/v1/gate", model=model)["verdict"] == verdict
            flagger = d.http.post(f"/v1/gate?model={model}", json={"name": "chat", "phase": "Progressing"})
            assert flagger.status_code == (200 if verdict == "holds" else 412)
        assert d.cli("gate", "--url", d.url, "--slice", "model=v4", "--wait", "500ms").returncode == 3

        work(d, "engage", "v1")
        assert d.get("/v1/gate", model="v1")["summary"] == "Switch serving is engaged for model=v1."
        assert d.http.post("/v1/gate?model=v1").status_code == 412
        assert d.cli("gate", "--url", d.url, "--slice", "model=v2", "--slice", "model=v3").returncode == 2

        work(d, "release", "v2")
        assert d.http.post(**ask, headers=tag).json()["flags"][0]["value"] is True


def test_an_incident_a_silence_a_switch_and_a_notice_under_way_outlast_kill_9_and_a_reload(tmp_path, told):
    file = rules(told.keys)
    # They are about different versions, so that each has an alert of its own.
    file["constraints"][0]["where"] = "model == 'v2'"
    file["constraints"].append(
        file["constraints"][0] | {"name": "other", "where": "model == 'v3'", "kill": None}
    )
    with daemon(tmp_path, file) as d:
        silence = json.loads(d.cli("silence", "other", "--for", "1h", *BY_ADA, "--json").stdout)
        told.hook.answers = [HANG]
        d.post("chat", events(50, True) + events(50, True, "v3"))
        before = d.judged()
        keys = {incident["name"]: incident["key"] for incident in before["incidents"]}
        eventually(
            lambda: (
                told.hook.requests and told.pager.pages and d.status()["receivers"]["team"]["pending"] == 0
            )
        )
        d.kill()
        d.start()
        assert allowed(d, "v2") == [403]
        delivered(d)
        for part in ("incidents", "silences", "switches"):
            assert d.status()[part] == before[part] and before[part]
        assert told.pager.pages == [keys["harm"]]
        assert (
            len({request.headers["webhook-id"] for request in told.hook.requests})
            == len(told.hook.accepted)
            == 1
        )

        assert silence["id"] in d.cli("silences").stdout
        assert d.cli("unsilence", silence["id"], *BY_ADA).returncode == 0
        eventually(lambda: told.pager.open == set(keys.values()))
        d.reload(file | {"constraints": file["constraints"][1:], "switches": {}})
        eventually(lambda: told.pager.resolves and "Resolved" in told.chat.texts[-1])
        assert "the constraint was removed" in told.chat.texts[-1] and "thread_ts" in told.chat.bodies[-1]
        assert [event["dedup_key"] for event in told.pager.resolves] == [keys["harm"]]
        assert d.series("other", model="v3")["details"]["incident"] == keys["other"] and allowed(d, "v2") == [
            403
        ]
        assert work(d, "release", "v2").status_code == 200


def test_late_labels_count_against_the_old_version_whose_refused_retraining_can_be_resent(tmp_path, told):
    file = rules(told.keys)
    source = file["sources"]["chat"]
    source["truth"] = {"fields": {"bad": source["fields"].pop("bad")}, "sampling": "random", "within": "1d"}
    old = [row | {"bad": None} for row in events(50, True, "v1")]
    told.hook.always = 404
    with daemon(tmp_path, file) as d:
        d.post("chat", old)
        d.post("chat", events(50, False, "v2"))
        d.judged()
        d.post("chat", [{"id": row["id"], "bad": True} for row in old], feed="labels")
        delivered(d)
        assert allowed(d, "v1", "v2") == [403, 200]
        eventually(lambda: 'guardband_outbox_failed{receiver="nightly"} 1' in d.http.get("/metrics").text)
        told.hook.always = None
        assert d.cli("resend", *BY_ADA).stdout == "Notices queued again: 1.\n"
        eventually(lambda: told.hook.accepted)
    assert [body["slice"]["model"] for body in told.hook.bodies] == ["v1"]


def test_a_backlog_whose_violation_has_ended_is_recorded_and_nothing_is_done(tmp_path, told):
    file = rules(told.keys)
    file["sources"]["chat"] |= {"type": "file", "path": "day.jsonl", "time": "ts", "start": "beginning"}
    rows, start = events(100, True) + events(4000, False), time.time() - DAY
    lines = (
        json.dumps(row | {"ts": start + n * 23.5 * HOUR / len(rows)}) + "\n" for n, row in enumerate(rows)
    )
    (tmp_path / "day.jsonl").write_text("".join(lines))
    with daemon(tmp_path, file) as d:
        (incident,) = eventually(lambda: [one for one in d.status()["incidents"] if one["closed_at"]])
        delivered(d)
        assert incident["actions"] == [] and allowed(d, "v2") == [200]
    assert not told.pager.requests and not told.chat.requests and not told.hook.requests


def test_200_violated_slices_make_one_page_and_one_job_and_a_quiet_source_kills_nothing(tmp_path, told):
    file = rules(told.keys)
    file["sources"]["quiet"] = file["sources"]["chat"] | {"stale_after": "1s"}
    file["constraints"].append(
        file["constraints"][0] | {"name": "blind", "source": "quiet", "notify": ["team"]}
    )
    with daemon(tmp_path, file) as d:
        eventually(lambda: told.chat.texts)
        assert "Source quiet has brought no usable events" in told.chat.texts[0]
        assert not d.status()["switches"][0]["slices"] and not told.hook.requests
        d.post("chat", [row for n in range(200) for row in events(20, True, region=f"<!channel>{n}")])
        delivered(d)
        assert len(d.status()["incidents"]) == 200
        assert (len(told.pager.triggers), len(told.chat.texts), len(told.hook.requests)) == (1, 2, 1)
        assert len(work(d, "release", "v2").json()["resolved"]) == 200
        eventually(lambda: not told.pager.open)


def test_a_release_whose_source_failed_is_finished_by_the_next_and_a_new_proof_kills_again(tmp_path):
    def fail(*_, **__):
        raise RuntimeError

    file = rules({})
    file["constraints"].append(file["constraints"][0] | {"name": "second"})
    with daemon(tmp_path, file, in_process=True) as d:
        d.post("chat", events(50, True))
        eventually(lambda: allowed(d, "v2") == [403])
        with mock.patch.dict(COMMANDS, resolve_all=fail):
            assert work(d, "release", "v2").status_code == 503 and allowed(d, "v2") == [200]
        assert len(work(d, "release", "v2").json()["resolved"]) == 2
        d.post("chat", events(50, True, tag="again"))
        eventually(lambda: allowed(d, "v2") == [403])
        assert [entry["action"] for entry in d.get("/v1/log")["entries"]] == [
            "engaged",
            "released",
            "engaged",
        ]


def test_a_page_says_when_a_proxy_of_another_source_hides_the_violation(tmp_path, told):
    file = rules(told.keys, constraint={"proxy": "judged"})
    file["sources"]["judge"] = file["sources"]["chat"]
    judged = {"name": "judged", "source": "judge", "mean": "bad", "at_most": "10%"}
    file["constraints"].append(judged)
    with daemon(tmp_path, file) as d:
        d.post("judge", events(1000, False))
        d.judged()
        d.post("chat", events(50, True, "v2") + events(50, True, "v3"))
        delivered(d)
    said = {e["payload"]["custom_details"]["slice"]["model"]: str(e) for e in told.pager.triggers}
    assert "judged still holds" in said["v2"] and "judged" not in said["v3"]


def test_a_source_that_answers_nothing_then_nan_then_503_is_told_as_no_data_and_kills_nothing(tmp_path, told):
    def matrix(*result):
        return 200, {"status": "success", "data": {"resultType": "matrix", "result": result}}

    def tried_twice(answer):
        prometheus.handle, before = answer, len(prometheus.requests)
        eventually(lambda: len(prometheus.requests) >= before + 2)
        assert d.judged()["incidents"] == [] and d.series("harm")["verdict"] == "no_data"

    with webhook() as prometheus:
        prometheus.handle = lambda _: matrix()
        source = {"type": "prometheus", "url": prometheus.url, "gauges": {"gap": "gap"}}
        rule = {"name": "harm", "source": "chat", "value": "gap", "at_least": 1, "hard": True}
        rule |= {"notify": ["oncall"], "retrain": "nightly", "kill": "serving"}
        file = rules(told.keys, constraints=[rule])
        file["sources"]["chat"] = source | {"every": "200ms", "stale_after": "1s"}
        with daemon(tmp_path, file) as d:
            tried_twice(lambda _: matrix())
            eventually(lambda: told.pager.open)
            tried_twice(lambda _: matrix({"metric": {}, "values": [[time.time() - 0.1, "NaN"]]}))
            eventually(lambda: "`gap` is unreadable" in told.pager.triggers[-1]["payload"]["summary"])
            tried_twice(lambda _: (503, "starting"))
            eventually(lambda: told.pager.open and "503" in d.status()["sources"]["chat"]["error"])
            assert d.http.get("/v1/switches/serving/allow").status_code == 200
    (silent,) = [one for one in told.pager.triggers if "no usable events" in one["payload"]["summary"]]
    assert silent["dedup_key"] in told.pager.open and not told.hook.requests


def test_each_violated_slice_of_compas_is_one_message_and_one_trigger(tmp_path, told):
    with open(dataset("compas_two_year.csv"), newline="") as source:
        rows = list(csv.DictReader(source))
    fields = {"race": "text", "decile_score": "number", "two_year_recid": "bool"}
    rule = {"name": "fpr", "source": "s", "mean": "decile_score >= 5", "where": "not two_year_recid"}
    rule |= {"by": ["race"], "at_most": "35%", "notify": ["team", "oncall"]}
    file = {
        "sources": {"s": {"type": "http", "fields": fields}},
        "constraints": [rule],
        "receivers": told.keys,
    }
    with daemon(tmp_path, file) as d:
        for start in range(0, len(rows), 1000):
            d.post("s", rows[start : start + 1000])
            d.judged()
        delivered(d)
    (trigger,), (text,) = told.pager.triggers, told.chat.texts
    assert "race=African-American" in text and trigger["payload"]["severity"] == "warning"


def test_every_replica_answers_alike_whichever_engaged_and_also_without_the_store(tmp_path):
    with postgres() as server:
        file = rules({}, store=server.database())
        with daemon(tmp_path / "a", file) as a, daemon(tmp_path / "b", file) as b:
            b.post("chat", events(50, True))
            eventually(lambda: allowed(a, "v2") == allowed(b, "v2") == [403])
            work(a, "engage", "v3")
            assert len(work(b, "release", "v2").json()["resolved"]) == 1
            eventually(lambda: allowed(a, "v2", "v3") == allowed(b, "v2", "v3") == [200, 403])
            server.stop()
            assert work(a, "release", "v3").status_code == 503
            assert allowed(a, "v2", "v3") == allowed(b, "v2", "v3") == [200, 403]
            eventually(lambda: a.http.post("/v1/gate?model=v2").status_code == 503)
            b.kill()
            b.arguments = ["--wait-for-store"]
            b.start(wait=False)
            assert eventually(lambda: allowed(b, "v3"), ignoring=(httpx.TransportError,)) == [503]
            server.start()
            eventually(lambda: allowed(b, "v3") == [403])
