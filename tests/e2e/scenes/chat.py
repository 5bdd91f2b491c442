"""The chat service that most pages use as their example, and steps that their scenes share."""

import pandas as pd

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
KEY, SILENCE = "3f2a9c1e5b7d8a604c1f2e3d", "9c1e5b7d8a60"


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
