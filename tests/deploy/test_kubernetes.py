"""The chart and the manifests: by Helm, by a real API server, and by running what the chart renders."""

import base64
import json

import pytest
import yaml

from tests.deploy.shipped import (
    CHART,
    DEPLOY,
    EVERY_ADDRESS,
    PATH,
    TOKENS,
    by_kind,
    client,
    events,
    logs_on_failure,
    manifests,
    moved,
    project,
    soon,
    tool,
)
from tests.support.cli import guardband
from tests.support.programs import ROOT, free_port, running
from tests.support.servers.kubernetes import ADMIN, kubernetes

RULES = """\
sources:
  chat: {type: http, version: model, fields: {model: text, user: text, harmful: bool}}
constraints:
  # Text that a template or YAML could spoil: {{ .Values }} "${IN_A_COMMENT}"
  - {name: harm, source: chat, mean: harmful, at_most: 2%, unit: user, hard: true, kill: serving}
"""
SWITCH = "switches: {serving: {mode: automatic}}"
STORE = {"STORE_URL": "postgresql://guardband@127.0.0.1:1/guardband"}
LEAST = {"image": {"repository": "guardband"}, "rules": RULES + SWITCH, "secrets": TOKENS | STORE}
MOST = LEAST | {
    "image": {"repository": "guardband", "tag": "1", "pullSecrets": ["pull"]},
    "secrets": {},
    "existingSecret": "mine",
    "rbac": {"ml": {"scale": ["chat-v2"], "createJobs": True}, "default": {"createJobs": False}},
    "ipv6": True,
    "volume": {"storageClass": "fast"},
    "serviceAccountAnnotations": {"a": "1"},
    "podAnnotations": {"b": "2"},
    "nodeSelector": {"c": "3"},
    "tolerations": [{"operator": "Exists"}],
    "extraVolumes": [{"name": "ca", "secret": {"secretName": "ca"}}],
    "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/ca"}],
}
VARIANTS = {
    "fleet": LEAST,
    "alone": LEAST | {"store": "sqlite"},
    "most": MOST,
    "both": MOST | {"store": "sqlite"},
}


@pytest.fixture
def helm(tmp_path):
    def run(*words, values, ok=True):
        (tmp_path / "values.json").write_text(json.dumps(values))
        return tool("helm", *words, CHART, "-f", tmp_path / "values.json", ok=ok, env={"HOME": str(tmp_path)})

    return run


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("cluster")) as cluster:
        for name in ("ml", "watch"):
            labels = {"pod-security.kubernetes.io/enforce": "restricted"}
            cluster.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        yield cluster


def admitted(cluster, text):
    """With no unknown field, and with Pods that the `restricted` security standard lets in."""
    done = cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", input=text)
    assert done.returncode == 0 and not done.stderr, done.stderr
    pod = by_kind(text)["Deployment"]["spec"]["template"]
    pod["metadata"]["name"] = "pod"
    cluster.create("/api/v1/namespaces/watch/pods?dryRun=All", pod)


def test_the_api_server_admits_the_sidecar(cluster):
    admitted(cluster, (DEPLOY / "kubernetes/sidecar.yaml").read_text())


@pytest.mark.parametrize("variant", VARIANTS)
def test_helm_the_api_server_and_guardband_accept_the_chart(cluster, helm, tmp_path, variant):
    helm("lint", "--strict", values=VARIANTS[variant])
    text = helm("template", "--namespace", "watch", variant, values=VARIANTS[variant])
    admitted(cluster, text)
    rules = by_kind(text)["ConfigMap"]["data"]["guardband.yaml"]
    assert rules.startswith(LEAST["rules"])
    (tmp_path / "guardband.yaml").write_text(rules)
    guardband("check", cwd=tmp_path, env=LEAST["secrets"])


def test_by_default_a_kill_outlasts_the_pod_and_guardband_has_no_rights(helm):
    fleet, alone = (by_kind(helm("template", values=VARIANTS[name])) for name in ("fleet", "alone"))
    assert yaml.safe_load(fleet["ConfigMap"]["data"]["guardband.yaml"])["store"] == "${STORE_URL}"
    assert "Role" not in fleet
    assert not fleet["Deployment"]["spec"]["template"]["spec"]["automountServiceAccountToken"]
    claim, deployment = alone["PersistentVolumeClaim"]["metadata"], alone["Deployment"]["spec"]
    assert claim["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (1, "Recreate")
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": claim["name"]}}
    assert volume in deployment["template"]["spec"]["volumes"]


def test_new_secrets_replace_the_pods_and_new_rules_do_not(helm):
    def pods(**values):
        return by_kind(helm("template", values=LEAST | values))["Deployment"]

    assert pods() == pods(rules=LEAST["rules"] + "\nevaluate_every: 1m")
    assert pods() != pods(secrets=LEAST["secrets"] | {"READ_TOKEN": "rotated"})


def test_rules_may_bring_their_own_tokens(helm):
    tokens = [{"token": "${ONE}", "scopes": ["admin"]}]
    values = {"rules": f"{LEAST['rules']}\ntokens: {tokens}", "secrets": STORE | {"ONE": "one"}}
    rendered = by_kind(helm("template", values=LEAST | values))
    assert yaml.safe_load(rendered["ConfigMap"]["data"]["guardband.yaml"])["tokens"] == tokens


def test_the_operators_resources_match_the_service_the_secret_and_the_alerts(helm):
    alerts = (DEPLOY / "prometheus/rules.yaml").read_text()
    monitoring = {"serviceMonitor": True, "alerts": alerts, "labels": {"release": "prometheus"}}
    rendered = by_kind(helm("template", "chat", values=LEAST | {"monitoring": monitoring}))
    service, monitor, rule = (rendered[kind] for kind in ("Service", "ServiceMonitor", "PrometheusRule"))
    (endpoint,) = monitor["spec"]["endpoints"]
    assert "guardband" in service["metadata"]["name"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    secret = rendered["Secret"]["metadata"]["name"]
    assert endpoint["authorization"]["credentials"] == {"name": secret, "key": "READ_TOKEN"}
    assert rule["spec"] == yaml.safe_load(alerts)
    assert monitor["metadata"]["labels"]["release"] == rule["metadata"]["labels"]["release"] == "prometheus"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {}}, "set image.repository"),
        ({"rules": ""}, "--set-file rules=guardband.yaml"),
        ({"rules": "guardband.yaml"}, "not the text of a guardband.yaml"),
        ({"rules": '{"sources": {}}'}, "not as JSON"),
        ({"rules": RULES + "store: sqlite:///lost.db"}, "remove `store`"),
        ({"rules": RULES + "external_url: ${WHERE}"}, "lacks WHERE"),
        ({"secrets": TOKENS}, "lacks STORE_URL"),
        ({"secrets": {}}, "either `existingSecret` or `secrets`"),
        ({"existingSecret": "mine"}, "either `existingSecret` or `secrets`"),
        ({"replica": 3}, "replica"),
        ({"store": "memory"}, "store"),
        ({"rbac": {"ml": {"scale": []}}}, "scale"),
    ],
)
def test_a_mistake_in_the_values_is_named_before_anything_is_installed(helm, values, message):
    assert message in helm("template", values=LEAST | values, ok=False)


def test_the_installed_chart_scales_a_killed_version_to_zero_and_may_do_nothing_else(cluster, helm, tmp_path):
    model = manifests("sidecar.yaml")["Deployment"]
    for name in ("chat-v1", "chat-v2"):
        cluster.create("/apis/apps/v1/namespaces/ml/deployments", model | {"metadata": {"name": name}})
    access = {"url": cluster.url, "ca_file": str(cluster.ca_file), "token_file": str(tmp_path / "token")}
    job = yaml.safe_load((ROOT / "examples/retraining/kubernetes-job.yaml").read_text())["receivers"]["job"]
    scale = {"type": "kubernetes_scale", "namespace": "ml", "deployment": "chat-{{ slice.model }}"}
    acting = {
        "evaluate_every": "200ms",
        "receivers": {"job": job | access, "scale": scale | access},
        "switches": {"serving": {"mode": "automatic", "enforce": ["scale"]}},
    }
    rules = moved(RULES, {"kill:": "retrain: job, kill:"}) + yaml.safe_dump(acting)
    values = LEAST | {"store": "sqlite", "rules": rules, "rbac": {"ml": MOST["rbac"]["ml"]}}
    where = ["--kube-apiserver", cluster.url, "--kube-ca-file", cluster.ca_file, "--kube-token", ADMIN]
    assert "guardband.watch.svc:9788" in helm("install", *where, "-n", "watch", "guardband", values=values)

    def installed(kind, api="api/v1"):
        return cluster.http.get(f"/{api}/namespaces/watch/{kind}/guardband").json()

    pod = installed("deployments", "apis/apps/v1")["spec"]["template"]["spec"]
    (container,), port, account = pod["containers"], free_port(), pod["serviceAccountName"]
    token = cluster.create(f"/api/v1/namespaces/watch/serviceaccounts/{account}/token", {"spec": {}})
    (tmp_path / "token").write_text(token := token["status"]["token"])
    places = {EVERY_ADDRESS: f"127.0.0.1:{port}", "/var/lib/guardband": tmp_path}
    project(
        tmp_path / "etc",
        {name: moved(text, places) for name, text in installed("configmaps")["data"].items()},
    )
    env = {name: base64.b64decode(value).decode() for name, value in installed("secrets")["data"].items()}
    command = [word.replace("/etc/guardband", str(tmp_path / "etc")) for word in container["args"]]
    deployments = "/apis/apps/v1/namespaces/ml/deployments"

    with (
        logs_on_failure(tmp_path),
        running("guardband", *command, log=tmp_path / "pod.log", env=env | {"PATH": PATH}),
        client(port, TOKENS["INGEST_TOKEN"]) as http,
    ):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            path, as_the_kubelet = (
                container[probe]["httpGet"]["path"],
                {"Authorization": "", "Host": "pod:9788"},
            )
            soon(lambda path=path, headers=as_the_kubelet: http.get(path, headers=headers).is_success)
        http.post("/v1/sources/chat/events", json=events("v2", 50, True)).raise_for_status()
        soon(lambda: cluster.http.get(f"{deployments}/chat-v2").json()["spec"]["replicas"] == 0)
        soon(lambda: cluster.http.get("/apis/batch/v1/namespaces/ml/jobs").json()["items"])

    for method, path in [
        ("PATCH", f"{deployments}/chat-v1/scale"),
        ("PATCH", f"{deployments}/chat-v2"),
        ("GET", "/apis/batch/v1/namespaces/ml/jobs"),
        ("POST", "/apis/batch/v1/namespaces/watch/jobs"),
        ("GET", "/api/v1/namespaces/watch/secrets/guardband"),
    ]:
        assert (
            cluster.http.request(method, path, headers={"Authorization": f"Bearer {token}"}).status_code
            == 403
        )
