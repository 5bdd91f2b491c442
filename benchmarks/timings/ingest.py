"""Durable HTTP ingest, beside a row-per-event SQLite.

guardband is a real `guardband run` on SQLite, with ids, three constraints and the default 15 s tick. Four
clients post JSON arrays of 1,000 events. Its time runs from the first post to the last acknowledgement, and
then includes the duration of the tick that judges the rest, but not the wait for that tick.

The baseline writes the same events as rows under a unique id, with WAL and synchronous=FULL, in transactions
of 10,000. Only its writes are timed: it parses nothing, serves no HTTP and judges nothing. It slows as its
index grows and is cut off after 40 s, which flatters it.
"""

import os
import sqlite3
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, events, numbered, post_all
from tests.support.daemon import daemon
from tests.support.usage import cpu_seconds, memory_mib


def row_per_event(folder, total, clock=time.perf_counter):
    database = sqlite3.connect(folder / "rows.db")
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE events (id TEXT PRIMARY KEY, ts, model, grp, score, pred, label, latency_ms)"
    )
    rest = [
        (time.time_ns() // 10**6, *[*row.values()][2:]) for row in events(np.random.default_rng(0), 10_000)
    ]
    done, spent = 0, 0.0
    while done < total and spent < 40:
        rows = [(os.urandom(16).hex(), *values) for values in rest]
        began = clock()
        with database:
            database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        done, spent = done + len(rows), spent + clock() - began
    database.close()
    return done / spent, done


def guardband(folder, size, posts, clients):
    """Events a second, the 99th percentile of a reply, microseconds of CPU an event, and peak MiB."""
    with daemon(folder, RULES) as d:
        d.judged()
        bodies, idle, began = numbered(size, posts), cpu_seconds(d.process.pid), time.perf_counter()
        waits = post_all(d.port, bodies, clients)
        seconds, cpu = time.perf_counter() - began, cpu_seconds(d.process.pid) - idle
        while (source := d.status()["sources"]["w"])["waiting"]:
            time.sleep(0.5)
        assert source["accepted"] == size * posts, source
        (took,) = (
            line for line in d.http.get("/metrics").text.split("\n") if line.startswith("guardband_tick_d")
        )
        last = float(took.split()[-1])
        peak = memory_mib(d.process.pid, "VmHWM")
    return size * posts / (seconds + last), np.quantile(waits, 0.99), (cpu + last) / size / posts * 1e6, peak


def measure(quick: bool) -> list[Figure]:
    total, singles = (300_000, 4_000) if quick else (3_000_000, 20_000)
    with tempfile.TemporaryDirectory() as name:
        rate, slow, cpu, peak = guardband(Path(name, "batches"), 1_000, total // 1_000, 4)
        lone_rate, lone_slow, lone_cpu, _ = guardband(Path(name, "singles"), 1, singles, 32)
        baseline, reached = row_per_event(Path(name), total)
    return [
        Figure(
            f"Durable HTTP ingest of {total:,} events in batches of 1,000, with ids, judged as they come",
            f"{rate:,.0f} events/s, {rate / baseline:.1f} times row-per-event SQLite ({baseline:,.0f}/s over "
            f"{reached:,}); p99 reply {slow * 1e3:.0f} ms; {cpu:.1f} µs of CPU an event; peak {peak:.0f} MiB",
            "2 times SQLite",
            rate >= 2 * baseline,
        ),
        Figure(
            "One event a request, 32 clients, each on disk before its reply",
            f"{lone_rate:,.0f} requests/s; p99 reply {lone_slow * 1e3:.0f} ms; {lone_cpu:.0f} µs of CPU each",
            "2,000/s",
            lone_rate >= 2_000,
        ),
    ]


if __name__ == "__main__":
    main(measure)
