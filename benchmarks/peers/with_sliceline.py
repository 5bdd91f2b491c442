"""sliceline's top slice for each Parquet file of events, at each `alpha`, as lines of JSON."""

import json
import sys
import time

import numpy as np
import pandas as pd
from sliceline.slicefinder import Slicefinder


def top_slice(events, alpha):
    """It takes only categories, so each number is cut into deciles."""
    columns, edges = {}, {}
    for name, column in events.drop(columns="bad").items():
        if column.dtype == float:
            columns[name], edges[name] = pd.qcut(column, 10, labels=False, retbins=True, duplicates="drop")
        else:
            columns[name], edges[name] = pd.factorize(column)
    finder = Slicefinder(alpha=alpha, k=1, max_l=2, min_sup=20, verbose=False)
    finder.fit(pd.DataFrame(columns), events.bad.to_numpy(float))
    where = {}
    for name, code in zip(columns, finder.top_slices_[0] if len(finder.top_slices_) else (), strict=False):
        if code is not None and events[name].dtype == float:
            where[name] = {"at_least": edges[name][int(code)], "at_most": edges[name][int(code) + 1]}
        elif code is not None:
            where[name] = np.asarray(edges[name]).tolist()[int(code)]
    return where


def main(alphas, *paths):
    alphas = json.loads(alphas)
    top_slice(pd.read_parquet(paths[0]).head(2000), alphas[0])  # Numba compiles its functions.
    for path in paths:
        events = pd.read_parquet(path)
        for alpha in alphas:
            started = time.process_time()
            where = top_slice(events, alpha)
            print(json.dumps({"alpha": alpha, "where": where, "seconds": time.process_time() - started}))


main(*sys.argv[1:])
