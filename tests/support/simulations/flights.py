"""Real bursty traffic: half a year of flights, whose departure delay is a forecast of their arrival delay."""

from functools import cache

import numpy as np
import pandas as pd

from rules.core.quantities import DAY
from tests.support.datasets import dataset
from tests.support.engine import play, ready

SOURCE = {"time": "ts", "fields": {"bad": "bool"}}
RULE = {"mean": "bad", "at_most": "4%"}


@cache
def forecasts():
    """The times of the flights that arrived, and whether each forecast was over 45 minutes out."""
    arrived = pd.read_parquet(dataset("nyc_flights_2013_h1.parquet")).dropna(
        subset=["arr_delay", "dep_delay"]
    )
    times = (arrived.ts - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return times, ((arrived.arr_delay - arrived.dep_delay).abs() > 45).to_numpy()


def replayed(**keys):
    times, bad = forecasts()
    return play(SOURCE, RULE | keys, ready(times, bad=bad))


def days_to_catch_a_jump(day):
    """From that day on, 8% of the good forecasts go bad too, which makes about 10% in all."""
    times, bad = forecasts()
    jump = times[0] + day * DAY
    bad = bad | ((times > jump) & (np.random.default_rng(int(day)).random(len(bad)) < 0.08))
    kept = times < jump + 10 * DAY
    incidents = play(SOURCE, RULE, ready(times[kept], bad=bad[kept])).incidents()
    return min(((one.opened_at - jump) / DAY for one in incidents if one.opened_at > jump), default=np.inf)
