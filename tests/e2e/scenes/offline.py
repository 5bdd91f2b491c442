"""Scenes for the pages whose commands read files, with no daemon."""

import json
import re
import shutil

import numpy as np
import pandas as pd

from tests.e2e.manual import blocks
from tests.e2e.scenes import scene
from tests.e2e.scenes.chat import CHAT, chats, history, save
from tests.support.datasets import dataset


@scene("docs/constraints/references.md")
def references(reader, place):
    def payments(count, found):
        return [{"fraud": n % 2 == 0, "flagged": n % 20 in range(0, 2 * found, 2)} for n in range(count)]

    save(reader, "validation.csv", payments(4000, 9))
    save(reader, "march.csv", [row | {"model": "v2", "latency_ms": 80} for row in payments(2000, 7)])
    reader.rules(blocks(place, "yaml")[0])
    assert re.search(r"recall +model=v2 +violated +-20%", reader.through("guardband replay"))


@scene("docs/constraints/drift.md")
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


@scene("docs/constraints/bursts.md")
def bursts(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    assert "needs more than 163" in reader.through("guardband replay")


@scene("docs/reference/commands.md")
def reference(reader, _):
    history(reader)
    reader.rules(CHAT)
    pd.DataFrame(chats("v2", 2000, False)).to_json(reader.folder / "eval.jsonl", orient="records", lines=True)
    assert "violated" in reader.through("guardband replay")


@scene("docs/constraints/multipliers.md")
def advice(reader, _):
    fields = {"race": "text", "decile_score": "number", "flagged": "bool", "two_year_recid": "bool"}
    rule = {"name": "flagged", "source": "compas", "mean": "flagged", "by": "race", "at_most": "40%"}
    reader.rules(
        json.dumps({"sources": {"compas": {"type": "http", "fields": fields}}, "constraints": [rule]})
    )
    shutil.copy(dataset("compas_two_year.csv"), reader.folder / "people.csv")
    assert "can all be met" in reader.through("guardband advise")


@scene("docs/acting/causes.md")
def causes(reader, place):
    reader.rules(blocks(place, "yaml")[0])
    rng, n = np.random.default_rng(0), 4000
    chat = pd.DataFrame({"request_id": range(n), "ts": 1_767_225_600 + np.arange(n)})
    chat["model"], chat["prompt_tokens"] = np.where(chat.index < n / 2, "v1", "v2"), rng.integers(10, 5000, n)
    chat["topic"], chat["template"] = rng.choice(["medical", "legal"], n), rng.choice(["concise", "long"], n)
    sick = chat.eval("model == 'v2' and topic == 'medical' and template == 'concise'")
    save(reader, "chat.csv", chat.assign(harmful=rng.random(n) < np.where(sick, 0.26, 0.005)))
