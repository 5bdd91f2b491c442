"""A tick over 10,000 series, in a real daemon on SQLite.

The time is the daemon's own `guardband_tick_duration_seconds`: reading the inbox, folding, judging and
writing, without the final flush. Before each of five ticks, every series gets five events. Then come ticks
with none. The medians are shown. /metrics is timed just after a tick, when all bounds are due, and
/healthz is asked every 5 ms while it is written. Like `allow`, that is answered from memory.
"""

import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.support.figures import Figure, main
from tests.support.daemon import daemon
from tests.support.harm import rules
from tests.support.usage import memory_mib


def scrape(d):
    """The metrics, their seconds, and those of the slowest probe meanwhile."""
    began, waits = time.perf_counter(), [0.0]
    with ThreadPoolExecutor() as pool:
        page = pool.submit(d.http.get, "/metrics")
        while not page.done():
            waits.append(d.http.get("/healthz").elapsed.total_seconds())
            time.sleep(0.005)
    return page.result().text, time.perf_counter() - began, max(waits)


def next_tick(d):
    """Seconds for the next tick that leaves nothing waiting, and then for the metrics and a probe."""
    time.sleep(4.2 - time.time() % 3)  # a read during the tick would slow it
    tick = time.time() // 3 * 3
    while True:
        page, *seconds = scrape(d)
        value = {name: float(n) for name, n in re.findall(r'guardband_(\w+){source="chat"} (\S+)', page)}
        if value["last_tick_timestamp_seconds"] >= tick and not value["inbox_events"]:
            return value["tick_duration_seconds"], *seconds


def measure(quick: bool) -> list[Figure]:
    series, rng = 1_000 if quick else 10_000, np.random.default_rng(0)
    config = rules({"id": None}, {"by": ["region"], "max_slices": series}, evaluate_every="3s")
    with tempfile.TemporaryDirectory() as folder, daemon(folder, config) as d:
        busy = []
        for _ in range(5):
            bad = (rng.random(5 * series) < 0.02).tolist()
            d.post("chat", [{"region": n % series, "bad": one} for n, one in enumerate(bad)])
            busy.append(next_tick(d))
        quiet = statistics.median(next_tick(d)[0] for _ in range(3))
        peak = memory_mib(d.process.pid, "VmHWM")
    tick, page, probe = map(statistics.median, zip(*busy, strict=True))
    return [
        Figure(f"A tick over {series:,} series that all changed", f"{tick:.2f} s", "under 1 s", tick < 1),
        Figure("The same when none did", f"{quiet * 1e3:.0f} ms", "next to nothing", quiet < 0.05),
        Figure(
            f"/metrics with {series:,} series",
            f"{page:.2f} s, holding a probe for at most {probe * 1e3:.0f} ms; peak {peak:.0f} MiB",
        ),
    ]


if __name__ == "__main__":
    main(measure)
