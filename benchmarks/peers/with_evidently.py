"""The replay workload in Evidently, in its quickest form: hourly reports, with each rate a column's mean."""

import sys

import pandas as pd
from evidently import DataDefinition, Dataset, Report
from evidently.metrics import MeanValue
from evidently.tests import gte, lte

events = pd.read_csv(sys.argv[1], engine="pyarrow", usecols=["ts", "group", "pred", "label"])
rates = pd.DataFrame({"positive": events["pred"], "right": (events["pred"] == events["label"]) * 1})
limits = {"positive": (lte, 0.3), "right": (gte, 0.7)}
for group in events["group"].unique():
    rates[group] = events["pred"].where((events["group"] == group) & (events["label"] == 0))
    limits[group] = (lte, 0.15)

failed = 0
for _, hour in rates.groupby(events["ts"].dt.floor("h")):
    report = Report([MeanValue(column=name, tests=[test(limit)]) for name, (test, limit) in limits.items()])
    dataset = Dataset.from_pandas(hour, DataDefinition(numerical_columns=list(limits)))
    failed += sum(test["status"] == "FAIL" for test in report.run(dataset).dict()["tests"])
print(failed, "alerts")
