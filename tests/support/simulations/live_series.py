"""The daemon's engine over many slices, without a daemon: what a tick costs in time and in bytes."""

import time
from typing import NamedTuple

import numpy as np

from monitor.model.feeds_and_deliveries import Delivery, stamped
from tests.support.engine import START, pipeline, ready

TYPES = {"text": ("model", "group", "user"), "bool": ("bad", "label"), "number": ("load", "lam")}
FIELDS = {name: kind for kind, names in TYPES.items() for name in names}
FIELDS["score"] = {"type": "number", "range": [0, 1]}
KINDS = {
    "mean": {"mean": "bad", "at_most": 0.03},
    "mean of a number": {"mean": "score", "at_least": 0.3},
    "mean with unit": {"mean": "bad", "at_most": 0.03, "unit": "user"},
    "metric": {"metric": {"name": "f1", "predicted": "score > 0.5", "actual": "label"}, "at_least": 0.5},
    "quantile": {"quantile": {"of": "load", "q": 0.99}, "at_most": 4},
    "gap": {"gap": {"of": "bad", "across": "group"}, "at_most": 0.02},
    "divergence": {"divergence": {"proxy": "score", "truth": "label"}, "at_most": 0.05},
    "agreement": {"agreement": {"proxy": "score", "truth": "label"}, "at_least": 0.7},
    "never": {"never": "load > 20"},
    "total": {"total": "load", "at_most": 1e5},
    "value": {"value": "load", "at_most": 4, "for": "5m"},
    "multiplier": {"multiplier": {"of": "lam", "excess": "load - 1.5", "readings": 200}},
    "kkt": {
        "kkt": {"objective": "score", "inequalities": [{"multiplier": "0", "excess": "load - 20"}]},
        "tolerance": 0.1,
    },
}
_WITH_BASELINE = {
    "mean": {"mean": "bad", "at_most": 0.02},
    "metric": {"metric": KINDS["metric"]["metric"], "at_least": -0.1},
    "quantile": {"quantile": {"of": "load", "q": 0.9}, "at_most": 1},
    "divergence": KINDS["divergence"],
    "agreement": {"agreement": KINDS["agreement"]["agreement"], "at_least": -0.1},
}
COMPARED = {
    f"{name} against {baseline}": keys | {"compared_with": compared_with}
    for name, keys in _WITH_BASELINE.items()
    for baseline, compared_with in (
        ("the previous version", "previous_version"),
        ("a day ago", {"ago": "1d"}),
    )
}


def columns(rng, n):
    """Events with skewed values, of which one version goes bad halfway."""
    new, group, score = (
        rng.random(n) < 0.3,
        rng.choice(5, n, p=[0.6, 0.2, 0.1, 0.07, 0.03]),
        rng.beta(0.5, 0.8, n),
    )
    sick = new & (np.arange(n) > n / 2)
    return {
        "model": np.where(new, "v2", "v1"),
        "group": group.astype(str),
        "user": rng.zipf(1.2, n).astype(str),
        "bad": rng.random(n) < 0.01 + 0.1 * (sick & (group == 1)),
        "label": rng.random(n) < np.where(sick, 0.6, score),
        "score": score,
        "load": rng.lognormal(0.6 * sick, 0.4),
        "lam": np.cumsum(sick) / n,
    }


class Tick(NamedTuple):
    seconds: float
    """Of CPU time, to fold, judge and pack the changed state."""
    written: int
    """The bytes of the parts that changed, with their names."""


class LiveSeries:
    """Constraints on healthy traffic with so many slices, each of which has `past` ticks of history.

    Those ticks are spread over six days, so that each fills a time bucket of its own. Against the previous
    version, half of the slices are of each of two versions. A `drift` may name any fields, and gets numbers.
    """

    def __init__(self, constraints, slices, past=30):
        self._rng, self._now = np.random.default_rng(1), START
        self._inputs = [name for keys in constraints for name in keys.get("drift", ())]
        source = {"time": "ts", "fields": FIELDS | {"s": "text"} | dict.fromkeys(self._inputs, "number")}
        versioned = any(keys.get("compared_with") == "previous_version" for keys in constraints)
        self._slices = slices // 2 if versioned else slices
        sliced = [keys | {"by": "s", "max_slices": slices} for keys in constraints]
        self._live = pipeline(source | ({"version": "model"} if versioned else {}), *sliced, live=True)
        self.parts = {}
        # It ends at noon, since the first tick after midnight also sums up the day.
        for age in np.geomspace(6 * 86400, 60, past):
            self._now = START + 43200 - age // 15 * 15
            self.tick_of_all()

    def tick_of_all(self, after=0):
        self._now += after
        return self._tick(np.arange(self._slices).repeat(5))

    def tick_of(self, events, age=1):
        """So many events in slices picked at random, which happened `age` seconds before the tick."""
        return self._tick(self._rng.integers(self._slices, size=events), age)

    def _tick(self, slices, age=1):
        self._now = now = self._now + 15
        healthy = {
            name: column[: len(slices)] for name, column in columns(self._rng, 2 * len(slices)).items()
        }
        healthy |= {name: self._rng.normal(size=len(slices)) for name in self._inputs}
        frame = ready(np.full(len(slices), now - age), s=slices.astype(str), **healthy).frame
        began = time.process_time()
        self._live.take([Delivery("events", stamped(frame, "events", now), now)] * bool(len(slices)))
        self._live.tick(now)
        self.changed = self._live.dump()
        seconds = time.process_time() - began
        self.parts |= self.changed
        return Tick(seconds, sum(len(name) + len(blob or b"") for name, blob in self.changed.items()))
