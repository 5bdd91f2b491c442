"""The largest posts that a daemon accepts, while live traffic goes on.

Each case starts a real `guardband run` on SQLite with 1 s ticks, and posts 240,000 events in one body. Their
times are spread over the last 30 days. Meanwhile a second sender posts a current event to the same source
five times a second, and the wait is the longest that one of those took to be judged. Memory is the peak of
the whole process.
"""

import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks.support.figures import Figure, main
from tests.support.crashes import deliver
from tests.support.daemon import daemon
from tests.support.usage import memory_mib

SOURCE = {
    "type": "http",
    "id": "i",
    "time": "t",
    "fields": {"u": "text", "b": "bool", "x": "number", "live": "bool"},
}
LIVE = {"name": "live", "source": "w", "total": "x", "where": "live is not null", "at_most": 1e9}
CASES = {
    "a rate with `unit`": {"mean": "b", "at_most": 0.1, "unit": "u"},
    "a rate with `unit` and both limits": {"mean": "b", "at_least": 0.01, "at_most": 0.1, "unit": "u"},
    "a quantile with `unit`": {"quantile": {"of": "x", "q": 0.9}, "at_most": 100, "unit": "u"},
    "a rate": {"mean": "b", "at_most": 0.1},
}


RATE = CASES["a rate"]
NESTED = orjson.loads(b'{"":' * 6 + b"0" + b"}" * 6)
WIDE = SOURCE | {"fields": SOURCE["fields"] | {f"f{n}": "number" for n in range(50)}}


def body(count, nested=False):
    rng = np.random.default_rng(0)
    times = np.sort(time.time() - rng.uniform(600, 30 * 86400, count)).astype(int).tolist()
    users, bad, sizes = rng.integers(0, 50_000, count), rng.random(count) < 0.05, rng.integers(0, 99, count)
    columns = range(count), times, users.astype(str).tolist(), (1 * bad).tolist(), sizes.tolist()
    records = [dict(zip("itubx", row, strict=True)) for row in zip(*columns, strict=True)]
    return orjson.dumps(
        [{"i": one["i"], "t": one["t"], "n": NESTED} for one in records] if nested else records
    )


def run(folder, count, keys, source=SOURCE, nested=False):
    constraints = [{"name": "large", "source": "w"} | keys, LIVE]
    with daemon(folder, {"evaluate_every": "1s", "sources": {"w": source}, "constraints": constraints}) as d:
        d.judged()
        options = {"content": body(count, nested), "headers": {"Content-Type": "application/json"}}
        threading.Thread(target=lambda: d.http.post("/v1/sources/w/events", **options)).start()
        sent, longest, accepted = [], 0.0, 0
        while accepted < count:
            sent.append(time.perf_counter())
            event = {"i": f"live{len(sent)}", "t": time.time(), "u": "a", "b": 0, "x": 1, "live": 1}
            deliver(d.http, [d.url], "/v1/sources/w/events", [event])
            time.sleep(0.2)
            status = d.status()
            accepted = status["sources"]["w"]["accepted"]
            judged = next(row["n"] for row in status["constraints"] if row["name"] == "live")
            longest = max(longest, time.perf_counter() - sent[min(judged, len(sent) - 1)])
        return memory_mib(d.process.pid, "VmHWM"), longest


def measure(quick: bool) -> list[Figure]:
    count, figures = 10_000 if quick else 240_000, []
    cases = {case: (keys,) for case, keys in CASES.items()} | {
        "each with 6 nested objects that are not read": (RATE, SOURCE, True),
        "of a source with 54 fields": (RATE, WIDE),
    }
    for case, arguments in cases.items():
        with tempfile.TemporaryDirectory() as name:
            peak, longest = run(Path(name), count, *arguments)
        result = f"peak {peak:.0f} MiB; live events waited up to {longest:.1f} s"
        figures.append(
            Figure(f"One post of {count:,} events over 30 days, {case}", result, "500 MiB", peak < 500)
        )
    return figures


if __name__ == "__main__":
    main(measure)
