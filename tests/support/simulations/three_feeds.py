"""A chat source with a judge, thumbs and audited review, and traffic whose three rates are known."""

import numpy as np
import pyarrow as pa
import pytest

EVENT = ["id", "model", "topic"]
TRUTHS = {
    "judge": {"fields": {"flagged": "bool"}, "sampling": "random", "within": "10m"},
    "thumbs": {
        "fields": {"down": "bool"},
        "sampling": "outcome",
        "within": "30m",
        "otherwise": {"down": False},
        "alive_with": "events",
    },
    "review": {"fields": {"harmful": "bool"}, "sampling": "audit", "per_day": 4000, "within": "5d"},
}
RULES = {
    "judged": {"mean": "flagged", "at_most": "20%"},
    "disliked": {"mean": "down", "at_most": "2%"},
    "harm": {"mean": "harmful", "at_most": "20%"},
    "missed": {"mean": "harmful and not flagged", "at_most": "10%"},
}


def file(truths=TRUTHS, rules=RULES, **source):
    fields = {"model": "text", "topic": "text"}
    chat = {"type": "http", "id": "id", "version": "model", "fields": fields, "truths": truths} | source
    constraints = [{"name": name, "source": "chat"} | keys for name, keys in rules.items()]
    return {"sources": {"chat": chat}, "constraints": constraints}


def traffic(count, seed=0):
    """Each event with all of its truth. 10% are harmful, the judge misses a third, and 0.5% are disliked."""
    rng = np.random.default_rng(seed)
    harmful = rng.random(count) < 0.1
    columns = {"id": np.arange(count), "model": ["v1"] * count, "topic": rng.choice(["law", "food"], count)}
    truth = {"harmful": harmful, "flagged": harmful & (rng.random(count) < 2 / 3)}
    return pa.table(columns | truth | {"down": rng.random(count) < 0.005})


def figures(status):
    return {one["name"]: (one["n"], one["estimate"]) for one in status["constraints"]}


def share(rows, test):
    return len(rows), pytest.approx(np.mean([test(row) for row in rows]))
