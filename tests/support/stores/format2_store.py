"""The store that release 6f8c1be wrote in format 2, and the script that made it.

To make it again, copy this file into a checkout of that release, and run there:

    python -m tests.support.stores.format2_store FOLDER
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
import pandas as pd
import pytest
import yaml

from monitor.engine.join.log import segment_list
from rules.core.quantities import DAY, HOUR
from tests.support.clock import set_clock
from tests.support.daemon import daemon
from tests.support.engine import START
from tests.support.kind_examples import EXAMPLES, SOURCE, story
from tests.support.programs import eventually
from tests.support.servers.receivers import webhook
from tests.support.stores.old_store import STORES

FOLDER = STORES / "6f8c1be"
MADE_AT = START + 4 * HOUR
"""The end of the two hours in which v2 is bad in every way."""
WHO = {"name": "operator", "reason": "to be kept"}
UNLABELLED = range(400, 600)
"""The events of `feeds` that wait for the judge."""

_RULES = """
evaluate_every: 500ms
sources:
  weeks:
    type: http
    time: ts
    fields: {bad: bool, load: number, group: text}
    reference: {file: reference.csv}
  feeds:
    type: http
    id: id
    fields: {score: {type: number, range: [0, 1]}, user: text}
    truths:
      judge: {fields: {flagged: bool}, sampling: random, within: 3d}
      thumbs: {fields: {down: bool}, sampling: outcome, within: 3d, otherwise: {down: false}}
      review: {fields: {harmful: bool}, sampling: audit, per_day: 1000000, within: 3d}
constraints:
  - {name: bursty, source: weeks, mean: bad, at_most: 10%}
  - {name: last-week, source: weeks, mean: bad, compared_with: {ago: 7d}, at_most: 10%}
  - {name: validated, source: weeks, quantile: {of: load, q: 0.5}, compared_with: reference, at_most: 1}
  - {name: inputs, source: weeks, drift: [load, group], at_most: 0.2}
  - {name: scored, source: feeds, mean: score, at_most: 90%}
  - {name: judged, source: feeds, mean: flagged, at_most: 50%, proxy: scored}
  - {name: disliked, source: feeds, mean: down, at_most: 50%}
  - {name: reviewed, source: feeds, mean: harmful, at_most: 50%}
  - {name: missed, source: feeds, mean: harmful and not flagged, at_most: 50%}
receivers:
  team: {type: webhook, url: "${TEAM}"}
switches:
  serving: {mode: approval, enforce: [team]}
"""


def _rules():
    rules = yaml.safe_load(_RULES)
    rules["sources"]["story"] = {"type": "http"} | SOURCE
    for source in rules["sources"].values():
        source["stale_after"] = "1d"
    for name, example in EXAMPLES.items():
        common = {"name": name.replace(" ", "-"), "source": "story", "notify": "team"}
        acts = {"hard": True, "kill": "serving"} if name == "mean" else {}
        rules["constraints"].append(common | example.keys | acts)
    return rules


def _post_events(d, weeks):
    first_hours = pd.DataFrame(story()).query(f"ts < {MADE_AT}").round(2)
    d.post("story", first_hours.to_dict("records"))
    d.post("weeks", weeks.to_dict("records"))
    d.post("feeds", [{"id": n, "score": n / 600, "user": f"u{n % 20}"} for n in range(UNLABELLED.stop)])
    d.judged()
    d.post("feeds", [{"id": n, "flagged": n % 10 == 0} for n in range(UNLABELLED.start)], "labels/judge")
    d.post("feeds", [{"id": n, "down": True} for n in range(0, 600, 25)], "labels/thumbs")
    leased = d.http.post("/v1/sources/feeds/audits", json={"count": 8}).json()["audits"]
    d.post("feeds", [{"id": one["id"], "harmful": False} for one in leased[:5]], "labels/review")


def _nine_days():
    rng, count = np.random.default_rng(0), 3000
    times = MADE_AT - np.linspace(9 * DAY, 1, count).round()
    evening = times % DAY > 22 * HOUR
    columns = {"bad": rng.random(count) < np.where(evening, 0.3, 0.02), "load": rng.random(count).round(3)}
    return pd.DataFrame({"ts": times, "group": rng.choice(["a", "b"], count)} | columns)


def answers(d):
    """What the API says of the stored past: figures, incidents with their events, history and switches."""
    status = d.judged()
    figure = ("name", "slice", "verdict", "n", "estimate")
    incident = ("key", "opened_at", "closed_at", "proof", "causes")
    past = {"from": MADE_AT - 4 * HOUR, "to": MADE_AT - HOUR, "step": "1h"}
    return {
        "figures": [[row[key] for key in figure] for row in status["constraints"]],
        "incidents": sorted(
            [d.get(f"/v1/incidents/{one['key']}")[key] for key in incident] for one in status["incidents"]
        ),
        "offending": {
            one["key"]: d.get(f"/v1/incidents/{one['key']}/events", limit=5)
            for one in status["incidents"]
            if one["name"] in ("mean", "never")
        },
        "history": d.get("/v1/history", constraint="mean", slice="model=v2", **past),
        "switches": status["switches"],
        "silences": status["silences"],
        "accepted": {name: source["accepted"] for name, source in status["sources"].items()},
    }


def _make(target, folder, patch):
    set_clock(patch, MADE_AT)
    patch.setattr(segment_list, "SEGMENT_ROWS", 200)  # Some of the waiting events then move to disk.
    weeks = _nine_days()
    weeks.head(1000).to_csv(folder / "reference.csv", index=False)
    with webhook() as team:
        patch.setenv("TEAM", team.receiver["url"])
        with daemon(folder, _rules(), in_process=True) as d:
            _post_events(d, weeks)
            d.http.post("/v1/switches/serving/engage?model=v0", json=WHO).raise_for_status()
            silence = WHO | {"constraint": "gap", "duration": "1d"}
            d.http.post("/v1/silences", json=silence).raise_for_status()
            eventually(lambda: d.judged()["silences"])
            time.sleep(20)  # The searches for causes and the deliveries end well within this.
            recorded = answers(d)
    with contextlib.closing(sqlite3.connect(folder / "guardband.db")) as store:
        store.execute("VACUUM INTO ?", (str(folder / "copy.db"),))
    target.mkdir(parents=True, exist_ok=True)
    (target / "guardband.db.gz").write_bytes(gzip.compress((folder / "copy.db").read_bytes()))
    (target / "guardband.yaml").write_text(yaml.safe_dump(_rules(), sort_keys=False, default_flow_style=None))
    (target / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patches:
        _make(Path(sys.argv[1]), Path(scratch), patches)
