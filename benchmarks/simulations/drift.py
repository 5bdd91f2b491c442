"""`drift` beside NannyML and Evidently, on twenty fields: 14 numbers, 4 texts and 2 bools.

A run has a reference of 20,000 events, and then 100 hours of 1,000 events. The peers judge each hour against
the reference with their default methods: Jensen-Shannon, and for Evidently's numbers Wasserstein. They take
seconds for a run, so they get the first 25 of the 200. A false alarm is a run in which any field alerts.

For the delays, one normal field's mean moves at a random time in the 21st hour. Each tool may raise a false
alarm in 1% of unchanging runs of twenty such fields. guardband gets that as its `false_alarm`. A peer gets
the threshold that one field passes in 2 of 4,000 runs, for each of three sizes of chunk. So many runs use our
own code for the peers' two distances, which is first checked against what the peers themselves computed. A
delay is the mean number of events up to the alarm, over 200 runs, and a miss counts as 80,000.
`at_most: 0` asks the peers' question, whether anything has changed. A higher limit lets small changes pass by
design.

Speed is the CPU time of whole processes, side by side: the median of three runs after a warm one, or for the
peers by the hour one run. The input is a Parquet file of 100 hours, with a reference of 100,000 events.
Evidently's tests are called without its report, which is its quickest form.
"""

import json
import resource
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.spatial.distance import jensenshannon
from scipy.stats import norm

from benchmarks.support import drift_data
from benchmarks.support.drift_data import CHUNK, CHUNKS, REFERENCE
from benchmarks.support.figures import Figure, main
from benchmarks.support.peer_environments import QUIET, ROOT, SCRIPTS, peer_python
from benchmarks.support.processes import GUARDBAND, once
from rules.core.quantities import HOUR
from tests.support.engine import START
from tests.support.simulations.drifting import drifted, source_of

PEERS = ("NannyML", "Evidently")
SIZES = (250, CHUNK, 5000)
SHIFTS = (0.05, 0.1, 0.2)
EVENTS, FIELDS, BUDGET = CHUNK * CHUNKS, 20, 0.01
MISSED = 80_000
WHERE_IT_GOES = "Over half of the time is imports, and reading and keeping the events"


def run_peer(name, *arguments):
    script = SCRIPTS / f"drift_with_{name.lower()}.py"
    once(peer_python(name), script, *arguments, env=QUIET | {"PYTHONPATH": str(ROOT)})


def jensen_shannon(reference, chunks):
    edges = np.histogram_bin_edges(reference, "doane")
    width = len(edges)  # the last bin holds the values outside the reference's range
    scaled = (chunks - edges[0]) / (edges[1] - edges[0])
    bins = np.where((scaled < 0) | (scaled >= width - 1), width - 1, scaled).astype(int)
    counts = np.bincount(
        (bins + width * np.arange(len(chunks))[:, None]).ravel(), minlength=len(chunks) * width
    )
    then = np.append(np.histogram(reference, edges)[0], 0)
    return jensenshannon(then[None], counts.reshape(-1, width), base=2, axis=1)


def wasserstein(reference, chunks):
    quantiles = np.sort(reference).astype(np.float32).reshape(chunks.shape[1], -1).T
    chunks = np.sort(chunks.astype(np.float32), axis=1)
    return sum(np.abs(chunks - one).mean(axis=1) for one in quantiles) / len(quantiles) / reference.std()


DISTANCES = {"NannyML": jensen_shannon, "Evidently": wasserstein}


def false_alarms(runs, peer_runs, folder):
    alarms = {0: 0, 0.05: 0}
    for seed in range(runs):
        then, now = drift_data.run(seed)
        for limit in alarms:
            alarms[limit] += bool(drifted(now, then, at_most=limit, false_alarm="1% per 100h").incidents())
    for limit, count in alarms.items():
        work = f"False alarms on unchanging data, `at_most: {limit}`"
        yield Figure(work, f"{count} of {runs} runs", "1%", count <= BUDGET * runs)
    for name in PEERS:
        run_peer(name, "runs", peer_runs, folder / "runs.json")
        found = json.loads((folder / "runs.json").read_text())
        then, now = (columns["normal_0"] for columns in drift_data.run(0))
        ours = DISTANCES[name](then, now.reshape(CHUNKS, CHUNK))
        np.testing.assert_allclose(ours, found[0]["normal_0"]["value"], rtol=1e-3)
        alerts = [sum(sum(field["alert"]) for field in run.values()) for run in found]
        result = f"{np.count_nonzero(alerts)} of {peer_runs} runs, with {np.mean(alerts):.1f} alerts a run"
        yield Figure(f"The same in {name}, by default", result)


def thresholds(runs):
    rng, peaks = np.random.default_rng(0), {(name, size): [] for name in PEERS for size in SIZES}
    for _ in range(runs):
        then, now = rng.normal(size=REFERENCE), rng.normal(size=EVENTS)
        for (name, size), found in peaks.items():
            found.append(DISTANCES[name](then, now.reshape(-1, size)).max())
    return {key: np.sort(found)[-1 - int(runs * BUDGET / FIELDS)] for key, found in peaks.items()}


def mean_delays(shift, tuned, runs):
    """By guardband's limit, and by each peer and size of chunk."""
    rng, found = np.random.default_rng(1), {key: [] for key in (0, 0.05, *tuned)}
    for _ in range(runs):
        then, now, onset = (
            rng.normal(size=REFERENCE),
            rng.normal(size=EVENTS),
            20 * CHUNK + rng.integers(CHUNK),
        )
        now[onset:] += 2 * norm.ppf((1 + shift) / 2)
        for limit in (0, 0.05):
            played = drifted(
                {"x": now}, {"x": then}, at_most=limit, false_alarm=f"{BUDGET / FIELDS} per 100h"
            )
            found[limit].append(
                [(one.opened_at - START) / HOUR * CHUNK - onset for one in played.incidents()]
            )
        for (name, size), threshold in tuned.items():
            alerts = np.flatnonzero(DISTANCES[name](then, now.reshape(-1, size)) > threshold)
            found[name, size].append((alerts + 1) * size - onset)
    return {
        key: np.mean([min((delay for delay in run if delay > 0), default=MISSED) for run in delays])
        for key, delays in found.items()
    }


def delays(runs, tuning_runs):
    tuned = thresholds(tuning_runs)
    for shift in SHIFTS:
        found = mean_delays(shift, tuned, runs)
        ours = f"{found[0]:,.0f} events" + f"; {found[0.05]:,.0f} with `at_most: 0.05`" * (shift > 0.05)
        yield Figure(f"Delay for a shift of {shift} in distance, `at_most: 0`", ours)
        for name in PEERS:
            ratios = {size: found[name, size] / found[0] for size in SIZES}
            others = ", ".join(f"{ratios[size]:.1f}x for {size:,}" for size in SIZES if size != CHUNK)
            result = f"{ratios[CHUNK]:.2f}x as long, for chunks of {CHUNK:,}; {others}"
            yield Figure(f"The same in {name}, tuned", result, "above 1x", ratios[CHUNK] > 1)


def cpu_seconds(run, times):
    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    found = []
    for _ in range(times):
        before = spent()
        run()
        found.append(spent() - before)
    return float(np.median(found[-3:]))


def speed(size, folder):
    rng, files = np.random.default_rng(0), [folder / "reference.parquet", folder / "events.parquet"]
    for path, count, start in zip(files, (size // 10, size), (START - 10 * HOUR, START), strict=True):
        times = ((start + np.arange(count) * 100 * HOUR / size) * 1000).astype("datetime64[ms]")
        pq.write_table(pa.table({"ts": times, **drift_data.columns(rng, count)}), path)
    source = source_of(drift_data.columns(rng, 1), type="http", reference={"file": files[0].name})
    rule = {"name": "inputs", "source": "s", "drift": "all", "at_most": 0.05}
    (rules := folder / "rules.yaml").write_text(json.dumps({"sources": {"s": source}, "constraints": [rule]}))
    ours = cpu_seconds(lambda: once(GUARDBAND, "replay", rules, "--input", files[1]), 4)
    for chunks, words, times in (
        (10, "in ten chunks, as NannyML does by default", 4),
        (100, "by the hour", 1),
    ):
        theirs = {n: cpu_seconds(lambda n=n, c=chunks: run_peer(n, "files", *files, c), times) for n in PEERS}
        ratio, each = min(theirs.values()) / ours, ", ".join(f"{n} {s:.1f} s" for n, s in theirs.items())
        work = f"Replay of {size:,} events, against peers that judge them {words}"
        yield Figure(
            work,
            f"{ratio:.1f}x the faster: {ours:.2f} s against {each}",
            "5x",
            ratio >= 5,
            WHERE_IT_GOES * (ratio < 5),
        )


def measure(quick: bool) -> list[Figure]:
    runs, peer_runs, tuning_runs, size = (4, 1, 20, 50_000) if quick else (200, 25, 4000, 1_000_000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        return [*false_alarms(runs, peer_runs, folder), *delays(runs, tuning_runs), *speed(size, folder)]


if __name__ == "__main__":
    main(measure)
