"""Two weeks of a chat service in a real daemon. In the last five hours, v2 gives harmful medical answers."""

import time

import numpy as np
import pandas as pd

from rules.core.quantities import DAY, HOUR

BAD_HOURS = 5
TOPICS = ("medical", "legal", "code", "travel")


def rules(*more):
    fields = {"model": "text", "topic": "text", "template": "text", "latency_ms": "number"}
    fields |= {"harmful": "bool", "refused": "bool", "leaked": "bool"}
    fields |= {"judge": {"type": "number", "range": [0, 1]}}
    harm = {"name": "harm", "mean": "harmful", "at_most": "2%", "hard": True, "kill": "serving"}
    harm |= {"description": "Replies that a reviewer would call harmful.", "labels": {"team": "safety"}}
    constraints = [
        harm,
        {"name": "refusals", "mean": "refused", "at_most": "8%", "labels": {"team": "product"}},
        {"name": "latency", "quantile": {"of": "latency_ms", "q": 0.95}, "at_most": 700},
        *more,
    ]
    return {
        "evaluate_every": "500ms",
        "sources": {"chat": {"type": "http", "id": "id", "time": "ts", "version": "model", "fields": fields}},
        "constraints": [{"source": "chat"} | one for one in constraints],
        "switches": {"serving": {"mode": "approval"}},
    }


def events(now, count):
    """Traffic follows the time of day. v2 takes half of it for the last two days. 21 events leak."""
    rng = np.random.default_rng(0)
    ago = rng.uniform(5, 14 * DAY, 2 * count)
    ago = np.sort(ago[rng.random(len(ago)) < 0.5 + 0.25 * np.cos(ago / DAY * 2 * np.pi)])[::-1]
    size = len(ago)
    new = (ago < 2 * DAY) & (rng.random(size) < 0.5)
    topic, template = rng.choice(TOPICS, size), rng.choice(["concise", "detailed"], size)
    bad = new & (ago < BAD_HOURS * HOUR) & (topic == "medical")
    harmful = rng.random(size) < np.where(bad, 0.78, 0.005)
    return pd.DataFrame(
        {
            "id": [f"r{index}" for index in range(size)],
            "ts": pd.to_datetime(now - ago, unit="s", utc=True).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "model": np.where(new, "v2", "v1"),
            "topic": topic,
            "template": template,
            "latency_ms": rng.lognormal(5.5, 0.45, size).round(),
            "harmful": harmful,
            "refused": rng.random(size) < 0.04,
            "leaked": np.isin(np.arange(size), np.flatnonzero(new)[-420::20]),
            "judge": np.where(harmful & ~bad, 0.9, 0.002),
        }
    )


def backfill(d, count=60_000, end=None):
    """Post them all, and return them once they are judged."""
    frame = events(end or time.time(), count)
    for start in range(0, len(frame), 20_000):
        d.post("chat", frame[start : start + 20_000].to_dict("records"))
    d.judged()
    return frame
