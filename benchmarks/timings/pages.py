"""The dashboard of a daemon with 10,000 series and 30 days of history, and what it costs ingest.

A real `guardband run` on SQLite has two constraints of 5,000 slices, some of them violated, and a third
that a second source feeds. Its store is given 30 days of samples, at the times that thinning keeps,
and as many minutes, hours and days of every series as it has room for.

A page's time is the median of several requests. Each follows a tick that judged new events, so it includes
computing the bounds of all series; "again" is the next request within the same tick.

Ingest is posts of 1,000 events from four clients, as fast as the daemon takes them, while all 10,000 series
get an event at every tick. Periods with and without an open overview alternate. One refresh is too small to
show in a rate, so here the overview is refreshed at every tick; the loss is then scaled to the pace that the
page really keeps. It is given in events a second, and in events for each second of the daemon's CPU, which
a busy machine disturbs less. The greater of the two must meet the target.
"""

import itertools
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.support.figures import Figure, main
from benchmarks.support.posting import RULES, numbered, post_all
from monitor.engine.history.chart_samples import POINT, HistorySample
from monitor.engine.history.interval_sums import CELL
from monitor.store.database import Database
from monitor.store.sources import chart_samples, interval_sums
from rules.core.quantities import DAY, HOUR, MINUTE
from tests.support.daemon import daemon
from tests.support.programs import eventually
from tests.support.usage import cpu_seconds

TICK = 3


def rules(slices):
    sliced = {"source": "s", "by": ["tenant"], "max_slices": slices}
    return {
        "evaluate_every": f"{TICK}s",
        "sources": RULES["sources"] | {"s": {"type": "http", "fields": {"tenant": "text", "bad": "bool"}}},
        "constraints": [
            {"name": "harm", "mean": "bad", "at_most": 0.1} | sliced,
            {"name": "good", "mean": "not bad", "at_least": 0.8} | sliced,
            RULES["constraints"][0],
        ],
    }


def feed(d, slices, each):
    tenants = np.arange(slices).repeat(each)
    bad = np.random.default_rng(each).random(len(tenants)) < np.where(tenants % 100 == 0, 0.95, 0.02)
    rows = "".join(f"t{tenant},{int(one)}\n" for tenant, one in zip(tenants, bad, strict=True))
    reply = d.http.post(
        "/v1/sources/s/events", content=f"tenant,bad\n{rows}", headers={"content-type": "text/csv"}
    )
    reply.raise_for_status()


def settle(database, query):
    """Wait on the store, since asking the daemon would compute the bounds that are to be timed."""

    def answer():
        with database.read() as connection:
            return connection.exec_driver_sql(query).scalar()

    eventually(answer, 120)


def age(database, series):
    """Copy the first samples back over 30 days, with some noise."""
    rng, now = np.random.default_rng(0), time.time()
    times = np.arange(now - 30 * DAY, now - 60, max(15, chart_samples.PAUSE * series))
    for name in ("harm", "good"):
        settle(database, f"SELECT count(*) FROM history WHERE name = '{name}'")
        with database.write() as connection:
            rows = connection.execute(
                chart_samples.history.select().where(chart_samples.history.c.name == name)
            ).all()
            blocks = sorted((row.first_id, row.points) for row in rows if row.at == rows[0].at)
            points = np.frombuffer(b"".join(block for _, block in blocks), POINT).copy()
            for at in times[chart_samples.kept(times, now)]:
                points["estimate"] += rng.normal(0, 0.001, len(points))
                chart_samples.add(connection, name, HistorySample(at, points, []))
            for width, count in ((DAY, 30), (HOUR, 60), (MINUTE, 60)):
                cells = np.zeros((count, len(points)), CELL)
                cells["id"], cells["at"] = points["id"], now - width * np.arange(count)[:, None]
                cells["n"] = cells["denominator"] = cells["squared_weights"] = 200
                cells["numerator"] = cells["squares"] = rng.binomial(200, 0.02, cells.shape)
                pending = {"name": name, "width": 0, "at": now, "number": 0, "cells": cells.tobytes()}
                connection.execute(interval_sums.intervals.insert(), pending)
                interval_sums.merge_pending(connection, name, now)


def timed(d, path):
    began, cpu = time.perf_counter(), cpu_seconds(d.process.pid)
    d.http.get(path).raise_for_status()
    return time.perf_counter() - began, cpu_seconds(d.process.pid) - cpu


def ingest(d, bodies, slices, watched):
    """Events, seconds and seconds of CPU, over two ticks."""
    began, cpu = time.perf_counter(), cpu_seconds(d.process.pid)

    def at_each_tick(act):
        for tick in range(2):
            time.sleep(max(0, began + tick * TICK - time.perf_counter()))
            act()

    with ThreadPoolExecutor() as pool:
        acts = [lambda: feed(d, slices, 1), *[lambda: timed(d, "/")] * watched]
        beside = [pool.submit(at_each_tick, act) for act in acts]
        due = itertools.takewhile(lambda _: time.perf_counter() < began + 2 * TICK, bodies)
        events = 1000 * len(post_all(d.port, due, 4))
        for one in beside:
            one.result()
    return events, time.perf_counter() - began, cpu_seconds(d.process.pid) - cpu


def measure(quick: bool) -> list[Figure]:
    slices, rounds = (500, 1) if quick else (5_000, 2)
    with tempfile.TemporaryDirectory() as folder, daemon(Path(folder), rules(slices)) as d:
        with Database("sqlite:///guardband.db", Path(folder)) as database:
            feed(d, slices, 30)
            age(database, 2 * slices)
            size = sum(file.stat().st_size for file in Path(folder).glob("guardband.db")) / 2**20
            key = d.get("/v1/incidents", limit=1)["incidents"][0]["key"]
            paths = {
                "overview": "/",
                "constraint": "/constraints/harm",
                "search": "/constraints/harm?search=t12&page=2",
                "incident": f"/incidents/{key}",
                "incidents": "/incidents",
                "history": "/v1/history?constraint=harm&slice=tenant=t7",
            }
            refresh = int(re.search(r'data-refresh="(\d+)"', d.http.get("/").text)[1])
            for path in paths.values():
                timed(d, path)
            first, again = {name: [] for name in paths}, {name: [] for name in paths}
            for name in [*paths] * rounds:
                feed(d, slices, 1)
                settle(database, "SELECT count(*) = 0 FROM inbox")
                first[name].append(timed(d, paths[name]))
                again[name].append(timed(d, paths[name]))
        bodies = numbered(1_000, 10**6)
        totals = np.zeros((2, 3))
        for watched in [0, 1] if quick else [0, 1, 1, 0] * 2:
            totals[watched] += ingest(d, bodies, slices, watched)

    def median(runs, part=0):
        return statistics.median(run[part] for run in runs)

    def listed(part):
        return ", ".join(f"{name} {median(runs, part) * 1e3:.0f}" for name, runs in first.items())

    met = max(map(median, first.values())) < 0.5
    alone, watched = totals[:, :1] / totals[:, 1:]
    lost = 1 - watched / alone
    share = max(0, *lost) * min(1, TICK / refresh)
    return [
        Figure(
            f"Pages, with {2 * slices:,} series and 30 days of history (a store of {size:.0f} MiB)",
            f"In ms, first after a tick: {listed(0)} (of CPU: {listed(1)}); "
            f"again, at most {max(map(median, again.values())) * 1e3:.0f}",
            "500 ms",
            met,
            "" if met else "Most of it is computing every series' bounds, once after each tick",
        ),
        Figure(
            f"An open dashboard there, which refreshes every {refresh} s",
            f"{share:.1%} of ingest. Refreshed every {TICK} s, it took {alone[0]:,.0f} events/s to "
            f"{watched[0]:,.0f}, and {alone[1]:,.0f} events per CPU second to {watched[1]:,.0f}",
            "10% of ingest",
            share < 0.1,
        ),
    ]


if __name__ == "__main__":
    main(measure)
