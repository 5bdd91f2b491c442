"""An example of every kind of constraint, and events that violate them all.

A new kind joins the contract tests, those of causes and offending events, the odd replays and the soak by a
line in `EXAMPLES`.
"""

from typing import Any, NamedTuple

import numpy as np

from rules.kinds import KINDS
from rules.model.bounded_constraint import Bounded
from tests.support.engine import START


class Example(NamedTuple):
    keys: dict[str, Any]
    """The constraint, over the fields of `SOURCE`. In `story`, only v2 may violate it."""
    in_soak: dict[str, Any] = {}
    """Keys that replace those in the soak test, which judges once a day."""
    order_free: bool = False
    """Whether a sample without times gives the same figures in any order."""
    has_range: bool = True
    """Whether its figure cannot leave [-1, 1], so that a limit of 15 can only be a mistake for 15%."""


SOURCE = {
    "id": "id",
    "time": "ts",
    "version": "model",
    "fields": {
        "model": "text",
        "group": "text",
        "user": "text",
        "bad": "bool",
        "label": "bool",
        "score": {"type": "number", "range": [0, 1]},
        "load": "number",
        "lam": "number",
    },
}

_DECISION = {"predicted": "score > 0.5", "actual": "label"}

# Each name starts with the kind's.
EXAMPLES = {
    "mean": Example({"mean": "bad", "at_most": 0.1}, order_free=True),
    "mean of a number by unit": Example({"mean": "score", "at_least": 0.42, "unit": "user"}, order_free=True),
    "mean against the previous version": Example(
        {"mean": "bad", "compared_with": "previous_version", "at_most": 0.05}, order_free=True
    ),
    "metric": Example({"metric": _DECISION | {"name": "f1"}, "at_least": 0.8}, order_free=True),
    "quantile": Example(
        {"quantile": {"of": "load", "q": 0.9}, "at_most": 2}, order_free=True, has_range=False
    ),
    "quantile against the previous version": Example(
        {"quantile": {"of": "load", "q": 0.9}, "compared_with": "previous_version", "at_most": 0.5},
        order_free=True,
        has_range=False,
    ),
    "gap": Example({"gap": {"of": "bad", "across": "group"}, "at_most": 0.1}, order_free=True),
    "gap to a baseline": Example(
        {"gap": {"of": "bad", "across": "model", "baseline": "v1"}, "at_most": 0.1}, order_free=True
    ),
    "divergence": Example(
        {"divergence": {"proxy": "score", "truth": "label"}, "at_most": 0.1}, order_free=True
    ),
    "agreement": Example({"agreement": {"proxy": "score", "truth": "label"}, "at_least": 0.7}),
    "drift": Example({"drift": ["load", "group"], "compared_with": "previous_version", "at_most": 0.2}),
    "never": Example({"never": "load > 2"}, in_soak={"by": "group"}),
    "total": Example(
        {"total": "load", "at_most": 900, "window": "1h"}, in_soak={"at_most": 3000}, has_range=False
    ),
    "value": Example(
        {"value": "load", "at_most": 2, "for": "3m"}, in_soak={"by": "group", "for": None}, has_range=False
    ),
    "multiplier": Example({"multiplier": {"of": "lam", "excess": "load - 2", "readings": 100}}),
    "kkt": Example(
        {
            "kkt": {"objective": "score", "inequalities": [{"multiplier": "0", "excess": "load - 2"}]},
            "tolerance": 0.01,
        }
    ),
}


def has_bounds(name):
    return issubclass(KINDS[name.split()[0]], Bounded)


def story():
    """Six hours of two versions. In the third and fourth, v2 is bad in every way."""
    rng, n = np.random.default_rng(0), 7200
    times = START + np.sort(rng.uniform(0, 6 * 3600, n)).round(3)
    v2, b = rng.random(n) < 0.5, rng.random(n) < 0.5
    sick = v2 & (times > START + 2 * 3600) & (times < START + 4 * 3600)
    label = rng.random(n) < 0.5
    return {
        "id": [f"e{i}" for i in range(n)],
        "ts": times,
        "model": np.where(v2, "v2", "v1").tolist(),
        "group": np.where(b, "b", "a").tolist(),
        "user": rng.integers(0, 900, n).astype(str).tolist(),
        "bad": rng.random(n) < np.where(sick & b, 0.8, 0.02),
        "label": label,
        "score": np.where(sick, 0, 0.1 + 0.6 * label) + rng.uniform(0, 0.2, n),
        "load": rng.uniform(0.5, 1.5, n) + 2 * sick,
        "lam": 1 + np.cumsum(sick) / 100,
    }
