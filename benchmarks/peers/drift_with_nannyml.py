"""Drift in NannyML, with its default methods and thresholds.

files REFERENCE EVENTS CHUNKS   judges two Parquet files
runs COUNT SAVED                judges seeded runs, and saves each field's distances and alerts by chunk
"""

import json
import sys
from pathlib import Path

import nannyml
import pandas as pd

from benchmarks.support import drift_data


def judged(reference, events, **chunking):
    names = [name for name in reference if name != "ts"]
    categorical = [name for name in names if not drift_data.is_number(name)]
    calculator = nannyml.UnivariateDriftCalculator(names, treat_as_categorical=categorical, **chunking)
    table = calculator.fit(reference).calculate(events).filter(period="analysis").to_df()
    return {
        name: {key: table[name, "jensen_shannon", key].tolist() for key in ("value", "alert")}
        for name in names
    }


mode, *arguments = sys.argv[1:]
if mode == "files":
    reference, events = map(pd.read_parquet, arguments[:2])
    judged(reference, events, chunk_size=len(events) // int(arguments[2]))
else:
    runs = (map(pd.DataFrame, drift_data.run(seed)) for seed in range(int(arguments[0])))
    Path(arguments[1]).write_text(json.dumps([judged(*run, chunk_size=drift_data.CHUNK) for run in runs]))
