"""Three feeds of truth on one source, beside one.

A live pipeline takes a million events in rounds of 20,000, five minutes apart. Each round is typed, joined,
judged and saved as the daemon would save it; HTTP and the store's own writes are left out. The one feed is a
judge that labels every event. The three add thumbs down on 0.5% of them, under `sampling: outcome`, and
audits, each with a constraint of its own. Each side runs in a new process, and the live ones are the fastest
of three. Times are CPU times, memory is the process's peak, and the store is what it holds at the end. The
replay has the same events, with their labels in their rows.
"""

import operator
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa

from benchmarks.support.figures import Figure, main
from connectors.decode.typed_frames import typed
from monitor.engine.join.log.disk_cache import DiskCache
from monitor.engine.join.log.segment import Storage
from monitor.engine.replays.one_source import replay
from monitor.model.feeds_and_deliveries import Delivery, stamped
from tests.support.engine import START, pipeline
from tests.support.simulations.three_feeds import RULES, TRUTHS, file, traffic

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


def cost_of_replay(feeds: list[str], rounds: int) -> tuple[float, float]:
    """CPU seconds and peak MiB of memory, with the labels in the events' own rows."""
    source = file({name: TRUTHS[name] for name in feeds}, time="ts")["sources"]["chat"]
    new_pipeline = partial(pipeline, source, *(RULES[READERS[name]] for name in feeds))

    def batches():
        for index in range(0, rounds, 10):
            rows = traffic(10 * ROUND, index)
            ids = rows["id"].to_numpy() + index * ROUND
            rows = rows.set_column(0, "id", pa.array(ids).cast(pa.string()))
            rows = rows.set_column(
                5, "down", pa.array(rows["down"].to_numpy(), mask=~rows["down"].to_numpy())
            )
            yield typed(rows.append_column("ts", pa.array(START + ids * 300 / ROUND)), new_pipeline().source)

    began = time.process_time()
    assert all(status.n for status in replay(new_pipeline, {"events": batches}, 15.0).status())
    return time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(quick: bool) -> list[Figure]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        sides = [["judge"], list(TRUTHS)], [10 if quick else 50] * 2
        runs = [list(pool.map(cost, *sides)) for _ in range(1 if quick else 3)]
        one, three = map(operator.add, map(min, zip(*runs, strict=True)), pool.map(cost_of_replay, *sides))
    works = [("CPU time", "s", "1.5x"), ("Memory", "MiB", "1.5x"), ("Stored", "MiB", "")]
    works += [("A replay's CPU time", "s", "1.5x"), ("A replay's memory", "MiB", "1.5x")]
    return [
        Figure(
            f"{work}, three feeds against one",
            f"{b:.1f} {unit} against {a:.1f} {unit}: {b / a:.2f}x",
            target,
            b <= 1.5 * a if target else None,
            "Under `outcome` every event is joined and judged again" * bool(target and b > 1.5 * a),
        )
        for (work, unit, target), a, b in zip(works, one, three, strict=True)
    ]


if __name__ == "__main__":
    main(measure)
