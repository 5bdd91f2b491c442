"""Scenes for Kubernetes and Compose."""

import os
import re
import shutil
from pathlib import Path

import yaml

from tests.e2e.manual import commands
from tests.e2e.scenes import scene
from tests.support.programs import ROOT, program
from tests.support.servers.kubernetes import ADMIN, kubernetes

SIDECAR = "deploy/kubernetes/sidecar.yaml"


def cluster_for(reader):
    folder = reader.folder.parent / ".kube"
    folder.mkdir()
    cluster = reader.enter_context(kubernetes(folder))
    server = {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": ADMIN}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(yaml.safe_dump(config))
    reader.env["PATH"] += "".join(f"{os.pathsep}{Path(program(name)).parent}" for name in ("kubectl", "helm"))
    return cluster


def secrets_named(text):
    return set(re.findall(r"\$\{(\w+_(?:TOKEN|URL))\b", text))


@scene("docs/running/deploy.md")
def deploying(reader, _):
    cluster = cluster_for(reader)
    shutil.copytree(ROOT / "deploy", reader.folder / "deploy")
    reader.write("guardband.yaml", (ROOT / "examples/ab-test/guardband.yaml").read_text())
    reader.through("helm")
    made = "/api/v1/namespaces/guardband"
    rules, secret = (cluster.http.get(f"{made}/{kind}/guardband") for kind in ("configmaps", "secrets"))
    assert secrets_named(rules.text) == set(secret.json()["data"])
    assert cluster.http.get(f"{made}/services/guardband").json()["spec"]["ports"][0]["port"] == 9788

    # The page sends its reader to the first lines of the sidecar's file.
    reader.pending[:0] = commands(SIDECAR)
    reader.through("kubectl create secret")
    keys = cluster.http.get("/api/v1/namespaces/default/secrets/chat-guardband").json()["data"]
    assert set(re.findall(r"\$\{file:[^}]*/([\w-]+)\}", (ROOT / SIDECAR).read_text())) == set(keys)


@scene("deploy/compose/compose.yaml")
def compose(reader, place):
    reader.finish()
    written = re.findall(r"^(\w+)=\w{48}$", (reader.folder / ".env").read_text(), re.M)
    assert secrets_named((ROOT / place).read_text()) == set(written)
