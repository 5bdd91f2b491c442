"""Events that wait for labels, in a real `guardband run` on SQLite and on PostgreSQL.

The events are those of the benchmark `ingest`, with ids of 32 characters and six fields. The source also has
truth, a fourth constraint on it, and 1 s ticks. Memory is the process's anonymous memory, read ten times a
second; the files that it maps are in the kernel's page cache, and here they all fit. Ingest is of the last
tenth of the events, from the first post until all are judged. It is given by the clock, and by the CPU time
of the daemon and of the row-per-event SQLite, which uses one core and waits for the disk.

The labels name events picked at random from all that wait. The PostgreSQL server is on the same machine and
runs without fsync; its size includes what the inbox has freed. These posts repeat parts of their ids, so they
compress better than those of the benchmark `many_waiting`. `WAITING_EVENTS` and `WAITING_STORES` in the
environment change the run.
"""

import contextlib
import os
import shutil
import tempfile
import threading
import time
from itertools import islice
from pathlib import Path

import numpy as np
import orjson

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, numbered, post_all
from benchmarks.timings.ingest import row_per_event
from tests.support.daemon import daemon
from tests.support.servers.postgres import postgres
from tests.support.usage import cpu_seconds, memory_mib

TRUTH = {"fields": {"harmful": "bool"}, "sampling": "random"}
FILE = {
    "evaluate_every": "1s",
    "cache": {"folder": "cache"},
    "sources": {"w": RULES["sources"]["w"] | {"truth": TRUTH}},
    "constraints": [
        *RULES["constraints"],
        {"name": "harm", "source": "w", "mean": "harmful", "at_most": 0.1},
    ],
}
POST = 1_000
CLOCKS = {"a second": time.perf_counter, "a CPU second": time.process_time}


@contextlib.contextmanager
def peak_memory(pid):
    """Yields a list whose one item is the most anonymous memory seen so far, in MiB."""
    peak, done = [0.0], threading.Event()

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], memory_mib(pid, "RssAnon"))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


def settled(d):
    deadline = time.monotonic() + 300
    while (source := d.status()["sources"]["w"])["waiting"] or not source["judged_at"]:
        assert time.monotonic() < deadline, d.log
        time.sleep(0.25)
    return source


def cost(d, bodies, feed="events"):
    """The daemon's CPU seconds to take and judge these posts."""
    before = cpu_seconds(d.process.pid)
    post_all(d.port, bodies, 2, feed)
    settled(d)
    return cpu_seconds(d.process.pid) - before


def labels(rows):
    """Posts of labels for the events with these numbers."""
    drafts = [[event["id"][:-8] for event in orjson.loads(body)] for body in numbered(POST, 20)]
    records = [{"id": f"{drafts[n // POST % 20][n % POST]}{n // POST:08x}", "harmful": False} for n in rows]
    return (orjson.dumps(records[at : at + POST]) for at in range(0, len(records), POST))


def restart(d, label):
    """The seconds from launch until it is ready, and until it has joined a label."""
    began = time.perf_counter()
    d.start()
    ready = time.perf_counter() - began
    cost(d, labels([label]), "labels")
    return ready, time.perf_counter() - began


def fail_over(holder, folder, store, label):
    with daemon(folder, FILE | {"store": store}) as other:
        joined = settled(other)["labels"]["joined"]
        holder.kill()
        began = time.perf_counter()
        cost(other, labels([label]), "labels")
        seconds = time.perf_counter() - began
        assert settled(other)["labels"]["joined"] == joined + 1
    work = "PostgreSQL: `kill -9` of the judging replica, until one with no cache has joined a label"
    return Figure(work, f"{seconds:.0f} s", "under 30 s", seconds < 30)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def store_size(d):
    lines = d.http.get("/metrics").text.split("\n")
    return next(
        float(line.split()[-1]) for line in lines if line.startswith("guardband_store_") and "byte" in line
    )


def run(folder, name, store, total, baselines):
    bodies, tenth = numbered(POST, total // POST), total // POST // 10
    picked = np.random.default_rng(0).choice(total, min(total // 10, 300_000) + 3, replace=False).tolist()
    with daemon(folder, FILE | {"store": store}) as d:
        with peak_memory(d.process.pid) as peak:
            cost(d, islice(bodies, tenth))
            early, early_peak = memory_mib(d.process.pid, "RssAnon"), peak[0]
            cost(d, islice(bodies, 8 * tenth))
            began = time.perf_counter()
            rates = {"a CPU second": total / 10 / cost(d, bodies)}
            rates["a second"] = total / 10 / (time.perf_counter() - began)
            late, late_peak = memory_mib(d.process.pid, "RssAnon"), peak[0]
            assert settled(d)["labels"]["waiting"] == total
            joining = cost(d, labels(picked[3:]), "labels") / len(picked[3:])
        stored, cached = store_size(d) / total, size(folder / "cache") / total
        d.stop()
        ready, judging = restart(d, picked[0])
        d.stop()
        shutil.rmtree(folder / "cache", ignore_errors=True)
        ready_anew, judging_anew = restart(d, picked[1])
        assert settled(d)["labels"]["joined"] == len(picked) - 1
        failover = [fail_over(d, folder / "other", store, picked[2])] if name == "PostgreSQL" else []
    return [
        Figure(
            f"{name}: memory with {total // 10:,} and {total:,} events waiting",
            f"{early:.0f} and {late:.0f} MiB; peaks on the way there {early_peak:.0f} and "
            f"{late_peak:.0f} MiB, and with the labels {peak[0]:.0f} MiB",
            "under 600 MiB, and within 1.3×",
            peak[0] < 600 and late <= 1.3 * early,
        ),
        *(
            Figure(
                f"{name}: ingest with that many waiting",
                f"{rates[unit]:,.0f} events {unit}, {rates[unit] / baseline:.1f} times row-per-event SQLite "
                f"({baseline:,.0f})",
                "2 times SQLite",
                rates[unit] >= 2 * baseline,
            )
            for unit, baseline in baselines.items()
        ),
        Figure(f"{name}: {len(picked) - 3:,} scattered labels", f"{joining * 1e6:.0f} µs of CPU each"),
        Figure(
            f"{name}: disk for each event", f"{stored:.0f} bytes in the store, and {cached:.0f} in the cache"
        ),
        Figure(
            f"{name}: a restart",
            f"ready in {ready:.1f} s, and a label joined after {judging:.1f} s; with the cache deleted, "
            f"{ready_anew:.1f} s and {judging_anew:.1f} s",
            "ready in 5 s",
            max(ready, ready_anew) < 5,
        ),
        *failover,
    ]


def baseline_rate(total, clock):
    with tempfile.TemporaryDirectory() as folder:
        return row_per_event(Path(folder), total, clock)[0]


def measure(quick: bool) -> list[Figure]:
    total, figures = int(os.environ.get("WAITING_EVENTS", 300_000 if quick else 10_000_000)), []
    stores = os.environ.get("WAITING_STORES", "SQLite PostgreSQL").split()
    with tempfile.TemporaryDirectory() as name:
        baselines = {unit: baseline_rate(total, clock) for unit, clock in CLOCKS.items()}
        if "SQLite" in stores:
            figures += run(Path(name, "sqlite"), "SQLite", "sqlite:///guardband.db", total, baselines)
        if "PostgreSQL" in stores:
            with postgres() as server:
                figures += run(Path(name, "postgresql"), "PostgreSQL", server.database(), total, baselines)
    return figures


if __name__ == "__main__":
    main(measure)
