"""Crashes, and the cost of an idle daemon.

Three senders post without a pause, and retry until they are acknowledged: one with ids, one with an
Idempotency-Key, and one with labels for events that wait on disk, in segments of 100. The daemon, on SQLite
with 50 ms ticks, gets `kill -9` at seeded random moments, and starts again. Between kills it has judged new
events of all three. After one kill in four its start is killed too, before one in four it can write no file,
as on a full disk, and after one in four its cache is deleted. At the end its counts must equal what was
acknowledged. Each start is a new process, forked after the imports.

The idle daemon has three constraints, default settings and a thousand events behind it. Its start is timed
from launch to a 200 from /readyz, as the best of three.
"""

import random
import tempfile
import time
from pathlib import Path

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, numbered, post_all
from tests.support.crashes import survive_kills
from tests.support.daemon import daemon
from tests.support.usage import cpu_seconds, memory_mib


def crashes(folder, kills):
    acknowledged, status = survive_kills(folder, kills, random.Random(0))
    errors = [row["n"] - acknowledged[row["name"]] for row in status["constraints"]]
    lost, doubled = sum(max(-error, 0) for error in errors), sum(max(error, 0) for error in errors)
    return Figure(
        f"{kills} `kill -9`s at random moments",
        f"{lost} lost and {doubled} doubled of {sum(acknowledged.values()):,} events",
        "none",
        lost == doubled == 0,
    )


def idle(folder, seconds):
    with daemon(folder, RULES) as d:
        post_all(d.port, numbered(1_000, 1), 1)
        starts = []
        for _ in range(3):
            d.stop()
            began = time.perf_counter()
            d.start()
            starts.append(time.perf_counter() - began)
        d.judged()
        before = cpu_seconds(d.process.pid)
        time.sleep(seconds)
        share, memory = (cpu_seconds(d.process.pid) - before) / seconds, memory_mib(d.process.pid)
    return [
        Figure("An idle daemon's memory", f"{memory:.0f} MiB", "under 200 MiB", memory < 200),
        Figure("An idle daemon's CPU", f"{share:.2%} of a core", "under 1%", share < 0.01),
        Figure("From launch to ready", f"{min(starts):.1f} s", "under 3 s", min(starts) < 3),
    ]


def measure(quick: bool) -> list[Figure]:
    with tempfile.TemporaryDirectory() as name:
        return [
            crashes(Path(name, "crashes"), 3 if quick else 100),
            *idle(Path(name, "idle"), 15 if quick else 30),
        ]


if __name__ == "__main__":
    main(measure)
