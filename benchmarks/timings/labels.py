"""A million labels joined to ten million stored events, beside ingesting a million events.

One source's pipeline, with a constraint on the events and one on their truth, takes rounds of 100,000 rows.
Each round is typed from raw columns, joined, judged and saved as the daemon would save it; HTTP and the
store's own writes are left out. The labels name events picked at random from all that are stored. Times are
CPU times. The time for events is the mean over all of them, so it includes the merging of the index of ids.
The time for labels includes unpacking every segment into the cache.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.support.figures import Figure, main
from connectors.decode.typed_frames import typed
from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment import Storage
from monitor.model.feeds_and_deliveries import Delivery, stamped
from tests.support.engine import START, pipeline

SOURCE = {
    "id": "id",
    "fields": {"model": "text", "flagged": "bool"},
    "version": "model",
    "truth": {"fields": {"harmful": "bool"}, "sampling": "random"},
}
RULES = {"mean": "flagged", "at_most": 0.02}, {"mean": "harmful", "at_most": 0.02}


def feed(live, store, name, ids, now, rng):
    """The CPU seconds of each round, the bytes saved, and the time at the end."""
    settings = live.source if name == "events" else live.source.labels()
    seconds, saved = [], 0
    for some in ids:
        flags = rng.random(len(some)) < 0.01
        raw = {"id": pa.array(some + 10**15).cast(pa.string()), "model": pa.repeat("v1", len(some))}
        raw = pa.table(raw | {"flagged" if name == "events" else "harmful": flags})
        began, now = time.process_time(), now + 15
        live.take([Delivery(name, stamped(typed(raw, settings).frame, name, now - 1), now - 1)])
        live.tick(now)
        store |= (changed := live.dump())
        saved += sum(len(blob or b"") for blob in changed.values())
        seconds.append(time.process_time() - began)
    return np.array(seconds), saved, now


def measure(quick: bool) -> list[Figure]:
    rng, size = np.random.default_rng(0), 10_000 if quick else 100_000
    events, labels = 100 * size, 10 * size
    with tempfile.TemporaryDirectory() as cache:
        store, picked = {}, rng.choice(events, labels, replace=False).reshape(-1, size)
        live = pipeline(SOURCE, *RULES, live=True, storage=Storage(store.get, DiskCache(Path(cache), "s")))
        taking, saved, now = feed(live, store, "events", np.arange(events).reshape(-1, size), START, rng)
        joining, _, _ = feed(live, store, "labels", picked, now, rng)
    assert live.counts()["labels"]["joined"] == labels
    ratio, early, late = joining.mean() / taking.mean(), taking[1:11].mean(), taking[50:].mean()
    return [
        Figure(
            f"{labels:,} labels joined to {events:,} stored events",
            f"{joining.sum():.1f} s, {ratio:.1f}× the time of ingesting as many events. The first round, "
            f"which fills the cache, took {joining[0]:.1f} s, and the others "
            f"{joining[1:].mean() / taking.mean():.1f}×",
            "within 3×",
            ratio <= 3,
        ),
        Figure(
            "Events with ids that wait for truth, through the engine",
            f"{size / early:,.0f} a second at first, and {size / late:,.0f} over the later half; "
            f"{saved / events:.0f} bytes saved an event",
        ),
    ]


if __name__ == "__main__":
    main(measure)
