"""The Compose file, validated, and its programs but Grafana run on loopback with its own files."""

import contextlib
import json
import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.deploy.shipped import DEPLOY, EVERY_ADDRESS, TOKENS, client, logs_on_failure, moved, soon, tool
from tests.support.daemon import daemon
from tests.support.programs import free_port, program, running
from tests.support.servers.prometheus import prometheus

FOLDER = DEPLOY / "compose"


def config(*words, env, ok=True):
    options = ["-f", FOLDER / "compose.yaml", "--env-file", os.devnull]
    return tool("docker-compose", *options, "config", *words, env=env, ok=ok)


@pytest.fixture(scope="module")
def services():
    return json.loads(config("--format", "json", env=TOKENS | {"BAD_AFTER": "0"}))["services"]


def mounted(service, path):
    """The file of ours that a container finds at a path."""
    (mount,) = (mount for mount in service["volumes"] if Path(path).is_relative_to(mount["target"]))
    return Path(mount["source"], Path(path).relative_to(mount["target"]))


def test_there_are_no_default_tokens():
    assert "_TOKEN is missing a value" in config(env={}, ok=False)


def test_every_file_is_there_and_every_port_is_on_loopback(services):
    for service in services.values():
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
    build = services["guardband"]["build"]
    assert Path(build["context"], build["dockerfile"]) == DEPLOY / "image/Dockerfile"


def test_grafana_is_given_the_dashboard(services):
    grafana = services["grafana"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    providers = mounted(grafana, "/etc/grafana/provisioning/dashboards/guardband.yaml")
    assert mounted(grafana, home) == DEPLOY / "grafana/guardband.json"
    assert yaml.safe_load(providers.read_text())["providers"][0]["options"]["path"] == str(home.parent)


def test_the_toy_models_bad_version_is_caught_paged_and_taken_out_of_service(services, tmp_path):
    ours, theirs = free_port(), free_port()
    address, alerting = f"127.0.0.1:{ours}", {"alertmanager:9093": f"127.0.0.1:{theirs}"}
    rules = mounted(services["guardband"], "/etc/guardband/guardband.yaml").read_text()
    rules = moved(rules, {EVERY_ADDRESS: address, "/var/lib/guardband": tmp_path} | alerting)

    (tmp_path / "token").write_text(TOKENS["READ_TOKEN"])
    alerts = "/etc/prometheus/rules.yaml"
    places = {"/run/secrets/read_token": tmp_path / "token", alerts: mounted(services["prometheus"], alerts)}
    scraping = mounted(services["prometheus"], "/etc/prometheus/prometheus.yml").read_text()
    scraping = yaml.safe_load(moved(scraping, places | alerting | {"guardband:9788": address}))

    routes = mounted(services["alertmanager"], "/etc/alertmanager/alertmanager.yml")
    flags = [f"--config.file={routes}", f"--storage.path={tmp_path}/alerts", "--cluster.listen-address="]
    flags.append(f"--web.listen-address=127.0.0.1:{theirs}")

    model = services["model"]
    env = model["environment"]
    env = env | {"GUARDBAND_URL": moved(env["GUARDBAND_URL"], {"guardband:9788": address})}
    env["GUARDBAND_STATE_DIR"] = moved(env["GUARDBAND_STATE_DIR"], {"/var/lib/guardband": tmp_path / "model"})
    command = [sys.executable, *model["entrypoint"][1:-1], mounted(model, model["entrypoint"][-1])]

    model_log = (tmp_path / "model.log").read_text

    with contextlib.ExitStack() as stack:
        start = stack.enter_context
        start(logs_on_failure(tmp_path))
        start(running(program("prometheus-alertmanager"), *flags, log=tmp_path / "alertmanager.log"))
        server, manager = start(prometheus(tmp_path, config=scraping)), start(client(theirs, "none"))
        start(running(*command, log=tmp_path / "model.log", env=env))
        soon(lambda: "cannot send events" in model_log())
        d = start(
            daemon(tmp_path, rules, token=TOKENS["ADMIN_TOKEN"], env=services["guardband"]["environment"])
        )

        assert "notifies nobody" not in (checked := d.cli("check")).stdout and checked.returncode == 0
        probe = services["guardband"]["healthcheck"]["test"][-1]
        tool(sys.executable, "-c", moved(probe, {"127.0.0.1:9788": address}), env={})
        soon(lambda: "serving: v1\n" in model_log())
        wanted = {"alertname": "harm-cap", "model": "v2", "severity": "critical"}.items()
        soon(lambda: any(wanted <= alert["labels"].items() for alert in manager.get("/api/v2/alerts").json()))
        soon(lambda: server.query('guardband_switch_engaged{job="guardband"} == 1'))
        soon(lambda: server.query("ALERTS") == [])

        d.kill()
        soon(lambda: server.query('ALERTS{alertname="GuardbandDown"}'))
        soon(lambda: "the last answers stand" in model_log().partition("serving: v1\n")[2])
        assert model_log().count("serving: v1, v2") == 1
