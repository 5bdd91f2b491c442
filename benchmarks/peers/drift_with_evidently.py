"""Drift in Evidently, with its default methods and thresholds. The arguments are as for NannyML.

It calls the tests that a report would choose, which is its quickest form, since no report is drawn.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from evidently.legacy.calculations.stattests import get_stattest
from evidently.legacy.core import ColumnType

from benchmarks.support import drift_data


def judged(reference, events, size):
    found = {}
    for name in reference.columns.drop("ts", errors="ignore"):
        kind = ColumnType.Numerical if drift_data.is_number(name) else ColumnType.Categorical
        test = get_stattest(reference[name], events[name][:size], kind, None)
        chunks = (events[name][at : at + size] for at in range(0, len(events), size))
        results = [test(reference[name], chunk, kind, None) for chunk in chunks]
        found[name] = {
            "value": [float(one.drift_score) for one in results],
            "alert": [bool(one.drifted) for one in results],
        }
    return found


mode, *arguments = sys.argv[1:]
if mode == "files":
    reference, events = map(pd.read_parquet, arguments[:2])
    judged(reference, events, len(events) // int(arguments[2]))
else:
    runs = (map(pd.DataFrame, drift_data.run(seed)) for seed in range(int(arguments[0])))
    Path(arguments[1]).write_text(json.dumps([judged(*run, drift_data.CHUNK) for run in runs]))
