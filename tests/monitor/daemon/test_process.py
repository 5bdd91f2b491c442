import json
import random
import signal

import httpx
import pytest

from tests.support.crashes import survive_kills
from tests.support.daemon import Daemon, daemon
from tests.support.datasets import dataset
from tests.support.harm import events, rules
from tests.support.programs import ROOT, eventually, free_port
from tests.support.servers.receivers import pagerduty, slack

pytestmark = pytest.mark.slow


def test_the_compas_rows_give_the_published_counts_and_one_page_for_each_violated_slice(tmp_path):
    rows = dataset("compas_two_year.csv").read_bytes()
    with slack() as chat, pagerduty() as pager:
        text = (ROOT / "examples/compas/guardband.yaml").read_text()
        text = text.replace('"${PAGERDUTY_KEY}"', f'"${{PAGERDUTY_KEY}}", url: "{pager.receiver["url"]}"')
        assert pager.url in text
        secrets = {"PAGERDUTY_KEY": pager.KEY, "SLACK_WEBHOOK": chat.webhook["webhook_url"]}
        with daemon(tmp_path, text, env=secrets, arguments=["--log-level", "debug"]) as d:
            for _ in range(2):
                d.http.post("/v1/sources/compas/events", content=rows, headers={"Content-Type": "text/csv"})
            series = {row["slice"]["race"]: row for row in d.judged()["constraints"]}
            for race, bad, n, verdict in (
                ("African-American", 805, 1795, "violated"),
                ("Caucasian", 349, 1488, "holds"),
            ):
                assert (round(series[race]["estimate"] * n), series[race]["n"]) == (bad, n)
                assert series[race]["verdict"] == verdict
            eventually(lambda: pager.triggers and chat.accepted)
            assert d.stop() == 0
    violated = sum(row["verdict"] == "violated" for row in series.values())
    assert len(pager.triggers) == len(chat.accepted) == violated
    logged = [json.loads(line) for line in d.log.splitlines()]
    assert {"ready", "incident opened", "stopped"} <= {line["message"] for line in logged}
    kept = d.log.encode() + b"".join(file.read_bytes() for file in tmp_path.glob("guardband.db*"))
    assert pager.KEY.encode() not in kept and chat.PATH.encode() not in kept


def test_kills_at_random_moments_lose_and_double_nothing(tmp_path):
    acknowledged, status = survive_kills(tmp_path, 4, random.Random(1))
    assert {row["name"]: (row["n"], row["estimate"]) for row in status["constraints"]} == {
        name: (n, 0.25) for name, n in acknowledged.items()
    }
    assert sorted(incident["name"] for incident in status["incidents"]) == ["ids", "keys", "labels"]


def test_an_incident_whose_page_was_cut_off_by_a_kill_pages_under_the_same_key(tmp_path):
    with pagerduty() as pager:
        pager.always = 500
        config = rules(constraint={"notify": ["oncall"]}, receivers={"oncall": pager.receiver}, lease="1h")
        with daemon(tmp_path, config) as d:
            d.post("chat", events(100, bad=True))
            eventually(lambda: pager.requests)
            (incident,) = d.status()["incidents"]
            d.kill()
            pager.always = None
            d.start().post("chat", events(1, bad=True))
            assert [one["key"] for one in d.judged()["incidents"]] == [incident["key"]]
            eventually(lambda: pager.triggers)
    assert {request.json["dedup_key"] for request in pager.requests} == {incident["key"]}


def test_a_daemon_that_cannot_start_says_why(start, tmp_path):
    first = start(rules())
    for keys, cause in [
        ({"store": f"sqlite:///{tmp_path}/guardband.db"}, "another guardband is running"),
        ({"listen": f"127.0.0.1:{first.port}"}, "Address already in use"),
        ({"store": "sqlite:///guardband.yaml"}, "not a database"),
        ({"store": "sqlite:///missing/guardband.db"}, "needs a folder"),
        ({"tls": {"cert_file": "no.pem", "key_file": "no.key"}}, "No such file"),
    ]:
        second = Daemon(tmp_path / "second", rules(**keys)).cli("run")
        assert (second.returncode, cause in second.stderr) == (2, True), second.stderr


def test_a_sidecar_can_stay_up_until_its_store_answers(tmp_path):
    config = rules(store=f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    with daemon(tmp_path, config, wait=False, arguments=["--wait-for-store"]) as d:
        eventually(lambda: d.http.get("/healthz").is_success, ignoring=(httpx.TransportError,))
        eventually(lambda: "waiting for the store" in d.log)
        d.signal(signal.SIGHUP)
        assert [d.http.get(path).status_code for path in ("/readyz", "/v1/switches/x/allow")] == [503, 503]
        assert d.stop() == 0
    assert "hunter2" not in d.log
