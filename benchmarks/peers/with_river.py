"""The replay workload in river: a stream in constant memory, with fresh metrics each hour."""

import csv
import sys
from collections import defaultdict

from river import metrics, stats


def alerts(positive, accuracy, confusion):
    rates = [matrix[False][True] / sum(matrix[False].values()) for matrix in confusion.values()]
    return (positive.get() > 0.3) + (accuracy.get() < 0.7) + sum(rate > 0.15 for rate in rates)


def main(path):
    hour, current, raised = None, None, []
    with open(path, newline="") as file:
        rows = csv.reader(file)
        next(rows)
        for row in rows:
            if row[1][:13] != hour:
                raised += [alerts(*current)] if current else []
                hour = row[1][:13]
                current = stats.Mean(), metrics.Accuracy(), defaultdict(metrics.ConfusionMatrix)
                positive, accuracy, confusion = current
            predicted, actual = row[5] == "1", row[6] == "1"
            positive.update(predicted)
            accuracy.update(actual, predicted)
            confusion[row[3]].update(actual, predicted)
    print(len(raised) + 1, "hours,", sum(raised) + alerts(*current), "alerts")


main(sys.argv[1])
