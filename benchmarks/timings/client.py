"""The Python client.

Calls are timed by the caller's own CPU time, against a real `guardband run`. `log` has an event of eight
fields, and `allowed` asks a switch that has 100 kills about four versions in turn. The sustained rate is in
wall time, from one thread's first `log` until `flush` returns, with the daemon on the same machine. The
thread waits whenever 100,000 events are queued. A kill's delay runs from the daemon's reply to `engage` until
`allowed` says no.

The replays are of workload W, with its eight columns. They take turns, and each figure is the least CPU time
of three runs, in the caller and its child together.
"""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import guardband
from benchmarks.support import workload
from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, events
from tests.support.cli import guardband as command
from tests.support.client import act
from tests.support.daemon import daemon


def sending(client, total):
    """Microseconds for each `log`, events a second, and events for each second of this process's CPU time."""
    rows = events(np.random.default_rng(0), 10_000)
    began, cpu, in_calls = time.perf_counter(), time.process_time(), 0.0
    for first in range(0, total, len(rows)):
        for number, row in enumerate(rows, first):
            row["id"], row["ts"] = f"{number:032}", time.time()
        before = time.thread_time()
        for row in rows:
            client.log(**row)
        in_calls += time.thread_time() - before
        while client.counts.queued > 100_000:
            time.sleep(0.005)
    assert client.flush(120) and client.counts == guardband.Counts(accepted=total)
    return in_calls / total * 1e6, total / (time.perf_counter() - began), total / (time.process_time() - cpu)


def asking(client, running, total):
    """Microseconds for each `allowed`, and the longest that a kill took to arrive."""
    for number in range(80):
        act(running, "engage", "bench", model=f"old{number}")
    delays = []
    for number in range(20):
        time.sleep(0.023 * number)
        act(running, "engage", "bench", model=f"new{number}")
        began = time.perf_counter()
        while client.allowed("bench", model=f"new{number}"):
            time.sleep(0.005)
        delays.append(time.perf_counter() - began)
    began = time.thread_time()
    for model in ["m0", "m1", "m2", "new0"] * (total // 4):
        client.allowed("bench", model=model)
    return (time.thread_time() - began) / total * 1e6, max(delays)


def replays(folder, total):
    """CPU seconds for the DataFrame, for its Parquet file, and for that file through the command."""
    frame = workload.events(np.random.default_rng(0), 0, total, total).to_pandas()
    frame["ts"] = pd.to_datetime(frame["ts"], format="ISO8601")
    frame.to_parquet(file := folder / "w.parquet")
    (rules := folder / "w.yaml").write_text(workload.RULES.format(every="1h"))

    def cpu(run):
        before = sum(os.times()[:4])
        run()
        return sum(os.times()[:4]) - before

    runs = [
        lambda: guardband.replay(rules, frame),
        lambda: guardband.replay(rules, file),
        lambda: command("replay", rules, "--input", file, "--json"),
    ]
    return np.min([[cpu(run) for run in runs] for _ in range(3)], axis=0)


def measure(quick):
    total = 20_000 if quick else 1_000_000
    with tempfile.TemporaryDirectory() as name:
        rules = RULES | {"switches": {"bench": {"mode": "approval", "by": ["model"]}}}
        with (
            daemon(Path(name), rules) as running,
            guardband.Client(running.url, "w", state_dir=name) as client,
        ):
            allowed, delay = asking(client, running, total)
            log, rate, cpu_rate = sending(client, total)
        frame, file, by_command = replays(Path(name), total)
    return [
        Figure("`log`", f"{log:.1f} µs", "Under 10 µs", log < 10),
        Figure("`allowed`", f"{allowed:.2f} µs", "Under 2 µs", allowed < 2),
        Figure(
            f"One process sends {total:,} events",
            f"{round(rate, -3):,.0f} a second; {round(cpu_rate, -3):,.0f} for each second of its CPU time",
            "50,000 a second",
            rate >= 50_000,
        ),
        Figure("The longest delay of 20 kills", f"{delay:.2f} s", "1 s", delay <= 1),
        Figure(
            f"`replay` of a DataFrame of {total:,} events",
            f"{frame:.2f} s: {frame / file:.2f}x its Parquet file, and {frame / by_command:.2f}x the command",
            "1.25x",
            frame <= 1.25 * min(file, by_command),
        ),
    ]


if __name__ == "__main__":
    main(measure)
