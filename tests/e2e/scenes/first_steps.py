"""Scenes for what a new user reads first: the README, the tutorial, the page on input and `--help`."""

import json
import re

import httpx

from tests.e2e.manual import HELP, blocks
from tests.e2e.scenes import scene
from tests.e2e.scenes.chat import CHAT, KEY, audit, chats, history, save, silence
from tests.support.programs import eventually
from tests.support.servers.pages import page


@scene("README.md")
def readme(reader, place):
    save(reader, "events.csv", chats("v1", 2000, False) + chats("v2"))
    reader.through("guardband init")
    reader.rules((reader.folder / "guardband.yaml").read_text())
    assert "violated" in reader.through("guardband replay")
    reader.through("guardband run")
    assert "<html" in httpx.get(reader.url, trust_env=False).text


@scene("docs/start/getting-started.md")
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


@scene("docs/data/input.md")
def first_files(reader, place):
    save(reader, "events.csv", chats("v2"))
    metrics = reader.enter_context(page("# TYPE requests_total counter\nrequests_total 5\n"))
    reader.placeholders["localhost:8000"] = metrics.address
    assert "type: scrape" in reader.through("guardband init http")
    reader.rules(blocks(place, "yaml")[0])
    reader.serve()
    assert json.loads(reader.through("curl"))["accepted"] == 1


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
