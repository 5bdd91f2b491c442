"""What the client's tests share: rules with a switch, and a way to work it."""

RULES = """
sources:
  chat:
    type: http
    id: request_id
    version: model
    fields: {model: text, tier: number, flagged: bool, score: number}
    truth: {fields: {harmful: bool}, sampling: random}
constraints:
  - {name: flagged, source: chat, mean: flagged, at_most: 2%, hard: true}
  - {name: harm, source: chat, mean: harmful, at_most: 2%}
switches:
  serving: {mode: approval}
  tiers: {mode: approval, by: [tier]}
"""


def act(daemon, verb, switch, **slice):
    body = {"slice": slice, "name": "a test", "reason": "to see"}
    daemon.http.post(f"/v1/switches/{switch}/{verb}", json=body).raise_for_status()
