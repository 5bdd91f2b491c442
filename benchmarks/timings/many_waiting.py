"""A hundred million events that wait for labels, on SQLite.

The source is that of the benchmark `waiting`. To save time, the events are put into the store by the daemon's
own pipeline in rounds of 200,000, without HTTP. A real `guardband run` then starts on that store, takes a
million more events over HTTP, and twice joins 100,000 labels for events picked at random from all that wait.
The first lot unpacks every segment into the cache. It needs 25 GB of disk.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import events, numbered
from benchmarks.timings.waiting import FILE, POST, cost, peak_memory, settled, size, store_size
from connectors.decode import ids
from connectors.decode.typed_frames import typed_records
from monitor.config import load
from monitor.daemon.sources.connect_pipeline_to_store import storage_of
from monitor.engine.source_pipeline import new_pipeline
from monitor.model.feeds_and_deliveries import Delivery, stamped
from monitor.store.database import Database
from monitor.store.sources import checkpoints
from rules.core.frame import ID, REF, TIME, with_columns
from rules.core.hashing import mixed
from tests.support.daemon import daemon
from tests.support.usage import memory_mib

ROUND = 200_000


def refs(numbers):
    """For each number, an id of 32 hexadecimal digits that looks random."""
    halves = np.stack([mixed(numbers.astype(np.uint64), salt) for salt in (1, 2)], axis=1)
    digits = pa.py_buffer(halves.tobytes().hex().encode())
    return pa.Array.from_buffers(pa.binary(32), len(numbers), [None, digits]).cast(pa.string())


def fill(file, total):
    config = load(file, secrets=True)
    draft = typed_records(events(np.random.default_rng(0), ROUND), config.sources["w"]).frame
    with Database.of(config) as database:
        pipeline = new_pipeline(config, "w", storage_of(database, config, "w", lambda: None))
        with database.read() as connection:
            pipeline.load(checkpoints.load(connection, "w", join=True), time.time())
        for first in range(0, total, ROUND):
            now, texts = time.time(), refs(np.arange(first, first + ROUND))
            frame = with_columns(draft, {REF: texts, ID: ids.hashed(texts), TIME: np.full(ROUND, now)})
            pipeline.take([Delivery("events", stamped(frame, "events", now), now)])
            pipeline.tick(now)
            with database.write() as connection:
                checkpoints.save(connection, "w", pipeline.dump())


def labels(numbers):
    records = [{"id": ref, "harmful": False} for ref in refs(numbers).to_pylist()]
    return (orjson.dumps(records[at : at + POST]) for at in range(0, len(records), POST))


def measure(quick: bool) -> list[Figure]:
    total = 1_000_000 if quick else 100_000_000
    picked = np.random.default_rng(0).choice(total, total // 500, replace=False).reshape(2, -1)
    with tempfile.TemporaryDirectory() as name, daemon(Path(name), FILE) as d:
        d.judged()
        d.stop()
        fill(d.file, total)
        began = time.perf_counter()
        d.start()
        ready = time.perf_counter() - began
        with peak_memory(d.process.pid) as peak:
            cost(d, numbered(POST, 1))
            judging = time.perf_counter() - began
            rate = total / 100 / cost(d, numbered(POST, total // 100 // POST))
            memory = memory_mib(d.process.pid, "RssAnon")
            first, later = (cost(d, labels(some), "labels") for some in picked)
        counts = settled(d)["labels"]
        assert (counts["joined"], counts["waiting"]) == (picked.size, total + total // 100 - picked.size)
        stored, cached = store_size(d), size(Path(name, "cache"))
    return [
        Figure(
            f"Memory with {total:,} events waiting",
            f"{memory:.0f} MiB, and a peak of {peak[0]:.0f} MiB with the labels",
            "under 600 MiB",
            peak[0] < 600,
        ),
        Figure("A start", f"ready in {ready:.1f} s, and judging after {judging:.1f} s", "5 s", ready < 5),
        Figure("Ingest", f"{rate:,.0f} events a CPU second"),
        Figure(
            f"{picked.shape[1]:,} scattered labels", f"{first:.0f} s of CPU at first, and then {later:.1f} s"
        ),
        Figure("Disk", f"{stored / 1e9:.1f} GB in the store, and {cached / 1e9:.1f} GB in the cache"),
    ]


if __name__ == "__main__":
    main(measure)
