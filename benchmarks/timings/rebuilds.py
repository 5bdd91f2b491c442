"""Rebuilding an edited constraint from kept events, and listing an incident's offenders.

A real `guardband run` on SQLite with 1 s ticks is sent a million events whose times are spread over six days.
The last day has a violation in one of 20 topics. Each case then edits the file, and its wall time runs from
the edit to a status that counts every event. Meanwhile current events are posted for another constraint, and
the wait is the longest that one of those took to be judged, of which up to a second is the wait for a tick.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks.support.figures import Figure, main
from tests.support.daemon import daemon
from tests.support.programs import eventually

FIELDS = {"topic": "text", "user": "text", "bad": "bool", "ms": "number", "live": "bool"}
SOURCE = {"type": "http", "id": "id", "time": "ts", "fields": FIELDS, "link": "https://example.com/{{ id }}"}
LIVE = {"name": "live", "source": "w", "total": "live", "where": "live is not null", "at_most": 1e9}
HARM = {"mean": "bad", "at_most": 0.02}
CASES = {
    "a rate, by 20 topics": HARM | {"by": ["topic"]},
    "a quantile": {"quantile": {"of": "ms", "q": 0.99}, "at_most": 500},
    "a rate with `unit`": HARM | {"unit": "user"},
    "`never`": {"never": "bad"},
}
POST_ROWS = 50_000


def rules(keys):
    edited = {"name": "edited", "source": "w", "where": "live is null"} | keys
    return {"evaluate_every": "1s", "sources": {"w": SOURCE}, "constraints": [edited, LIVE]}


def bodies(count):
    rng = np.random.default_rng(0)
    ages = np.sort(rng.uniform(0, 6 * 86400, count))[::-1]
    topics = rng.integers(0, 20, count)
    columns = {
        "id": [f"{n:032x}" for n in range(count)],
        "ts": (time.time() - ages).tolist(),
        "topic": topics.astype(str).tolist(),
        "user": rng.integers(0, 50_000, count).astype(str).tolist(),
        "bad": (rng.random(count) < np.where((topics == 0) & (ages < 86400), 0.5, 0.01)).tolist(),
        "ms": rng.lognormal(3.5, 0.5, count).round(2).tolist(),
    }
    for start in range(0, count, POST_ROWS):
        rows = zip(*(column[start : start + POST_ROWS] for column in columns.values()), strict=True)
        yield orjson.dumps([dict(zip(columns, row, strict=True)) for row in rows])


def counted(status, name):
    return sum(row["n"] for row in status["constraints"] if row["name"] == name)


def rebuild(d, keys, count):
    """The seconds that it takes, and the longest wait of a live event."""
    before, sent, longest, status = counted(d.status(), "live"), [], 0.0, {"constraints": []}
    started = time.perf_counter()
    d.reload(rules(keys))
    while counted(status, "edited") < count:
        d.post("w", [{"id": f"live{time.time()}", "ts": time.time(), "live": True}])
        sent.append(time.perf_counter())
        time.sleep(0.1)
        status = d.status()
        judged = max(counted(status, "live") - before, 0)
        longest = max(longest, time.perf_counter() - sent[min(judged, len(sent) - 1)])
    return time.perf_counter() - started, longest


def timed_get(d, path):
    started = time.perf_counter()
    reply = d.http.get(path).raise_for_status()
    return reply, time.perf_counter() - started


def measure(quick: bool) -> list[Figure]:
    count, figures = 20_000 if quick else 1_000_000, []
    with tempfile.TemporaryDirectory() as name, daemon(Path(name), rules(HARM)) as d:
        for body in bodies(count):
            headers = {"Content-Type": "application/json"}
            d.http.post("/v1/sources/w/events", content=body, headers=headers).raise_for_status()
        eventually(lambda: counted(d.status(), "edited") == count, 120)
        for case, keys in CASES.items():
            time.sleep(0 if quick else 3)  # for the search for the last case's causes
            took, longest = rebuild(d, keys, count)
            result = f"{took:.1f} s; live events waited up to {longest:.1f} s"
            figures.append(Figure(f"Rebuild from {count:,} events: {case}", result, "5 s", took < 5))
        (incident,) = d.get("/v1/incidents", state="open")["incidents"]
        page, first = timed_get(d, route := f"/v1/incidents/{incident['key']}/events")
        result = (
            f"{first:.1f} s for the first 1,000, and {timed_get(d, f'{route}?format=csv')[1]:.1f} s as CSV"
        )
        figures.append(Figure(f"List the {page.json()['total']:,} offenders among them", result))
    return figures


if __name__ == "__main__":
    main(measure)
