"""The replay workload in NannyML. It cannot group, so each group's specificity takes its own calculator."""

import sys

import nannyml
import pandas as pd

HOURLY = {"timestamp_column_name": "ts", "chunk_period": "h"}

events = pd.read_csv(sys.argv[1], engine="pyarrow", usecols=["ts", "group", "score", "pred", "label"])
events["ts"] = events["ts"].dt.tz_localize(None)
reference_ends = events["ts"].min() + pd.Timedelta(hours=20)


def performance(metric):
    columns = {"y_true": "label", "y_pred": "pred", "y_pred_proba": "score"}
    return nannyml.PerformanceCalculator([metric], problem_type="classification_binary", **columns, **HOURLY)


jobs = [(nannyml.SummaryStatsAvgCalculator(["pred"], **HOURLY), events), (performance("accuracy"), events)]
jobs += [(performance("specificity"), rows.reset_index(drop=True)) for _, rows in events.groupby("group")]
for calculator, rows in jobs:
    calculator.fit(rows[rows["ts"] < reference_ends])
    print(len(calculator.calculate(rows).filter(period="analysis").to_df()), "hours")
