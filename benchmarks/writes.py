"""The bytes of state that a tick writes when little has changed, in the daemon's engine.

Each slice has 30 ticks of history, spread over six days so that each fills a time bucket of its own. Then
every tick brings 100 events, in slices picked at random. The bytes are those of the changed parts and their
names, which is what the store is given; its own pages and log add to them. The figures are over 40 ticks.

A few ticks write more, because more changes: the first after midnight sums up the day of every series, and
under `unit`, one in eight hours merges the sums by cluster.
"""

import numpy as np

from benchmarks.figures import Figure, main
from tests.support.simulations.live_series import KINDS, LiveSeries

MB = 1e6


def figure(work, live):
    written = np.array([live.tick_of(100).written for _ in range(40)]) / MB
    stored = sum(live.store.values()) / MB
    result = f"{written.mean():.2f} MB a tick, and {written.max():.2f} at worst, of {stored:,.0f} MB stored"
    return Figure(work, result, "3 MB a tick", written.mean() < 3)


def measure(quick: bool) -> list[Figure]:
    slices, count = (500, 10) if quick else (20_000, 300)
    figures = [
        figure(f"100 events among {slices:,} slices: {name}", LiveSeries([KINDS[name]], slices))
        for name in ("mean", "mean of a number", "mean with unit", "gap", "total", "multiplier")
    ]
    many = [KINDS["mean with unit"] | {"at_most": 0.03 + n / 1e4} for n in range(count)]
    return [*figures, figure(f"100 events under {count} constraints with `unit`", LiveSeries(many, 1))]


if __name__ == "__main__":
    main(measure)
