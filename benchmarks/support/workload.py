"""The replay workload: a classifier's events over 100 hours, with calibrated scores and four groups."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

HOURS = 100
START = np.datetime64("2026-01-01T00:00:00", "ms")
RULES = """
evaluate_every: {every}
sources:
  w: {{type: http, time: ts, fields: {{group: text, pred: bool, label: bool}}}}
constraints:
  - {{name: positive-rate, source: w, mean: pred, at_most: 0.30}}
  - {{name: accuracy, source: w, mean: "pred == label", at_least: 0.70}}
  - {{name: false-positives, source: w, mean: pred, where: "not label", by: [group], at_most: 0.15}}
"""


def events(rng, first, count, total):
    """Events `first` and on, of `total` that are spread over the hours."""
    stamps = START + (np.arange(first, first + count) * (HOURS * 3_600_000 / total)).astype("timedelta64[ms]")
    score = rng.beta(1, 2, count).round(6)
    return pa.table(
        {
            "id": np.frombuffer(rng.bytes(16 * count).hex().encode(), "S32").astype(str),
            "ts": np.datetime_as_string(stamps, timezone="UTC"),
            "model": rng.choice(["m0", "m1", "m2", "m3"], count),
            "group": rng.choice(list("abcd"), count),
            "score": score,
            "pred": (score >= 0.5).astype(int),
            "label": (rng.random(count) < score).astype(int),
            "latency_ms": rng.lognormal(3.5, 0.5, count).round(2),
        }
    )


def write(path: Path, total: int, seed: int = 0) -> Path:
    rng = np.random.default_rng(seed)
    with path.open("wb") as file:
        for first in range(0, total, 500_000):
            table = events(rng, first, min(500_000, total - first), total)
            file.write((",".join(table.column_names) + "\n").encode() * (first == 0))
            pyarrow.csv.write_csv(
                table, file, pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            )
    return path
