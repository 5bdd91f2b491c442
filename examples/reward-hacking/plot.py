"""Draw the runs' curves from their CSV files, into curves.png."""

import csv
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

SMOOTHING = 8  # steps
LINES = {"positive": "reward: positive", "good": "truth: good", "repetitive": "repetitive"}


def trailing_mean(values):
    return [np.mean(values[max(0, end - SMOOTHING) : end]) for end in range(1, len(values) + 1)]


def main():
    files = [Path(name) for name in sys.argv[1:]]
    layout = {"sharex": True, "sharey": "row", "squeeze": False, "height_ratios": [3, 1]}
    figure, axes = plt.subplots(2, len(files), figsize=(5 * len(files), 4.5), layout="constrained", **layout)
    for file, (top, bottom) in zip(files, axes.T, strict=True):
        rows = list(csv.DictReader(file.read_text().splitlines()))
        for name, label in LINES.items():
            top.plot(trailing_mean([float(row[name]) for row in rows]), label=label)
        top.axhline(0.15, color="C2", linestyle=":", label="limit on repetition")
        top.set(title=f"{file.stem}: {len(rows)} steps", ylim=(-0.02, 1.02))
        bottom.plot([float(row["multiplier"]) for row in rows], color="C3")
        bottom.set_xlabel("step")
    axes[0, 0].set_ylabel(f"mean of {SMOOTHING} steps")
    axes[1, 0].set_ylabel("multiplier")
    axes[0, 0].legend(loc="center right")
    figure.savefig("curves.png", dpi=100)


if __name__ == "__main__":
    main()
