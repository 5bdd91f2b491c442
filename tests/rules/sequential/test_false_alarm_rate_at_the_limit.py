"""The promise for `gap` and `quantile`, over hundreds of runs.

Each run is a slice that is given the whole budget. At the limit both `violated` and `holds` are wrong. These
tests spend far less than their budget, so the budget is large and the ceiling is stricter.
"""

import numpy as np
import pyarrow as pa
import pytest

from rules.core.quantities import MINUTE
from rules.model.slice_numbering import Slices
from tests.support.engine import START, play, ready

pytestmark = pytest.mark.slow

RUNS = 200
FIELDS = {"k": "number", "n": "number", "g": "text", "run": "text", "ms": "number"}


def text(numbers):
    return pa.array(numbers).cast(pa.string())


def gap(rates, inner=(), **limit):
    def make(rng):
        step, run, group = np.indices((15, RUNS, len(rates))).reshape(3, -1)
        n = np.full(len(run), round(20 / max(rates)))
        return step, {
            "run": text(run),
            "g": text(group),
            "n": n,
            "k": rng.binomial(n, np.array(rates)[group]),
        }

    return {"gap": {"of": {"count": "k", "total": "n"}, "across": "g", **dict(inner)}} | limit, make


def quantile(q):
    def make(rng):
        rows = np.arange(RUNS * 2000)
        return rows * 15 // len(rows), {"run": text(rows % RUNS), "ms": rng.exponential(size=len(rows))}

    return {"quantile": {"of": "ms", "q": q}, "at_most": -np.log(1 - q)}, make


CASES = {
    "four groups": gap((0.3, 0.2, 0.3, 0.2), at_most=0.1),
    "rare events": gap((0.006, 0.001), at_most=0.005),
    "a ratio": gap((0.5, 0.4), {"as": "ratio"}, at_least=0.8),
    "a baseline": gap((0.1, 0.15), {"baseline": "0"}, at_most=0.05),
    "a median": quantile(0.5),
    "a p99": quantile(0.99),
}


@pytest.mark.parametrize("case", CASES)
def test_wrong_verdicts_stay_far_within_the_budget_unless_it_is_overspent_tenfold(case, monkeypatch):
    rule, make = CASES[case]
    rule = rule | {"by": "run", "window": "1h", "false_alarm": "90% per 1h"}
    step, columns = make(np.random.default_rng(0))

    def overspend(factor):
        monkeypatch.setattr(Slices, "cost", lambda self, series: np.full(len(series), 1 / factor))

    def alarms(factor):
        overspend(factor)
        watched = play({"fields": FIELDS, "time": "t"}, rule, ready(START + step * 4 * MINUTE, **columns))
        return len({incident.slice["run"] for incident in watched.incidents()})

    def said_to_hold(factor):
        overspend(factor)
        sample = play({"fields": FIELDS}, rule, ready(**columns))
        return sum(status.verdict == "holds" for status in sample.status())

    ceiling = RUNS * (0.02 if "gap" in rule else 0.2)
    assert alarms(1) <= ceiling < alarms(10)
    if "quantile" in rule:
        assert said_to_hold(1) <= ceiling < said_to_hold(10)
    else:  # a gap holds only if the bounds of both groups err, which tenfold is too little to bring about
        assert said_to_hold(10) == 0
        assert said_to_hold(60) or case == "four groups"  # whose four pairs would all have to err at once
