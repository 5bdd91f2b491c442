"""Three feeds of truth on one source, beside one.

A live pipeline takes a million events in rounds of 20,000, five minutes apart. Each round is typed, joined,
judged and saved as the daemon would save it; HTTP and the store's own writes are left out. The one feed is a
judge that labels every event. The three add thumbs down on 0.5% of them, under `sampling: outcome`, and
audits, each with a constraint of its own. Each side runs in a new process. Times are CPU times, memory is the
process's peak, and the store is what it holds at the end.
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa

from benchmarks.figures import Figure, main
from connectors.decode.typed_frames import typed
from monitor.engine.join.disk_cache import DiskCache
from monitor.engine.join.segment import Storage
from monitor.model.feeds import Delivery, stamped
from tests.support.engine import START, pipeline
from tests.support.three_feeds import RULES, TRUTHS, file, traffic

ROUND = 20_000
READERS = {"judge": "judged", "thumbs": "disliked", "review": "harm"}


def cost(feeds: list[str], rounds: int) -> tuple[float, float, float]:
    """CPU seconds, peak MiB of memory, and MiB stored."""
    source = file({name: TRUTHS[name] for name in feeds})["sources"]["chat"]
    with tempfile.TemporaryDirectory() as cache:
        store, seconds = {}, 0.0
        storage = Storage(store.get, DiskCache(Path(cache), "s"))
        live = pipeline(source, *(RULES[READERS[name]] for name in feeds), live=True, storage=storage)
        settings = {"events": live.source} | {f"labels/{name}": live.source.labels(name) for name in feeds}
        for index in range(rounds):
            rows, now = traffic(ROUND, index), START + 300 * (index + 1)
            rows = rows.set_column(0, "id", pa.array(rows["id"].to_numpy() + index * ROUND).cast(pa.string()))
            raw = {
                "events": rows.select(["id", "model", "topic"]),
                "labels/judge": rows.select(["id", "flagged"]),
                "labels/thumbs": rows.filter(rows["down"]).select(["id", "down"]),
            }
            began = time.process_time()
            if "review" in feeds and (audits := live.joiner.lease(100, now - 2, "review")):
                raw["labels/review"] = pa.table(
                    {"id": [one["id"] for one in audits], "harmful": [0] * len(audits)}
                )
            frames = {feed: typed(raw[feed], settings[feed]).frame for feed in raw if feed in settings}
            live.take([Delivery(feed, stamped(one, feed, now - 1), now - 1) for feed, one in frames.items()])
            live.tick(now)
            store |= live.dump()
            seconds += time.process_time() - began
        assert all(status.n for status in live.status(now))
    stored = sum(len(blob or b"") for blob in store.values())
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, stored / 2**20


def measure(quick: bool) -> list[Figure]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        one, three = pool.map(cost, [["judge"], list(TRUTHS)], [9 if quick else 50] * 2)
    works = ("CPU time", "s", "1.5x"), ("Memory", "MiB", "1.5x"), ("Stored", "MiB", "")
    return [
        Figure(
            f"{work}, three feeds against one",
            f"{b:.1f} {unit} against {a:.1f} {unit}: {b / a:.2f}x",
            target,
            b <= 1.5 * a if target else None,
        )
        for (work, unit, target), a, b in zip(works, one, three, strict=True)
    ]


if __name__ == "__main__":
    main(measure)
