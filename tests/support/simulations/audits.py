"""Simulated traffic with a proxy and a truth in every row, of which the engine audits a few."""

import math
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from connectors.source import Batch
from monitor.engine.join.columns import mixed
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.core.frame import ID, REF, TIME
from rules.core.quantities import DAY, HOUR
from rules.model.slice_numbering import Slices
from rules.model.statuses_and_incidents import Transition
from tests.support.engine import START, pipeline


def source(per_day, guided=True, **truth):
    keys = {"fields": {"bad": "bool"}, "sampling": "audit", "per_day": per_day}
    keys |= {"guided_by": "score"} if guided else {}
    return {"id": "id", "time": "t", "fields": {"score": "number"}, "truth": keys | truth}


def whole_budgets(monkeypatch):
    """Give every slice its constraint's whole budget, so that one replay makes many independent runs."""
    monkeypatch.setattr(Slices, "cost", lambda self, series: np.ones(len(series)))


def scores(rng, bad, auc):
    """Normal scores, higher by as much for the bad as gives this AUC."""
    return rng.normal(size=len(bad)) + math.sqrt(2) * NormalDist().inv_cdf(auc) * bad


def day_and_night(rng, days, per_day, start=START):
    """Times, nine times as many at noon as at midnight, and from -1 to 1 how busy each is."""
    times = np.sort(start + rng.random(round(1.8 * days * per_day)) * days * DAY)
    busy = -np.cos(2 * np.pi * times / DAY)
    kept = 1.8 * rng.random(len(times)) < 1 + 0.8 * busy
    return times[kept], busy[kept]


def rows(rng, times, score, bad):
    """A typed batch with new ids."""
    ids = mixed(np.arange(len(times), dtype=np.uint64), int(rng.integers(1, 2**32)))
    columns = {ID: ids, REF: pa.array(ids).cast(pa.string()), TIME: times, "score": score, "bad": 1.0 * bad}
    return Batch(pa.table(columns))


def binormal(auc, hidden=False):
    """Draws (score, bad) at a multiple of 1% harm. If `hidden`, harm beyond that 1% looks harmless."""

    def draw(rng, size, times):
        luck = rng.random(size)
        return scores(rng, luck < 0.01 * (1 if hidden else times), auc), luck < 0.01 * times

    return draw


def labels_to_prove(rng, draw, guided, limit=0.01, per_day=2000, traffic=40_000):
    """The labels spent from a doubling of harm to its proof, after two days at the limit."""
    rule = {"mean": "bad", "at_most": limit}
    played, before = pipeline(source(per_day, guided), rule, every=HOUR), 0
    for hour in [0, *range(48, 24 * 30, 2)]:
        hours = 2 if hour else 48
        size = traffic * hours // 24
        times = START + HOUR * (hour + hours * np.arange(size) / size)
        frame = rows(rng, times, *draw(rng, size, 2 if hour else 1)).frame
        played.take([Delivery("events", stamped(frame, "events", None), times[-1])])
        news = played.tick(START + HOUR * (hour + hours))
        labels = played.counts()["labels"]["joined"]
        if not hour:
            before = labels
        elif any(isinstance(one, Transition) for one in news):
            break
    return labels - before
