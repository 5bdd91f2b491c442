"""Trainers that do dual ascent under correlated noise, and what the engine makes of them."""

from typing import NamedTuple

import numpy as np

from rules.core.frame import STEP
from tests.support.engine import play, ready

SOURCE = {"step": "step", "fields": {"lam": "number", "g": "number", "run": "number"}}
RULE = {"multiplier": {"of": "lam", "excess": "g"}, "by": "run"}


def feasible(lam, step):
    return 2 - lam


def infeasible(lam, step):
    return 0.5


class Outcomes(NamedTuple):
    """How many runs opened an incident, and how many ended as `holds`."""

    paged: int
    holds: int


def readings(excess, steps, rate=0.002, memory=0.0, noise=1.0, runs=20, seed=0):
    """Multipliers and excesses, with a column for each run. The noise is AR(1), correlated by `memory`."""
    rng, rows = np.random.default_rng(seed), []
    lam, error = np.zeros(runs), rng.normal(size=runs)
    for step in range(steps):
        rows.append((lam, g := excess(lam, step) + noise * error))
        lam = np.maximum(0, lam + rate * g)
        error = memory * error + np.sqrt(1 - memory**2) * rng.normal(size=runs)
    return np.array(rows).swapaxes(0, 1)


def watched(lam, g, size=200_000):
    step, run = np.indices(lam.shape).reshape(2, -1)
    return play(SOURCE, RULE, ready(lam=lam.ravel(), g=g.ravel(), run=run, **{STEP: step}), size=size)


def outcomes(excess, memory, seed, noise=1.0, runs=20):
    played = watched(*readings(excess, 4000, memory=memory, noise=noise, runs=runs, seed=seed))
    paged = {incident.slice["run"] for incident in played.incidents()}
    return Outcomes(len(paged), sum(status.verdict == "holds" for status in played.status()))
