"""The Prometheus rules and the Grafana dashboard."""

import json
import re

import httpx
import yaml

from tests.deploy.shipped import DEPLOY, logs_on_failure, soon, tool
from tests.support.programs import GUARDBAND, ROOT, eventually, free_port, running
from tests.support.servers.prometheus import prometheus

FOLDER = DEPLOY / "prometheus"
(GROUP,) = yaml.safe_load((FOLDER / "rules.yaml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for rule in GROUP["rules"]}
DASHBOARD = json.loads((DEPLOY / "grafana/guardband.json").read_text())
QUERIES = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]


def test_every_alert_is_seen_to_fire_and_to_keep_quiet():
    tool("promtool", "check", "rules", "--lint-fatal", FOLDER / "rules.yaml")
    tool("promtool", "test", "rules", FOLDER / "rules.test.yaml")
    tests = yaml.safe_load((FOLDER / "rules.test.yaml").read_text())["tests"]
    seen = {
        (case["alertname"], bool(case["exp_alerts"])) for test in tests for case in test["alert_rule_test"]
    }
    assert seen == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_every_alert_has_a_runbook():
    assert re.findall(
        r"^### (Guardband\w+)$", (ROOT / "docs/running/operations.md").read_text(), re.M
    ) == list(ALERTS)


def test_every_query_of_the_dashboard_finds_the_demo_and_every_alert_names_real_metrics(tmp_path):
    port = free_port()
    with (
        logs_on_failure(tmp_path),
        running(GUARDBAND, "demo", "--serve", "--port", port, log=tmp_path / "demo.log"),
        prometheus(tmp_path, f"127.0.0.1:{port}", every="1s") as server,
    ):
        eventually(lambda: server.query("guardband_switch_awaiting_approval == 1"), timeout=240)
        page = httpx.get(f"http://127.0.0.1:{port}/metrics", trust_env=False).text
        used = re.findall(
            r"guardband_\w+", " ".join([*ALERTS.values(), *(query["expr"] for query in QUERIES)])
        )
        assert set(used) <= set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))

        variables = {"__rate_interval": "1m"}

        def ask(expression):
            return soon(lambda: server.query(re.sub(r"\$(\w+)", lambda name: variables[name[1]], expression)))

        for variable in (
            variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"
        ):
            selector, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            variables[variable["name"]] = "|".join({series["metric"][label] for series in ask(selector)})
        for query in QUERIES:
            labels = {label for series in ask(query["expr"]) for label in series["metric"]}
            assert set(re.findall(r"\{\{(\w+)\}\}", query["legendFormat"])) <= labels, query

        stats = {
            panel["title"]: panel["targets"][0]["expr"]
            for panel in DASHBOARD["panels"]
            if panel["type"] == "stat"
        }
        shown = {title: float(ask(expression)[0]["value"][1]) for title, expression in stats.items()}
        assert shown["Violated"] >= 1
        assert (shown["Killed"], shown["Awaiting approval"], shown["guardband's own faults"]) == (0, 1, 0)
