"""Seeded incidents among ten fields: six of text with 3 to 40 values, three numbers and a bool.

20,000 events at 1% are followed by 5,000 at 4%, under a limit of 2%, and are replayed. A planted cause holds
4% to 30% of the events and all of the rise, and is in turn one field, two fields, or a range. The first cause
is right if it has the same fields, and at least 80% of the events that are in either segment are in both.
With an even rise, a cause counts against it also in an incident that a burst opened before the rise.
Conversations are those of "Bursty traffic", with a correlation of 0.3, and no field identifies them.
Always-bad segments have four times the rate of the rest before the rise. The search's constants were chosen
on other seeds of this traffic, so other traffic may fare worse.

sliceline 0.3.0, with Numba, gets the events from the true start of the rise, with numbers cut into deciles,
and looks for one slice of up to two fields. It runs at its default `alpha` of 0.6, at 0.9, 0.95 and 1, and
the best of these counts. It cannot join deciles, so it is also scored on the causes that have no range.

Times are CPU times, of the best of three runs for guardband. The million events are read from a SQLite store,
as the daemon does. Against sliceline, all of them belong to the incident, and both start from memory.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.support.figures import Figure, main
from benchmarks.support.peer_environments import SCRIPTS, peer_python
from connectors.source import Batch
from monitor.daemon.periodic_jobs import stop_all
from monitor.daemon.read_kept_events import open_kept
from monitor.engine.incident_events.search_causes import prepare_search
from monitor.engine.replays.all_sources import play
from rules.core.frame import TIME
from tests.support.acting import configured
from tests.support.daemon import daemon
from tests.support.simulations import planted
from tests.support.simulations.planted import OF_A_CONVERSATION, SORTS, is_right, outcomes, segment, traffic

FILE = {
    "sources": {"s": {"type": "http"} | planted.SOURCE},
    "constraints": [{"name": "c", "source": "s"} | planted.RULE],
}
ALPHAS = (0.6, 0.9, 0.95, 1.0)
FIRST_SEED = 10_000


def replayed(config, events, bad, every):
    """The first cause of the rise's incident, or of `every` one. None if the rise opened no incident."""
    incidents = play(config, {"s": {"events": lambda: [Batch(events.frame(bad=bad))]}}).incidents
    if not incidents or incidents[-1].closed_at:
        return None
    return next((one.cause.where for one in incidents[0 if every else -1 :] if one.cause), {})


def cases(config, count, shared=(), how=None):
    """So many incidents, each as its events, their outcomes, the planted cause and the one that was named."""
    seed = FIRST_SEED
    for index in range(count):
        named = None
        while named is None:
            events = traffic(rng := np.random.default_rng(seed := seed + 1), shared=shared)
            where = {} if how else segment(rng, events, SORTS[index % 3])
            chances = planted.risen_evenly(rng, events, how) if how else planted.risen_in(events, where)
            bad = outcomes(rng, events, chances, 0.3 * bool(shared))
            named = replayed(config, events, bad, every=bool(how))
        yield events, bad, where, named


def save(path, events, bad):
    pd.DataFrame(events.columns | {"bad": bad})[events.during].to_parquet(path)
    return path


def sliceline(paths, alphas):
    python = peer_python("sliceline")
    command = [python, SCRIPTS / "with_sliceline.py", json.dumps(alphas), *paths]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    found = [json.loads(line) for line in lines]
    return {alpha: [one for one in found if one["alpha"] == alpha] for alpha in alphas}


def against_sliceline(folder, config, count):
    found = list(cases(config, count))
    theirs = sliceline([save(folder / f"{n}.parquet", *case[:2]) for n, case in enumerate(found)], ALPHAS)

    def right(named):
        return np.array([is_right(case[0], case[2], one) for case, one in zip(found, named, strict=True)])

    ours = right([case[3] for case in found])
    by_sort = ", ".join(f"{sort} {ours[index::3].mean():.0%}" for index, sort in enumerate(SORTS))
    yield Figure(
        f"{count} planted causes", f"first in {ours.mean():.1%} ({by_sort})", "90%", ours.mean() >= 0.9
    )
    scored = {alpha: right([one["where"] for one in slices]) for alpha, slices in theirs.items()}
    plain = np.array([not case[2].keys() & set(planted.NUMBERS) for case in found])
    for work, chosen in (("The same", plain | True), (f"The {plain.sum()} without a range", plain)):
        alpha = max(ALPHAS, key=lambda alpha: scored[alpha][chosen].mean())
        best, own = scored[alpha][chosen].mean(), ours[chosen].mean()
        result = f"{own:.1%} against {best:.1%} (alpha {alpha:g})"
        yield Figure(f"{work}, against sliceline", result, "as often", own >= best)


def accuracy(config, count):
    for work, shared in (("six fields", OF_A_CONVERSATION), ("the topic", ["topic"])):
        right = np.mean([is_right(e, where, named) for e, _, where, named in cases(config, count, shared)])
        yield Figure(f"{count} planted causes, in conversations that share {work}", f"first in {right:.1%}")
    for work, shared, how in (
        ("", (), "alike"),
        (", with always-bad segments, by an amount", (), "by an amount"),
        (", with always-bad segments, by a factor", (), "by a factor"),
        (", in conversations that share six fields", OF_A_CONVERSATION, "alike"),
        (", in conversations that share the topic", ["topic"], "alike"),
    ):
        named = np.mean([bool(case[3]) for case in cases(config, count, shared, how)])
        yield Figure(f"{count} even rises{work}", f"a cause in {named:.1%}", "at most 5%", named <= 0.05)


def large(before, during):
    events = traffic(rng := np.random.default_rng(FIRST_SEED), before, during)
    where = {"topic": "to2", "template": "te1"}
    return events, outcomes(rng, events, planted.risen_in(events, where)), where


def best_time(work, where):
    seconds = []
    for _ in range(3):
        started = time.process_time()
        assert work().causes[0].where == where
        seconds.append(time.process_time() - started)
    return min(seconds)


def from_the_store(folder, size):
    events, bad, where = large(size * 4 // 5, size // 5)
    frame = events.frame(bad=bad).drop_columns([TIME]).to_pandas()
    frame["ts"] = time.time() - 3600 * np.linspace(24, 0, size)
    with daemon(folder / "daemon", FILE, in_process=True) as d:
        for start in range(0, size, 50_000):
            body = frame[start : start + 50_000].to_csv(index=False)
            d.http.post(
                "/v1/sources/s/events", content=body, headers={"Content-Type": "text/csv"}
            ).raise_for_status()
            d.judged()
        config, database, incidents = d.inside.config, d.inside.database, d.inside.incidents()
        stop_all(d.inside._causes.workers, time.monotonic() + 60)

        def search():
            with open_kept(database, config, "s") as kept:
                return prepare_search(config, config.constraints[0], kept, incidents, [])(incidents[0])

        seconds = best_time(search, where)
    return Figure(f"Causes among {size:,} kept events", f"{seconds:.2f} s", "under 2 s", seconds < 2)


def speed_against_sliceline(folder, size):
    events, bad, where = large(0, size)
    frame = events.frame(bad=bad)
    ours = best_time(lambda: planted.explained(frame, events.time[0]), where)
    runs = sliceline([save(folder / "large.parquet", events, bad)], ALPHAS)
    seconds = {alpha: run["seconds"] for alpha, (run,) in runs.items()}
    right = [alpha for alpha, (run,) in runs.items() if run["where"] == where]
    theirs = seconds[alpha := min(right or ALPHAS, key=seconds.get)]
    result = f"{ours:.2f} s against {theirs:.1f} s, {theirs / ours:.1f}x"
    note = f"That is its fastest `alpha` ({alpha:g}) of the {len(right)} that found the cause"
    return Figure(f"{size:,} events, against sliceline", result, "10x", theirs >= 10 * ours, note)


def measure(quick):
    count, size = (6, 50_000) if quick else (200, 1_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config = configured(folder, FILE)
        return [
            *against_sliceline(folder, config, count),
            *accuracy(config, count),
            from_the_store(folder, size),
            speed_against_sliceline(folder, size),
        ]


if __name__ == "__main__":
    main(measure)
