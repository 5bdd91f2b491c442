"""Every command that the manual shows is run, and must exit 0 and print what the page says it does.

A place with commands has a scene here, which lays out the files that it names and checks what it claims.
Commands that the scene does not ask for are typed all the same, in their turn.
"""

import contextlib
import html
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import yaml

from tests.e2e.manual import HELP, PLACES, blocks, commands
from tests.e2e.reader import Reader
from tests.support.datasets import dataset
from tests.support.programs import ROOT, eventually, free_port, program, running
from tests.support.servers.kubernetes import ADMIN, kubernetes
from tests.support.servers.pages import page
from tests.support.servers.postgres import postgres

# How each command that is not run begins, and why it is not.
NOT_RUN = {
    ("make demo", "make test"): "they install packages; the demo is run by itself, and this is `make test`",
    ("python3 -m venv", "pip install", "/usr/local/guardband/bin/pip"): "they install; see test_installed.py",
    ("install -", "systemctl"): "they change the machine, as root; see tests/deploy/test_systemd.py",
    ("docker",): "there is no container engine; see tests/deploy",
    (".venv/bin/python",): "they download language models, and tune one for minutes",
    ("OTEL_EXPORTER",): "it starts the user's own program",
}

CHAT = """
sources:
  chat:
    type: http
    id: request_id
    version: model
    fields: {model: text, region: text, user: text, harmful: bool}
    truth: {fields: {rated: bool}, sampling: audit, per_day: 100000}
constraints:
  - {name: harm, source: chat, mean: harmful, at_most: 2%, by: [region],
     hard: true, notify: team, kill: chat-serving}
receivers:
  team: {type: slack}
switches:
  chat-serving: {mode: approval}
"""
SIDECAR = "deploy/kubernetes/sidecar.yaml"
KEY, SILENCE = "3f2a9c1e5b7d8a604c1f2e3d", "9c1e5b7d8a60"

SCENES = {}


def scene(*places):
    return lambda function: SCENES.update(dict.fromkeys(places, function))


def runnable(place):
    return [one for one in commands(place) if not any(map(one.text.startswith, NOT_RUN))]


@pytest.mark.parametrize("place", [place for place in PLACES if runnable(place) and place != SIDECAR])
def test_the_commands_work_as_written(place, tmp_path):
    assert place in SCENES, f"{place} shows commands, so it needs a scene"
    with Reader(tmp_path, runnable(place)) as reader:
        SCENES[place](reader, place)
        reader.finish()


def test_no_scene_or_excuse_outlives_its_commands():
    texts = [one.text for place in PLACES for one in commands(place)]
    assert [start for some in NOT_RUN for start in some if not any(t.startswith(start) for t in texts)] == []
    assert [place for place in SCENES if not runnable(place)] == []


def chats(model, count=200, harmful=True):
    names = (f"{model}-{harmful}-{number}" for number in range(count))
    return [{"request_id": n, "user": n, "model": model, "region": "eu", "harmful": harmful} for n in names]


def save(reader, name, rows):
    pd.DataFrame(rows).to_csv(reader.folder / name, index=False)


def violate(reader, model="v2"):
    """The key of the incident that a harmful version opens."""
    reader.daemon.post("chat", chats(model))
    (key,) = (one["key"] for one in reader.judged()["incidents"] if one["slice"]["model"] == model)
    return key


def history(reader):
    reader.rules(CHAT, "rules.yaml")
    save(reader, "march.csv", chats("v1", 2000, False))
    save(reader, "april.csv", chats("v2"))
    save(reader, "ratings.csv", [{"request_id": one["request_id"], "rated": True} for one in chats("v2")])


def silence(reader):
    reader.placeholders[SILENCE] = reader.pick("guardband silence ").split()[-1]


def audit(reader):
    reader.through("guardband audit export --count")
    sheet = pd.read_csv(reader.folder / "monday.csv")
    save(reader, "monday.csv", sheet.astype(object).fillna("no"))
    assert f"Took {len(sheet)} answers" in reader.through("guardband audit import")


@scene("README.md")
def readme(reader, place):
    save(reader, "events.csv", chats("v1", 2000, False) + chats("v2"))
    reader.through("guardband init")
    reader.rules((reader.folder / "guardband.yaml").read_text())
    assert "violated" in reader.through("guardband replay")
    reader.through("guardband run")
    assert "<html" in httpx.get(reader.url, trust_env=False).text


@scene("docs/getting-started.md")
def tutorial(reader, place):
    assert "flagged-rate" in reader.through("guardband init")
    reader.write("guardband.yaml", f"{blocks(place, 'yaml')[0]}listen: 127.0.0.1:{reader.port}\n")
    reader.through("guardband check --send-test")
    assert len(reader.slack.texts) == 1
    reader.through("curl --silent --header")
    eventually(lambda: len(reader.slack.texts) == 2)
    assert "flagged-rate is violated for model=v2" in reader.slack.texts[1]
    assert re.search(r"model=v2 +violated.*\n.*model=v1 +holds", reader.through("guardband status"))
    assert "notify:team" in reader.through("guardband incidents")


@scene("docs/references.md")
def references(reader, place):
    def payments(count, found):
        return [{"fraud": n % 2 == 0, "flagged": n % 20 in range(0, 2 * found, 2)} for n in range(count)]

    save(reader, "validation.csv", payments(4000, 9))
    save(reader, "march.csv", [row | {"model": "v2", "latency_ms": 80} for row in payments(2000, 7)])
    reader.rules(blocks(place, "yaml")[0])
    assert re.search(r"recall +model=v2 +violated +-20%", reader.through("guardband replay"))


@scene("docs/drift.md")
def drift(reader, place):
    def chat(topics, least):
        return [
            {"topic": topics[n % 4], "prompt_tokens": least + n % 5 * 100, "paid": n % 3 == 0}
            for n in range(6000)
        ]

    def loans(right):
        return [
            {"id": n, "age": n % 50, "y_pred": n % 2, "repaid": n % 2 if n % 10 < right else 0}
            for n in range(4000)
        ]

    save(reader, "january.csv", chat(["billing", "code", "travel", "code"], 100))
    save(reader, "march.csv", chat(["billing", "code", "travel", "legal"], 200))
    reader.rules(blocks(place, "yaml")[0])
    assert re.search(r"field=paid +holds", reader.through("guardband replay --input"))
    save(reader, "validation.csv", loans(9))
    save(reader, "loans.csv", pd.DataFrame(loans(5)).drop(columns="repaid"))
    save(reader, "repaid.csv", pd.DataFrame(loans(5))[["id", "repaid"]])
    assert re.search(r"accuracy +violated +-20%", reader.through("guardband replay model.yaml"))


@scene("docs/bursts.md")
def bursts(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    assert "needs more than 163" in reader.through("guardband replay")


@scene(HELP)
def examples_in_the_help(reader, _):
    reader.through("guardband demo")
    reader.interrupt()
    save(reader, "events.csv", chats("v2"))
    reader.through("guardband init")
    reader.through("guardband check")

    fields = {"risk": "number", "flag": "bool", "fraud": "bool"}
    flagged = {"name": "flagged", "source": "loans", "mean": "flag", "at_most": "20%"}
    reader.rules(
        json.dumps({"sources": {"loans": {"type": "http", "fields": fields}}, "constraints": [flagged]})
    )
    save(reader, "loans.csv", [{"risk": risk, "fraud": risk >= 90} for risk in range(100)])
    assert "can all be met" in reader.pick("guardband advise")
    reader.copy("examples/ab-test")
    reader.pick("guardband test")

    history(reader)
    reader.rules(f"{CHAT}evaluate_every: 200ms")
    reader.pick("guardband run")
    for rows in (chats("v2"), chats("v3"), chats("v4")):
        httpx.post(f"{reader.url}/v1/sources/chat/events", json=rows, trust_env=False).raise_for_status()
    (reader.placeholders[KEY],) = (
        i["key"] for i in reader.judged()["incidents"] if "v3" in i["slice"].values()
    )
    reader.through("guardband gate", code=1)
    reader.pick("guardband resolve")
    silence(reader)
    reader.pending.sort(key=lambda command: command.text.startswith("guardband move"))
    audit(reader)
    while len(reader.pending) > 1:
        reader.through("")
    reader.interrupt()
    reader.rules(f"{CHAT}store: sqlite:///new.db")


@scene("docs/commands.md")
def reference(reader, _):
    history(reader)
    reader.rules(CHAT)
    pd.DataFrame(chats("v2", 2000, False)).to_json(reader.folder / "eval.jsonl", orient="records", lines=True)
    assert "violated" in reader.through("guardband replay")


@scene("docs/input.md")
def first_files(reader, place):
    save(reader, "events.csv", chats("v2"))
    metrics = reader.enter_context(page("# TYPE requests_total counter\nrequests_total 5\n"))
    reader.placeholders["localhost:8000"] = metrics.address
    assert "type: scrape" in reader.through("guardband init http")
    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    assert json.loads(reader.through("curl"))["accepted"] == 1


@scene("docs/api.md")
def api(reader, _):
    reader.rules(CHAT)
    reader.serve()


@scene("docs/alerting.md")
def alerting(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    reader.placeholders[KEY] = violate(reader)
    (message,), (request,) = eventually(lambda: reader.slack.texts), eventually(lambda: reader.hook.bodies)
    assert [
        label for label in re.findall(r"^(\w+): ", blocks(place, "text")[0], re.M) if label not in message
    ] == []
    assert json.loads(blocks(place, "json")[0]).keys() <= request.keys()
    reader.through("export")
    silence(reader)
    assert reader.placeholders[SILENCE] in reader.through("guardband silences")
    reader.through("guardband resolve")
    eventually(lambda: reader.pagerduty.resolves)


@scene("docs/switches.md")
def switches(reader, place):
    def may_serve():
        (snippet,) = blocks("docs/enforcement.md", "python")
        script = f"url, token, may_serve = {reader.url!r}, 'any', None\n{snippet}print(may_serve)"
        return subprocess.check_output([sys.executable, "-c", script], env=reader.env, text=True).strip()

    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    violate(reader)
    reader.through("guardband switch approve")
    assert may_serve() == "False"
    reader.through("guardband switch release")
    assert may_serve() == "True"


@scene("docs/gates.md")
def gates(reader, _):
    reader.rules(CHAT)
    reader.serve().post("chat", chats("v2", 2000, False))
    reader.judged()
    assert "holds" in reader.through("guardband gate")


@scene("docs/truth.md")
def truth(reader, place):
    rules, *parts = map(yaml.safe_load, blocks(place, "yaml"))
    (audited,) = (part for part in parts if part.get("truth", {}).get("sampling") == "audit")
    rules["sources"]["chat"] |= audited
    rules["sources"]["chat"]["fields"]["judge"] = "number"
    reader.rules(json.dumps(rules))
    event = {"ts": time.time(), "model": "v2", "judge": 0.81}
    reader.serve().post("chat", [event | {"request_id": "r17"}])
    reader.judged()
    reader.through("curl")
    reader.daemon.post("chat", [event | {"request_id": number} for number in range(2000)])
    reader.judged()
    audit(reader)


@scene("docs/dashboard.md")
def dashboard(reader, place):
    history(reader)
    reader.rules(CHAT + blocks(place, "yaml")[0])
    reader.serve()
    violate(reader)
    eventually(
        lambda: reader.daemon.get("/v1/history", constraint="harm", slice=["model=v2", "region=eu"])["points"]
    )
    assert json.loads(reader.through("curl"))["points"]
    assert {"march.html", "today.html"} <= {path.name for path in reader.folder.iterdir()}
    with nginx(reader, blocks(place, "nginx")[0]) as proxy:
        front = eventually(lambda: proxy.get("/guardband/"), ignoring=(httpx.TransportError,))
        links = set(re.findall(r'(?:href|src)="(?!data:)([^"#]+)"', front.raise_for_status().text))
        assert len(links) > 3
        for link in links:
            proxy.get(front.url.join(html.unescape(link)), follow_redirects=True).raise_for_status()


@contextlib.contextmanager
def nginx(reader, location):
    folder, port = reader.folder, free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    reader.write(
        "nginx.conf",
        f"daemon off; pid {folder}/pid; {'user root;' * (os.geteuid() == 0)} events {{}}\n"
        f"http {{ access_log off; {' '.join(f'{kind}_temp_path {folder}/{kind};' for kind in kinds)}\n"
        f"server {{ listen 127.0.0.1:{port}; {location.replace('9788', str(reader.port))} }} }}",
    )
    with (
        running(program("nginx"), "-c", folder / "nginx.conf", "-e", "stderr", log=folder / "nginx.log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client,
    ):
        yield client


@scene("docs/store.md")
def store(reader, _):
    reader.rules(CHAT)
    reader.serve()
    key = violate(reader)
    reader.through("guardband backup")
    reader.daemon.stop()
    reader.rules(f"{CHAT}store: {reader.enter_context(postgres()).database()}")
    reader.through("guardband move")
    assert [incident["key"] for incident in reader.serve().status()["incidents"]] == [key]


@scene("docs/multipliers.md")
def advice(reader, _):
    fields = {"race": "text", "decile_score": "number", "flagged": "bool", "two_year_recid": "bool"}
    rule = {"name": "flagged", "source": "compas", "mean": "flagged", "by": "race", "at_most": "40%"}
    reader.rules(
        json.dumps({"sources": {"compas": {"type": "http", "fields": fields}}, "constraints": [rule]})
    )
    shutil.copy(dataset("compas_two_year.csv"), reader.folder / "people.csv")
    assert "can all be met" in reader.through("guardband advise")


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


@scene("docs/deploy.md")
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


@scene("examples/compas/README.md")
def compas(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("compas_two_year.csv"), reader.folder / "compas-scores-two-years.csv")
    reader.through("guardband replay")
    reader.rules(f"{(reader.folder / 'guardband.yaml').read_text()}evaluate_every: 200ms")
    reader.through("curl")
    eventually(lambda: reader.pagerduty.pages and reader.slack.texts)
    assert re.search(r"race=African-American +violated", reader.through("guardband status"))


@scene("examples/cancelled-flights/README.md")
def cancelled_flights(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("nyc_flights_2013_h1.parquet"), reader.folder / "flights.parquet")
    printed = reader.through("guardband explain")
    assert (printed.count(", opened "), printed.count("1. distance")) == (14, 5)


@scene("docs/causes.md")
def causes(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    rng, n = np.random.default_rng(0), 4000
    chat = pd.DataFrame({"request_id": range(n), "ts": 1_767_225_600 + np.arange(n)})
    chat["model"], chat["prompt_tokens"] = np.where(chat.index < n / 2, "v1", "v2"), rng.integers(10, 5000, n)
    chat["topic"], chat["template"] = rng.choice(["medical", "legal"], n), rng.choice(["concise", "long"], n)
    sick = chat.eval("model == 'v2' and topic == 'medical' and template == 'concise'")
    save(reader, "chat.csv", chat.assign(harmful=rng.random(n) < np.where(sick, 0.26, 0.005)))


@scene("examples/ab-test/guardband.yaml")
def ab_test(reader, place):
    reader.copy(Path(place).parent)
    shutil.copy(dataset("zozo_bandit_clicks.csv"), reader.folder / "zozo_bandit_clicks.csv")
    assert re.search(r"policy=bts +holds", reader.through("guardband replay"))


@scene("examples/rlhf-kl/README.md", "examples/safe-rl/README.md")
def trainer(reader, place):
    reader.copy(Path(place).parent)
    assert "violated" in reader.through("guardband replay")


@scene("examples/shared-limit/README.md")
def shared_limit(reader, place):
    reader.copy(Path(place).parent)
    *_, last = reader.through("python sites.py").splitlines()
    assert float(last.split()[2].removesuffix("%")) == pytest.approx(2, abs=0.5)
