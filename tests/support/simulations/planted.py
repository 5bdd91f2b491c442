"""Seeded incidents among ten fields, with a planted cause or with none.

A healthy period at 1% is followed by a shorter one at 4%, under a limit of 2%.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rules.analysis.causes.explain import explain
from rules.analysis.causes.incident_events import ConstraintEvents
from rules.analysis.causes.searchable_fields import Searchable
from rules.core.frame import TIME
from rules.model.constraint import Limit
from rules.model.evidence import Proof
from rules.model.statuses_and_incidents import Incident
from tests.support.engine import START, pipeline
from tests.support.simulations.bursty import _EXACTLY

TEXTS = {"topic": 12, "template": 4, "region": 6, "language": 8, "plan": 3, "tenant": 40}
NUMBERS = ("prompt_tokens", "temperature", "latency")
FIELDS = dict.fromkeys(TEXTS, "text") | dict.fromkeys(NUMBERS, "number") | {"streamed": "bool"}
SOURCE = {"time": "ts", "fields": FIELDS | {"bad": "bool"}}
RULE = {"mean": "bad", "at_most": 0.02}
SORTS = ("one field", "two fields", "range")
HEALTHY, RISEN, PER_MINUTE = 0.01, 0.04, 20
OF_A_CONVERSATION = ("topic", "region", "language", "plan", "tenant", "temperature")


class Traffic(NamedTuple):
    columns: dict
    time: np.ndarray
    during: np.ndarray
    conversation: np.ndarray

    def matching(self, where):
        rows = np.ones(len(self.time), bool)
        for name, wanted in where.items():
            column = self.columns[name]
            if isinstance(wanted, dict):
                rows &= (column >= wanted.get("at_least", -np.inf)) & (
                    column <= wanted.get("at_most", np.inf)
                )
            else:
                rows &= column == wanted
        return rows

    def frame(self, **more):
        columns = self.columns | more | {TIME: self.time}
        return pa.table({n: c.astype(float) if c.dtype.kind in "bi" else c for n, c in columns.items()})


def traffic(rng, before=20_000, during=5000, shared=()):
    """With `shared` fields, requests come in the conversations of `bursty.py`, which share these."""
    n = before + during
    time, conversation = np.sort(rng.uniform(0, n / PER_MINUTE * 60, n)), np.arange(n)
    if shared:
        lengths = rng.choice(len(_EXACTLY), n, p=_EXACTLY) + 1
        conversation = np.arange(n).repeat(lengths)[:n]
        elapsed = np.cumsum(rng.exponential(30, n))
        time = (
            rng.permutation(time)[conversation]
            + elapsed
            - elapsed[np.searchsorted(conversation, conversation)]
        )
        order = np.argsort(time := time % (n / PER_MINUTE * 60))
        time, conversation = time[order], conversation[order]
    columns = {}
    for name, values in TEXTS.items():
        chances = np.arange(1, values + 1) ** -0.7
        names = np.array([f"{name[:2]}{index}" for index in range(values)], object)
        columns[name] = names[rng.choice(values, n, p=chances / chances.sum())]
    columns["prompt_tokens"] = rng.lognormal(7, 0.9, n).round()
    columns["temperature"] = rng.uniform(0, 2, n).round(2)
    columns["latency"] = rng.gamma(3, 0.4, n)
    columns["streamed"] = rng.random(n) < 0.3
    columns |= {name: columns[name][conversation] for name in shared}
    return Traffic(columns, START + time, np.arange(n) >= before, conversation)


def segment(rng, events, sort):
    """A segment of one field, of two fields or of a range, which holds 4% to 30% of the events."""

    def value(name):
        if name in NUMBERS:
            low, width = rng.uniform(0, 1), rng.uniform(0.04, 0.3 if sort == "range" else 0.5)
            levels = ({"at_least": 1 - width}, {"at_most": width}, {"at_least": low, "at_most": low + width})
            ends = levels[rng.integers(3 if low + width < 0.9 and low > 0.1 else 2)]
            return {end: np.quantile(events.columns[name], level) for end, level in ends.items()}
        return events.columns[name][rng.integers(len(events.time))]

    while True:
        among = {"one field": [*TEXTS, "streamed"], "two fields": list(FIELDS), "range": NUMBERS}[sort]
        where = {str(name): value(name) for name in rng.choice(among, 1 + (sort == "two fields"), False)}
        if 0.04 <= events.matching(where).mean() <= 0.3:
            return where


def risen_in(events, where):
    """Each event's chance of being bad, when the whole rise lies in one segment."""
    rows = events.matching(where)
    return HEALTHY + (RISEN - HEALTHY) / rows.mean() * (rows & events.during)


def risen_evenly(rng, events, how):
    """With `alike`, all segments have one rate. Otherwise two of them were always four times as bad."""
    usual = np.ones(len(events.time))
    for sort in ("one field", "range") if how != "alike" else ():
        usual *= 1 + 3 * events.matching(segment(rng, events, sort))
    usual *= HEALTHY / usual.mean()
    return usual + events.during * (RISEN - HEALTHY) * (usual / HEALTHY if how == "by a factor" else 1)


def outcomes(rng, events, chances, correlation=0.0):
    """With a correlation, each conversation has a risk of its own."""
    if not correlation:
        return rng.random(len(chances)) < chances
    _, first, index = np.unique(chances + events.conversation, return_index=True, return_inverse=True)
    mean, strength = np.minimum(chances[first], 0.95), 1 / correlation - 1
    return rng.random(len(chances)) < rng.beta(mean * strength, (1 - mean) * strength)[index]


def is_right(events, where, named):
    """The same fields, and at least 80% of the events of either segment lie in both."""
    planted, found = events.matching(where), events.matching(named)
    return named.keys() == where.keys() and (planted & found).sum() >= 0.8 * (planted | found).sum()


def explained(frame, since, source=SOURCE, rule=RULE):
    """The search alone, for an incident that began at a known time and is still open."""
    built = pipeline(source, rule)
    rule, schema = built.evaluators["c0"].constraint, built.source
    proof = Proof(since, 0, 0, None, None)
    incident = Incident("k", "c0", "s", {}, False, "", Limit(*rule.limit), True, since + 1, proof=proof)
    return explain(ConstraintEvents(rule, schema, frame).of(incident), Searchable.of(rule, schema, []), True)
