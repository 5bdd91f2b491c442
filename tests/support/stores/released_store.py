"""The store that release 4860154 wrote, and the script that made it.

To make it again, run this file from a checkout of that release, with that checkout's Python:

    PYTHONPATH=. python PATH/TO/released_store.py FOLDER

So it may import only what that release has.
"""

import contextlib
import gzip
import json
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from tests.support import every_kind
from tests.support.daemon import daemon
from tests.support.programs import ROOT, eventually
from tests.support.series import Database
from tests.support.servers.kafka import Cluster
from tests.support.servers.mlflow import mlflow
from tests.support.servers.pages import page
from tests.support.servers.receivers import pagerduty, webhook

FOLDER = ROOT / "tests" / "monitor" / "store" / "stores" / "4860154"
WHO = {"name": "operator", "reason": "to be kept"}
UNJUDGED = {"json": [{"id": "unjudged", "user": "u0"}], "headers": {"Idempotency-Key": "unjudged"}}
"""A post to `late` that was acknowledged, and not judged."""

_MORE = """
sources:
  late:
    type: http
    id: id
    fields: {user: text}
    truth: {fields: {bad: bool}, within: 3d, sampling: random}
  audited:
    type: http
    id: id
    fields: {score: {type: number, range: [0, 1]}}
    truth: {fields: {bad: bool}, within: 3d, sampling: audit, per_day: 1000000, guided_by: score}
  outcomes:
    type: http
    id: id
    on_repeat: replace
    fields: {user: text}
    truth: {fields: {bad: bool}, within: 3d, sampling: outcome, otherwise: {bad: false}}
  weighted:
    type: http
    id: id
    fields: {user: text}
    truth: {fields: {bad: bool, p: number}, sampling: weighted, probability: p, min_probability: 0.1}
  file: {type: file, path: events.jsonl, start: beginning}
  sql: {type: sql, url: "sqlite:///events.db", query: SELECT * FROM events, cursor: ref, start: beginning}
  kafka: {type: kafka, brokers: "${KAFKA}", topic: events, start: beginning}
  mlflow: {type: mlflow, url: "${MLFLOW}", run_id: "${RUN}"}
  scrape: {type: scrape, url: "${SCRAPE}", counters: {x: x}}
  prometheus: {type: prometheus, url: "${PROMETHEUS}", counters: {x: x}}
constraints:
  - {name: unit-mean, source: chat, mean: refused, at_most: 20%, unit: user}
  - {name: unit-gap, source: chat, gap: {of: refused, across: region}, at_most: 20%, unit: user}
  - {name: unit-ranks, source: chat, agreement: {proxy: judge, truth: harmful}, at_least: 0.7, unit: user}
  - {name: canary, source: chat, gap: {of: harmful, across: model, baseline: v1}, at_most: 20%}
  - {name: counted, source: chat, mean: {count: harmful, total: 2}, at_most: 20%}
  - {name: calibrated, source: chat, divergence: {proxy: judge, truth: harmful, calibrate: 100}, at_most: 20%}
  - {name: by-user, source: late, mean: bad, at_most: 50%, unit: user}
  - {name: by-audit, source: audited, mean: bad, at_most: 50%}
  - {name: by-outcome, source: outcomes, mean: bad, at_most: 50%}
  - {name: by-weight, source: weighted, mean: bad, at_most: 50%}
receivers:
  team: {type: pagerduty, routing_key: "${KEY}", url: "${PAGER}"}
  edge: {type: webhook, url: "${EDGE}"}
switches:
  serving: {mode: approval, enforce: [edge]}
"""
PULLED = ("file", "sql", "kafka", "mlflow", "scrape", "prometheus")
"""Each has read two events, whose `x` are 1 and 10."""


def recorded():
    """The status that the release showed, and facts about the making of the store."""
    return json.loads((FOLDER / "status.json").read_text())


def unpack(target):
    target.write_bytes(gzip.decompress((FOLDER / "guardband.db.gz").read_bytes()))
    return target


def write_file(folder, xs):
    (folder / "events.jsonl").write_text("".join(json.dumps({"x": x}) + "\n" for x in xs))


def write_sql(folder, xs):
    with contextlib.closing(sqlite3.connect(folder / "events.db", isolation_level=None)) as database:
        database.execute("CREATE TABLE events (ref, x)")
        database.executemany("INSERT INTO events VALUES (?, ?)", [(x, x) for x in xs])


def write_kafka(cluster, xs, began):
    cluster.send("events", [{"x": x} for x in xs], stamp=lambda message: began * 1000 + message["x"])


def write_mlflow(server, xs, began):
    run = server.start_run()
    for x in xs:
        server.log(run, x, at=began + x / 1000, x=x)
    return run


def _rules():
    config, more = yaml.safe_load(every_kind.RULES), yaml.safe_load(_MORE)
    config["sources"]["chat"]["fields"]["user"] = "text"
    for name in PULLED:
        more["sources"][name] |= {"fields": {"x": "number"}, "every": "1s"}
        more["constraints"].append({"name": f"{name}-sum", "source": name, "total": "x", "at_most": 1000})
    for name in ("scrape", "prometheus"):
        del more["sources"][name]["fields"]
    for key in ("sources", "receivers", "switches"):
        config[key] |= more[key]
    return config | {"constraints": config["constraints"] + more["constraints"], "evaluate_every": "500ms"}


def _post(d):
    frames = every_kind.events(time.time() - 1, ("eu", "us"), 2_000)
    frames["chat"]["user"] = np.char.add("u", (np.arange(2_000) * 7 % 41).astype(str))
    for name, frame in frames.items():
        d.post(name, json.loads(frame.to_json(orient="records", date_format="iso")))
    for name in ("late", "outcomes", "weighted"):
        d.post(name, [{"id": n, "user": f"u{n % 20}"} for n in range(100)])
    d.post("audited", [{"id": n, "score": n / 100} for n in range(100)])
    d.judged()
    leased = d.http.post("/v1/sources/audited/audits", json={"count": 8}).json()["audits"]
    d.post("audited", [{"id": one["id"], "bad": False} for one in leased[:5]], "labels")
    labels = [{"id": n, "bad": n in range(10), "p": 0.5} for n in (*range(40), "early")]
    for name in ("late", "outcomes", "weighted"):
        d.post(name, labels, "labels")
    d.http.post("/v1/switches/serving/engage?model=v0", json=WHO).raise_for_status()
    d.http.post("/v1/silences", json=WHO | {"constraint": "refusals", "duration": "1d"}).raise_for_status()


def _make(target, folder, stack):
    pager, edge = stack.enter_context(pagerduty()), stack.enter_context(webhook())
    pager.always = 500
    (folder / "mlflow").mkdir()
    tracker, cluster, series = stack.enter_context(mlflow(folder / "mlflow")), Cluster(), Database()
    exposed, queried = stack.enter_context(page("x 0\n")), stack.enter_context(page(series))
    began = round(time.time()) - 1
    write_file(folder, (1, 10))
    write_sql(folder, (1, 10))
    write_kafka(cluster, (1, 10), began)
    env = {
        "KEY": pager.KEY,
        "PAGER": pager.receiver["url"],
        "EDGE": edge.receiver["url"],
        "KAFKA": cluster.address,
        "MLFLOW": tracker.url,
        "RUN": write_mlflow(tracker, (1, 10), began),
        "SCRAPE": exposed.url,
        "PROMETHEUS": queried.url,
    }
    with daemon(folder, _rules(), env=env) as d:
        _post(d)
        samples = []
        for value in (0, 1, 11):
            samples.append([time.time(), value])
            series.add("up", samples[-1][0], 1)
            series.add("x", *samples[-1])
            exposed.body = f"x {value}\n"
            time.sleep(3)
        for name in PULLED:
            assert d.series(f"{name}-sum")["estimate"] == 11, d.series(f"{name}-sum")
        eventually(lambda: pager.requests and edge.requests and d.status()["silences"])
        status = d.judged()
        d.reload(_rules() | {"evaluate_every": "100y"})
        time.sleep(1)
        d.http.post("/v1/sources/late/events", **UNJUDGED).raise_for_status()
    with contextlib.closing(sqlite3.connect(folder / "guardband.db")) as store:
        store.execute("VACUUM INTO ?", (str(folder / "copy.db"),))
    known = {key: status[key] for key in ("constraints", "incidents", "sources", "switches", "silences")}
    known |= {"made_at": round(time.time()), "began": began, "samples": samples, "env": env}
    known["unsent"] = pager.requests[0].json["dedup_key"]
    target.mkdir(parents=True, exist_ok=True)
    (target / "guardband.db.gz").write_bytes(gzip.compress((folder / "copy.db").read_bytes()))
    (target / "guardband.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(_rules())), sort_keys=False))
    (target / "status.json").write_text(json.dumps(known) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as servers:
        _make(Path(sys.argv[1]), Path(scratch), servers)
