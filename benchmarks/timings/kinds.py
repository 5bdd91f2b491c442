"""Every kind through `guardband replay` at the default 15 s ticks, on a usual size and on ten times that, as
whole processes; and one tick of the daemon's engine over 10,000 series, with the saving of its state.

The events have skewed values and carry ids, and one version goes bad halfway. The target `10x` means that ten
times the events may take at most ten times as long.

The tick is that of healthy traffic, in which each series has 30 ticks of history and gets five events. Its
time is CPU time, and the median of three. A series with an open incident, or close to a proof, costs more.
Against the previous version, two versions share those five events. A `drift` is against the previous version,
with a series for each field and slice. It tests a slice once in 128 events and at the end of each hour, and
only counts in between. To save time, that of 10 fields has two ticks of history.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import yaml

from benchmarks.support.figures import Figure, growth, main
from benchmarks.support.processes import GUARDBAND, once
from rules.core.quantities import HOUR
from tests.support.engine import START
from tests.support.simulations.live_series import COMPARED, FIELDS, KINDS, LiveSeries, columns

SERIES = 10_000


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


def tick(name, live, count, after=0):
    busy, idle = sorted(live.tick_of_all(after) for _ in range(3))[1], live.tick_of(0)
    result = (
        f"{busy.seconds:.2f} s and {busy.written / 1e6:.0f} MB when all changed, "
        f"{idle.seconds * 1000:.0f} ms when none did"
    )
    return Figure(f"A tick over {count:,} series: {name}", result, "0.5 s", busy.seconds < 0.5)


def drift(fields, count, past=30):
    keys = {"drift": [f"f{n}" for n in range(fields)], "compared_with": "previous_version", "at_most": 0.2}
    return LiveSeries([keys], count // fields, past)


def measure(quick: bool) -> list[Figure]:
    size, count = (10_000, 500) if quick else (200_000, SERIES)
    with tempfile.TemporaryDirectory() as folder:
        usual, large = replays(Path(folder), size), replays(Path(folder), 10 * size)
    figures = [
        growth(f"{name}, {size:,} and {10 * size:,} events", usual[name], large[name]) for name in usual
    ]
    figures += [tick(name, LiveSeries([keys], count), count) for name, keys in (KINDS | COMPARED).items()]
    wide = drift(100, count)
    return [
        *figures,
        tick("drift of 100 fields", wide, count),
        tick("drift of 100 fields, at the end of an hour", wide, count, HOUR),
        tick("drift of 10 fields, at the end of an hour", drift(10, count, past=2), count, HOUR),
    ]


if __name__ == "__main__":
    main(measure)
