"""The sidecar's own command and rules, on a volume that is written as the kubelet writes it."""

import contextlib
import os
import signal
from pathlib import Path

import yaml

from tests.deploy.shipped import (
    DEPLOY,
    EVERY_ADDRESS,
    PATH,
    client,
    events,
    logs_on_failure,
    manifests,
    moved,
    project,
    soon,
)
from tests.support.cli import guardband
from tests.support.programs import free_port, running
from tests.support.servers.pages import page
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import slack

SHIPPED = manifests("sidecar.yaml")
RULES = SHIPPED["ConfigMap"]["data"]["guardband.yaml"]
POD = SHIPPED["Deployment"]["spec"]["template"]["spec"]
(SIDECAR,) = POD["initContainers"]
VOLUME, CACHE = POD["volumes"]
CONFIG_MAP, SECRET = VOLUME["projected"]["sources"]
ALLOW = "/v1/switches/chat-serving/allow?model=v2"


@contextlib.contextmanager
def container(volume, name):
    command = [
        word.replace(SIDECAR["volumeMounts"][0]["mountPath"], str(volume)) for word in SIDECAR["command"]
    ]
    env = {"PATH": f"{PATH}:{DEPLOY / 'image'}"} | {variable["name"]: name for variable in SIDECAR["env"]}
    with running(*command, log=volume.parent / f"{name}.log", env=env) as process:
        yield process
    assert process.returncode == 0


def daemon_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text())


def test_nothing_in_the_manifest_makes_the_model_wait_for_guardband():
    assert SIDECAR["restartPolicy"] == "Always"
    assert not [key for key in SIDECAR if key.endswith("Probe") or key in ("lifecycle", "envFrom")]
    assert CONFIG_MAP["configMap"]["optional"] and SECRET["secret"]["optional"]
    references = [variable.get("valueFrom", {}) for variable in SIDECAR["env"] + POD["containers"][0]["env"]]
    assert all(one["secretKeyRef"]["optional"] for one in references if "secretKeyRef" in one)
    assert not any("subPath" in mount for mount in SIDECAR["volumeMounts"])


def test_the_cache_is_on_a_volume_that_cannot_get_the_model_evicted():
    cache = yaml.safe_load(RULES)["cache"]
    assert {"name": CACHE["name"], "mountPath": cache["folder"]} in SIDECAR["volumeMounts"]
    assert CACHE["emptyDir"] == {}
    assert "ephemeral-storage" not in SIDECAR["resources"]["limits"]
    assert int(SIDECAR["resources"]["requests"]["ephemeral-storage"].removesuffix("Mi")) > cache["max_mib"]


def test_the_models_container_gets_nothing_with_which_it_could_release_its_switch():
    (model,) = POD["containers"]
    assert not {"volumeMounts", "envFrom"} & model.keys()
    assert POD["shareProcessNamespace"] is POD["automountServiceAccountToken"] is False
    given = [one["valueFrom"]["secretKeyRef"]["key"] for one in model["env"] if "valueFrom" in one]
    assert given == ["model-token"]
    assert '"${file:secrets/model-token}", scopes: [ingest, read]}' in RULES


def test_the_pod_monitor_names_the_sidecars_port_and_token():
    monitor = manifests("podmonitor.yaml")["PodMonitor"]["spec"]
    (endpoint,) = monitor["podMetricsEndpoints"]
    assert monitor["selector"] == SHIPPED["Deployment"]["spec"]["selector"]
    assert {"name": endpoint["port"], "containerPort": 9788} in SIDECAR["ports"]
    credentials = endpoint["authorization"]["credentials"]
    assert credentials["name"] == SECRET["secret"]["name"]
    assert f'"${{file:secrets/{credentials["key"]}}}", scopes: [read]' in RULES


def test_the_sidecar_outlives_every_fault_follows_its_config_map_and_a_new_pod_keeps_the_kill(tmp_path):
    port, volume = free_port(), tmp_path / "volume"
    with (
        logs_on_failure(tmp_path),
        postgres() as server,
        slack() as chat,
        page('http_requests_total{handler="/v1/completions",method="POST",status="2xx"} 0\n') as model,
        client(port, "admin-token") as admin,
        client(port, "model-token") as caller,
    ):
        rules = moved(RULES, {EVERY_ADDRESS: f"127.0.0.1:{port}", "127.0.0.1:8000": model.address})
        rules += "evaluate_every: 200ms\n"
        given = {"store": server.database(), "slack-webhook": chat.webhook["webhook_url"]}
        secrets = {item["path"]: given.get(item["key"], item["key"]) for item in SECRET["secret"]["items"]}

        def own():
            return admin.get("/v1/status").json().get("daemon", {})

        server.stop()
        project(volume, {"guardband.yaml": rules})
        with container(volume, "chat-a") as first:
            # Without its Secret, and then without its store.
            soon(lambda: "starts again" in (tmp_path / "chat-a.log").read_text())
            project(volume, {"guardband.yaml": rules} | secrets)
            soon(lambda: caller.get(ALLOW).status_code == 503)
            server.start()
            soon(lambda: caller.get(ALLOW).status_code == 200)
            assert own()["replica"] == "chat-a"
            soon(lambda: model.asked)
            guardband("check", cwd=volume)
            assert admin.get("/metrics", headers={"Host": "chat-a.pod:9788"}).is_success

            project(volume, {"guardband.yaml": rules + "nonsense: 1\n"} | secrets)
            soon(lambda: "nonsense" in (own()["file_error"] or ""))
            rules = moved(rules, {"mode: approval": "mode: automatic"})
            project(volume, {"guardband.yaml": rules} | secrets)
            soon(lambda: not own()["file_error"])
            caller.post("/v1/sources/chat/events", json=events("v2", 50, True)).raise_for_status()
            soon(lambda: caller.get(ALLOW).status_code == 403 and chat.accepted)

            project(volume, {"guardband.yaml": rules} | secrets | {"secrets/read-token": "rotated"})
            first.send_signal(signal.SIGHUP)
            soon(lambda: admin.get(ALLOW, headers={"Authorization": "Bearer rotated"}).status_code == 403)

            os.kill(daemon_of(first), signal.SIGKILL)
            soon(lambda: own().get("reloads") == 0)
            assert first.poll() is None
        assert "stopped" in (tmp_path / "chat-a.log").read_text().splitlines()[-1]

        with container(volume, "chat-b"):
            answer = soon(lambda: (code := caller.get(ALLOW).status_code) != 503 and code)
            assert answer == 403
            assert len(admin.get("/v1/incidents?state=open").json()["incidents"]) == 1
