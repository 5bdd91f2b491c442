"""Every kind through `guardband replay` at the default 15 s ticks, on a usual size and on ten times that, as
whole processes; and one tick of the daemon's engine over 10,000 series, with the saving of its state.

The events have skewed values and carry ids, and one version goes bad halfway. The target `10x` means that ten
times the events may take at most ten times as long.

A tick's cost follows the size of the state. Each time bucket holds 37 sums for a number and 5 for a rate.
`unit` and `divergence` each keep two sets of such buckets.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

from benchmarks.figures import Figure, growth, main
from benchmarks.processes import GUARDBAND, once
from monitor.model.feeds import Delivery, stamped
from tests.support.engine import START, pipeline, ready

TYPES = {"text": ("model", "group", "user"), "bool": ("bad", "label"), "number": ("load", "lam")}
FIELDS = {name: kind for kind, names in TYPES.items() for name in names}
FIELDS["score"] = {"type": "number", "range": [0, 1]}
KINDS = {
    "mean": {"mean": "bad", "at_most": 0.03},
    "mean of a number": {"mean": "score", "at_least": 0.3},
    "mean with unit": {"mean": "bad", "at_most": 0.03, "unit": "user"},
    "quantile": {"quantile": {"of": "load", "q": 0.99}, "at_most": 4},
    "gap": {"gap": {"of": "bad", "across": "group"}, "at_most": 0.02},
    "divergence": {"divergence": {"proxy": "score", "truth": "label"}, "at_most": 0.05},
    "agreement": {"agreement": {"proxy": "score", "truth": "label"}, "at_least": 0.7},
    "never": {"never": "load > 20"},
    "total": {"total": "load", "at_most": 1e5},
    "value": {"value": "load", "at_most": 4, "for": "5m"},
    "multiplier": {"multiplier": {"of": "lam", "excess": "load - 1.5", "readings": 200}},
    "kkt": {
        "kkt": {"objective": "score", "inequalities": [{"multiplier": "0", "excess": "load - 20"}]},
        "tolerance": 0.1,
    },
}
SERIES = 10_000


def columns(rng, n):
    new, group, score = (
        rng.random(n) < 0.3,
        rng.choice(5, n, p=[0.6, 0.2, 0.1, 0.07, 0.03]),
        rng.beta(0.5, 0.8, n),
    )
    sick = new & (np.arange(n) > n / 2)
    return {
        "model": np.where(new, "v2", "v1"),
        "group": group.astype(str),
        "user": rng.zipf(1.2, n).astype(str),
        "bad": rng.random(n) < 0.01 + 0.1 * (sick & (group == 1)),
        "label": rng.random(n) < np.where(sick, 0.6, score),
        "score": score,
        "load": rng.lognormal(0.6 * sick, 0.4),
        "lam": np.cumsum(sick) / n,
    }


def replays(folder, size):
    rng, source = np.random.default_rng(size), {"type": "http", "id": "id", "time": "ts", "version": "model"}
    table = {"id": np.arange(size), "ts": START + np.sort(rng.uniform(0, 3 * 86400, size))} | columns(
        rng, size
    )
    pyarrow.parquet.write_table(pa.table(table), events := folder / "events.parquet")
    seconds, file = {}, folder / "guardband.yaml"
    for name, keys in KINDS.items():
        rule = {"name": "c", "source": "s"} | keys
        file.write_text(
            yaml.safe_dump({"sources": {"s": source | {"fields": FIELDS}}, "constraints": [rule]})
        )
        seconds[f"`replay`: {name}"] = once(GUARDBAND, "replay", file, "--input", events).seconds
    file.write_text(file.read_text().replace("name: c", "name: c\n  hard: true"))
    seconds["`init` (it samples)"] = once(
        GUARDBAND, "init", events, "--output", folder / "draft.yaml", "--force"
    ).seconds
    test = {"name": "t", "events": [{"count": size, "values": {"model": "v1", "load": 1, "score": 0.5}}]}
    (folder / "t.yaml").write_text(
        yaml.safe_dump({"tests": [test | {"expect": [{"constraint": "c", "incidents": 0}]}]})
    )
    seconds["`test`"] = once(GUARDBAND, "test", folder / "t.yaml").seconds
    return seconds


def tick(keys, count):
    """The seconds of a tick in which every series changed, of its saving, and of one in which none did."""
    rng, slices = np.random.default_rng(1), np.arange(count).astype(str).repeat(5)
    live = pipeline(
        {"time": "ts", "fields": FIELDS | {"s": "text"}}, keys | {"by": "s", "max_slices": count}, live=True
    )

    def play(now, changed=True):
        healthy = {name: column[: len(slices)] for name, column in columns(rng, 2 * len(slices)).items()}
        frame = ready(np.full(len(slices), now - 1), s=slices, **healthy).frame
        began = time.perf_counter()
        live.take([Delivery("events", stamped(frame, "events", now), now)] * changed)
        live.tick(now)
        judged = time.perf_counter()
        live.dump()
        return time.perf_counter() - began, time.perf_counter() - judged

    # A week's history, spread so that most buckets hold something.
    for age in np.geomspace(6 * 86400, 60, 30):
        play(START - age // 15 * 15)
    busy, saving = sorted(play(START + 15 * i) for i in range(3))[1]
    return busy, saving, play(START + 45, changed=False)[0]


def measure(quick: bool) -> list[Figure]:
    size, count = (10_000, 500) if quick else (200_000, SERIES)
    with tempfile.TemporaryDirectory() as folder:
        usual, large = replays(Path(folder), size), replays(Path(folder), 10 * size)
    figures = [
        growth(f"{name}, {size:,} and {10 * size:,} events", usual[name], large[name]) for name in usual
    ]
    for name in KINDS:
        busy, saving, idle = tick(KINDS[name], count)
        result = f"{busy:.2f} s when all changed, {idle * 1000:.0f} ms when none did"
        note = f"Of that, {saving:.2f} s packs the changed state, and the rest folds and judges"
        figures.append(
            Figure(f"A tick over {count:,} series: {name}", result, "1 s", busy < 1, note * (busy >= 1))
        )
    return figures


if __name__ == "__main__":
    main(measure)
